"""`regroup` and `join` on real daemons. tests/protocol/test_regrouping.py has the fine timing."""

import gc
import subprocess
import sys
import weakref

import psutil
import pytest

import rml
import rml.testing
import rml.trio
from tests.support.faces import CUT_SHORT, FACES, in_background
from tests.support.groups_rig import attached, both_ways, form, members, together
from tests.support.marks import lengthy, slow_after
from tests.support.regions_rig import PATIENCE
from tests.support.waiting import until

VICTIM = """
import sys, rml
client = rml.connect(socket=sys.argv[1])
group = client.group(sys.argv[2], 4, rank=int(sys.argv[3]), direct=sys.argv[4] == "True")
for _ in range(100_000):
    group.allgather(bytes(100_000))
"""


@pytest.fixture
def attach(attach, face):
    face.also_driven = rml.trio.Group
    return attach


def regroup(groups, **terms):
    """Checks that all agree, and that the successor works."""
    new = together(lambda group: group.regroup(timeout=PATIENCE, **terms), groups)
    assert len({(tuple(each.members), each.epoch, tuple(each.joined)) for each in new}) == 1
    return new


def check_works(groups):
    everyone = [b"%d" % rank for rank in range(len(groups))]
    shares = together(lambda group: group.allgather(b"%d" % group.rank, PATIENCE), groups)
    assert shares == [everyone] * len(groups)


def form_ranked(clients, ranks, name, size, direct):
    def ask(pair):
        return pair[0].group(name, size, PATIENCE, rank=pair[1], direct=direct)

    return together(ask, list(zip(clients, ranks, strict=True)))


def work_until_broken(groups, harm):
    """The first group does the harm once the collectives are in full swing."""

    def work(group):
        with pytest.raises(rml.PeerLost):
            for step in range(100_000):
                group.allgather(bytes(100_000), PATIENCE)
                if step == 3 and group is groups[0]:
                    harm()

    together(work, groups)


@pytest.mark.parametrize(("dead", "direct"), slow_after(1, [(0, False), (2, True)]))
def test_a_member_is_killed_in_a_collective_and_replaced(nodes, attach, unique, dead, direct):
    clients = [attach(node) for node in (nodes[1], nodes[2], nodes[1])]
    command = [sys.executable, "-c", VICTIM, nodes[0].socket, unique, str(dead), str(direct)]
    with subprocess.Popen(command) as victim:
        try:
            groups = form_ranked(clients, sorted({0, 1, 2, 3} - {dead}), unique, 4, direct)
            assert [(each.epoch, each.joined, each.waiting) for each in groups] == [(0, [], 0)] * 3
            work_until_broken(groups, victim.kill)
        finally:
            victim.kill()
    groups = regroup(groups)
    assert groups[0].members == [client.address for client in clients]
    assert (groups[0].epoch, groups[0].joined, groups[0].name) == (1, [], unique)
    check_works(groups)

    newcomer = attach(nodes[2])
    joining = in_background(newcomer.join, unique, PATIENCE)
    until(lambda: all(group.waiting == 1 for group in groups))
    groups = [*regroup(groups), joining.result()]
    for group in groups:
        assert group.members == [client.address for client in (*clients, newcomer)]
        assert (group.epoch, group.joined, group.waiting, group.direct) == (2, [3], 0, direct)
    assert (groups[3].local.joined, groups[3].local.epoch, groups[0].local.joined) == ([1], 2, [])
    check_works(groups)
    check_works([groups[1].local, groups[3].local])


@pytest.mark.parametrize(
    "face",
    [pytest.param(name, marks=pytest.mark.slow if name == "trio" else lengthy) for name in FACES],
    indirect=True,
)
def test_the_root_s_daemon_is_killed_in_a_collective_while_a_joiner_waits(attach, unique):
    with rml.testing.cluster(3, providers=["tcp"], peer_timeout=2) as cluster:
        groups = form([attach(node) for node in cluster], unique)
        joining = in_background(attach(cluster[2]).join, unique, PATIENCE)
        until(lambda: all(group.waiting == 1 for group in groups))
        doomed = in_background(lambda: [groups[0].allgather(bytes(100_000)) for _ in range(9999)])
        work_until_broken(groups[1:], cluster[0].kill)
        assert isinstance(doomed.exception(), rml.DaemonUnavailable)
        groups = [*regroup(groups[1:]), joining.result()]
        assert (groups[0].size, groups[0].joined) == (3, [2])
        check_works(groups)


@pytest.mark.slow
def test_only_the_greater_side_goes_on(unique):
    with (
        rml.testing.cluster(2, providers=["tcp"], peer_timeout=2) as (a, b),
        attached([a, b, b]) as clients,
    ):
        alone, *pair = form(clients, unique)
        a.pause()
        pair = regroup(pair)
        a.resume()
        with pytest.raises(rml.PeerLost, match=r"cannot go on here|gone on without"):
            alone.regroup(timeout=PATIENCE)
        joining = in_background(clients[0].join, unique, PATIENCE)
        groups = [*regroup(pair, min_size=3), joining.result()]
        check_works(groups)
        b.kill()
        with pytest.raises(rml.PeerLost, match="only 1 of its 3 members are within reach"):
            groups[2].regroup(timeout=PATIENCE)


@pytest.mark.slow
def test_members_that_their_daemon_saw_go_do_not_count_once_it_has_gone_too(unique):
    with rml.testing.cluster(2, providers=["tcp"]) as (a, b), attached([a, a, b]) as clients:
        last = form(clients, unique)[2]
        a.stop()
        assert last.regroup(timeout=PATIENCE).members == [clients[2].address]


def test_a_survivor_goes_on_alone(nodes, unique):
    with attached(nodes) as clients:
        *_, last = form(clients, unique)
        clients[0].abort()
        clients[1].close()
        check_works(regroup(regroup([last])))


def test_a_regroup_that_is_cut_short_is_picked_up_again(nodes, face, attach, unique):
    first, second = form([attach(node) for node in nodes[:2]], unique)
    if hasattr(face, "cancel_after"):
        assert face.cut_short(0.05, first.regroup) is CUT_SHORT
    with pytest.raises(rml.Timeout, match="to call regroup, and for 3 members"):
        first.regroup(min_size=3, timeout=0.05)
    with pytest.raises(rml.Timeout):
        second.regroup(timeout=0.05)
    first = first.regroup(timeout=PATIENCE)  # the other's call still stands
    check_works([first, second.regroup(timeout=PATIENCE)])


def test_a_direct_group_s_regroup_goes_on_where_it_timed_out(nodes, unique):
    with members([*nodes[:2], nodes[0]], unique, direct=True) as groups:
        with pytest.raises(rml.Timeout):
            groups[0].regroup(timeout=0)
        with pytest.raises(rml.Timeout):
            groups[1].regroup(timeout=0)
        with pytest.raises(rml.Timeout, match="to open its end of the channel"):
            groups[2].regroup(timeout=0.5)  # it is decided, but the others are not there
        check_works(regroup(groups))


@both_ways
def test_a_group_from_split_regroups_by_itself(nodes, unique, direct):
    with members([*nodes, nodes[0]], unique, direct) as groups:
        parts = together(lambda group: group.split(group.rank > 0, -group.rank), groups)
        parts[2].leave()
        pair = regroup([parts[3], parts[1]])
        assert pair[0].members == [groups[0].members[3], groups[0].members[1]]
        for each in pair, parts[:1], groups:
            check_works(each)


def test_a_member_that_leaves_after_a_time_out_breaks_the_successor(nodes, unique):
    with attached(nodes[:2]) as clients:
        first, second = form(clients, unique)
        with pytest.raises(rml.Timeout):
            first.regroup(timeout=0)
        second = second.regroup(timeout=PATIENCE)
        first.leave()
        with pytest.raises(rml.PeerLost):
            second.barrier(PATIENCE)
        assert (second.size, second.regroup(timeout=PATIENCE).size) == (2, 1)


def test_a_joiner_that_gives_up_is_not_taken_and_may_come_again(nodes, face, attach, unique):
    groups, joiner = form([attach(nodes[0])], unique), attach(nodes[1])
    assert face.cut_short(0.05, joiner.join, unique) is CUT_SHORT
    joiner.ping("a")  # behind its withdrawal
    groups = regroup(groups)
    assert groups[0].size == 1
    waiting = in_background(groups[0].regroup, min_size=2, timeout=PATIENCE)
    joined = joiner.join(unique, PATIENCE)
    check_works([waiting.result(), joined])


def test_a_latecomer_is_left_out_and_may_join(nodes, unique):
    with attached([*nodes, nodes[0]]) as clients:
        late, *prompt, later = form(clients, unique)
        calls = [in_background(group.regroup, patience=0.5, timeout=PATIENCE) for group in prompt]
        groups = [call.result() for call in calls]
        assert groups[0].members == [client.address for client in clients[1:3]]
        for call in late.barrier, later.barrier:
            with pytest.raises(rml.PeerLost, match="has called regroup"):
                call(timeout=PATIENCE)
        for call in late.regroup, later.regroup:
            with pytest.raises(rml.PeerLost, match="gone on without this member"):
                call(timeout=PATIENCE)
        joining = in_background(clients[0].join, unique, PATIENCE)
        check_works([*regroup(groups, min_size=3), joining.result()])


def test_a_regroup_fetches_the_others_out_of_their_collectives(nodes, unique):
    with attached([nodes[0], nodes[0], nodes[1]]) as clients:
        groups = form(clients, unique)
        stuck = [in_background(team.barrier, PATIENCE) for team in (groups[1].local, groups[2])]
        first = in_background(groups[0].regroup, timeout=PATIENCE)
        for call in stuck:
            with pytest.raises(rml.PeerLost, match=f"{clients[0].address} has called regroup"):
                call.result()
        others = regroup(groups[1:])
        new = [first.result(), *others]
        with pytest.raises(rml.PeerLost):
            groups[0].barrier(PATIENCE)
        with pytest.raises(rml.PeerLost, match="use the group that it returned"):
            groups[0].regroup(timeout=PATIENCE)
        groups[0].leave()  # which is not to leave the successor
        check_works(new)


def test_of_two_groups_of_one_name_one_takes_the_joiner(nodes, unique):
    with attached(nodes) as clients:
        groups = [client.group(unique, 1, PATIENCE) for client in clients[:2]]
        joining = in_background(clients[2].join, unique, PATIENCE)
        until(lambda: all(group.waiting for group in groups))
        small, large = sorted(together(lambda g: g.regroup(), groups), key=lambda g: g.size)
        check_works([small])
        check_works([large, joining.result()])
        until(lambda: not small.waiting)


def test_waiting_is_kept_up_in_a_broken_group(nodes, unique):
    with attached([*nodes, nodes[0]]) as (*clients, joiner):
        groups = form(clients, unique)
        clients[0].abort()
        joining = in_background(joiner.join, unique, PATIENCE)
        until(lambda: groups[1].waiting == groups[2].waiting == 1)
        joiner.abort()
        assert isinstance(joining.exception(), rml.Closed)
        until(lambda: groups[1].waiting == groups[2].waiting == 0)


def test_a_regroup_that_stands_does_not_hold_up_close(nodes, unique):
    with attached(nodes[:2]) as clients:
        first, second = form(clients, unique)
        with pytest.raises(rml.Timeout):
            first.regroup(min_size=9, timeout=0)
        clients[0].close(PATIENCE)
        assert second.regroup(timeout=PATIENCE).size == 1


def test_wrong_arguments_leave_the_group_whole(nodes, unique):
    with attached(nodes[:1]) as (client,):
        group = client.group(unique, 1)
        for error, text, call in (
            (ValueError, "regroup the whole group", group.local.regroup),
            (ValueError, "bad min_size 0", lambda: group.regroup(min_size=0)),
            (ValueError, "patience is None or", lambda: group.regroup(patience=-1)),
            (TypeError, "patience is None or", lambda: group.regroup(patience="1")),
            (ValueError, "group name", lambda: client.join("a/b")),
        ):
            with pytest.raises(error, match=text):
                call()
        check_works([group])


@pytest.mark.slow
@pytest.mark.lengthy
@pytest.mark.timeout(600)  # beside other tests it takes six times as long
def test_thousands_of_regroups_leave_nothing(unique):
    def own_memory(daemon):
        memory = daemon.memory_info()
        return memory.rss - memory.shared  # the rings fill their pages as they go round

    def churn(group):
        for _ in range(5000):  # the first lot fills the bounded caches of clients and daemons
            group = group.regroup(timeout=PATIENCE)
            group.barrier(PATIENCE)
        return group

    with rml.testing.cluster(2, providers=["tcp"]) as cluster, attached(cluster) as clients:
        daemons = [psutil.Process(node.pid) for node in cluster]
        first = form(clients, unique)
        groups = together(churn, first)
        before = [own_memory(daemon) for daemon in daemons]
        seat = weakref.ref(groups[0]._seat.member)
        groups = together(churn, groups)
        assert groups[0].epoch == 10_000
        for daemon, size in zip(daemons, before, strict=True):
            assert own_memory(daemon) - size < 2**20
        gc.collect()
        assert seat() is None, "the first group keeps its successors"
