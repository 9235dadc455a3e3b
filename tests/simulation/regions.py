"""Seeded faults against the real puts, gets and atomics.

Each transfer has a region of its own, which its owner may close at any moment. Every request is
answered once; what succeeded is exact, and nothing fails without cause or touches memory late.
And each node has a word that clients take turns at: nothing that failed changes it afterwards.
"""

import mmap
from dataclasses import dataclass, field
from functools import partial

from rml import errors, limits
from rml.daemon.sessions.windows import Window
from rml.formats.region_key import SECRET_SIZE, RegionKey
from rml.protocol.regions.accesses import Atomic, Transfer
from rml.protocol.regions.owner import Region
from rml.protocol.timers import nothing

from .clients import NOISE
from .scenario import Scenario

SIZES = [1, 1000, limits.FRAME_PAYLOAD + 1, limits.TRANSFER_PIECE + 1]


def shared(data):
    memory = memoryview(mmap.mmap(-1, len(data)))
    memory[:] = data
    return memory


def new_region(host, memory):
    secret = host.world.random.randbytes(SECRET_SIZE)
    return Region(RegionKey(f"{host.name}/owner", len(memory), "rw", secret), memory, Window)


def expose(host, memory):
    region = new_region(host, memory)
    return region, host.node.regions.expose(region)


class Errand:
    """One put or get."""

    def __init__(self, source, owner, data, write):
        self.source, self.owner, self.data, self.write = source, owner, data, write
        self.local = bytearray(data if write else len(data))
        self.remote = shared(bytes(len(data)) if write else data)
        self.region, self.key = expose(owner, self.remote)
        self.answers = []
        self.quieted = self.closed = self.cut_short = False

    def start(self):
        local = memoryview(self.local)
        try:
            transfer = Transfer(self.key, 0, local, self.write, self._done, self._quiet)
            self.source.node.initiator.start(transfer)
        except errors.Error as error:
            self._done(error)
            self._quiet()

    def close(self):
        if self.region.open:
            self.cut_short = not self.answers
            self.owner.node.regions.withdraw(self.region, self._closed)

    def _done(self, error):
        self.answers.append(error)
        intact = error or self.cut_short or self.local == bytes(self.remote) == self.data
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
            excused = excuses & {self.source.name, self.owner.name}
            denied = self.cut_short and isinstance(error, errors.AccessDenied)
            assert not error or excused or denied, f"a transfer failed without cause: {error}"
        if self.owner.running:
            assert self.closed, "a region never closed"
            late = self.write and bytes(self.remote).strip(b"\0")
            assert not late, "a closed region was touched"


class Baton:
    """Clients use one word in turn, and often run out of patience. After a failure the next is on
    the same node, unless that node has said that nothing can land any more."""

    REUSED = 2**64 - 1  # what a client stores in its buffer as soon as it has it back

    def __init__(self, scenario, owner):
        self.scenario, self.world, self.owner = scenario, scenario.world, owner
        self.region, self.key = expose(owner, shared(bytes(8)))
        self.word = self.region.view.cast("Q")
        self.expected = 0  # None after a failure
        self.turns = self.successes = 0
        self.returned = []  # buffers
        self.anywhere()

    def check(self):
        assert self.expected in (None, self.word[0]), "a write that had failed landed late"
        assert self.word[0] != self.REUSED, "a put read its buffer after it had failed"
        assert all(each[0] == self.REUSED for each in self.returned), "a failed get wrote late"

    def anywhere(self):
        self.on(self.scenario.any_host())

    def on(self, host):
        if self.scenario.busy and self.owner.running:
            if host.running or self.expected is None:
                host.run(self._turn, host)
            else:
                self.world.after(0.1, self.anywhere)

    def _turn(self, host):
        self.check()
        random, buffer = self.world.random, new_region(host, shared(bytes(8)))
        words, kind = buffer.view.cast("Q"), random.choice(["put", "put", "add", "get"])
        self.turns += 1
        words[0] = value = self.turns << 32
        over = []

        def done(result):
            if over:
                return
            over.append(True)
            if isinstance(result, Exception):
                self._failed(host, access, words)
                return
            if kind == "get":
                assert self.expected in (None, words[0]), "a get is wrong"
            else:
                self.expected = value if kind == "put" else result + 1
                self.successes += 1
                self.check()
            rest = random.choice([0, 0.05, 0.3]) * self.world.peer_timeout
            self.world.after(rest, self.on if self.expected is None else self._pass, host)

        if kind == "add":
            access = Atomic(self.key, 0, None, 1, done, client=self.turns)
        else:
            access = Transfer(self.key, 0, buffer.view, kind == "put", done, nothing, self.turns)
            access.region = buffer, 0
        if access.write:
            self.expected = None
        host.node.initiator.start(access)
        patience = random.choice([0.001, 0.1, 0.3, 2]) * self.world.peer_timeout
        self.world.after(patience, host.run, done, errors.Timeout())

    def _pass(self, _):
        self.anywhere()

    def _failed(self, host, access, words):
        def settled(error):
            self.world.after(0.02, self.on if error else self._pass, host)

        if not access.finished:
            access.abandon()
        words[0] = self.REUSED
        self.returned.append(words)
        if self.world.happens(0.5):
            self.world.after(0.02, self.on, host)
        else:
            host.node.initiator.settle(self.owner.name, settled)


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
        self.batons = {}  # likewise
        self.unanswered = {}  # atomics, each with its source and owner

    def act(self, host):
        owner = self.any_host()
        if owner.running and owner.daemon.paused_at is None:
            if owner not in self.batons:
                self.batons[owner] = Baton(self, owner)
            for carrier in owner.carriers:
                carrier.pins = self.seed % 4 == 1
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
            self.counters[owner] = Counter(*expose(owner, shared(bytes(8))))
        host.run(self._fetch_add, host, owner, self.counters[owner])

    def _fetch_add(self, host, owner, counter):
        counter.asked += 1
        request = (host, owner, counter.asked)
        self.unanswered[request] = None
        answered = partial(self._counted, request, counter)
        try:
            host.node.initiator.start(Atomic(counter.key, 0, None, 1, answered))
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
        for owner, baton in self.batons.items():
            baton.check()
            owner.run(owner.node.regions.withdraw, baton.region, nothing)
        for owner, counter in self.counters.items():
            applied = counter.region.view.cast("Q")[0]
            assert len(set(counter.tickets)) == len(counter.tickets) <= applied <= counter.asked
            owner.run(owner.node.regions.withdraw, counter.region, nothing)

    def holdings(self, host):
        return {
            "regions": host.node.regions.summary()["count"],
            "leases": host.node.initiator.leases,
            "writes": any(map(host.node.initiator.order.unfinished, self.world.hosts)),
            "conversations in use": host.conversations_in_use(),
        }
