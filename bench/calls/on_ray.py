"""The same calls and tasks on Ray. It is one node of Ray's, which is its best case."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import psutil
import ray

from bench.calls import round_trips
from bench.calls.tasks import WORKERS, measure, nothing
from bench.exchange import Figures
from bench.rig import LOOPBACK
from rml.limits import MIB


@contextlib.contextmanager
def _started(folder: str) -> Iterator[None]:
    if [name for name, device in psutil.net_if_stats().items() if device.isup] != ["lo"]:
        raise RuntimeError("Ray is to run only in a network namespace of its own")
    ray.init(
        address="local",  # never a cluster that is running already
        num_cpus=WORKERS,
        num_gpus=0,
        object_store_memory=200 * MIB,
        include_dashboard=False,
        log_to_driver=False,
        logging_level="error",
        _node_ip_address=LOOPBACK,
        _temp_dir=folder,
    )
    try:
        yield
    finally:
        ray.shutdown()  # which ends the processes that it started, by their ids


class Echo:
    def call(self, obj: Any) -> Any:
        return obj


def actor_calls(folder: str, seconds: float) -> Figures:
    with _started(folder):
        actor = ray.remote(Echo).remote()
        return round_trips.measure(lambda obj: ray.get(actor.call.remote(obj)), seconds)


def tasks(folder: str, seconds: float) -> Figures:
    remote = functools.cache(ray.remote)

    def run(function: Callable[[], Any], count: int) -> list[Any]:
        submit = remote(function).remote
        return ray.get([submit() for _ in range(count)])

    with _started(folder):
        return measure(run, nothing, seconds)
