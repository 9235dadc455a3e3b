"""`regroup` and `join` on simulated daemons. $RML_SEEDS says how many seeds."""

import os
from itertools import combinations

import pytest

from rml import limits
from rml.protocol.groups.roster import Terms
from rml.protocol.links.calls import Call
from tests.simulation import regrouping
from tests.simulation.elastic import Crew
from tests.simulation.exchange import Exchange
from tests.simulation.regrouping import FAULTS, call, check_nothing_is_left, formed, settle
from tests.simulation.rig import Rig
from tests.support.marks import lengthy, slow_after

SEEDS = int(os.environ.get("RML_SEEDS", 150))


def die(*members):
    for member in members:
        member.host.run(member.die)


def before(host, kind, action, count=1):
    """Does that when the host is about to handle such a call for that time."""
    dispatch, seen = host._dispatch, []

    def watched(conversation, chunk):
        if chunk.kind == kind:
            seen.append(chunk)
            if len(seen) == count:
                action()
        if host.running:
            dispatch(conversation, chunk)

    host._dispatch = watched


def went_on(members):
    return [member for member in members if member.group and member.group.epoch]


@pytest.mark.parametrize("stride", [23, pytest.param(1, marks=lengthy)])
def test_every_fault_at_every_step(stride):
    for index, fault in enumerate(FAULTS):
        regrouping.every_step(*fault, first=1 + index % stride, stride=stride)


@pytest.mark.parametrize("part", slow_after(1, range(5)))
def test_storms(part):
    crews = [regrouping.storm(seed) for seed in range(part, 5 * SEEDS, 5)]
    assert any(len(crew.successors) > 1 for crew in crews)


@pytest.mark.parametrize("seed", slow_after(1, range(SEEDS // 10)))
def test_on_whole_nodes(seed):
    assert any(crew.successors for crew in regrouping.Regroups(seed).play().crews)


def test_which_side_of_a_partition_goes_on():
    """For every side, and every set of members that have died before it."""
    nodes = "babca"
    for side in "a", "b", "c":
        for dead in (each for count in range(5) for each in combinations(range(5), count)):
            world, _, members = formed(0, nodes)
            for member in members:
                member.thinks = None
            die(*(members[rank] for rank in dead))
            world.run_for(0.1)
            world.partition(side, sorted(set(nodes) - set(side)))
            living = [member for member in members if member.alive]
            call(living)
            settle(world)
            inside = [member for member in living if member.host.name == side]
            outside = [member for member in living if member not in inside]
            winners = max(inside, outside, key=lambda each: (len(each), living[0] in each))
            assert went_on(living) == winners, (side, dead)
            assert all("cannot go on here" in str(m.errors) for m in living if m not in winners)


def test_a_death_after_a_vote_gives_the_other_side_no_quorum():
    """a decides alone. Its members die before they learn that, and b hears only of the deaths."""
    world, crew, members = formed(0, "aaabb")
    joiner, (a, b) = crew.add_joiner("a"), world.hosts.values()
    members[3].thinks = members[4].thinks = joiner.thinks = None
    world.run_for(0.1)
    b.lost.add("a")  # so what a says is held up
    a.lost.add("b")
    before(a, Call.FORMED, lambda: [member.die() for member in members[:3]])
    call(members[:3])
    world.run_for(0.1)
    assert joiner.group
    b.lost.clear()
    world.release()
    world.run_for(0.1)
    world.partition("a", "b")
    call(members[3:])
    settle(world)
    assert not went_on(members[3:])


@pytest.mark.parametrize("how", ["moves on", "restarts"])
def test_a_daemon_that_has_forgotten_its_vote_gives_no_other(how):
    world, _, (*many, late) = formed(0, "aab")
    late.thinks = None
    world.partition("a", "b")
    for _ in range(2):
        call(many)
        settle(world)
    if how == "restarts":
        world.restart("a")
    world.heal()
    settle(world)
    b = world.hosts["b"]
    b.run(b.conversation("a").request, print, Call.FORMED, late.seat.groups[0].roster, None)
    settle(world)
    call([late])
    settle(world)
    assert "cannot go on here" in str(late.errors)


def test_members_try_again_after_a_partition_in_which_a_decree_was_accepted():
    world, _, members = formed(0, "abc")

    def scatter():
        world.partition("a", "bc")
        world.partition("b", "c")
        world.after(1.5 * world.peer_timeout, world.heal)

    before(world.hosts["a"], Call.VOTE, scatter, count=2)
    for member in members:
        member.retries = 9
    call(members)
    settle(world)
    assert all(member.errors for member in members) and went_on(members) == members


def test_a_node_that_a_first_roster_misses_is_told():
    world = Exchange(0, "abc")
    world.partition("b", "c")
    settle(world)
    _, missed = Crew(world).form("bc")
    settle(world)
    assert "broke as it formed" in str(missed.errors)


def test_patience_leaves_out_a_silent_daemon_before_it_is_lost():
    world, crew, members = formed(0, "abc")
    members[0].patience = 0.1
    world.kill("c")
    call(members[:2])
    world.run_for(world.peer_timeout / 4)
    crew.check_together(members[:2])


def test_a_silent_root_that_is_no_member_holds_up_no_regroup():
    world, _, members = formed(0, "bc", spare="a")
    world.kill("a")
    call(members)
    world.run_for(world.peer_timeout / 4)
    assert went_on(members) == members


@pytest.mark.parametrize("seed", range(10))
def test_a_joiner_is_taken_across_a_change_of_root(seed):
    world, crew, members = formed(seed, "abc", spare="abcd")
    joiner = crew.add_joiner("d")
    world.run_for(0.1)
    world.kill("a")
    settle(world)
    crew.check_together([*members[1:], joiner])
    assert joiner.group.epoch == 1


def test_a_joiner_that_only_the_root_reaches_is_left_waiting():
    world, crew, members = formed(0, "b", spare="ac")
    joiner = crew.add_joiner("c")
    world.partition("b", "c")
    settle(world)
    call(members)
    settle(world)
    assert (members[0].group.epoch, members[0].broken, joiner.in_a_call) == (1, None, True)


def test_two_groups_of_one_name_do_not_hold_each_other_s_joiners():
    world = Exchange(0, "abc")
    crew, founders = Crew(world), []
    for node in "ab":
        founders += crew.form(node)
        founders[-1].min_size = 3
        world.run_for(0.1)
    call(founders)
    for count in range(1, 5):
        crew.add_joiner("c")
        world.run_for(0.1)
        assert len(went_on(founders)) == count // 2
    assert [len(group) for group in crew.check_at_rest()] == [3, 3]
    assert {founder.group.epoch for founder in founders} == {1}


@pytest.mark.parametrize("exists", [True, False])
def test_a_restarted_copy_outlasts_a_calling_off_only_if_its_world_exists(exists):
    world, crew, members = formed(0, "a" * exists, spare="ab")
    a, copy = world.hosts["a"], crew.add("b")
    copy.host.run(copy.ask, Terms(2, late=True))
    a.run(a.node.groups.join, crew.name, Terms(0), "a/run", print, print, "a copy has ended")
    settle(world)
    call(members)
    settle(world)
    assert (bool(copy.group), "a copy has ended" in str(copy.errors)) == (exists, not exists)


def test_what_daemons_keep_is_bounded(monkeypatch):
    monkeypatch.setattr(limits, "DESERTED_GROUPS", 5)
    world, crew, _ = formed(0, "abc")
    kept = [host.node.groups.successions._deserted for host in world.hosts.values()]
    for _ in range(30):  # as a group's members are replaced, nothing at all
        living = crew.living()
        crew.add_joiner(living[0].host.name)
        world.run_for(0.1)
        die(living[0])
        world.run_for(0.1)
    crew.check_together(crew.living())
    assert not any(kept)
    for _ in range(10):
        check_nothing_is_left(world, crew)
        crew.form("abc")
        world.run_for(0.1)
    assert [len(each) for each in kept] == [5, 5, 5]


def test_a_daemon_is_asked_in_proportion_to_the_nodes():
    (few, _, _), (calls, busiest, trips) = regrouping.cost(10), regrouping.cost(100, 2)
    assert calls < 20 * few and busiest < 100 * 15 and trips < 30


@pytest.mark.parametrize(
    ("nodes", "per_node"),
    [pytest.param(50, 20, marks=pytest.mark.slow), pytest.param(1000, 1, marks=lengthy)],
)
def test_a_thousand_members(nodes, per_node):
    names = [f"n{number}" for number in range(nodes)]
    world, crew, members = formed(0, names * per_node)
    joiners = [crew.add_joiner(name) for name in names[-10:]]
    cut_off = names[1 :: max(nodes // 10, 2)]
    world.run_for(0.1)
    began = world.steps
    world.at_step[began + 6 * nodes] = [lambda: world.kill(names[nodes // 3])]
    world.at_step[began + 9 * nodes] = [
        lambda: world.partition(cut_off, sorted({*names} - {*cut_off}))
    ]
    die(*members[: nodes // 3])
    settle(world)
    crew.check_at_rest()
    crew.check_together([m for m in members + joiners if m.alive and m.host.name not in cut_off])
    assert all(m.errors for m in members if m.alive and m.host.name in cut_off)
    assert not world.at_step and world.steps - began < 150 * nodes + 10 * len(members)


@pytest.mark.slow
def test_a_thousand_members_on_whole_nodes():
    rig = Rig("abcdefghij")
    crew = Crew(rig)
    members = crew.form(list(rig.hosts) * 100)
    rig.until(lambda: all(member.group for member in members))
    die(*members[1::7])
    rig.run_for(0.001)
    rig.hosts["a"].daemon.kill()
    rig.run_for(2 * rig.peer_timeout)
    crew.check_together(crew.living())
