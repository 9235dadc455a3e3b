"""The daemon's status as Prometheus metrics, over just enough HTTP for a scraper.

prometheus-client's own server would read the daemon's state from other threads and put no bound
on its connections, so only its data model and its encoder are used.
"""

from __future__ import annotations

import contextlib
import importlib
import logging
import socket
from collections.abc import Awaitable, Callable, Iterator
from typing import TYPE_CHECKING, Any

import trio

from rml import limits
from rml.errors import SetupError

if TYPE_CHECKING:
    from prometheus_client import Metric

log = logging.getLogger("rml.metrics")

Status = dict[str, Any]

STATES = ("up", "suspect", "lost", "left", "expected")

# key in the status: (name of the metric, its help)
COUNTERS = {
    "messages_sent": ("messages_sent", "Messages accepted from this node's clients."),
    "messages_delivered": ("messages_delivered", "Messages put into this node's mailboxes."),
    "messages_dropped": ("messages_dropped", "Messages that ended with their mailbox or client."),
    "frames_rejected": ("frames_rejected", "Frames that were malformed or not from a member."),
    "frames_relayed": ("frames_relayed", "Frames forwarded between two other nodes."),
    "relay_drops": ("relay_drops", "Frames that this relay had no room for."),
    "clients_dropped": ("clients_dropped", "Clients cut off for breaking the protocol."),
}
MEMORY = {
    "mail": ("mail_bytes", "Mail that waits in mailboxes."),
    "mail_limit": ("mail_limit_bytes", "The bound on all waiting mail."),
    "unattended": ("unattended_bytes", "Mail in mailboxes that have no client."),
    "unattended_limit": ("unattended_limit_bytes", "The bound on mail with no client."),
    "aside": ("aside_bytes", "Unfinished messages of slow senders that gave up their room."),
    "returned": ("returned_bytes", "Mail that ending clients handed back."),
    "outbound": ("outbound_bytes", "Mail accepted and not yet confirmed by its destination."),
}
PEER_COUNTERS = {
    "bytes_sent": ("peer_sent_bytes", "Bytes sent to the peer."),
    "bytes_received": ("peer_received_bytes", "Bytes received from the peer."),
    "frames_sent": ("peer_sent_frames", "Frames sent to the peer."),
    "frames_received": ("peer_received_frames", "Frames received from the peer."),
    "replays": ("peer_replays", "Frames sent to the peer again."),
    "rma_bytes": ("peer_rma_bytes", "Bulk and region bytes moved by RMA."),
    "message_bytes": ("peer_message_bytes", "Bulk and region bytes moved by messages."),
}
MAILBOX_GAUGES = {
    "messages": ("mailbox_messages", "Messages that wait in the mailbox."),
    "bytes": ("mailbox_bytes", "Bytes that wait in the mailbox."),
    "waiting_senders": ("mailbox_waiting_senders", "Senders that wait for room in the mailbox."),
}


def require() -> None:
    """Imports it now: at the first scrape there may be no descriptor to do that with."""
    try:
        importlib.import_module("prometheus_client.core")
    except ImportError:
        raise SetupError(
            "--metrics needs prometheus-client: install it, or rml-ofi with the extra [metrics]"
        ) from None


class _Collector:
    def __init__(self, status: Status) -> None:
        self._status = status

    def collect(self) -> Iterator[Metric]:
        from prometheus_client.core import InfoMetricFamily

        status = self._status
        facts = {key: str(status[key]) for key in ("node", "version", "libfabric")}
        yield InfoMetricFamily("rml", "Who this daemon is.", value=facts)
        yield _gauge("uptime_seconds", "Time since the daemon started.", status["uptime"])
        yield _gauge("clients", "Attached clients.", status["clients"])
        yield _gauge("regions", "Exposed regions.", status["regions"]["count"])
        yield _gauge("region_bytes", "Memory in exposed regions.", status["regions"]["bytes"])
        for key, (name, text) in MEMORY.items():
            yield _gauge(name, text, status["memory"][key])
        for key, (name, text) in COUNTERS.items():
            yield _family("counter", name, text, [({}, status["counters"][key])])
        providers = [({"provider": entry["provider"]}, 1) for entry in status["providers"]]
        yield _family("gauge", "provider_open", "The providers in use.", providers)
        yield from self._peers(status["peers"])
        yield from self._mailboxes(status["mailboxes"])

    def _peers(self, peers: list[dict[str, Any]]) -> Iterator[Metric]:
        states = [({"state": s}, sum(peer["state"] == s for peer in peers)) for s in STATES]
        yield _family("gauge", "peers", "Other nodes, by state.", states)
        # Only peers that were talked to: else a cluster's series grow with its size squared.
        active = [({"peer": p["node"]}, p) for p in peers if p["frames_sent"] or p["queued"]]
        for key, (name, text) in PEER_COUNTERS.items():
            yield _family("counter", name, text, [(labels, p[key]) for labels, p in active])
        queued = [(labels, peer["queued"]) for labels, peer in active]
        yield _family("gauge", "peer_queued_bytes", "Bytes that wait to go to the peer.", queued)

    def _mailboxes(self, mailboxes: list[dict[str, Any]]) -> Iterator[Metric]:
        yield _gauge("mailboxes", "Mailboxes.", self._status["mailbox_count"])
        stalled = sum(box["stalled"] for box in mailboxes)
        yield _gauge("mailboxes_stalled", "Mailboxes blocked by mail that nobody takes.", stalled)
        fullest = sorted(mailboxes, key=lambda box: box["bytes"], reverse=True)
        shown = [box for box in fullest if box["messages"] or box["waiting_senders"]]
        del shown[limits.METRICS_MAILBOXES :]
        for key, (name, text) in MAILBOX_GAUGES.items():
            yield _family("gauge", name, text, [({"mailbox": b["name"]}, b[key]) for b in shown])


def _gauge(name: str, text: str, value: float) -> Metric:
    return _family("gauge", name, text, [({}, value)])


def _family(kind: str, name: str, text: str, samples: list[tuple[dict[str, str], Any]]) -> Metric:
    from prometheus_client import Metric

    family = Metric(f"rml_{name}", text, kind)
    for labels, value in samples:
        family.add_sample(family.name + ("_total" if kind == "counter" else ""), labels, value)
    return family


def render(status: Status) -> bytes:
    from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest

    registry = CollectorRegistry()
    registry.register(_Collector(status))
    ProcessCollector(registry=registry)
    return generate_latest(registry)


async def serve(listener: socket.socket, status: Callable[[], Status]) -> None:
    """Answer scrapes for ever. At the bound, a new connection displaces the oldest one."""
    acceptor = trio.SocketListener(trio.socket.from_stdlib_socket(listener))
    connections: dict[trio.CancelScope, None] = {}
    turn = trio.Lock()

    async def page() -> bytes:
        async with turn:  # however hard it is scraped, the daemon has time left for mail
            await trio.sleep(limits.METRICS_PAUSE)
            return render(status())

    async def converse(stream: trio.SocketStream, scope: trio.CancelScope) -> None:
        with stream.socket, scope, contextlib.suppress(trio.BrokenResourceError):
            await stream.send_all(await _respond(await _read_request(stream), page))
        connections.pop(scope, None)

    async with acceptor, trio.open_nursery() as nursery:
        while True:
            try:
                stream = await acceptor.accept()
            except OSError as error:
                log.warning("cannot accept a scrape: %s", error.strerror)
                await trio.sleep(limits.METRICS_RETRY)
                continue
            if len(connections) >= limits.METRICS_CONNECTIONS:
                oldest = next(iter(connections))
                del connections[oldest]
                oldest.cancel()
            scope = trio.CancelScope(deadline=trio.current_time() + limits.METRICS_TIMEOUT)
            connections[scope] = None
            nursery.start_soon(converse, stream, scope)


async def _read_request(stream: trio.SocketStream) -> list[bytes]:
    """The words of the request line; none if the request is cut short or too long."""
    head = b""
    while b"\n\r\n" not in head and b"\n\n" not in head:
        room = limits.METRICS_REQUEST - len(head)
        if not room or not (chunk := await stream.receive_some(room)):
            return []
        head += chunk
    return head.partition(b"\n")[0].split()


async def _respond(words: list[bytes], page: Callable[[], Awaitable[bytes]]) -> bytes:
    if len(words) != 3 or not words[2].startswith(b"HTTP/1."):
        code, body = "400 Bad Request", b"this port serves GET /metrics\n"
    elif words[0] not in (b"GET", b"HEAD"):
        code, body = "405 Method Not Allowed", b"use GET\n"
    elif words[1].partition(b"?")[0] not in (b"/", b"/metrics"):
        code, body = "404 Not Found", b"see /metrics\n"
    else:
        code, body = "200 OK", await page()
    head = (
        f"HTTP/1.1 {code}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n"
        f"Content-Length: {len(body)}\r\nAllow: GET, HEAD\r\nConnection: close\r\n\r\n"
    )
    return head.encode() + (b"" if words[:1] == [b"HEAD"] else body)
