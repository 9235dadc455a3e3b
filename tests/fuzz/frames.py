"""A node's frame parser, fed frames that carry a member's token and any contents.

Whatever they hold, each is either obeyed or refused as malformed. A third node's mail must still
arrive, and once the member has gone the node must keep nothing of it.
"""

import contextlib
import logging
import zlib
from types import UnionType
from typing import Annotated, Literal, Union, get_args, get_origin

import msgspec

from rml import limits
from rml.formats import records
from rml.fragment import frame
from rml.fragment.codec import Chunk, Header, encode_chunks
from rml.protocol.dispatch import FIELDS, TO_INFLOW, TO_OUTFLOW
from rml.protocol.links import calls
from rml.protocol.links.calls import Call
from rml.protocol.links.conversation import pack
from rml.protocol.shapes import Failure, fields_of

from ..simulation.clients import Client
from ..simulation.groups import Member
from ..simulation.regions import Errand
from ..simulation.rig import Rig
from .choices import Choices

_SMALL = [0, 1, 2, 3, 4, 5, 6, 7]  # the numbers of flows, leases, watches, tickets and requests
_SIZES = [8, 16, 272, 4096, limits.EAGER_LIMIT, limits.MIB, 2 * limits.MIB, 2**60, 2**64 - 1]
_TEXTS = ["x", "g", "a", "b", "c", "a/x", "b/x", "c/x", "rma", "PeerLost", ""]
_ANY = [int, int, str, bytes, bool, None, list[int], tuple[str, int], "odd"]
_FLOW = 3


class _Forger:
    """Mostly well-formed calls, as only those reach the handlers."""

    def __init__(self, choose, node, token, keys, groups):
        self.choose, self.network, self.token = choose, node.network, token
        self.handlers = TO_INFLOW | TO_OUTFLOW | node.dispatcher.handlers
        self.keys, self.groups = keys, groups
        self.zeal = choose.of([0, 128, 250])  # for one flow, out of 256
        self.said = [(frame.PART, 0, 0, b"")]

    def value(self, shape):
        choose = self.choose
        shape = choose.of(_ANY) if choose.number() % 64 == 63 else shape
        kind, parts = get_origin(shape) or shape, get_args(shape)
        if hasattr(kind, "_fields"):
            kind, parts = tuple, kind.__annotations__.values()
        if kind is Annotated:
            return self.value(parts[0])
        if kind is int:
            return choose.of(choose.of([_SMALL] * 5 + [_SIZES, _SIZES, self.groups]))
        if kind in (Union, UnionType):
            return self.value(choose.of(parts))
        if kind is tuple:
            return [self.value(part) for part in parts]
        if kind is list:
            return [self.value(parts[0]) for _ in range(choose.of([2, 2, 1, 0, 3]))]
        if kind is dict:
            return {"rma": self.value(parts[1])} if parts else {}
        options = {str: _TEXTS, bytes: self.keys, bool: [False, True], Literal: parts}
        options[memoryview] = [b"", bytes(8)]
        options[float] = [0.0, 0.1, -1.0, 1e300, float("nan")]
        return choose.of(options.get(kind, [None]) if kind != "odd" else [-1, 0.5, {}])

    def call(self):
        choose = self.choose
        if choose.number() < self.zeal:
            return self.next_in_a_flow()
        call = choose.of([*self.handlers, Call.FORMED, Call.JOIN, *[Call.ANSWER] * 3, Call.FAILURE])
        if call in calls.LAYOUTS:
            shapes = [int] * calls.LAYOUTS[call].count
        elif call in FIELDS:
            shapes = FIELDS[call]
        elif call in self.handlers:
            shapes = fields_of(self.handlers[call]).values()
        else:
            shapes = [Failure if call is Call.FAILURE else choose.of([*calls.RESULTS.values()])]
        fields = [self.value(shape) for shape in shapes]
        with contextlib.suppress(OverflowError, TypeError):
            return call, choose.of(_SMALL), choose.of(_SMALL), pack(call, fields)
        return call, choose.of(_SMALL), 0, msgspec.msgpack.encode(fields)

    def next_in_a_flow(self):
        """Chance alone seldom gets as far as a large message's last piece."""
        choose, conversation = self.choose, self.link().conversation
        size, rma = choose.of([8, 8, limits.MIB]), zlib.crc32(b"rma")
        call, *fields = choose.of(
            [
                *[[Call.ASK, 2 * limits.PARCEL_OVERHEAD, 0], [Call.OFFER, size, rma, 0, 0]] * 2,
                [Call.BEGIN, 1, 0, choose.of([size, 2 * limits.MIB]), choose.number() % 4 == 3, 0],
                [Call.WHOLE, size, 0, choose.of([rma, 0]), 0, 0],
                [Call.ABORT, choose.of([0, *_SIZES[:-1]])],
                [Call.ANSWER, None],
            ]
        )
        if _FLOW not in conversation.inflows:
            lane = choose.of([0, 0, 1, 2])
            call, fields = Call.OPEN, [_FLOW, "x", choose.of("gx"), lane, [0, 0], 1, [], 0]
        return call, _FLOW, choose.of([1, *conversation._awaited][-2:]), pack(call, fields)

    def link(self):
        return self.network.contacts.link("a")

    def chunk(self):
        choose = self.choose
        kind = choose.of(["call"] * 8 + [frame.RECORDS, frame.FRAGMENT, "other", "again"])
        if kind == "again":
            return choose.of(self.said[-4:])
        if kind == "call":
            self.said.append(self.call())
            return self.said[-1]
        body = choose.bytes(choose.of([8, 16, 0, 3]))
        if kind == frame.RECORDS:
            body = records.encode(0, body)
        kind = choose.number() % 6 if kind == "other" else kind
        if choose.number() % 2:
            return kind, _FLOW, len(body) if kind == frame.FRAGMENT else 1, body
        return kind, choose.of(_SMALL), choose.of(_SMALL + _SIZES), body

    def frame(self):
        """The one that the link expects next, with a few bytes changed at times."""
        choose, link = self.choose, self.link()
        kind = frame.DATA if choose.number() % 16 < 15 else choose.number()
        numbers = (link.receiving.expected, link.sending.acknowledged, limits.LINK_WINDOW)
        header = Header(kind, 0, link.epoch, self.token, *numbers)
        data = bytearray(bytes(header) + encode_chunks([Chunk(*self.chunk())]))
        for _ in range(choose.of([0] * 30 + [1, 3])):
            data[choose.number() % len(data)] = choose.number()
        return bytes(data if choose.number() % 64 < 63 else data[: choose.number()])


class _Reader(Client):
    """Takes whatever it is shown, as forged mail is no known letter."""

    def _matched(self, tag, wanted):
        pass

    def _check_order(self, tag):
        pass

    def _check(self, got, into):
        pass


class _Stage:
    """Node b, with business of every kind under way with node a."""

    def __init__(self, root):
        self.rig = rig = Rig(root + "abc".replace(root, ""), providers=["rma"])
        self.member, self.target = rig.hosts["a"], rig.hosts["b"]
        self.errands, self.seats, self.watches = [], [], []
        self.sender = rig.client("b", "sender")
        self.reader = _Reader(self.target, "g", rig.letters)
        rig.client("a").send("b", "x", 1)
        self.join([self.member, self.target, rig.hosts["c"]])
        self.member.run(self.member.node.watches.add, "x", "b/x", lambda *event: None)
        self.transfer(self.member, self.target)
        self.busy_itself()
        rig.run_for(0.01)
        self.member.pause()

    def join(self, hosts, name="g", size=3):
        for host in hosts:
            self.seats.append(Member(host, f"{host.name}/x", party=[None] * size))
            host.run(self.seats[-1].join, name)

    def transfer(self, source, owner):
        self.errands.append(Errand(source, owner, bytes(16), write=len(self.errands) % 2 == 0))
        source.run(self.errands[-1].start)

    def busy_itself(self):
        """A refused frame ends all business, so the node begins more."""
        target, tell = self.target, lambda *event: None
        self.sender.send("a", "y", limits.EAGER_LIMIT + 1)
        self.transfer(target, self.member)
        self.join([target], "x", 2)
        target.run(lambda: self.watches.append(target.node.watches.add("x", "a/x", tell)))

    def clear(self):
        rig, target = self.rig, self.target
        self.member.daemon.kill()
        rig.until(lambda: target.node.network.state("a") == "lost")
        for seat in self.seats:
            seat.host.run(seat.leave)
        for watch in self.watches:
            target.run(target.node.watches.remove, watch)
        for errand in self.errands:
            errand.owner.run(errand.close)
        self.reader.close()
        for name in list(target.mailboxes):
            target.run(target.mailboxes.purge, name, None, (None, None), lambda count: None)
        with contextlib.suppress(AssertionError):
            rig.until(lambda: not self.leftovers(), 30)
        assert not self.leftovers(), f"the node keeps {self.leftovers()}"
        assert all(len(each.answers) == 1 for each in self.errands if each.source is target)

    def leftovers(self):
        node = self.target.node
        kept = {
            "credit": node.mailboxes.store.pool.used or node.office.flows.totals.queued,
            "pieces": self.target.sessions.holdings()["pieces"],
            "subscribers": node.watches._by_name,
            "meetings": node.rendezvous._meetings or node.rendezvous.lobby._rooms,
            "groups": node.groups._groups or node.groups.successions._open,
            "topics": node.topics._forks or node.topics.room.used,
            "leases": node.regions._leases or node.initiator.leases,
            "registrations": self.target.carriers[0].registrations,
        }
        return [what for what in kept if kept[what]]


class _NoBugs(logging.Handler):
    """A node logs a traceback for what it did not foresee, and goes on."""

    def emit(self, record):
        if record.exc_info:
            raise AssertionError(record.getMessage()) from record.exc_info[1]


def fuzz(data):
    logger, handler = logging.getLogger("rml"), _NoBugs()
    logger.addHandler(handler)
    try:
        _play(Choices(data))
    finally:
        logger.removeHandler(handler)


def _play(choose):
    stage = _Stage(root=choose.of("ab"))
    rig, target = stage.rig, stage.target
    if choose.of([True, False]):
        stage.reader.read_everything()
    token = stage.member.node.network.contacts.peer("b").outward.token
    keys, group = [b"", stage.errands[0].key], stage.seats[1].outcome[0]
    forger = _Forger(choose, target.node, token, keys, [group, group + 1])
    while choose:
        if choose.number() % 8 == 7:
            choose.of([stage.busy_itself, stage.reader.receive, stage.reader.receive])()
        target.run(target.carriers[0].receive, forger.frame())
        rig.run_for(0.0005)
    stage.clear()
    rig.client("b", "bystander", reading=True)
    rig.until_taken(rig.client("c").send("b", "bystander", 1))
