"""Loads that only rml carries. Each function runs in a worker, and forks what it needs."""

import contextlib
import multiprocessing
import os
import signal
import statistics
import sys
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

import rml
from bench.exchange import Figures
from bench.timing import sustain
from bench.turns import has_seat

MIB = 1 << 20
PATIENCE = 60
PROBES = 2000  # timed receives behind a backlog
REPEATS = 20  # of each collective
FAIR_SIZE = 64 << 10  # small enough to travel in frames, through the transmit slots
DATA, END = 0, 1


def together(parts: list[Callable[[Callable[[], Any]], Any]]) -> list[Any]:
    """Each part's result. They run in processes of their own, and are given a barrier."""
    context = multiprocessing.get_context("fork")
    barrier, results = context.Barrier(len(parts), timeout=PATIENCE), context.Queue()

    def play(index: int) -> None:
        results.put((index, parts[index](barrier.wait)))

    for index in range(len(parts)):
        context.Process(target=play, args=(index,), daemon=True).start()
    patience = None if has_seat() else PATIENCE
    return [result for _, result in sorted(results.get(timeout=patience) for _ in parts)]


def spin() -> None:
    print("ready", flush=True)
    while True:  # until the worker's lifetime is over
        pass


def sit_idle(socket: str, count: int) -> None:
    with contextlib.ExitStack() as clients:
        for _ in range(count):
            clients.enter_context(rml.connect(socket=socket))
        print("ready", flush=True)
        signal.pause()


def block_in_recv(socket: str) -> None:
    with rml.connect(socket=socket) as client:
        print("ready", flush=True)
        client.recv()


def transfers(sockets: list[str], size: int, depth: int, get: bool, seconds: float) -> Figures:
    """Between two regions: one payload, as for messages, and a target for each request in flight.

    The owner takes no part, so it can live in this process."""
    with (
        rml.connect(socket=sockets[0]) as client,
        rml.connect(socket=sockets[1]) as owner,
        client.expose(size * depth) as local,
        owner.expose(size * depth) as remote,
    ):
        source, target = (remote, local) if get else (local, remote)
        source.buffer[:size] = os.urandom(size)

        def batch(count: int) -> None:
            pending: deque[Any] = deque()
            for number in range(count):
                if len(pending) == depth:
                    pending.popleft().wait()
                offset = number % depth * size
                pending.append(
                    client.iget(remote.key, 0, size, into=local.buffer[offset : offset + size])
                    if get
                    else client.iput(remote.key, local.buffer[:size], offset)
                )
            for request in pending:
                request.wait()

        batch(depth)  # or the batch that is timed may be the first to touch some targets
        rate = sustain(batch, seconds)
        if bytes(source.buffer[:size]) != bytes(target.buffer[:size]):
            raise RuntimeError("the regions differ")
    return {"GB/s": rate * size / 1e9, "us each": 1e6 / rate}


def crowd(sockets: list[str], node: str, senders: int, sinks: int, total: int) -> Figures:
    """`senders` processes send 64 bytes to each of `sinks` on `node` in turn."""
    names = [f"sink-{os.getpid()}-{index}" for index in range(sinks)]
    addresses = [f"{node}/{name}" for name in names]
    turns = total // (senders * sinks)

    def send(barrier: Callable[[], Any]) -> float:
        payload, route = bytes(64), addresses * turns
        with rml.connect(socket=sockets[0]) as client:
            barrier()
            start = time.monotonic()
            for address in route:
                client.send(address, DATA, payload)
            client.flush()
            barrier()  # leaving takes time, which is no part of the rate
        return start

    def receive(name: str, barrier: Callable[[], Any]) -> float:
        with rml.connect(name, socket=sockets[1], keep=False) as client:
            barrier()
            for _ in range(turns * senders):
                client.recv()
            end = time.monotonic()
            barrier()
        return end

    times = together([send] * senders + [partial(receive, name) for name in names])
    elapsed = max(times[senders:]) - min(times[:senders])
    return {"M messages/s": turns * senders * sinks / elapsed / 1e6}


def backlog(sockets: list[str], waiting: int, tags: int = 1) -> Figures:
    """The other mail has so many tags, in turn."""
    with rml.connect(socket=sockets[0]) as sender, rml.connect(socket=sockets[1]) as receiver:
        for index in range(waiting + PROBES):
            tag = 1 + index % tags if index < waiting else 0
            sender.send(receiver.address, tag, bytes(8), timeout=PATIENCE)
        sender.flush()
        samples = []
        for _ in range(PROBES):
            start = time.perf_counter()
            receiver.recv(tag=0)
            samples.append(time.perf_counter() - start)
    # The first reads the other mail, and the second indexes it.
    return {"median us": statistics.median(samples) * 1e6, "first two s": sum(samples[:2])}


def collectives(sockets: list[str]) -> Figures:
    """One rank a node. A broadcast lasts from the root's call until the last rank has the data."""
    name, payload = f"bench-{os.getpid()}", bytes(MIB)

    def rank(socket: str, _: Callable[[], Any]) -> tuple[int, float, list[tuple[float, float]]]:
        with rml.connect(socket=socket) as client:
            group = client.group(name, len(sockets))
            group.barrier()
            start = time.monotonic()
            for _ in range(REPEATS):
                group.barrier()
            barrier = (time.monotonic() - start) / REPEATS
            spans = []
            for _ in range(REPEATS):
                start = time.monotonic()
                if len(group.broadcast(payload if group.rank == 0 else None)) != MIB:
                    sys.exit("the broadcast was cut short")
                spans.append((start, time.monotonic()))
                group.barrier()
            return group.rank, barrier, spans

    ranks = sorted(together([partial(rank, socket) for socket in sockets]))
    _, barrier, root_spans = ranks[0]
    broadcasts = [
        max(spans[index][1] for _, _, spans in ranks) - start
        for index, (start, _) in enumerate(root_spans)
    ]
    return {"barrier us": barrier * 1e6, "broadcast us": statistics.median(broadcasts) * 1e6}


def shares(socket: str, peers: dict[str, str], seconds: float) -> Figures:
    """One node sends flat out to every peer. Only the time in which all are busy counts."""
    name = f"share-{os.getpid()}"
    lead_in = seconds / 2

    def send(node: str, barrier: Callable[[], Any]) -> None:
        payload = bytes(FAIR_SIZE)
        with rml.connect(socket=socket) as client:
            client.ping(node)
            barrier()
            end = time.monotonic() + lead_in + seconds
            while time.monotonic() < end:
                client.send(f"{node}/{name}", DATA, payload)
            client.send(f"{node}/{name}", END, b"")

    def receive(socket: str, barrier: Callable[[], Any]) -> int:
        with rml.connect(name, socket=socket, keep=False) as client:
            barrier()
            start, count = time.monotonic() + lead_in, 0
            while client.recv().tag == DATA:
                count += start <= time.monotonic() < start + seconds
        return count

    parts = [partial(receive, path) for path in peers.values()]
    counts = together(parts + [partial(send, node) for node in peers])[: len(peers)]
    equal = statistics.mean(counts)
    return {
        "worst % off equal": max(abs(count / equal - 1) for count in counts) * 100,
        "GB/s": sum(counts) * FAIR_SIZE / seconds / 1e9,
    }
