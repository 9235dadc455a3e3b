"""The running daemon: its parts put together, and the order in which they stop."""

import ctypes
import gc
import logging
import os
import signal
import socket
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import trio

import rml
from rml import limits
from rml.daemon import metrics, status, systemd
from rml.daemon.clients import Clients
from rml.daemon.clock import PatientClock
from rml.daemon.control import ControlPlane
from rml.daemon.fabric import Fabric, adverts
from rml.daemon.keyfile import ClusterKey
from rml.daemon.listener import Door
from rml.daemon.progress import Progress
from rml.daemon.settings import Settings
from rml.protocol.member import Member
from rml.protocol.membership import Membership
from rml.protocol.network import NetworkSettings
from rml.protocol.node import Node
from rml.protocol.post import Bounds
from rml.protocol.timers import Timers
from rml.providers.discovery import library_version
from rml.providers.endpoint import Endpoint

log = logging.getLogger(__name__)

_DRAIN_POLL = 0.005
_LAST_WORDS = 0.5  # seconds for peers to acknowledge that we take no more
_LISTED_AT_EXIT = 5
_TRIM_INTERVAL = 1.0
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


class Daemon:
    def __init__(
        self,
        settings: Settings,
        name: str,
        key: ClusterKey,
        control: tuple[socket.socket, str],
        endpoints: Sequence[Endpoint],
    ) -> None:
        listener, host = control
        self._settings = settings
        self._clock = clock = PatientClock(settings.peer_timeout)
        self._started_at = time.monotonic()
        where = (host, listener.getsockname()[1])
        me = Member.new(name, time.time_ns(), where, adverts(endpoints), os.urandom)
        self.membership = membership = Membership(me, settings.peer_timeout)
        self._node = node = Node(
            membership,
            endpoints,
            Timers(clock.now()),
            NetworkSettings(
                key.secret,
                settings.peer_timeout,
                settings.encrypt,
                settings.transmit_slots,
                settings.transmit_quota,
            ),
            Bounds(settings.message_limit, settings.mailbox_limit, settings.daemon_limit),
        )
        self._progress = progress = Progress(node.network, clock, settings.hot_window)
        self._fabric = Fabric(endpoints, node.network, progress)
        self._control = ControlPlane(
            membership, key, listener, encrypt=settings.encrypt, clock=clock.now
        )
        self._clients = Clients(
            node,
            progress,
            clock,
            most=settings.max_clients,
            mailbox_limit=settings.mailbox_limit,
            welcome={
                "node": name,
                "message_limit": settings.message_limit,
                "hot_window": settings.hot_window,
                "providers": [
                    [each.name, each.domain, each.where, each.transport, each.rma]
                    for each in endpoints
                ],
            },
        )
        self._trimmed = (0, 0.0)
        self._libc = ctypes.CDLL(None)
        membership.on_change = partial(self._from_another_task, membership.on_change)
        node.network.handlers.requests["status"] = lambda _, respond: respond(self.status())
        progress.on_idle = self._give_memory_back

    def _from_another_task(self, action: Callable[[str], None], name: str) -> None:
        self._progress.stir()
        action(name)

    def join(self, target: str, *, persistent: bool) -> None:
        self._control.join(target, persistent)

    def expect(self, names: Sequence[str]) -> None:
        self.membership.expect(names, self._clock.now() + self._settings.join_timeout)

    def status(self) -> dict[str, Any]:
        self._progress.stir()
        return {
            **status.report(self._node, self._clients),
            "pid": os.getpid(),
            "version": rml.__version__,
            "uptime": time.monotonic() - self._started_at,
            "socket": self._settings.socket,
            "libfabric": library_version(),
            "providers": [endpoint.describe() for endpoint in self._fabric.endpoints],
            "control": self._control.stats(),
        }

    async def run(
        self, door: Door, metrics_listener: socket.socket | None, announce: Callable[[], None]
    ) -> None:
        self._tune_memory()
        with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
            async with trio.open_nursery() as core:
                core.start_soon(self._progress.run)
                core.start_soon(self._control.run)
                core.start_soon(_feed_watchdog)
                if metrics_listener is not None:
                    core.start_soon(metrics.serve, metrics_listener, self.status)
                announce()
                with door.open() as listener:
                    async with trio.open_nursery() as serving:
                        serving.start_soon(self._clients.serve, door, listener)
                        self._say_ready()
                        number = await anext(signals)
                        serving.cancel_scope.cancel()
                log.info("stopping on %s", signal.Signals(number).name)
                systemd.notify("STOPPING=1")
                await self._drain()
                await self._control.leave()
                core.cancel_scope.cancel()

    def _say_ready(self) -> None:
        providers = ", ".join(f"{each.name} at {each.where}" for each in self._fabric.endpoints)
        where = self.membership.me.where
        log.info("ready: clients at %s, nodes at %s, %s", self._settings.socket, where, providers)
        systemd.notify("READY=1")

    async def _drain(self) -> None:
        network, office = self._node.network, self._node.office
        self._clients.finish_all()
        office.refuse_all()
        await _until(lambda: all(flow.settled for flow in office.flows.values()),
                     self._settings.drain_timeout)  # fmt: skip
        self._progress.stir()
        for flow in list(office.flows.values()):
            flow.fail(rml.DeliveryError("this daemon stopped before they could be delivered"))
        await _until(network.quiet, _LAST_WORDS)
        held = [mailbox for mailbox in office.mailboxes.values() if mailbox.holds_mail]
        if held:
            listed = [f"{each.name} ({each.messages()})" for each in held[:_LISTED_AT_EXIT]]
            log.warning(
                "stopping with %d messages that nobody received, in %d mailboxes: %s",
                *(sum(mailbox.messages() for mailbox in held), len(held)),
                ", ".join(listed + ["..."] * (len(held) > _LISTED_AT_EXIT)),
            )

    def _tune_memory(self) -> None:
        gc.collect()
        gc.freeze()
        gc.set_threshold(10_000, 10, 100)
        # By default glibc hands a freed batch back to the kernel, and faults it in again at once.
        if hasattr(self._libc, "mallopt"):
            self._libc.mallopt(_M_MMAP_THRESHOLD, 2 * limits.PIECE)
            self._libc.mallopt(_M_TRIM_THRESHOLD, 32 * limits.MIB)

    def _give_memory_back(self) -> None:
        office, now = self._node.office, time.monotonic()
        mark = hash((office.messages_sent, office.messages_delivered, office.pool.used))
        if mark != self._trimmed[0] and now - self._trimmed[1] > _TRIM_INTERVAL:
            self._trimmed = (mark, now)
            gc.collect()
            if hasattr(self._libc, "malloc_trim"):
                self._libc.malloc_trim(0)


async def _until(condition: Callable[[], bool], timeout: float) -> None:
    with trio.move_on_after(timeout):
        while not condition():
            await trio.sleep(_DRAIN_POLL)


async def _feed_watchdog() -> None:
    interval = systemd.watchdog_interval()
    while interval is not None:
        systemd.notify("WATCHDOG=1")
        await trio.sleep(interval)
