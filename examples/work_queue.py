"""Ranks count primes, and take their tasks from a counter that none of them has to serve.

rml-cli run --local-daemons 2 --per-node 2 -- python examples/work_queue.py
"""

import contextlib
import math
import struct

import rml

TASKS, NUMBERS_PER_TASK = 100, 1000
NEXT_TASK, TOTAL = 0, 8  # the offsets of two 64-bit words


def count_primes(task):
    numbers = range(max(task * NUMBERS_PER_TASK, 2), (task + 1) * NUMBERS_PER_TASK)
    return sum(all(n % d for d in range(2, math.isqrt(n) + 1)) for n in numbers)


with rml.connect() as client:
    world = client.world()
    with client.expose(16) if world.rank == 0 else contextlib.nullcontext() as region:
        key = world.broadcast(region.key if region else None)
        done = 0
        while (task := client.fetch_add(key, NEXT_TASK, 1)) < TASKS:
            client.fetch_add(key, TOTAL, count_primes(task))
            done += 1

        shares = [int(share) for share in world.allgather(b"%d" % done)]
        if region:
            (total,) = struct.unpack_from("Q", region.buffer, TOTAL)
            print(f"{total} primes below {TASKS * NUMBERS_PER_TASK}")
            print(f"{sum(shares)} tasks, by rank: {shares}")
