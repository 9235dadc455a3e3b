"""A node's frame parser, fed frames that carry a member's token and any contents.

Whatever they hold, nothing may be raised, a third node's mail must still arrive, and all credit
must come back once the member has gone.
"""

import msgpack

from rml import limits
from rml.fragment import frame, records

from ..simulation.rig import Rig
from .choices import Choices

_NUMBERS = [0, 1, 2, 3, 16, 272, 4096, limits.EAGER_LIMIT, limits.MIB, 2 * limits.MIB, 2**64 - 1]
_TEXTS = ["x", "b", "a/x", "rma", "PeerLost", ""]
# The shapes of calls that get past the first checks: n is a number, t a text, p a pair.
_SHAPES = {
    "open": "nttnp",
    "ask": "nnn",
    "give_back": "nn",
    "begin": "nnnnnn",
    "offer": "nntnn",
    "whole": "nnntnn",
    "abort": "nn",
    "grant": "nn",
    "allow": "nnn",
    "stored": "nnnn",
    "refetch": "nnn",
    "sync": "n",
    "close": "n",
    "recall": "n",
    "watch": "ntt",
    "unwatch": "n",
}


def _value(choose, kind="?", depth=0):
    kind = choose.of("nnntplbo") if kind == "?" else kind
    if kind == "n":
        return choose.of(_NUMBERS) if choose.number() % 4 else choose.number(2)
    if kind == "t":
        return choose.of(_TEXTS)
    if kind == "p":
        return [_value(choose, "n"), _value(choose, "n")]
    if kind == "l" and depth < 2:
        return [_value(choose, "?", depth + 1) for _ in range(choose.number() % 4)]
    if kind == "b":
        return choose.bytes(choose.number() % 32)
    return choose.of([None, True, -1, 0.5, {}])


def _chunk(choose, handlers):
    kind = choose.of([frame.CALL] * 4 + [frame.RECORDS, frame.FRAGMENT, None])
    if kind == frame.CALL:
        name = choose.of([*_SHAPES, *handlers.calls, *handlers.requests, "answer"])
        shape = _SHAPES[name] if name in _SHAPES and choose.number() % 8 else None
        arguments = [_value(choose, each) for each in shape or "?" * (choose.number() % 7)]
        return kind, 0, 0, msgpack.packb([name, int(name in handlers.requests), *arguments])
    body = choose.bytes(choose.number() % 32)
    if kind == frame.RECORDS:
        body = records.encode(0, body)
    kind = choose.number() % 8 if kind is None else kind
    return kind, _value(choose, "n"), _value(choose, "n"), body


def _forge(choose, network, token):
    """The frame that the link expects next, with a few bytes changed at times."""
    link = network.link(network.peer("a"), None)
    kind = frame.DATA if choose.number() % 8 else choose.number()
    numbers = (link.receiving.expected, link.sending.acknowledged, limits.LINK_WINDOW)
    parts, _ = frame.encode_chunks([_chunk(choose, network.handlers)])
    parts[0] = frame.HEADER.pack(limits.WIRE_VERSION, kind, 0, link.epoch, token, *numbers)
    data = bytearray(b"".join(parts))
    for _ in range(choose.of([0, 0, 0, 0, 0, 1, 3])):
        data[choose.number() % len(data)] = choose.number()
    return bytes(data if choose.number() % 16 != 1 else data[: choose.number()])


def fuzz(data):
    choose, rig = Choices(data), Rig("abc", providers=["rma"])
    member, target = rig.hosts["a"], rig.hosts["b"]
    network, token = target.node.network, member.node.network.peer("b").outward.token
    # Flows in both directions, for the frames to name.
    rig.client("a").send("b", "x", 1)
    sender = rig.client("b", "sender")
    sender.send("a", "y", limits.EAGER_LIMIT + 1)
    rig.run_for(0.01)
    member.pause()
    while choose:
        target.run(target.carriers[0].receive, _forge(choose, network, token))
        rig.run_for(0.0005)
    member.resume()
    member.daemon.table.leave()
    member.daemon.stir()
    rig.until(lambda: network.state("a") == "left")
    for name in list(target.office.mailboxes):
        target.run(target.office.purge, name, None, (None, None))
    assert target.office.pool.used == target.office.outbound == 0
    rig.client("b", "bystander", reading=True)
    rig.until_taken(rig.client("c").send("b", "bystander", 1))
