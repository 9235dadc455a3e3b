"""Where a daemon goes when its settings leave that open, or name one place for many."""

import dataclasses
import os
from collections.abc import Sequence

from rml.bootstrap import Launcher, default_node_name
from rml.bootstrap.hostlist import read_hostfile
from rml.bootstrap.launcher import numbered_node
from rml.daemon.config import interface
from rml.daemon.config.listed import own_entry
from rml.daemon.config.settings import Settings

EVERYWHERE = "0.0.0.0"  # only where nothing shows which address the peers will dial


def listed_hosts(settings: Settings) -> list[str]:
    hosts = read_hostfile(settings.hostfile) if settings.hostfile else []
    return [each.host.lower() for each in hosts]


def listen_address(settings: Settings, name: str, listed: Sequence[str]) -> tuple[str, int]:
    """`listed` are the hosts of the host list, by whose names they dial each other."""
    if settings.listen:
        return settings.listen
    if settings.hostfile and not settings.join:
        own = own_entry(listed, name, None)
        sole = interface.sole_address(settings.advertise, [x for x in listed if x != own], own)
        return sole or EVERYWHERE, interface.DEFAULT_PORT
    return _near(settings.join), 0


def _towards_ranks(settings: Settings, launcher: Launcher) -> str:
    if launcher.peer_hint is None:
        return _near(settings.join)
    return interface.sole_address(settings.advertise, [launcher.peer_hint]) or EVERYWHERE


def _near(targets: Sequence[str]) -> str:
    return interface.towards(targets) or "127.0.0.1"


def place(settings: Settings, launcher: Launcher) -> Settings:
    """The settings with a node name, socket and ports that no other rank has.

    Where ranks want the same, the lowest has it. The others get their own, or for an address file
    or a metrics port, none.
    """
    node = settings.node or default_node_name(os.environ)
    host, port = settings.listen or (_towards_ranks(settings, launcher), 0)
    has_node, writes_address, has_socket, has_port, serves_metrics = launcher.firsts(
        node,
        settings.address_file,
        here=[
            (launcher.machine, os.path.abspath(settings.socket)),
            (launcher.network, host, port),
            (launcher.network, settings.metrics),
        ],
    )
    stem, extension = os.path.splitext(settings.socket)
    return dataclasses.replace(
        settings,
        node=node if has_node else numbered_node(node, launcher.rank),
        socket=settings.socket if has_socket else f"{stem}.{launcher.rank}{extension}",
        listen=(host, port if has_port else 0),
        address_file=settings.address_file if writes_address else None,
        metrics=settings.metrics if serves_metrics else None,
    )
