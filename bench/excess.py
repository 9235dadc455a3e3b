"""Loads in which one client asks too much, and others must not suffer for it."""

import contextlib
import multiprocessing
import os
import threading
import time

import psutil

import rml
from bench import bystander
from bench.exchange import Figures

PATIENCE = 100
HEAVY_SIZE = 4 << 20
VISITING_AT_ONCE = 4
BETWEEN_SMALL = 0.2


def purge(sockets: list[str], waiting: int) -> Figures:
    """Every other message goes."""
    figures: Figures = {}
    with rml.connect(socket=sockets[0]) as sender, rml.connect(socket=sockets[1]) as receiver:
        for number in range(waiting):
            sender.send(receiver.address, number % 2, bytes(8))
        sender.flush(timeout=PATIENCE)
        with bystander.longest_pause(sockets, figures):
            start = time.perf_counter()
            dropped = receiver.purge(receiver.name, tag=1)
            figures["purge s"] = time.perf_counter() - start
        if dropped != waiting // 2:
            raise RuntimeError(f"{dropped} of {waiting} messages were purged")
    return figures


def close(sockets: list[str], sends: int, timeout: float) -> Figures:
    with rml.connect(socket=sockets[1]) as receiver:
        sender, payload = rml.connect(socket=sockets[0]), bytes(64 << 10)
        requests = [sender.isend(receiver.address, 0, payload) for _ in range(sends)]
        if requests[sends // 100].test():
            raise RuntimeError("the sends are not waiting")
        start = time.perf_counter()
        with contextlib.suppress(rml.CloseTimeout):
            sender.close(timeout)
        return {"close s": time.perf_counter() - start}


def saturate(sockets: list[str], senders: int, seconds: float) -> Figures:
    """Each heavy sender has a receiver. Each small message comes from a new client."""
    end = time.monotonic() + seconds
    context = multiprocessing.get_context("fork")
    failures = context.Value("i", 0)

    def pour(address: str) -> None:
        client, payload = rml.connect(socket=sockets[0]), bytes(HEAVY_SIZE)
        while time.monotonic() < end:
            try:
                client.send(address, 0, payload, timeout=PATIENCE)
            except rml.DeliveryError:
                failures.value += 1
                time.sleep(BETWEEN_SMALL)

    def heavy() -> None:
        for _ in range(senders):
            sink = rml.connect(socket=sockets[1])
            threading.Thread(target=pour, args=(sink.address,), daemon=True).start()
            threading.Thread(target=lambda s=sink: all(s.messages()), daemon=True).start()
        time.sleep(seconds + PATIENCE)

    with rml.connect(socket=sockets[0]) as near, rml.connect(socket=sockets[1]) as far:
        near.watch(far.node)
        far.watch(near.node)
        load = context.Process(target=heavy, daemon=True)
        load.start()
        slowest = 0.0
        while (start := time.monotonic()) < end:
            client = rml.connect(socket=sockets[0])
            with contextlib.suppress(rml.Timeout, rml.DeliveryError):
                client.send(far.address, 0, b"small", timeout=seconds)
                far.recv(source=client.address, timeout=seconds)
            slowest = max(slowest, time.monotonic() - start)
            client.abort()
            time.sleep(BETWEEN_SMALL)
        losses = sum(map(_losses, (near, far)))
        load.kill()
    return {"peers lost": losses, "failed sends": failures.value, "slowest small s": slowest}


def _losses(watcher: rml.Client) -> int:
    count = 0
    with contextlib.suppress(rml.Timeout):
        for event in watcher.events(0):
            count += event.kind == "lost"
    return count


def visitors(sockets: list[str], warm_up: int, count: int) -> Figures:
    """Clients come from the other node, ask a server one thing, and go."""

    def visit(server: str) -> None:
        for _ in range((warm_up + count) // VISITING_AT_ONCE):
            with rml.connect(socket=sockets[1]) as client:
                client.send(server, 0, b"")
                client.recv(source=server)

    with rml.connect(socket=sockets[0]) as server, rml.connect(socket=sockets[1]) as far:
        pids = {"server": os.getpid(), "its daemon": server.status()["pid"]}
        pids["their daemon"] = far.status()["pid"]
        context = multiprocessing.get_context("fork")
        for _ in range(VISITING_AT_ONCE):
            context.Process(target=visit, args=(server.address,), daemon=True).start()
        sizes = []
        for batch in warm_up, count:
            for _ in range(batch):
                server.send(server.recv(timeout=PATIENCE).source, 0, b"")
            sizes.append({who: _private_bytes(pid) for who, pid in pids.items()})
    return {f"{who}, B a client": (sizes[1][who] - sizes[0][who]) / count for who in pids}


def _private_bytes(pid: int) -> int:
    memory = psutil.Process(pid).memory_info()
    return memory.rss - memory.shared
