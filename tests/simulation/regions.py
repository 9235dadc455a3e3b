"""Seeded faults against the real puts, gets and atomics.

Each transfer has a region of its own, which its owner may close at any moment. Every request is
answered once; what succeeded is exact, and nothing fails without cause or touches memory late.
"""

from dataclasses import dataclass, field
from functools import partial

from rml import errors, limits
from rml.fragment.region_key import SECRET_SIZE, RegionKey
from rml.protocol.mover import Lent
from rml.protocol.regions import Region
from rml.protocol.timers import nothing
from rml.protocol.transfers import Transfer

from .clients import NOISE
from .scenario import Scenario

SIZES = [1, 1000, limits.FRAME_PAYLOAD + 1, limits.PIECE + 1]


def expose(host, memory):
    secret = host.world.random.randbytes(SECRET_SIZE)
    key = RegionKey(f"{host.name}/owner", len(memory), "rw", secret)
    region = Region(key, memoryview(memory), nothing)
    return region, host.node.regions.expose(region)


class Errand:
    """One put or get."""

    def __init__(self, source, owner, data, write):
        self.source, self.owner, self.data, self.write = source, owner, data, write
        self.local = bytearray(data if write else len(data))
        self.remote = bytearray(len(data) if write else data)
        self.region, self.key = expose(owner, self.remote)
        self.answers = []
        self.quieted = self.closed = self.cut_short = False

    def start(self):
        local = Lent(memoryview(self.local), None)
        try:
            transfer = Transfer(self.key, 0, local, self.write, self._done, self._quiet)
            self.source.node.transfers.start(transfer)
        except errors.Error as error:
            self._done(error)
            self._quiet()

    def close(self):
        if self.region.open:
            self.cut_short = not self.answers
            self.owner.node.regions.withdraw(self.region, self._closed)

    def _done(self, error):
        self.answers.append(error)
        intact = error or self.cut_short or self.local == self.remote == self.data
        assert intact, "a transfer is corrupt"

    def _quiet(self):
        assert self.answers and not self.quieted, "quiet came out of turn"
        self.quieted = True
        self.local[:] = bytes(len(self.local))

    def _closed(self):
        self.closed = True
        if self.write:
            self.remote[:] = bytes(len(self.remote))

    def check(self, excuses):
        if self.source.running:
            assert len(self.answers) == 1 and self.quieted, f"answered {len(self.answers)} times"
            assert not self.local.strip(b"\0"), "local memory was touched late"
            (error,) = self.answers
            excused = excuses & {self.source.name, self.owner.name, ("rma",)}
            denied = self.cut_short and isinstance(error, errors.AccessDenied)
            assert not error or excused or denied, f"a transfer failed without cause: {error}"
        if self.owner.running:
            assert self.closed, "a region never closed"
            late = self.write and self.remote.strip(b"\0")
            assert not late or self.region.in_doubt, "a closed region was touched"


@dataclass
class Counter:
    region: Region
    key: bytes
    asked: int = 0
    tickets: list = field(default_factory=list)


class Regions(Scenario):
    seconds_to_tidy = 15  # an idle lease goes at its second look

    def __init__(self, seed):
        super().__init__(seed)
        self.errands = []
        self.counters = {}  # by host
        self.unanswered = {}  # atomics, each with its source and owner

    def act(self, host):
        owner = self.any_host()
        if owner.running and owner.daemon.paused_at is None:
            self.random.choice([self.transfer, self.count])(host, owner)

    def transfer(self, host, owner):
        random = self.random
        data = bytes(NOISE[random.randrange(limits.MIB) :][: random.choice(SIZES)])
        self.world.transfer_time = random.choice([0.001, 0.03, 0.2])  # so that faults meet some
        errand = Errand(host, owner, data, write=random.random() < 0.5)
        self.errands.append(errand)
        host.run(errand.start)
        if random.random() < 0.3:
            self.world.after(random.uniform(0, 0.05), owner.run, errand.close)

    def count(self, host, owner):
        if owner not in self.counters:
            self.counters[owner] = Counter(*expose(owner, bytearray(8)))
        host.run(self._fetch_add, host, owner, self.counters[owner])

    def _fetch_add(self, host, owner, counter):
        counter.asked += 1
        request = (host, owner, counter.asked)
        self.unanswered[request] = None
        answered = partial(self._counted, request, counter)
        try:
            host.node.transfers.atomic(answered, counter.key, 0, None, 1)
        except errors.Error as error:
            answered(error)

    def _counted(self, request, counter, result):
        del self.unanswered[request]
        if isinstance(result, Exception):
            assert self.excuses & {request[0].name, request[1].name}, f"an atomic failed: {result}"
        else:
            counter.tickets.append(result)

    def check_nothing_waits_on(self, dead):
        waiting = [(each.source, each.owner) for each in self.errands if not each.answers]
        for source, owner, *_ in (*waiting, *self.unanswered):
            assert owner is not dead or source is dead or not source.running, "it waits on the dead"

    def conclude(self):
        self.wait(1.5)
        for errand in self.errands:
            assert errand.answers or not errand.source.running, "a transfer is stuck"
            errand.owner.run(errand.close)
        self.wait(1)
        for errand in self.errands:
            errand.check(self.excuses)
        assert not any(source.running for source, _, _ in self.unanswered), "an atomic is stuck"
        for owner, counter in self.counters.items():
            applied = counter.region.view.cast("Q")[0]
            assert len(set(counter.tickets)) == len(counter.tickets) <= applied <= counter.asked
            owner.run(owner.node.regions.withdraw, counter.region, nothing)

    def holdings(self, host):
        return {
            "regions": host.node.regions.summary()["count"],
            "leases": host.node.transfers.dealings,
            "conversations in use": host.conversations_in_use(),
        }
