"""Jacobi's method finds the temperature of a plate whose upper edge is hot.

    rml-cli run --local-daemons 2 --per-node 2 -- python examples/jacobi.py

Each rank has some of the rows, and swaps those at its edges with its neighbours, over channels.
"""

import numpy as np

import rml

ROWS, COLUMNS = 8, 16  # the rows are each rank's
TOLERANCE, STEPS_A_CHECK = 1e-6, 50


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


def solve(world):
    grid = plate(ROWS, top=world.rank == 0)
    above = world.rank - 1 if world.rank > 0 else rml.NOBODY
    below = world.rank + 1 if world.rank < world.size - 1 else rml.NOBODY
    steps, change = 0, np.inf
    while change > TOLERANCE:
        for _ in range(STEPS_A_CHECK):
            world.sendrecv(grid[1], to=above, into=grid[-1], source=below)
            world.sendrecv(grid[-2], to=below, into=grid[0], source=above)
            change = relax(grid)
        steps += STEPS_A_CHECK
        change = world.allreduce(change, "max")
    return steps, np.frombuffer(b"".join(world.allgather(grid[1:-1])))


with rml.connect() as client:
    world = client.world(direct=True)
    steps, result = solve(world)
    if world.rank == 0:
        alone = plate(world.size * ROWS, top=1)
        for _ in range(steps):
            relax(alone)
        np.testing.assert_array_equal(result, alone[1:-1].ravel())
        print(f"converged in {steps} steps on {world.size} ranks, as on one")
