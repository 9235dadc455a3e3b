"""The running daemon: its parts put together, and the order in which they stop."""

import logging
import os
import signal
import socket
import time
from collections.abc import Sequence
from typing import Any

import trio

from rml import release, stdio
from rml.daemon import signals, systemd
from rml.daemon.allocator import Allocator
from rml.daemon.clock import PatientClock
from rml.daemon.config.keyfile import ClusterKey
from rml.daemon.config.settings import Settings
from rml.daemon.control.detour import Detours
from rml.daemon.control.plane import ControlPlane, Wakeup
from rml.daemon.drain import drain
from rml.daemon.fabric import Fabric
from rml.daemon.observe import metrics, status
from rml.daemon.progress import Progress
from rml.daemon.sessions.clients import Clients
from rml.daemon.sessions.listener import Door
from rml.daemon.site import Site
from rml.protocol.links.network import NetworkSettings
from rml.protocol.mailboxes.store import Bounds
from rml.protocol.membership.member import Member, card_names
from rml.protocol.membership.table import Membership
from rml.protocol.node import Node
from rml.protocol.timers import Timers
from rml.providers.endpoint import Endpoint
from rml.providers.pyfabric import library
from rml.providers.quirks import known_names, quirks_of

log = logging.getLogger(__name__)


class Daemon:
    def __init__(self, settings: Settings, name: str, key: ClusterKey, site: Site) -> None:
        self._settings = settings
        self._site = site
        self._started_at = time.monotonic()
        self._clock = clock = PatientClock(settings.peer_timeout)
        me = Member.new(
            name, time.time_ns(), site.control, site.adverts(), os.urandom, settings.encrypt
        )
        wakeup = Wakeup()
        self._membership = membership = Membership(me, settings.peer_timeout, wakeup)
        self._node = node = Node(
            membership,
            site.endpoints,
            Timers(clock.now()),
            NetworkSettings(
                key.secret,
                settings.peer_timeout,
                settings.transmit_slots,
                settings.transmit_quota,
            ),
            Bounds(settings.message_limit, settings.mailbox_limit, settings.daemon_limit),
            self.status,
        )
        self._progress = progress = Progress(node, clock, settings.hot_window)
        self._fabric = Fabric(site, node, progress)
        # A detour is tried to every node that has died, too.
        fragile = any(quirks_of(each.name).aborts for each in site.endpoints)
        self._control = ControlPlane(
            membership,
            wakeup,
            key,
            site.listener,
            clock=clock.now,
            take_news=self._take_news,
            met_at=self._met_at,
            detours=None if fragile else Detours(node.tunnels, progress.stir),
        )
        self._welcome = {
            "node": name,
            "message_limit": settings.message_limit,
            "hot_window": settings.hot_window,
            "peer_timeout": settings.peer_timeout,
            "providers": self._providers(),
            "known_providers": sorted(known_names()),
        }
        self._clients = Clients(
            node,
            progress,
            clock,
            most=settings.max_clients,
            mailbox_limit=settings.mailbox_limit,
            welcome=self._welcome,
        )
        self._allocator = Allocator(node)

    def _providers(self) -> list[list[object]]:
        """Each with its first card."""
        return [
            [each.name, each.domain, each.where, each.transport, self._node.network.uses_rma(each)]
            for card, each in self._cards().items()
            if card == each.name
        ]

    def _cards(self) -> dict[str, Endpoint]:
        endpoints = self._site.endpoints
        return dict(zip(card_names(each.name for each in endpoints), endpoints, strict=True))

    def _met_at(self, host: str) -> None:
        """The first peer has shown the address by which this node is really reached."""
        site, node = self._site, self._node
        # Links and regions hold on to their endpoints.
        if not site.guessed or node.network.contacts or node.regions.summary()["count"]:
            log.warning(
                "this node advertises %s but met its first peer at %s: "
                "if peers cannot reach the former, give --listen or --advertise the latter",
                *(self._membership.me.control[0], host),
            )
            return
        self._progress.stir()
        self._fabric.replace([])
        site.move(host)
        self._fabric.replace(site.endpoints)
        self._membership.advertise(site.adverts(), site.host)
        self._welcome["providers"] = self._providers()
        log.info("peers will reach this node at %s: the first one met it at %s", site.host, host)
        site.publish(self._membership.me.ident)

    def _take_news(self) -> None:
        self._progress.stir()
        self._node.take_news()

    def join(self, target: str, *, persistent: bool) -> None:
        self._control.join(target, persistent)

    def expect(self, names: Sequence[str], *, hosts: bool = False) -> None:
        self._membership.expect(names, self._clock.now() + self._settings.join_timeout, hosts=hosts)
        self._take_news()

    def status(self) -> dict[str, Any]:
        self._progress.stir()
        return {
            **status.report(self._node, self._clients.sessions),
            "pid": os.getpid(),
            "version": release.VERSION,
            "uptime": time.monotonic() - self._started_at,
            "socket": stdio.encodable(self._settings.socket),
            "libfabric": library.version(),
            "providers": [
                each.describe() | {"card": card, "rma": self._node.network.uses_rma(each)}
                for card, each in self._cards().items()
            ],
            "control": self._control.stats(),
        }

    async def run(
        self, door: Door, metrics_listener: socket.socket | None, held_signals: Sequence[int]
    ) -> None:
        """Serves until a signal comes, unless one has come already."""
        self._allocator.tune()
        self._site.publish(self._membership.me.ident)
        with signals.ignored_afterwards(), _first_signal() as arriving:
            async with trio.open_nursery() as core:
                fabric, idle = self._fabric, self._allocator.give_back
                core.start_soon(self._progress.run, fabric.tend, fabric.busy, idle)
                core.start_soon(self._control.run)
                core.start_soon(_feed_watchdog)
                if metrics_listener is not None:
                    core.start_soon(metrics.serve, metrics_listener, self.status)
                with door.open():
                    async with trio.open_nursery() as serving:
                        serving.start_soon(self._clients.serve, door)
                        self._say_ready()
                        number = held_signals[0] if held_signals else await arriving.receive()
                        serving.cancel_scope.cancel()
                await self._stop(signal.Signals(number))
                core.cancel_scope.cancel()

    def _say_ready(self) -> None:
        providers = ", ".join(f"{each.name} at {each.where}" for each in self._site.endpoints)
        where = self._membership.me.where
        log.info(
            "ready: clients at %s, nodes join at %s, data on %s",
            self._settings.socket,
            where,
            providers,
        )
        me = self._membership.me
        if me.encrypt is False and not all(each.loopback or each.trusted for each in me.endpoints):
            log.warning("--no-encrypt (encrypt = false): the network can read and forge messages")
        systemd.notify("READY=1")

    async def _stop(self, cause: signal.Signals) -> None:
        log.info("stopping on %s", cause.name)
        systemd.notify("STOPPING=1")
        self._clients.finish_all()
        await drain(self._node, self._progress, self._settings.drain_timeout)
        await self._control.leave()


def _first_signal() -> trio.MemoryReceiveChannel[int]:
    send, receive = trio.open_memory_channel[int](1)
    token = trio.lowlevel.current_trio_token()
    signals.on_first(lambda number: token.run_sync_soon(send.send_nowait, number))
    return receive


async def _feed_watchdog() -> None:
    interval = systemd.watchdog_interval()
    while interval is not None:
        systemd.notify("WATCHDOG=1")
        await trio.sleep(interval)
