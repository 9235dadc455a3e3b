"""Topics: 64 B messages to subscribers in processes of their own, on another node."""

import contextlib
import os
from collections.abc import Callable, Iterator
from functools import partial
from itertools import repeat

import rml
from bench.goals import Case, ratio
from bench.loads import together
from bench.rig import LOOPBACK, Figures, Rig, figures, free_ports, need_module, worker
from bench.timing import sustain

RML, ZMQ, RATE = "rml", "pyzmq", "deliveries/s"
SUBSCRIBERS, SIZE = 8, 64
ROUND = 100_000  # messages, after which the publisher waits for all: so neither library drops any
DATA, PAUSE, END = (bytes([kind]) * SIZE for kind in range(3))

Barrier = Callable[[], object]
Send = Callable[[bytes], object]


def _publish(send: Send, barrier: Barrier, seconds: float) -> Figures:
    def batch(count: int) -> None:
        nonlocal total
        for start in range(0, count, ROUND):
            for data in repeat(DATA, min(ROUND, count - start) - 1):
                send(data)
            send(PAUSE)
            barrier()
        total += count

    total = 0
    barrier()
    rate = sustain(batch, seconds)
    send(END)
    barrier()
    return {RATE: rate * SUBSCRIBERS, "count": total}


def _pause(data: bytes, barrier: Barrier) -> bool:
    """False at the end."""
    barrier()
    return data != END


def _run(publisher: Callable[[Barrier], Figures], subscriber: Callable[[Barrier], int]) -> Figures:
    result, *counts = together([publisher, *[subscriber] * SUBSCRIBERS])
    if {result.pop("count")} != set(counts):
        raise RuntimeError("messages were lost")
    return result


def over_rml(sockets: list[str], topic: str, seconds: float) -> Figures:
    def publisher(barrier: Barrier) -> Figures:
        with rml.connect(socket=sockets[0]) as client:
            return _publish(partial(client.publish, topic), barrier, seconds)

    def subscriber(barrier: Barrier) -> int:
        with rml.connect(socket=sockets[1]) as client, client.subscribe(topic, ROUND) as messages:
            barrier()
            for count, message in enumerate(messages):
                if message.data != DATA and not _pause(message.data, barrier):
                    return count
        raise RuntimeError("the subscription has ended")

    return _run(publisher, subscriber)


def over_zmq(endpoint: str, seconds: float) -> Figures:
    """One frame a message, with no topic before it, and no high-water mark."""
    import zmq

    @contextlib.contextmanager
    def opened(kind: int) -> Iterator[zmq.Socket]:
        with zmq.Context() as context, context.socket(kind) as socket:
            socket.hwm = 0
            yield socket

    def publisher(barrier: Barrier) -> Figures:
        with opened(zmq.XPUB) as socket:  # a PUB that also tells when its subscribers have come
            socket.xpub_verbose = 1
            socket.bind(endpoint)
            for _ in range(SUBSCRIBERS):
                socket.recv()
            return _publish(socket.send, barrier, seconds)

    def subscriber(barrier: Barrier) -> int:
        with opened(zmq.SUB) as socket:
            socket.subscribe(b"")
            socket.connect(endpoint)
            barrier()
            for count, data in enumerate(iter(socket.recv, None)):
                if data != DATA and not _pause(data, barrier):
                    return count
        raise RuntimeError("the socket has ended")

    return _run(publisher, subscriber)


def _rml(rig: Rig) -> Figures:
    sockets, topic = list(rig.sealed_or_clear(2, False).sockets), os.urandom(4).hex()
    return figures(worker("topics:over_rml", sockets=sockets, topic=topic, seconds=rig.seconds))


def _zmq(rig: Rig) -> Figures:
    need_module("zmq")
    endpoint = f"tcp://{LOOPBACK}:{free_ports(1)[0]}"
    return figures(worker("topics:over_zmq", endpoint=endpoint, seconds=rig.seconds))


CASES = {
    "topics": Case(
        f"{SIZE} B to {SUBSCRIBERS} subscribers on another node, without loss",
        {RML: _rml, ZMQ: _zmq},
        [ratio(RATE, RML, ZMQ, ">=", 2)],
    )
}
