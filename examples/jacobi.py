"""Jacobi's method finds the temperature of a plate whose upper edge is hot.

    rml-cli run --local-daemons 2 --per-node 2 -- python examples/jacobi.py

Each rank has some of the rows, and a channel to each neighbour for those at the edges.
"""

import contextlib

import numpy as np

import rml

ROWS, COLUMNS = 8, 16  # the rows are each rank's
TOLERANCE, STEPS_A_CHECK = 1e-6, 50
HALO = 0  # a tag


def plate(rows, top):
    """With a row above and below: the plate's edge, or the neighbour's."""
    grid = np.zeros((rows + 2, COLUMNS))
    grid[0] = top
    return grid


def relax(grid):
    """Gives the largest change."""
    mean = (grid[:-2, 1:-1] + grid[2:, 1:-1] + grid[1:-1, :-2] + grid[1:-1, 2:]) / 4
    change = np.abs(mean - grid[1:-1, 1:-1]).max()
    grid[1:-1, 1:-1] = mean
    return change


def solve(client, world):
    grid = plate(ROWS, top=world.rank == 0)
    # For each neighbour: the row that it needs, and the one that it fills.
    rows = {world.rank - 1: (grid[1], grid[0]), world.rank + 1: (grid[-2], grid[-1])}
    ranks = [rank for rank in rows if 0 <= rank < world.size]
    channels = client.channels([world.members[rank] for rank in ranks])
    with contextlib.ExitStack() as stack:
        edges = [
            (stack.enter_context(channel), *rows[rank])
            for channel, rank in zip(channels, ranks, strict=True)
        ]
        steps, change = 0, np.inf
        while change > TOLERANCE:
            for _ in range(STEPS_A_CHECK):
                requests = [channel.irecv(HALO, into=halo) for channel, _, halo in edges]
                requests += [channel.isend(HALO, own) for channel, own, _ in edges]
                for request in requests:
                    request.wait()
                change = relax(grid)
            steps += STEPS_A_CHECK
            change = np.frombuffer(b"".join(world.allgather(change))).max()
    return steps, np.frombuffer(b"".join(world.allgather(grid[1:-1])))


with rml.connect() as client:
    world = client.world()
    steps, result = solve(client, world)
    if world.rank == 0:
        alone = plate(world.size * ROWS, top=1)
        for _ in range(steps):
            relax(alone)
        np.testing.assert_array_equal(result, alone[1:-1].ravel())
        print(f"converged in {steps} steps on {world.size} ranks, as on one")
