"""The active end of a measurement."""

import contextlib
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import rml
from rml.address import check_node
from rml.limits import BENCH_IN_FLIGHT, BENCH_PARTNER_TIMEOUT, BENCH_TIMEOUT, BENCH_TRIAL
from rml.measure import partner
from rml.measure.partner import BEGIN, DATA, END, READY, SYNC

OPERATIONS = ("round-trip", "send", "put", "get")

Batch = Callable[[int], None]  # does the operation this many times, to completion


class Trial(NamedTuple):
    operation: str
    size: int
    in_flight: int


class Result(NamedTuple):
    """`median` and `p99` are seconds for one operation, where these were timed one by one."""

    operation: str
    size: int
    in_flight: int
    median: float | None
    p99: float | None
    per_second: float
    bytes_per_second: float


def plan(operations: Sequence[str], sizes: Sequence[int], depths: Sequence[int]) -> list[Trial]:
    if not all(1 <= depth <= BENCH_IN_FLIGHT for depth in depths):
        raise ValueError(f"use 1 to {BENCH_IN_FLIGHT} requests in flight")
    if max(sizes) * max(depths) > BENCH_TRIAL:
        raise ValueError(
            f"size times requests in flight is over {BENCH_TRIAL} bytes: lower one of them"
        )
    return [
        Trial(operation, size, depth)
        for operation in operations
        for size in sizes
        for depth in ([1] if operation == "round-trip" else depths)
    ]


@contextlib.contextmanager
def find_partner(client: rml.Client, node: str | None) -> Iterator[str]:
    """The address of the partner that serves on `node`, or of one started here for the block."""
    if node is not None:
        yield _await_server(client, check_node(node))
        return
    with subprocess.Popen(
        [sys.executable, "-P", "-m", partner.__name__, client.address]
    ) as process:
        try:
            address = client.recv(READY, timeout=BENCH_TIMEOUT).source
            client.watch(address)
            yield address
            client.flush()
        finally:
            process.terminate()


def _await_server(client: rml.Client, node: str) -> str:
    # An unknown node has a better error than a missing partner.
    client.ping(node, timeout=BENCH_TIMEOUT)
    address = f"{node}/{partner.NAME}"
    client.watch(address)
    try:
        while client.ievent().wait(BENCH_PARTNER_TIMEOUT).kind != "up":
            pass
    except rml.Timeout:
        raise rml.Error(f"no partner on {node}: run `rml-cli bench --serve` there") from None
    return address


def measure(client: rml.Client, address: str, trial: Trial, seconds: float) -> Result:
    """Run `trial` for about `seconds`, after a warm-up."""
    client.send_obj(address, BEGIN, list(trial))
    answer = client.recv(source=address, timeout=BENCH_TIMEOUT)
    if answer.tag != READY:
        raise rml.Error(f"{address} refused: {answer.data.decode(errors='replace')}")
    if trial.operation in ("put", "get"):
        with client.expose(max(trial.size * trial.in_flight, 1)) as region:
            batch = _transfers(client, answer.data, region.buffer, trial)
            result = time_batches(batch, trial, seconds)
    elif trial.operation == "send":
        result = time_batches(_sends(client, address, trial), trial, seconds)
    else:
        result = time_batches(_round_trips(client, address, trial.size), trial, seconds)
    client.send(address, END, b"")
    return result


def _round_trips(client: rml.Client, address: str, size: int) -> Batch:
    buffer = bytearray(size)

    def batch(count: int) -> None:
        for _ in range(count):
            client.send(address, DATA, buffer)
            client.recv_into(buffer, DATA, address)

    return batch


def _sends(client: rml.Client, address: str, trial: Trial) -> Batch:
    payload = b"\xa5" * trial.size

    def batch(count: int) -> None:
        if trial.in_flight == 1:
            for _ in range(count):
                client.send(address, DATA, payload)
        else:
            _pipeline(lambda _: client.isend(address, DATA, payload), count, trial.in_flight)
        client.send(address, SYNC, b"")
        client.recv(SYNC, address)

    return batch


def _transfers(client: rml.Client, key: bytes, local: memoryview, trial: Trial) -> Batch:
    """Puts or gets between two regions. Each request in flight has its own part of both."""

    def start(lane: int) -> rml.Request[Any]:
        offset = lane * trial.size
        part = local[offset : offset + trial.size]
        if trial.operation == "put":
            return client.iput(key, part, offset)
        return client.iget(key, offset, trial.size, into=part)

    return lambda count: _pipeline(start, count, trial.in_flight)


def _pipeline(start: Callable[[int], rml.Request[Any]], count: int, depth: int) -> None:
    pending: deque[rml.Request[Any]] = deque()
    for number in range(count):
        if len(pending) == depth:
            pending.popleft().wait()
        pending.append(start(number % depth))
    for request in pending:
        request.wait()


def time_batches(batch: Batch, trial: Trial, seconds: float) -> Result:
    """For about `seconds`, after a warm-up."""

    def timed(count: int) -> float:
        start = time.perf_counter()
        batch(count)
        return time.perf_counter() - start

    batch(trial.in_flight)  # opens the link and touches the memory
    median = p99 = None
    if trial.in_flight == 1 and trial.operation != "send":
        samples = [elapsed := timed(1)]
        while elapsed < seconds:
            samples.append(timed(1))
            elapsed += samples[-1]
        samples.sort()
        count = len(samples)
        median, p99 = samples[count // 2], samples[count * 99 // 100]
    else:
        count = trial.in_flight
        while (elapsed := timed(count)) < seconds * 0.7:
            count = max(count + 1, int(count * min(seconds / elapsed, 10)))
    return Result(*trial, median, p99, count / elapsed, count * trial.size / elapsed)
