"""Deciding, with the launcher's other ranks, which daemons this rank starts and how."""

import contextlib
import dataclasses
import itertools
import os
import socket
import ssl
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from rml.address import format_host_port
from rml.bootstrap import Launcher, address_file, default_node_name, open_launcher, patience
from rml.bootstrap.launcher import numbered_node, parent_rank
from rml.bootstrap.ports import reserve_port
from rml.daemon.config import interface, keyfile, sources
from rml.daemon.config.placement import EVERYWHERE, place
from rml.daemon.config.settings import Settings
from rml.errors import SetupError
from rml.launch.layout import Layout, copies_by_node
from rml.stdio import is_stream

# These usually describe the host's resident daemon, so a job takes them from its flags alone.
_RESIDENT = ("node", "socket", "join", "hostfile", "address_file", "metrics")
_KNOCK = 2.0  # seconds for the host in an address file to answer


class Slot(NamedTuple):
    """Where one copy runs."""

    rank: int
    local_rank: int
    local_size: int
    daemon: Settings


@dataclass(frozen=True)
class Plan:
    world: str
    launcher: Launcher
    nodes: list[str]  # all of the job's, in the order of the copies' ranks
    daemons: list[Settings]  # those of this rank
    joins: tuple[str, ...]  # where it meets a cluster beyond its own nodes
    copies: list[int]  # on each of the nodes
    master: tuple[str, int]  # a port on the first node, for copy 0 to listen on

    @property
    def size(self) -> int:
        return sum(self.copies)

    def slots(self) -> list[Slot]:
        """Those of this rank."""
        first_node = self.launcher.rank * len(self.daemons)
        ranks = itertools.count(sum(self.copies[:first_node]))
        return [
            Slot(next(ranks), local_rank, count, daemon)
            for daemon, count in zip(self.daemons, self.copies[first_node:], strict=False)
            for local_rank in range(count)
        ]

    def first_node(self, rank: int) -> str:
        return self.nodes[rank * len(self.daemons)]

    def all_started(self, started: bool) -> bool:
        """The last round through the launcher: did every rank's daemons start?"""
        answers = self.launcher.allgather("yes" if started else "no")
        self.launcher.finish()
        return "no" not in answers


def job_settings(flags: Mapping[str, Any], config: str | None) -> Settings:
    """The settings for a job's daemons. An empty socket, or port 0, is the job's to choose."""
    settings, origins = sources.load(flags, os.environ, config)
    own = Settings(socket="")
    changes = {key: getattr(own, key) for key in _RESIDENT if origins[key] != sources.FLAG}
    if settings.listen:
        port = interface.parse_host_port(flags["listen"].strip(), 0)[1] if "listen" in flags else 0
        changes["listen"] = (settings.listen[0], port)
    if origins["log_level"] == sources.DEFAULT:
        changes["log_level"] = "warning"
    settings = dataclasses.replace(settings, **changes)
    if settings.hostfile and not settings.join and not (settings.listen and settings.listen[1]):
        raise SetupError(
            "run starts nothing on other hosts: give the host list to your launcher, or add "
            "--join or --listen HOST:PORT to meet the daemons that run on the listed hosts"
        )
    return settings


def meet(settings: Settings) -> contextlib.AbstractContextManager[Launcher]:
    _await_address_file(settings)
    return contextlib.closing(open_launcher(settings.bootstrap or "auto", settings.join_timeout))


@contextlib.contextmanager
def planned(settings: Settings, launcher: Launcher, layout: Layout, folder: Path) -> Iterator[Plan]:
    """Plan this rank's daemons with the other ranks. Ports are held meanwhile."""
    count = layout.daemons
    with contextlib.ExitStack() as stack:
        settings, token, copies = _agree(settings, launcher, layout, folder)
        asked, settings = settings, place(settings, launcher)
        if not asked.socket:
            settings = dataclasses.replace(settings, socket=str(folder / "rmld.sock"))
        assert settings.node and settings.listen
        (host, reachable), port = listening_hosts(asked, settings, launcher), settings.listen[1]
        holders = [stack.enter_context(reserve_port(host, 0 if n else port)) for n in range(count)]
        ports = [holder.getsockname()[1] for holder in holders]
        addresses = [format_host_port(reachable, port) for port in ports]
        if settings.address_file:
            stack.callback(_withdraw_address, settings.address_file, addresses[0])
        roster = launcher.roster(settings.node, addresses[0])
        daemons = []
        for index, name in enumerate(_names(settings.node, count)):
            parent = parent_rank(index)
            join = (roster.join or settings.join) if parent is None else [addresses[parent]]
            daemon = dataclasses.replace(
                _further(settings, index) if index else settings,
                node=name,
                listen=(host, ports[index]),
                advertise=reachable,
                join=tuple(join),
                bootstrap=None,
            )
            daemons.append(daemon)
        nodes = [name for base in roster.nodes for name in _names(base, count)]
        spare = 0 if launcher.rank else stack.enter_context(_reserve_everywhere()).getsockname()[1]
        master_host, master_port = launcher.broadcast(f"{reachable} {spare}").split()
        master = master_host, int(master_port)
        yield Plan(f"world-{token}", launcher, nodes, daemons, tuple(settings.join), copies, master)


def listening_hosts(asked: Settings, placed: Settings, launcher: Launcher) -> tuple[str, str]:
    """The address on which a job's daemon listens, and the one that its peers dial."""
    assert placed.listen
    host = interface.resolve_listen_host(placed.listen[0])
    hints = [launcher.peer_hint] if launcher.peer_hint else placed.join
    unasked = host == EVERYWHERE != (asked.listen and asked.listen[0])
    if host == EVERYWHERE:
        host = interface.everywhere(hints)
    reachable = interface.choose(host, placed.advertise, hints).address
    if unasked and interface.is_own(reachable):
        host = reachable  # a job's daemons never move, so nobody dials another address
    return host, reachable


def _reserve_everywhere() -> socket.socket:
    """torch's store listens on every address, so its port has to be free on them all."""
    return reserve_port("::" if socket.has_dualstack_ipv6() else EVERYWHERE)


def _agree(
    settings: Settings, launcher: Launcher, layout: Layout, folder: Path
) -> tuple[Settings, str, list[int]]:
    """The settings with the job's defaults, the job's random token, and each node's copies."""
    # A job that stays on one host, by itself, has a key of its own that goes when it does.
    meets_others = bool(settings.join or settings.hostfile or settings.address_file)
    private = not settings.key_file and launcher.one_host and not meets_others
    own_key = str(folder / "key") if private and launcher.rank == 0 else ""
    if own_key:
        keyfile.generate(own_key)
    token = "" if launcher.rank else os.urandom(8).hex()
    lines = launcher.allgather(f"{','.join(map(str, layout))} {token} {own_key}")
    layouts, tokens, keys = zip(*(line.split(" ", 2) for line in lines), strict=True)
    copies = copies_by_node([Layout(*map(int, text.split(","))) for text in layouts])
    node = settings.node or default_node_name(os.environ)
    if settings.join and not settings.node:
        node = f"{node}.{tokens[0][:6]}"  # the cluster that it joins may have this host already
    agreed = dataclasses.replace(
        settings,
        node=node,
        key_file=keys[0] if private else settings.key_file,
    )
    return agreed, tokens[0], copies


def _await_address_file(settings: Settings) -> None:
    """Where a job listens depends on where the cluster is that it joins."""
    files = [target for target in settings.join if target[0] == "@" and not is_stream(target[1:])]
    if not files or len(files) < len(settings.join):
        return
    key = keyfile.load(settings.key_file)
    knocked = 0.0  # `polls` would take a slow knock for a suspension
    for _ in patience.polls(settings.join_timeout):
        began = time.monotonic()
        faults = [_fault_of(target, key) for target in files]
        if not all(faults):
            return
        knocked += min(time.monotonic() - began, _KNOCK * len(faults))
        if knocked > settings.join_timeout:
            break
    raise SetupError(
        f"after {settings.join_timeout:g} s {faults[0]}",
        "start the job that writes it with --address-file, or raise --join-timeout",
    )


def _fault_of(target: str, key: keyfile.ClusterKey) -> str | None:
    """A job that was killed has left its file, and the next may run on another host."""
    life = address_file.writer(target[1:])
    try:
        address = interface.read_target(target)
    except FileNotFoundError:
        return f"there is no {target[1:]}"
    except (OSError, ValueError) as error:
        return f"{target[1:]} cannot be read ({error})"
    where, stale = format_host_port(*address), f"so {target[1:]} is out of date"
    try:
        with socket.create_connection(address, _KNOCK) as connection:
            if life and not _lives(connection, key, life):
                return f"another process answers at {where}, {stale}"
    except OSError:
        return f"nothing answers at {where}, {stale}"
    return None


def _lives(connection: socket.socket, key: keyfile.ClusterKey, life: str) -> bool:
    context = key.client_context()
    context.set_alpn_protocols([life])
    with context.wrap_socket(connection, do_handshake_on_connect=False) as stream:
        with contextlib.suppress(ssl.SSLError):  # a wrong key is for the daemon to explain
            stream.do_handshake()
        return stream.selected_alpn_protocol() == life


def _withdraw_address(path: str, address: str) -> None:
    """Unless a later job has taken the file. Its port may soon be another daemon's."""
    with contextlib.suppress(OSError, ValueError):
        if not is_stream(path) and format_host_port(*interface.read_target(f"@{path}")) == address:
            address_file.remove(path)


def _further(settings: Settings, index: int) -> Settings:
    stem, extension = os.path.splitext(settings.socket)
    path = f"{stem}-{index}{extension}"
    return dataclasses.replace(settings, socket=path, address_file=None, metrics=None)


def _names(base: str, count: int) -> list[str]:
    return [base] if count == 1 else [numbered_node(base, index) for index in range(count)]
