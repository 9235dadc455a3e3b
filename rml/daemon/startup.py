"""Takes what a daemon needs from the system, in an order that finds mistakes early, and runs it."""

import contextlib
import logging
import os
import socket
from collections.abc import Sequence
from pathlib import Path

import trio

from rml import limits
from rml.address import format_host_port
from rml.bootstrap import Launcher, default_node_name, open_launcher
from rml.daemon import signals
from rml.daemon.config import interface, keyfile
from rml.daemon.config.listed import node_names, own_entry
from rml.daemon.config.placement import EVERYWHERE, listed_hosts, listen_address, place
from rml.daemon.config.settings import Settings
from rml.daemon.control import plane
from rml.daemon.daemon import Daemon
from rml.daemon.observe import logs, metrics
from rml.daemon.sessions.listener import Door
from rml.daemon.site import Site

log = logging.getLogger(__name__)


def serve(settings: Settings) -> None:
    with contextlib.ExitStack() as stack:
        launcher, asked = None, settings.listen
        if settings.bootstrap is not None:
            launcher = open_launcher(settings.bootstrap, settings.join_timeout)
            stack.callback(launcher.close)
            settings = place(settings, launcher)
        _serve(settings, launcher, stack, asked[0] if asked else None)


def _serve(
    settings: Settings, launcher: Launcher | None, stack: contextlib.ExitStack, asked: str | None
) -> None:
    name = settings.node or default_node_name(os.environ)
    logs.configure(settings, name)
    _keep_memory_out_of_core_dumps()
    door = Door(settings.socket, settings.socket_group)
    key = keyfile.load(settings.key_file)
    listed, own = _listed_hosts(settings, name)

    host, port = listen_address(settings, name, listed)
    by_list = bool(listed) and not settings.join and launcher is None
    targets = _seeds(listed, own, port) if by_list else list(settings.join)
    hints = [*targets, launcher.peer_hint] if launcher and launcher.peer_hint else targets
    if interface.means_any_outward(host):
        host = interface.sole_address(settings.advertise, hints, host) or EVERYWHERE
    if host == EVERYWHERE != asked:
        log.warning(
            "the control port is open on every interface, since nothing shows which one the "
            "other nodes will dial: give --listen that one's address"
        )
    if host == EVERYWHERE:
        host = interface.everywhere(hints)
    listener = stack.enter_context(plane.listen(host, port))
    metrics_listener = _listen_for_metrics(settings, stack)

    site = Site(settings, listener, interface.choose(host, settings.advertise, hints))
    stack.callback(site.close)
    signals.exit_at_once()  # some providers install handlers of their own as they open

    daemon = Daemon(settings, name, key, site)
    for target in targets:
        daemon.join(target, persistent=True)
    if launcher is not None:
        roster = launcher.exchange(name, format_host_port(*site.control))
        for target in roster.join:
            daemon.join(target, persistent=False)
        daemon.expect(roster.nodes)
    daemon.expect(node_names(listed, own, name), hosts=True)
    trio.run(daemon.run, door, metrics_listener, signals.hold())


def _listed_hosts(settings: Settings, name: str) -> tuple[list[str], str | None]:
    """All of them, and this one."""
    listed = listed_hosts(settings)
    own = own_entry(listed, name, settings.listen) if listed else None
    if listed and own is None:
        log.warning(
            "%s does not list this node as %s: if it has another name there, give --node that one",
            settings.hostfile,
            name,
        )
    return listed, own


def _seeds(listed: Sequence[str], own: str | None, port: int) -> list[str]:
    """With a host list and nothing else to go by, all nodes listen on the same port."""
    if not port:
        log.warning("with port 0 this node cannot find the listed hosts; they can only --join it")
        return []
    return [format_host_port(host, port) for host in listed[: limits.SEED_HOSTS] if host != own]


def _listen_for_metrics(settings: Settings, stack: contextlib.ExitStack) -> socket.socket | None:
    if settings.metrics is None:
        return None
    metrics.require()
    listener = stack.enter_context(plane.listen(*settings.metrics, "--metrics"))
    log.info("metrics at http://%s/metrics", format_host_port(*listener.getsockname()[:2]))
    return listener


def _keep_memory_out_of_core_dumps() -> None:
    """It holds the cluster's key and every client's mail, and crash reports travel."""
    try:
        Path("/proc/self/coredump_filter").write_text("0")
    except OSError as error:
        log.warning("a core dump would hold the key and the mail: %s", error)
