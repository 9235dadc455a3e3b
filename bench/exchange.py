"""What the two ends of a pair do, the same for every transport.

The leader announces a count, both ends do a batch of that many messages, and the leader times it.
A count of 0 ends it.
"""

import importlib
from typing import Any, Protocol

from bench.blocking_links import buffer
from bench.timing import round_trips, summary, sustain

Figures = dict[str, float]

COUNT_SIZE = 8
RENEW = (1 << 64) - 1  # in place of a count
SPARSE_WARM_UP = 5
SHORTEST_STREAM = 8  # messages in a batch, as the first and the last overlap with no other


class Link(Protocol):
    """Each method is a whole loop, so that a transport pays for no wrapper on each message."""

    def ping(self, payload: bytes, count: int, gap: float) -> list[float]: ...
    def pong(self, payload: bytes, count: int) -> None: ...
    def pour(self, payload: bytes, count: int) -> None: ...
    def drain(self, size: int, count: int) -> bytes:
        """Take `count` messages, and return the last."""


def run(
    transport: str, where: dict[str, Any], job: dict[str, Any], leads: bool | None
) -> Figures | None:
    """Play one end. `transport` opens a link and calls back; with `leads` None it picks the end."""

    def play(link: Link, leads: bool = bool(leads)) -> Figures | None:
        return lead(link, **job) if leads else follow(link, **job)

    module, name = transport.split(":")
    return getattr(importlib.import_module(f"bench.{module}"), name)(play, **where)


def lead(link: Link, kind: str, sizes: list[int], seconds: float, gap: float = 0) -> Figures:
    results = {}
    for size in sizes:
        payload = b"\xa5" * size
        if kind == "latency":
            results |= _latency(link, payload, seconds, gap)
        elif kind == "rate":
            results["M messages/s"] = _rate(link, payload, seconds) / 1e6
        elif kind == "bandwidth":
            results["GB/s"] = _rate(link, payload, seconds) * size / 1e9
        else:
            results[f"messages/s at {size}"] = _rate(link, payload, seconds)
        _tell(link, 0)
    _hear(link)  # nothing of ours is still queued when this process ends
    return results


def follow(link: Link, kind: str, sizes: list[int], **_: float) -> None:
    former = []
    for size in sizes:
        payload = b"\xa5" * size if kind == "latency" else b""
        while count := _hear(link):
            if count == RENEW:
                former.append(buffer(size))
                buffer.cache_clear()
            elif kind == "latency":
                link.pong(payload, count)
            else:
                _tell(link, len(link.drain(size, count)))
    _tell(link, 0)


def _latency(link: Link, payload: bytes, seconds: float, gap: float) -> Figures:
    def batch(count: int) -> list[float]:
        _tell(link, count)
        return link.ping(payload, count, gap)

    if not gap:
        return round_trips(batch, seconds)
    batch(SPARSE_WARM_UP)
    return summary(batch(max(int(seconds / gap), 1)))


def _rate(link: Link, payload: bytes, seconds: float) -> float:
    """The speed of a copy varies by a fifth with the pages that its buffers happen to get. So each
    turn has new ones, and the former are kept lest their pages come again."""
    payloads = [payload]

    def renew() -> None:
        _tell(link, RENEW)
        payloads.append(payload[:1] * len(payload))

    def batch(count: int) -> None:
        _tell(link, count)
        link.pour(payloads[-1], count)
        if (size := _hear(link)) != len(payload):
            raise RuntimeError(f"sent {len(payload)} bytes, and {size} arrived")

    return sustain(batch, seconds, SHORTEST_STREAM, renew)


def _tell(link: Link, number: int) -> None:
    link.pour(number.to_bytes(COUNT_SIZE), 1)


def _hear(link: Link) -> int:
    return int.from_bytes(link.drain(COUNT_SIZE, 1))
