"""Calls between daemons that break the protocol, scripted on simulated nodes."""

import re

import pytest

from rml import errors, limits
from rml.formats.shapes import checker
from rml.fragment import frame
from rml.protocol.links import calls
from tests.simulation.groups import Member
from tests.simulation.regions import Errand
from tests.simulation.rig import Rig
from tests.support import ROOT

JOIN = ("join", 1, "g", 5, 0, "a/x", None)
WATCH = ("watch", 1, "x", "y", False)
OPEN = ("open", 1, "x", "y", 0, (0, 0), 1, [])
WRONG = {
    "a watch was begun twice": [WATCH, WATCH],
    "it ends a watch that it has not begun": [("unwatch", 1)],
    "a seat was asked for twice": [JOIN, JOIN],
    "or for another node's client": [("join", 1, "g", 5, 0, "b/x", None)],
    "it releases a lease that it does not hold": [("release", 1, False)],
    "it takes back more than it can have written": [OPEN, ("abort", 1, 2**64 - 1)],
    "a flow begins beyond the last position": [("open", 1, "x", "y", 0, (2**64 - 1, 0), 1, [])],
    "the call offer has wrong arguments": [OPEN, ("offer", 1, 8, "rma", -1, 0)],
    "the call presence has wrong arguments": [("presence", 1, None, "asleep")],
    "a call is garbled or unknown": [("no-such-call",)],
}


def conversation(rig, node, peer):
    return rig.hosts[node].node.network.conversation(peer)


def say(rig, *call):
    rig.hosts["a"].run(conversation(rig, "a", "b").call, *call)


@pytest.mark.parametrize("reason", WRONG)
def test_a_wrong_call_ends_the_conversation_and_leaves_nothing(reason, caplog):
    rig = Rig()
    ended = conversation(rig, "b", "a")
    for call in WRONG[reason]:
        say(rig, *call)
    rig.until(lambda: ended.over)
    (record,) = [record for record in caplog.records if record.levelname == "ERROR"]
    assert reason in record.getMessage() and not record.exc_info
    rig.until(lambda: not any(host.conversations_in_use() for host in rig.hosts.values()))
    assert not rig.hosts["b"].office.pool.used
    rig.client("b", reading=True)
    rig.until_taken(rig.client("a").send("b", "x", 1))


def test_a_node_cannot_speak_of_another_s_clients():
    rig, events = Rig("abc"), []
    watches = rig.hosts["b"].node.watches
    rig.hosts["b"].run(watches.add, "watcher", "c/x", lambda _, kind: events.append(kind))
    rig.until(lambda: events)
    say(rig, "presence", 1, 1, "lost")
    rig.run_for(0.5)
    assert events == ["absent"]


def test_a_request_with_a_wrong_answer_fails_and_does_not_hang():
    rig = Rig(providers=["rma"])
    a, b = rig.hosts.values()
    b.node.network.handlers.requests["lease"] = lambda _, respond, key, rma: respond([[], {}])
    errand = Errand(a, b, b"data", write=True)
    a.run(errand.start)
    rig.until(lambda: errand.quieted)
    assert "the answer to lease has a wrong result" in str(errand.answers[0])


def test_all_are_told_of_the_end_although_one_of_them_fails(caplog):
    class Faulty:
        def ended(self, error):
            raise RuntimeError("a bug")

    ending, answers = conversation(Rig(), "a", "b"), []
    ending.parties[Faulty()] = None
    ending.request(answers.append, "ping")
    ending.end(error := errors.PeerLost("gone"))
    assert answers == [error]
    assert "RuntimeError: a bug" in caplog.text


def test_a_roster_that_comes_again_while_the_group_parts(monkeypatch):
    """Two roots may form one group. Here its local part still has mail under way."""
    rig, rosters, stored = Rig(), [], []
    b = rig.hosts["b"]
    requests = b.node.network.handlers.requests
    formed = requests["formed"]
    requests["formed"] = lambda *call: (rosters.append(call), formed(*call))
    member = Member(b, "b/x", party=[None])
    b.run(member.join, "g")
    rig.until(lambda: member.formed)

    class Flow:
        key = type("Key", (), {"group": member.outcome[0] + 1})
        when_stored = stored.append

    monkeypatch.setattr(b.office, "flows_from", lambda name: [Flow])
    b.run(member.leave)
    b.run(formed, rosters[0][0], lambda result: None, *rosters[0][2:])
    b.run(stored[0], None)
    assert not b.node.groups._groups


def test_the_table_of_calls_is_what_is_handled_and_documented():
    handlers = Rig("a").hosts["a"].node.network.handlers
    assert set(calls.CALLS) == set(handlers.calls)
    assert set(calls.REQUESTS) == {*handlers.requests, "status"}  # the daemon adds that one
    page = (ROOT / "docs/wire-format.md").read_text()
    table = page.partition("| about |")[2].partition("\n\n")[0]
    assert set(re.findall(r"`(\w+)`", table)) == {*calls.CALLS, *calls.REQUESTS}


@pytest.mark.parametrize(
    ("shape", "right", "wrong"),
    [
        (int, 2**64 - 1, [-1, 0.5, None, "1"]),
        (str | None, None, [b"", 0]),
        (tuple[int, str], [1, ""], [[1], [1, "", 2], ["", 1], "ab"]),
        (list[int], [], [[-1], [[]], {}]),
        (dict[str, tuple[int]], {"a": [1]}, [{b"a": [1]}, {"a": 1}, []]),
    ],
)
def test_shapes(shape, right, wrong):
    assert checker(shape)(right)
    assert not any(map(checker(shape), wrong))


def test_a_peer_cannot_leave_any_number_of_calls_unfinished(caplog):
    rig = Rig()
    speaker, ended = conversation(rig, "a", "b"), conversation(rig, "b", "a")
    for serial in range(1, limits.PARTIAL_CALLS + 2):
        part = (frame.CALL, serial, True, bytes(8))
        rig.hosts["a"].run(speaker.outgoing.post, speaker.outgoing.control, part)
    rig.until(lambda: ended.over)
    assert "too many calls are unfinished" in caplog.text
