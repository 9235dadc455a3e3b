"""Examines this machine as rmld would find it. libfabric is only ever loaded in a child."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping

from rml.daemon.config import sources
from rml.daemon.config.settings import Settings, to_flags
from rml.doctor import fabric, machine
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
    if not problems:  # or it would say one of them again
        yield from _what_rmld_refuses(config, {key: getattr(settings, key) for key in flags})


def _from_sound_flags(flags: Mapping[str, object]) -> Settings:
    """One wrong setting must not make the rest of the report be about another daemon."""
    settings, kept = Settings(), dict[str, object]()
    for key, raw in flags.items():
        with contextlib.suppress(SetupError):
            settings = sources.load(kept | {key: raw}, {}).settings
            kept[key] = raw
    return settings


def _what_rmld_refuses(config: str | None, chosen: dict[str, object]) -> Iterator[Finding]:
    command = [sys.executable, "-P", "-m", "rml.daemon", "--check", *to_flags(chosen)]
    command += [f"--config={config}"] if config else []
    checked = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if checked.returncode:
        last_line = checked.stderr.strip().rpartition("\n")[2]
        yield from_error("settings", SetupError(last_line.removeprefix("rmld: ")))


def _findings(settings: Settings) -> Iterator[Finding]:
    host, interface = machine.check_interface(settings)
    yield interface
    socket = machine.check_socket(settings)
    working = yield from fabric.check(settings, host)
    if socket.level != "ok":  # a daemon that runs holds its ports
        yield from machine.check_ports(settings, host, len(working))
    yield machine.check_memlock(needed=bool(machine.rdma_devices()))
    yield machine.check_descriptors(settings)
    yield machine.check_key_file(settings)
    yield socket
