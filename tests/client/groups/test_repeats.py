"""Seeded runs of every collective at sizes around each seam, timed out and repeated at random."""

import random

import numpy as np
import pytest

import rml
from tests.support.groups_rig import both_ways, members, together

pytestmark = pytest.mark.xdist_group("reductions")

COUNTS = [0, 1, 1000, 8191, 8192, 20_000, 70_000, 300_001, 1_200_000]  # of 8 bytes


def play(group):
    shared, own = random.Random(0), random.Random(group.rank)
    rank, size = group.rank, group.size

    def repeated(call, *given, **named):
        for _ in range(100_000):
            try:
                return call(*given, **named, timeout=own.choice([0, 0, 0.0005, 0.01]))
            except rml.Timeout:
                continue
        raise AssertionError("it never ended")

    assert repeated(repeated(group.split, rank // 2).allreduce, 1) == 2
    for count in COUNTS:
        base, root = np.arange(count, dtype="i8"), shared.randrange(size)
        ours, total = base * (rank + 1), base * (size * (size + 1) // 2)
        into, in_place, strided = ours.copy(), ours.copy(), np.repeat(ours, 2)[::2]
        assert (repeated(group.broadcast, None, root, into=into) == base * (root + 1)).all()
        assert (repeated(group.allreduce, in_place, out=in_place) == total).all()
        assert (repeated(group.allreduce, strided, out=strided) == total).all()
        assert (repeated(group.allreduce, ours, out=into) == total).all()
        assert (repeated(group.allreduce, ours, "mean") == total / size).all()
        assert (repeated(group.reduce_scatter, ours) == np.array_split(total, size)[rank]).all()
        assert repeated(group.alltoall, [ours] * size)[root] == (base * (root + 1)).tobytes()
        all_ = np.zeros((size, count), "i8")
        for call, given in (group.allgather, ours), (group.alltoall, [ours] * size):
            all_[:] = 0
            assert (repeated(call, given, into=all_)[root] == base * (root + 1)).all()
        assert (repeated(group.scatter, all_, root, into=into) == ours).all()
        in_place[:] = ours
        requests = [group.iallreduce(ours), group.ibroadcast(None, root, into=in_place)]
        assert repeated(group.allgather, ours)[root] == in_place.tobytes()
        assert (rml.wait_all(requests)[0] == total).all()
        assert (ours == base * (rank + 1)).all()


@both_ways
@pytest.mark.slow
def test_each_gives_what_it_would_have_at_once(nodes, unique, direct):
    a, b, _ = nodes
    with members([a, b, a, b], unique, direct) as groups:
        together(play, groups)
