"""Examines this machine as rmld would find it. libfabric is only ever loaded in a child."""

import os
from collections.abc import Iterator
from dataclasses import replace

from rml.daemon import sources
from rml.daemon.settings import Settings
from rml.doctor import fabric, machine
from rml.doctor.finding import Finding, from_error
from rml.errors import SetupError

__all__ = ["Finding", "examine"]


def examine(config: str | None = None, socket: str | None = None) -> Iterator[Finding]:
    try:
        settings = sources.load({}, os.environ, config).settings
    except SetupError as error:
        yield from_error("settings", error)
        settings = Settings()
    if socket:
        settings = replace(settings, socket=socket)

    host, interface = machine.check_interface(settings)
    yield interface
    yield from fabric.check(settings, host)
    yield machine.check_memlock(needed=bool(machine.rdma_devices()))
    yield machine.check_descriptors(settings)
    yield machine.check_key_file(settings)
    yield machine.check_socket(settings)
