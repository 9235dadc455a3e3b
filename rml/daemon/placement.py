"""Where a daemon goes when its settings leave that open, or name one place for many."""

import dataclasses
import os
from collections.abc import Sequence

from rml.bootstrap import Launcher, default_node_name
from rml.daemon import interface
from rml.daemon.settings import Settings


def listen_address(settings: Settings) -> tuple[str, int]:
    if settings.listen:
        return settings.listen
    if settings.hostfile and not settings.join:
        return "0.0.0.0", interface.DEFAULT_PORT
    return _near(settings.join), 0


def _near(targets: Sequence[str]) -> str:
    return interface.towards(targets) or "127.0.0.1"


def place(settings: Settings, launcher: Launcher) -> Settings:
    """The settings with a node name, socket and ports that no other rank has.

    Where ranks would share an address file or a metrics port, the lowest keeps it.
    """
    node = launcher.node_name(settings.node or default_node_name(os.environ))
    socket = launcher.socket_path(settings.socket)
    host, port = settings.listen or (_near(settings.join) if launcher.one_host else "0.0.0.0", 0)
    listen = host, port if launcher.is_first_here(host, port) else 0
    writes_address = launcher.is_first(settings.address_file)
    serves_metrics = launcher.is_first_here(settings.metrics)
    return dataclasses.replace(
        settings,
        node=node,
        socket=socket,
        listen=listen,
        address_file=settings.address_file if writes_address else None,
        metrics=settings.metrics if serves_metrics else None,
    )
