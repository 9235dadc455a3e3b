"""Ten times the things take about ten times the work, in lines of Python, and no turn takes all."""

import gc
import sys
from collections import Counter
from functools import partial
from types import SimpleNamespace

import pytest

from rml import limits
from rml.formats import records
from rml.protocol.flows.table import FlowKey
from rml.protocol.groups.roster import Terms
from rml.protocol.membership.member import Advert, Member
from rml.protocol.membership.messages import News
from rml.protocol.regions.accesses import Atomic, Transfer
from rml.protocol.timers import nothing
from tests.simulation.fabric import Carrier
from tests.simulation.regions import expose, shared
from tests.simulation.rig import Rig
from tests.support import ROOT

USUAL = 30


def lines_run(action):
    """In rml. What is compiled does not count."""
    count, package = 0, str(ROOT / "rml")

    def trace(frame, event, argument):
        nonlocal count
        count += 1
        return trace if frame.f_code.co_filename.startswith(package) else None

    former = sys.gettrace()
    sys.settrace(trace)
    try:
        action()
    finally:
        sys.settrace(former)
    return count


def ignore(*_):
    pass


def many_peers(count):
    """One real node, with a link to each of many that are only records."""
    rig = Rig("a")
    host, members = rig.hosts["a"], []
    for name in (f"n{number}" for number in range(count)):
        carrier = Carrier(
            SimpleNamespace(world=rig, name=name, settings=rig.settings), "plain", "plain"
        )
        advert = Advert(carrier.name, carrier.scope, carrier.address, name)
        members.append(Member.new(name, 100, (name, 1), [advert], rig.random.randbytes, False))
    host.daemon.table.merge(News(up=members), host.daemon.now)
    host.node.take_news()
    contacts = host.node.network.contacts
    for member in members:
        assert contacts.direct_paths(contacts.peer(member.name), None)
    return host, members


def nodes_leave(count):
    host, members = many_peers(count)
    host.daemon.table.merge(News(left=[(each, 0) for each in members[::2]]), host.daemon.now)
    return host.node.take_news


def links_look_for_relays(count):
    host, members = many_peers(count)
    contacts = host.node.network.contacts
    return lambda: [contacts.relayed_paths(contacts.peer(each.name), 0)[0] for each in members]


def watched_server_ends(count):
    rig = Rig()
    a, b = rig.hosts.values()
    a.run(a.node.watches.client_came, "server")
    for name in (f"x{number}" for number in range(count)):
        b.run(b.node.watches.add, name, "a/server", ignore)
    rig.run_for(0.2)
    for name in (f"x{number}" for number in range(count)):
        a.node.office.flow(FlowKey("server", "b", name, records.MAIL, None))
    return partial(a.node.watches.client_went, "server", True)


def member_leaves_its_groups(count):
    rig = Rig("a")
    a, formed = rig.hosts["a"], []
    seats = [
        a.node.groups.join(f"g{n}", Terms(1), "a/x", formed.append, ignore) for n in range(count)
    ]
    a.run(nothing)
    rig.until(lambda: len(formed) == count)
    for number, *_ in formed:
        a.node.office.flow(FlowKey("x", "a", "y", records.GROUP, None, number))
    return lambda: [a.node.groups.leave(seat, "has left") for seat in seats]


def clients_write(access, count):
    rig, answers = Rig(), []
    a, b = rig.hosts.values()
    _, key = expose(b, shared(bytes(8 * count)))

    def write():
        for client in range(count):
            a.run(a.node.initiator.start, access(key, client, answers.append))
        while len(answers) < count:
            rig.run_for(0.001)
        assert not any(isinstance(answer, Exception) for answer in answers)

    return write


def put(key, client, done, spread):
    return Transfer(key, client * spread, memoryview(bytes(8)), True, done, nothing, client)


LOADS = {
    "nodes leave": nodes_leave,
    "links look for relays": links_look_for_relays,
    "a watched server ends": watched_server_ends,
    "a member leaves its groups": member_leaves_its_groups,
    "clients put side by side": partial(clients_write, partial(put, spread=8)),
    "clients put to one word": partial(clients_write, partial(put, spread=0)),
    "clients add to one word": partial(
        clients_write, lambda key, client, done: Atomic(key, 0, None, 1, done, client)
    ),
}


@pytest.mark.parametrize("name", LOADS)
def test_the_work_grows_no_faster_than_the_things(name):
    usual, tenfold = (lines_run(LOADS[name](count)) for count in (USUAL, 10 * USUAL))
    assert tenfold < 12 * usual


def test_the_loss_of_a_much_watched_node_is_told_a_slice_at_a_time():
    rig, events, count = Rig(), [], 3 * limits.CHORES_A_TURN
    a, b = rig.hosts.values()
    for name in (f"x{number}" for number in range(count)):
        b.run(b.node.watches.client_came, name)
        a.run(a.node.watches.add, "w", f"b/{name}", lambda *told: events.append((rig.now, *told)))
    rig.until(lambda: len(events) == count)
    b.daemon.kill()
    rig.until(lambda: len(events) == 2 * count)
    times = [when for when, _, kind in events if kind == "lost"]
    assert len(times) == count and max(map(times.count, set(times))) <= limits.CHORES_A_TURN


def test_a_node_that_is_back_before_its_loss_is_told_is_watched_again(monkeypatch):
    monkeypatch.setattr(limits, "CHORES_A_TURN", 1)
    monkeypatch.setattr("rml.protocol.chores._NEXT_TURN", 0.3)
    rig, events = Rig(), {f"b/x{number}": [] for number in range(10)}
    a, b = rig.hosts.values()
    for target in events:
        b.run(b.node.watches.client_came, target[2:])
        a.run(a.node.watches.add, "w", target, lambda target, kind: events[target].append(kind))
    rig.until(lambda: all(events.values()))
    b.pause()
    rig.until(lambda: a.node.network.state("b") == "lost")
    b.resume()
    rig.run_for(30)
    assert all(kinds[:2] == ["up", "lost"] and kinds[-1] == "up" for kinds in events.values())


def test_many_regions_close_a_slice_at_a_time_but_are_refused_at_once():
    rig, closed, answers = Rig("a"), [], []
    a, memory = rig.hosts["a"], shared(bytes(8))
    exposed = [expose(a, memory) for _ in range(2 * limits.CHORES_A_TURN)]
    for region, _ in exposed:
        a.run(a.node.regions.withdraw, region, partial(closed.append, region))
    assert len(closed) == limits.CHORES_A_TURN and not a.node.regions.summary()["count"]
    a.run(a.node.initiator.start, Atomic(exposed[-1][1], 0, None, 1, answers.append))
    rig.until(lambda: answers and len(closed) == len(exposed))
    assert "wrong or withdrawn" in str(answers[0])


def test_nothing_is_kept_of_a_generated_name_that_has_ended():
    rig = Rig()
    a, b = rig.hosts.values()
    server = rig.client("a", "server")
    for _ in range(5):
        visitor = rig.client("b", None, reading=True)
        (visitor.name,) = b.sessions.by_name
        rig.until_taken(server.send("b", visitor.name, 1))
        visitor.close()
        rig.until(lambda: not b.mailboxes)
    assert not b.node.office._receipts.stored and not a.flows.debts._owed


@pytest.mark.parametrize("size", [1, 200_000])
def test_a_visitor_leaves_nothing_to_the_collector(size):
    def counts():
        kinds = "Session", "Reader", "Mailbox", "Account", "Copies", "Inflow"
        ours = [type(each) for each in gc.get_objects() if type(each).__name__ in kinds]
        return Counter(kind for kind in ours if not kind.__module__.startswith("rml.client"))

    def visit(name):
        visitor = rig.client("b", name, reading=True)
        rig.until_taken(visitor.send("a", "x", size), server.send("b", name, size))
        visitor.close()
        rig.run_for(3)

    rig = Rig()
    server = rig.client("a", reading=True)
    visit("first")
    gc.collect()
    gc.disable()
    try:
        before = counts()
        visit("second")
        assert counts() == before
    finally:
        gc.enable()
