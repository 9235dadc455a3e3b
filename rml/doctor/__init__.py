"""Examines this machine as rmld would find it. libfabric is only ever loaded in a child."""

import contextlib
import os
from collections.abc import Iterator, Mapping

from rml.daemon.command import check_what_they_name
from rml.daemon.config import sources
from rml.daemon.config.settings import Settings
from rml.doctor import cards, fabric, machine
from rml.doctor.child import Child
from rml.doctor.finding import Finding, from_error
from rml.errors import SetupError

__all__ = ["Finding", "examine"]


def examine(config: str | None, flags: Mapping[str, object]) -> Iterator[Finding]:
    problems = False
    try:
        settings = sources.load(flags, os.environ, config).settings
    except SetupError as error:
        yield from_error("settings", error)
        settings, problems = _from_sound_flags(flags), True

    for finding in _findings(settings):
        problems |= finding.level == "problem"
        yield finding
    # After a problem, this would say one of them again.
    if not problems and (refusal := Child(lambda: check_what_they_name(settings)).answer()):
        yield from_error("settings", refusal)


def _from_sound_flags(flags: Mapping[str, object]) -> Settings:
    """One wrong setting must not make the rest of the report be about another daemon."""
    settings, kept = Settings(), dict[str, object]()
    for key, raw in flags.items():
        with contextlib.suppress(SetupError):
            settings = sources.load(kept | {key: raw}, {}).settings
            kept[key] = raw
    return settings


def _findings(settings: Settings) -> Iterator[Finding]:
    host, interface = machine.check_interface(settings)
    yield interface
    socket = machine.check_socket(settings)
    working = yield from fabric.check(settings.fabric_request(host))
    if socket.level != "ok":  # a daemon that runs holds its ports
        yield from machine.check_ports(settings, host, len(working))
    yield machine.check_memlock(needed=bool(cards.present()))
    yield machine.check_descriptors(settings)
    yield machine.check_key_file(settings)
    yield socket
