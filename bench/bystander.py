"""What a client that has no part in a load sees of it."""

import contextlib
import multiprocessing
import statistics
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection

import rml
from bench.exchange import Figures

PATIENCE = 60
BETWEEN_PINGS = 0.005
ROUND_TRIPS = 1000
VISITS = 50
UNRELATED = 2**40  # a tag that no load uses


@contextlib.contextmanager
def longest_pause(sockets: list[str], figures: Figures) -> Iterator[None]:
    """Notes the longest ping through both daemons during the block, made by another process."""

    def ping(pipe: Connection) -> None:
        with rml.connect(socket=sockets[1]) as far:
            node = far.node
        with rml.connect(socket=sockets[0]) as client:
            client.ping(node)
            pipe.send("ready")
            longest = 0.0
            while not pipe.poll(BETWEEN_PINGS):
                start = time.perf_counter()
                client.ping(node, timeout=PATIENCE)
                longest = max(longest, time.perf_counter() - start)
        pipe.send(longest)

    ours, theirs = multiprocessing.Pipe()
    multiprocessing.get_context("fork").Process(target=ping, args=(theirs,), daemon=True).start()
    theirs.close()
    ours.recv()
    yield
    ours.send("stop")
    figures["longest pause s"] = ours.recv()


def unrelated_work(near: rml.Client, far: rml.Client, sockets: list[str]) -> Figures:
    """A round trip between two clients, and a visit by a new client to each of their daemons."""

    def message() -> None:
        for sender, receiver in (near, far), (far, near):
            sender.send(receiver.address, UNRELATED, b"")
            receiver.recv(UNRELATED)

    def visit() -> None:
        for socket in sockets:
            rml.connect(socket=socket).close()

    figures = {}
    for name, action, count in ("round trip us", message, ROUND_TRIPS), ("visit us", visit, VISITS):
        samples = []
        for _ in range(count):
            start = time.perf_counter()
            action()
            samples.append(time.perf_counter() - start)
        figures[name] = statistics.median(samples) * 1e6
    return figures
