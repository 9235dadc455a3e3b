"""Calls between daemons that break the protocol, scripted on simulated nodes."""

import re

import pytest

from rml import errors, limits
from rml.formats import records
from rml.fragment import frame
from rml.fragment.codec import Chunk
from rml.protocol.dispatch import TO_INFLOW, TO_OUTFLOW
from rml.protocol.links.calls import Call
from tests.simulation.groups import Member
from tests.simulation.regions import Errand
from tests.simulation.rig import Rig
from tests.support import ROOT

JOIN = (Call.JOIN, 1, "g", [5], "a/x", None)
WATCH = (Call.WATCH, 1, "x", "y", False)
OPEN = (Call.OPEN, 1, "x", "y", 0, (0, 0), 1, [], 0)
WRONG = {
    "a watch was begun twice": [WATCH, WATCH],
    "it ends a watch that it has not begun": [(Call.UNWATCH, 1)],
    "a seat was asked for twice": [JOIN, JOIN],
    "or for another node's client": [(Call.JOIN, 1, "g", [5], "b/x", None)],
    "it releases a lease that it does not hold": [(Call.RELEASE, 1, False)],
    "it takes back more than it can have written": [
        OPEN,
        *[(Call.ABORT, limits.FLOW_POSITION)] * 2,
    ],
    "a flow begins beyond the last position": [(*OPEN[:5], (2**64 - 1, 0), 1, [], 0)],
    "the call FOUND is wrong: field 1 is out of range": [OPEN, (Call.FOUND, 1, -1, 0)],
    "the call PRESENCE is wrong": [(Call.PRESENCE, 1, None, "asleep")],
    "the call UNWATCH is wrong": [(Call.UNWATCH, 1, 2)],
    "a chunk is of no known kind": [(99,)],
}


def conversation(rig, node, peer):
    return rig.hosts[node].node.network.conversation(peer)


def say(rig, call, *fields):
    rig.hosts["a"].run(conversation(rig, "a", "b").tell, call, 1, fields, None)


def post(rig, *chunk):
    outgoing = conversation(rig, "a", "b").outgoing
    rig.hosts["a"].run(outgoing.post, outgoing.control, Chunk(*chunk))


@pytest.mark.parametrize("reason", WRONG)
def test_a_wrong_call_ends_the_conversation_and_leaves_nothing(reason, caplog):
    rig = Rig()
    ended = conversation(rig, "b", "a")
    for call in WRONG[reason]:
        say(rig, *call)
    rig.until(lambda: ended.fate)
    (record,) = [record for record in caplog.records if record.levelname == "ERROR"]
    assert reason in record.getMessage() and not record.exc_info
    rig.until(lambda: not any(host.conversations_in_use() for host in rig.hosts.values()))
    assert not rig.hosts["b"].mailboxes.store.pool.used
    rig.client("b", reading=True)
    rig.until_taken(rig.client("a").send("b", "x", 1))


def test_a_node_cannot_speak_of_another_s_clients():
    rig, events = Rig("abc"), []
    watches = rig.hosts["b"].node.watches
    rig.hosts["b"].run(watches.add, "watcher", "c/x", lambda _, kind: events.append(kind))
    rig.until(lambda: events)
    say(rig, Call.PRESENCE, 1, 1, "lost")
    rig.run_for(0.5)
    assert events == ["absent"]


def test_a_request_with_a_wrong_answer_fails_and_does_not_hang():
    rig = Rig(providers=["rma"])
    a, b = rig.hosts.values()
    b.node.dispatcher.handlers[Call.LEASE] = lambda _, respond, key, rma: respond([[], {}])
    errand = Errand(a, b, b"data", write=True)
    a.run(errand.start)
    rig.until(lambda: errand.quieted)
    assert "the answer to LEASE is wrong" in str(errand.answers[0])


def test_all_are_told_of_the_end_although_one_of_them_fails(caplog):
    def fail(error):
        raise RuntimeError("a bug")

    ending, answers = conversation(Rig(), "a", "b"), []
    ending.parties["faulty"] = fail
    ending.request(answers.append, Call.PING)
    ending.end(error := errors.PeerLost("gone"))
    assert answers == [error]
    assert "RuntimeError: a bug" in caplog.text


def test_a_roster_that_comes_again_while_the_group_parts(monkeypatch):
    """Two roots may form one group. Here its local part still has mail under way."""
    rig, rosters, stored = Rig(), [], []
    b = rig.hosts["b"]
    requests = b.node.dispatcher.handlers
    formed = requests[Call.FORMED]
    requests[Call.FORMED] = lambda *call: (rosters.append(call), formed(*call))
    member = Member(b, "b/x", party=[None])
    b.run(member.join, "g")
    rig.until(lambda: member.formed)

    class Flow:
        when_stored = stored.append

    local = member.outcome[0] + 1
    monkeypatch.setattr(b.flows, "in_group", lambda name, group: [Flow] * (group == local))
    b.run(member.leave)
    b.run(formed, rosters[0][0], lambda result: None, *rosters[0][2:])
    b.run(stored[0], None)
    assert not b.node.groups._groups


def test_every_call_is_handled_and_documented_with_its_number():
    handled = [*Rig("a").hosts["a"].node.dispatcher.handlers, *TO_INFLOW, *TO_OUTFLOW]
    assert sorted([*handled, Call.ANSWER, Call.FAILURE]) == list(Call)
    page = (ROOT / "docs/wire-format.md").read_text()
    table = page.partition("| about |")[2].partition("\n\n")[0]
    documented = {name.upper(): int(number) for number, name in re.findall(r"(\d+) `(\w+)`", table)}
    assert documented == {call.name: call.value for call in Call}


def test_a_fixed_layout_of_the_wrong_length_is_refused(caplog):
    rig = Rig()
    ended = conversation(rig, "b", "a")
    say(rig, *OPEN)
    post(rig, Call.ASK, 1, 0, bytes(8))
    rig.until(lambda: ended.fate)
    assert "the call ASK is wrong" in caplog.text


def test_a_call_longer_than_a_frame_arrives_whole():
    rig, heard = Rig(), []
    rig.hosts["b"].node.dispatcher.handlers[Call.WATCH] = lambda _, *fields: heard.append(fields)
    long = (1, "x" * (2 * limits.FRAME_PAYLOAD + 3), "y", False)
    say(rig, Call.WATCH, *long)
    rig.until(lambda: heard)
    assert heard == [long]


def test_a_peer_cannot_leave_any_number_of_calls_unfinished(caplog):
    rig = Rig()
    ended = conversation(rig, "b", "a")
    for serial in range(1, limits.PARTIAL_CALLS + 2):
        post(rig, frame.PART, serial, True, bytes(8))
    rig.until(lambda: ended.fate)
    assert "too many calls are unfinished" in caplog.text


@pytest.mark.parametrize(("count", "cut"), [(1, 0), (3, 0), (2, 8)])
def test_a_batch_that_does_not_hold_its_messages_reaches_no_client(count, cut, caplog):
    rig = Rig()
    ended, batch = conversation(rig, "b", "a"), records.encode(0, bytes(16)) * 2
    say(rig, *OPEN)
    say(rig, Call.ASK, 4096, 0)
    post(rig, frame.RECORDS, 1, count, batch[: len(batch) - cut])
    rig.until(lambda: ended.fate)
    assert "a batch does not hold its messages" in caplog.text
    assert "y" not in rig.hosts["b"].mailboxes
