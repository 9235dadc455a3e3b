"""rml as programs use it: with other threads, and with many ordinary things at once."""

import contextlib
import enum
import threading
import time
from collections.abc import Iterator
from typing import Any

import rml
from bench.blocking_links import Play, RmlLink, buffer

PATIENCE = 60
OTHER_THREADS = 2
THREAD_TAGS = 100  # and upwards


class Tag(enum.IntEnum):
    FIRST = 1
    SECOND = 2
    NEVER = 3


class MixedLink:
    """Messages go in twos, and the second is received first. So a round trip carries four."""

    def __init__(self, client: rml.Client, peer: str) -> None:
        node, name = peer.split("/")
        self._client, self._peer = client, peer
        self._from_node, self._from_name = f"{node}/*", f"*/{name}"

    def ping(self, payload: bytes, count: int, gap: float) -> list[float]:
        samples = []
        for _ in range(count):
            start = time.perf_counter()
            self.pour(payload, 2)
            self.drain(len(payload), 2)
            samples.append(time.perf_counter() - start)
        return samples

    def pong(self, payload: bytes, count: int) -> None:
        for _ in range(count):
            self.drain(len(payload), 2)
            self.pour(payload, 2)

    def pour(self, payload: bytes, count: int) -> None:
        send, isend, peer = self._client.send, self._client.isend, self._peer
        first, second, parts = Tag.FIRST, Tag.SECOND, [payload[:4], payload[4:]]
        for _ in range(count // 2):
            request = isend(peer, first, parts)
            send(peer, second, parts, timeout=PATIENCE)
            request.wait(timeout=PATIENCE)
        if count % 2:
            send(peer, first, parts, timeout=PATIENCE)

    def drain(self, size: int, count: int) -> Any:
        recv_into, into, second = self._client.recv_into, buffer(size), Tag.SECOND
        from_node, from_name = self._from_node, self._from_name
        for _ in range(count // 2):
            recv_into(into, second, from_node, timeout=PATIENCE)
            last = recv_into(into, None, from_name, timeout=PATIENCE)
        if count % 2:
            last = recv_into(into, None, from_name, timeout=PATIENCE)
        return memoryview(into)[: last.size]


@contextlib.contextmanager
def waiting_threads(client: rml.Client, count: int) -> Iterator[None]:
    """Each waits in `recv` for a tag of its own, which comes when the block ends."""
    tags = range(THREAD_TAGS, THREAD_TAGS + count)
    threads = [threading.Thread(target=client.recv, args=(tag,), daemon=True) for tag in tags]
    for thread in threads:
        thread.start()
    yield
    for tag, thread in zip(tags, threads, strict=True):
        client.send(client.address, tag, b"")
        thread.join()


def everything(play: Play, socket: str, name: str, peer: str) -> Any:
    with (
        rml.connect(name, socket=socket, keep=False) as client,
        waiting_threads(client, OTHER_THREADS),
    ):
        client.watch(peer)
        left_open = client.irecv(Tag.NEVER)
        result = play(MixedLink(client, peer))
        left_open.cancel()
        return result


def beside_threads(play: Play, socket: str, name: str, peer: str, threads: int) -> Any:
    with rml.connect(name, socket=socket, keep=False) as client, waiting_threads(client, threads):
        return play(RmlLink(client, peer))
