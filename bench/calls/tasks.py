"""Empty tasks: all are submitted, one by one, and then all results are fetched."""

import os
from collections.abc import Callable
from concurrent.futures import Executor, ProcessPoolExecutor
from typing import Any

from bench.exchange import Figures
from bench.rig import LOOPBACK
from bench.timing import sustain

WORKERS = 2
STRETCH = 2.5  # so that the slowest too has a long queue
WARM_UP_ROUNDS = 2000  # at most, until both workers have run a task


def pid() -> int:
    return os.getpid()


def nothing() -> None:
    pass


def measure(
    run: Callable[[Callable[[], Any], int], list[Any]], task: Any, seconds: float
) -> Figures:
    """`run` gives the results of so many tasks."""
    seen = set()
    for _ in range(WARM_UP_ROUNDS):
        seen.update(run(pid, 20))
        if len(seen) >= WORKERS:
            run(task, 100)
            return {"tasks/s": sustain(lambda count: run(task, count), STRETCH * seconds)}
    raise RuntimeError("only one worker runs tasks")


def on_executor(executor: Executor, task: Any, seconds: float) -> Figures:
    def run(function: Callable[[], Any], count: int) -> list[Any]:
        return [future.result() for future in [executor.submit(function) for _ in range(count)]]

    with executor:
        return measure(run, task, seconds)


def rml(seconds: float, closure: bool = False) -> Figures:
    """A closure is pickled whole for each task, as is any function that may have changed."""
    from rml import futures

    return on_executor(
        futures.Executor(WORKERS), (lambda: closure) if closure else nothing, seconds
    )


def process_pool(seconds: float) -> Figures:
    return on_executor(ProcessPoolExecutor(WORKERS), nothing, seconds)


def dask(seconds: float) -> Figures:
    import distributed

    def run(function: Callable[[], Any], count: int) -> list[Any]:
        return client.gather([client.submit(function, pure=False) for _ in range(count)])

    local = {"host": LOOPBACK, "dashboard_address": f"{LOOPBACK}:0"}
    local["worker_dashboard_address"] = local["dashboard_address"]
    with (
        distributed.LocalCluster(
            n_workers=WORKERS, threads_per_worker=1, scheduler_kwargs={"dashboard": False}, **local
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        return measure(run, nothing, seconds)
