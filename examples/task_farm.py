"""A task farm whose workers come and go, while it counts primes.

rml-cli run -- python examples/task_farm.py

On a cluster you would start `rml-cli worker FARM` wherever and whenever there is room. Here the
program does that itself: it begins with no worker, and later kills one in the middle of its work.
"""

import collections
import concurrent.futures
import math
import os
import subprocess
import sys

import rml.futures

FARM = f"primes-{os.getpid()}"
TASKS, NUMBERS_PER_TASK = 60, 5000


def count_primes(task):
    numbers = range(max(task * NUMBERS_PER_TASK, 2), (task + 1) * NUMBERS_PER_TASK)
    return os.getpid(), sum(all(n % d for d in range(2, math.isqrt(n) + 1)) for n in numbers)


def hire():
    return subprocess.Popen([sys.executable, "-m", "rml_cli", "worker", FARM])


total, shares, workers = 0, collections.Counter(), []
try:
    with rml.futures.Executor(service=FARM, retries=2) as farm:
        futures = [farm.submit(count_primes, task) for task in range(TASKS)]  # these wait
        workers.append(hire())
        for done, future in enumerate(concurrent.futures.as_completed(futures), 1):
            pid, primes = future.result()
            total += primes
            shares[pid] += 1
            if done == TASKS // 6:
                workers[0].kill()  # the task that it had is run again
                workers.append(hire())
finally:
    for worker in workers:
        worker.terminate()
        worker.wait()

print(f"{total} primes below {TASKS * NUMBERS_PER_TASK}")
print(f"{shares.total()} tasks, by worker: {list(shares.values())}")
