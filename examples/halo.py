"""Heat spreads over a grid whose rows are shared out among the ranks.

    rml-cli run --local-daemons 2 --per-node 2 -- python examples/halo.py

In each step a rank puts its edge rows straight into its neighbours' halo rows, and the put's
notification says that they have arrived.
"""

import numpy as np

import rml

ROWS, COLUMNS, STEPS = 16, 64, 50  # the rows are each rank's
FROM_ABOVE, FROM_BELOW = 1, 2  # tags


def initial(rows):
    return np.random.default_rng(0).random((rows, COLUMNS))


def relax(above, middle, below):
    return (above + below + np.roll(middle, 1, axis=1) + np.roll(middle, -1, axis=1)) / 4


def solve(client, world):
    # Two grids take turns, so a neighbour that is a step ahead writes to the one not in use.
    shape = (2, ROWS + 2, COLUMNS)
    with client.expose(8 * int(np.prod(shape))) as region:
        grids = np.frombuffer(region.buffer).reshape(shape)
        grids[0, 1:-1] = np.split(initial(world.size * ROWS), world.size)[world.rank]
        keys = world.allgather(region.key)
        up, down = keys[world.rank - 1], keys[(world.rank + 1) % world.size]

        for step in range(STEPS):
            grid, following = grids[step % 2], grids[1 - step % 2]
            top = step % 2 * grid.nbytes
            bottom = top + (ROWS + 1) * grid[0].nbytes
            client.iput(up, grid[1], offset=bottom, notify=FROM_BELOW)
            client.iput(down, grid[-2], offset=top, notify=FROM_ABOVE)
            client.recv(FROM_ABOVE)
            client.recv(FROM_BELOW)
            following[1:-1] = relax(grid[:-2], grid[1:-1], grid[2:])
            client.flush()

        return np.frombuffer(b"".join(world.allgather(grids[STEPS % 2, 1:-1])))


def solve_alone(rows):
    grid = initial(rows)
    for _ in range(STEPS):
        grid = relax(np.roll(grid, 1, axis=0), grid, np.roll(grid, -1, axis=0))
    return grid.ravel()


with rml.connect() as client:
    world = client.world()
    result = solve(client, world)
    if world.rank == 0:
        np.testing.assert_array_equal(result, solve_alone(world.size * ROWS))
        print(f"{STEPS} steps on {world.size} ranks match the same steps on one")
