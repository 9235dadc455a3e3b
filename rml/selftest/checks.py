"""The checks. As a program, this runs one node's part in one of them.

The nodes form a ring. Each sends known bytes to the next, and then measures its way there.
"""

import array
import hashlib
import json
import os
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import rml
from rml.limits import KIB, MIB
from rml.measure import driver, partner
from rml.measure.driver import Result, Trial
from rml.measure.partner import BEGIN, DATA, END, SYNC

SMALL, LARGE = 64, MIB  # of which latency and bandwidth are measured
_DEPTH = 4
_SECONDS = 0.1  # for each measurement
# On both sides of each size at which rml or a provider changes its way, and no round numbers.
_SIZES = (0, 1, 63, 193, 4 * KIB + 1, 16 * KIB + 1, 64 * KIB + 1, 300_001, MIB + 1, 5 * MIB + 3)
_BURST = (*_SIZES, *range(500))
_KEY, _DONE = range(END + 1, END + 3)

Figures = tuple[Result, Result]  # with small messages, and with large ones


class Seat:
    """A node's place in the ring."""

    def __init__(self, rank: int, size: int, neighbours: list[str], note: Path) -> None:
        self.rank, self.size = rank, size
        self.before = (rank - 1) % size
        self.source, self.target = neighbours
        self.source_node, self.target_node = (each.partition("/")[0] for each in neighbours)
        self._note = note

    @property
    def leads_first(self) -> bool:
        """Before it follows. No node does both at once, which would spoil the figures."""
        return self._turn(self.rank) < self._turn(self.before)

    def _turn(self, rank: int) -> int:
        return 2 if self.size % 2 and rank == self.size - 1 else rank % 2

    def take_turns(self, lead: Callable[[], Figures], follow: Callable[[], None]) -> Figures:
        def follow_source() -> None:
            self.tell(doing=f"being measured by {self.source_node}")
            follow()

        if not self.leads_first:
            follow_source()
        self.tell(doing=f"measuring the way to {self.target_node}")
        figures = lead()
        if self.leads_first:
            follow_source()
        return figures

    def tell(self, **news: object) -> None:
        """The latest is what is known of this process, if it hangs or crashes."""
        draft = self._note.with_suffix(".new")
        draft.write_text(json.dumps(news))
        draft.replace(self._note)


def messages(client: rml.Client, seat: Seat) -> Figures:
    isend = partial(client.isend, seat.target)
    _pass_round(seat, isend, partial(client.recv, None, seat.source))
    trials = Trial("round-trip", SMALL, 1), Trial("send", LARGE, _DEPTH)
    return _bench(client, seat, *trials)


def puts(client: rml.Client, seat: Seat) -> Figures:
    with client.expose(len(_filled(seat.before)) + 15 & ~7) as region:
        counter = len(region.buffer) - 8
        seat.tell(doing=f"waiting for the region of {seat.target_node}")
        client.send(seat.source, _KEY, region.key)
        key = client.recv(_KEY, seat.target).data
        seat.tell(doing=f"writing to {seat.target_node}")
        for offset, data in _pieces(seat.rank):
            client.put(key, data, offset)
        seat.tell(doing=f"reading from {seat.target_node}")
        wanted = _filled(seat.rank)
        _compare(f"a get from {seat.target_node}", client.get(key, 0, len(wanted)), wanted)
        olds = [client.fetch_add(key, counter, 7), client.compare_swap(key, counter, 7, 9)]
        _equal(f"atomics on {seat.target_node}", olds, [0, 7])
        client.put(key, b"", notify=_DONE)
        seat.tell(doing=f"waiting for the puts of {seat.source_node}")
        client.recv(_DONE, seat.source)
        wanted = _filled(seat.before).ljust(counter, b"\0") + (9).to_bytes(8, sys.byteorder)
        _compare(f"the puts of {seat.source_node}", bytes(region.buffer), wanted)
    return _bench(client, seat, Trial("put", SMALL, 1), Trial("put", LARGE, _DEPTH))


def channels(client: rml.Client, seat: Seat) -> Figures:
    seat.tell(doing=f"opening channels to {seat.source_node} and {seat.target_node}")
    # Two nodes are each other's source and target, and channels pair up in order.
    order = 1 if seat.leads_first else -1
    onward, back = client.channels([seat.target, seat.source][::order])[::order]
    _pass_round(seat, onward.isend, back.recv)
    small, large = bytearray(SMALL), bytearray(LARGE)

    def there_and_back(count: int) -> None:
        for _ in range(count):
            onward.send(SYNC, small)
            onward.recv_into(small)

    def stream(count: int) -> None:
        for _ in range(count):
            onward.send(DATA, large)
        there_and_back(1)

    def lead() -> Figures:
        latency = driver.time_batches(there_and_back, Trial("round-trip", SMALL, 1), _SECONDS)
        bandwidth = driver.time_batches(stream, Trial("send", LARGE, 1), _SECONDS)
        onward.send(END, b"")
        onward.flush()
        return latency, bandwidth

    def follow() -> None:
        while (tag := back.recv_into(large).tag) != END:
            if tag == SYNC:
                back.send(SYNC, small)

    return seat.take_turns(lead, follow)


def collectives(client: rml.Client, seat: Seat) -> Figures | None:
    seat.tell(doing="forming a group")
    group, rank, size = client.group("selftest", seat.size, rank=seat.rank), seat.rank, seat.size
    ranks = range(size)
    for root in 0, size - 1:
        seat.tell(doing=f"in a broadcast from rank {root}")
        wanted = _known(MIB + 1, root)
        _compare("a broadcast", group.broadcast(wanted if rank == root else None, root), wanted)
    seat.tell(doing="in an allgather")
    for each, part in zip(ranks, group.allgather(_known(193, rank)), strict=True):
        _compare(f"rank {each}'s part of an allgather", part, _known(193, each))
    seat.tell(doing="in an alltoall")
    parts = group.alltoall([_known(193, rank, each) for each in ranks])
    for each, part in zip(ranks, parts, strict=True):
        _compare(f"rank {each}'s part of an alltoall", part, _known(193, each, rank))
    for count in 3, 200_003:
        seat.tell(doing=f"in an allreduce of {count} numbers")
        total = group.allreduce(array.array("q", range(rank, rank + count)))
        sums = array.array("q", range(sum(ranks), sum(ranks) + size * count, size))
        _compare("an allreduce", bytes(total), bytes(sums))

    def measure(trial: Trial) -> Result | None:
        """Rank 0 has the clock. The others go on for as long as its number is not 0."""
        numbers = array.array("q", [not rank]) * (trial.size // 8)
        out = numbers[:]

        def batch(count: int) -> None:
            for _ in range(count):
                group.allreduce(numbers, out=out)

        result = None if rank else driver.time_batches(batch, trial, _SECONDS)
        numbers[0] = 0
        while group.allreduce(numbers, out=out)[0]:
            pass
        return result

    seat.tell(doing="measuring allreduce")
    small, large = (measure(Trial("allreduce", each, 1)) for each in (SMALL, LARGE))
    group.barrier()
    return (small, large) if small and large else None


CHECKS = {check.__name__: check for check in (messages, puts, channels, collectives)}


def _pass_round(
    seat: Seat, isend: Callable[[int, bytes], Any], recv: Callable[[], rml.Message]
) -> None:
    seat.tell(doing=f"sending to {seat.target_node} and receiving from {seat.source_node}")
    sends = [isend(tag, _known(size, seat.rank, tag)) for tag, size in enumerate(_BURST)]
    for tag, size in enumerate(_BURST):
        message, what = recv(), f"message {tag} from {seat.source_node}"
        _equal(f"the tag of {what}", message.tag, tag)
        _compare(what, message.data, _known(size, seat.before, tag))
    rml.wait_all(sends)


def _bench(client: rml.Client, seat: Seat, small: Trial, large: Trial) -> Figures:
    def lead() -> Figures:
        measure = partial(driver.measure, client, seat.target, seconds=_SECONDS)
        return measure(small), measure(large)

    def follow() -> None:
        for _ in small, large:
            partner.serve_trial(client, client.recv(BEGIN, seat.source))

    return seat.take_turns(lead, follow)


def _known(size: int, *label: int) -> bytes:
    return hashlib.shake_128(repr((size, label)).encode()).digest(size)


def _pieces(rank: int) -> Iterator[tuple[int, bytes]]:
    """With a byte between each two, which shows a put that writes too much."""
    offset = 0
    for size in _SIZES:
        yield offset, _known(size, rank)
        offset += size + 1


def _filled(rank: int) -> bytes:
    return b"".join(data + b"\0" for _, data in _pieces(rank))


def _compare(what: str, got: bytes, wanted: bytes) -> None:
    _equal(f"the size of {what}", len(got), len(wanted))
    if got != wanted:
        first = next(at for at, byte in enumerate(got) if byte != wanted[at])
        raise rml.Error(f"wrong data in {what}, from byte {first} of {len(got)}")


def _equal(what: str, got: object, wanted: object) -> None:
    if got != wanted:
        raise rml.Error(f"{what}: {got} instead of {wanted}")


def _main(check: str, note: str, rank: str, size: str, *nodes: str) -> None:
    name = f"selftest-{check}"
    seat = Seat(int(rank), int(size), [f"{node}/{name}" for node in nodes], Path(note))
    try:
        with rml.connect(name, os.environ["RML_SOCKET"]) as client:
            for neighbour in seat.source, seat.target:
                client.watch(neighbour)  # so that one failure ends the others' waits
            figures = CHECKS[check](client, seat)
            seat.tell(doing="closing")
    except rml.Error as error:
        seat.tell(fault=str(error))
        return
    if figures:
        seat.tell(seconds=figures[0].median, bytes_per_second=figures[1].bytes_per_second)
    else:
        seat.tell()


if __name__ == "__main__":
    _main(*sys.argv[1:])
