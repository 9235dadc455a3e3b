"""The collectives that move bytes and objects, `split`, and the terms on which a group forms."""

import itertools

import numpy as np
import pytest

import rml
from rml import limits
from tests.support.faces import in_background
from tests.support.groups_rig import attached, both_ways, members, together
from tests.support.regions_rig import MIB, PATIENCE

pytestmark = pytest.mark.xdist_group("collectives")


@pytest.fixture
def groups(nodes, unique, direct):
    with members([nodes[0], nodes[1], nodes[0], nodes[2]], unique, direct) as groups:
        yield groups


def part(source, target):
    return bytes([source, target]) * [0, 3, 50_000, MIB][(source + target) % 4]


@both_ways
def test_parts_of_any_sizes(groups):
    def work(group):
        me, ranks = group.rank, range(4)
        outward, inward = [part(me, each) for each in ranks], [part(each, me) for each in ranks]
        assert group.alltoall(outward, PATIENCE) == inward
        for root in ranks:
            assert group.gather(part(me, root), root) == (inward if me == root else None)
            assert group.scatter(outward if me == root else None, root) == part(root, me)
            assert group.allgather(part(me, root)) == [part(each, root) for each in ranks]
            assert group.broadcast(part(me, 0), root) == part(root, 0)

    together(work, groups)


@both_ways
@pytest.mark.parametrize("count", [3, MIB])
def test_a_broadcast_fills_arrays(groups, count):
    def work(group):
        for step in 1, 2:
            array = np.full(count * step, group.rank, "i")[::step]
            assert group.broadcast(root=1, into=array, timeout=PATIENCE) is array
            assert (array == 1).all()
            assert (group.ibroadcast(array + group.rank, 3, into=array).wait() == 4).all()

    together(work, groups)


@both_ways
def test_objects(groups):
    def work(group):
        me = group.rank
        assert group.allgather_obj({"rank": me}) == [{"rank": each} for each in range(4)]
        assert group.gather_obj(np.int8(me), 2) == ([0, 1, 2, 3] if me == 2 else None)
        assert group.scatter_obj(["wxyz"] * 4 if me == 1 else None, 1) == "wxyz"
        state = {"weights": np.full(2, me)}
        weights = state["weights"]
        group.broadcast_obj(state, 3, into=state)
        assert weights.tolist() == [3, 3]

    together(work, groups)
    with pytest.raises(ValueError, match="3 parts for 4 members"):
        groups[0].alltoall([b""] * 3)
    with pytest.raises(TypeError, match="a part for each rank, not str"):
        groups[0].scatter_obj("wxyz")


@both_ways
def test_split(groups, direct):
    def work(group):
        half = group.split(group.rank % 2, -group.rank, PATIENCE)
        assert half.members == group.members[group.rank % 2 :: 2][::-1]
        assert half.direct == direct
        assert half.allreduce(group.rank) == [2, 4][group.rank % 2]
        assert half.split("all").members == half.members
        some = group.split(None if group.rank == 1 else np.bool_(True))
        assert some is None if group.rank == 1 else some.allgather_obj(group.rank) == [0, 2, 3]

    together(work, groups)
    splitting = [in_background(group.split, 0, 0, PATIENCE) for group in groups[1:]]
    groups[0]._client.abort()
    assert all(isinstance(each.exception(), rml.PeerLost) for each in splitting)


@both_ways
def test_a_time_out_names_exactly_who_has_not_come(groups):
    came = groups[2].ibarrier()  # and makes no further call
    with pytest.raises(rml.Timeout, match="ranks 0, 3 have not come") as timeout:
        groups[1].barrier(0.2)
    assert timeout.value.missing == [0, 3]
    with pytest.raises(rml.Timeout, match=r"rank 0 \(a/.*\) has not come") as timeout:
        came.wait(0)  # which asks no other node
    assert timeout.value.missing == [0]


CALLS = {
    "barrier()": lambda g: g.barrier(),
    "broadcast(root=0)": lambda g: g.broadcast(b"x"),
    "gather(root=0)": lambda g: g.gather(b"x"),
    "gather(root=3)": lambda g: g.gather(b"x", 3),
    "scatter(root=3)": lambda g: g.scatter([b"x"] * 4, 3),
    "alltoall()": lambda g: g.alltoall([b"x"] * 4),
    "allreduce(a number, op='sum')": lambda g: g.allreduce(1),
    "allreduce(2 of int32, op='sum')": lambda g: g.allreduce(np.ones(2, "i")),
    "allreduce(2 of int32, op='max')": lambda g: g.allreduce(np.ones(2, "i"), "max"),
    "allreduce(2 of float32, op='sum')": lambda g: g.allreduce(np.ones(2, "f")),
    "allreduce(999999 of float32, op='sum')": lambda g: g.allreduce(np.ones(999_999, "f")),
    "allreduce(999998 of float32, op='sum')": lambda g: g.allreduce(np.ones(999_998, "f")),
    "reduce(2 of int32, op='sum', root=1)": lambda g: g.reduce(np.ones(2, "i"), root=1),
    "reduce_scatter(2 of int32 in 2 rows, op='sum')": lambda g: g.reduce_scatter(np.ones(2, "i")),
}
PAIRS = list(itertools.permutations(CALLS, 2))


def check_mismatch(groups, play, *names):
    def attempt(group):
        with pytest.raises(rml.Mismatch) as mismatch:
            play(group)
            group.allreduce(0, timeout=PATIENCE)
        return str(mismatch.value)

    texts = together(attempt, groups)
    assert any(all(f"called {name}" in text for name in names) for text in texts), texts


@both_ways
@pytest.mark.parametrize(
    "pairs",
    [
        list(itertools.pairwise(CALLS)),
        pytest.param(PAIRS, marks=[pytest.mark.slow, pytest.mark.lengthy]),
    ],
    ids=["neighbouring", "all"],
)
def test_members_that_disagree_name_both_calls(nodes, unique, direct, pairs):
    for turn, (usual, odd) in enumerate(pairs):

        def play(group, usual=usual, odd=odd, turn=turn):
            CALLS[odd if group.rank == turn % 4 else usual](group)

        with members([nodes[0], nodes[1], nodes[0], nodes[2]], unique, direct) as groups:
            check_mismatch(groups, play, usual, odd)


@both_ways
def test_a_second_root_is_found_by_a_reduction_that_takes_other_edges(nodes, unique, direct):
    with members([nodes[0]] * 4, unique, direct) as groups:
        names = "broadcast(root=0)", "broadcast(root=3)"
        check_mismatch(groups, lambda g: g.broadcast(b"", 3 if g.rank == 3 else 0), *names)


@both_ways
def test_a_broadcast_into_another_size_is_a_mismatch(groups):
    def play(group):
        group.broadcast(into=bytearray(5 if group.rank == 2 else 4))

    check_mismatch(groups, play, "broadcast(root=0) into 5 bytes", "broadcast(root=0) with 4 bytes")


@pytest.mark.parametrize(
    ("terms", "text"),
    [
        ({"rank": 0}, "as rank 0"),
        ({}, "all members ask for a rank, or none"),
        ({"rank": 1, "direct": True}, "direct=.*all members must say the same"),
    ],
)
def test_terms_that_disagree_are_refused(nodes, unique, terms, text):
    def join(index):
        try:
            clients[index].group(unique, 2, PATIENCE, **[{"rank": 0}, terms][index])
        except rml.Closed:
            return
        finally:
            clients[1 - index].abort()

    with attached(nodes[:2]) as clients, pytest.raises(ValueError, match=text):
        together(join, [0, 1])


def test_terms_that_no_group_has(nodes):
    with nodes[0].connect() as client:
        with pytest.raises(ValueError, match="bad rank 2"):
            client.group("g", 2, rank=2)
        with pytest.raises(ValueError, match="a direct group may have"):
            client.group("g", limits.DIRECT_GROUP_SIZE + 1, direct=True)


def test_a_direct_group_s_traffic_passes_no_daemon(nodes, unique):
    def work(group):
        group.allreduce(np.ones(MIB))
        group.sendrecv(b"", to=1 - group.rank)
        boxes = group._client.status()["mailboxes"]
        return group._client._engine.sender.routes or any(
            box["messages"] for box in boxes if box["name"] == group._client.name
        )

    with members(nodes[:2], unique, True) as groups:
        assert not any(together(work, groups))


@pytest.mark.parametrize("how", ["close", "abort", "leave"])
def test_a_member_that_goes_before_its_channels_are_open_leaves_a_broken_group(nodes, unique, how):
    with nodes[0].connect() as stayer, nodes[1].connect(unique) as goer:
        joining = in_background(lambda: stayer.group(unique, 2, PATIENCE, direct=True))
        seat = goer._waiter.run[PATIENCE, goer._engine.groups.join, unique, 2, None, True]
        rml.Group(goer, seat).leave() if how == "leave" else getattr(goer, how)()
        group = joining.result()
        for call in group.barrier, group.recv:
            with pytest.raises(rml.PeerLost):
                call(timeout=PATIENCE)
