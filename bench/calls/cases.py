"""The cases of calls and of the executor, with their goals."""

import os
import tempfile

from bench import contenders, hosts, pairs, turns
from bench.contenders import Contender
from bench.goals import Case, ratio, ratio_to_best
from bench.rig import (
    LOOPBACK,
    Figures,
    Rig,
    await_ready,
    figures,
    free_ports,
    need_module,
    running,
    worker,
)

RML, MAIL, OBJECTS, GRPC, RAY = "rml", "rml mail", "rml send_obj", "gRPC", "Ray"
CLOSURE, POOL, DASK = "rml, a closure", "ProcessPoolExecutor", "Dask"


def served(rig: Rig, library: str, server: dict[str, str], client: dict[str, str]) -> Figures:
    with running(worker(f"calls.round_trips:{library}_server", **server)) as process:
        await_ready(process)
        return figures(worker(f"calls.round_trips:{library}_client", seconds=rig.seconds, **client))


def rml(way: str) -> Contender:
    def measure(rig: Rig) -> Figures:
        here, there = rig.sealed_or_clear(2, False)
        name = os.urandom(4).hex()
        client = {"socket": here.socket, "address": f"{there.name}/{name}"}
        return served(rig, way, {"socket": there.socket, "name": name}, client)

    return measure


def grpc_call(rig: Rig) -> Figures:
    need_module("grpc")
    where = {"address": f"{LOOPBACK}:{free_ports(1)[0]}"}
    return served(rig, "grpc", where, where)


def ray(function: str) -> Contender:
    """Ray listens on every interface, and its processes leave their process group. So it gets a
    network of its own, and process ids of its own, which all end with the first."""

    def measure(rig: Rig) -> Figures:
        need_module("ray")
        prefix = hosts.only_loopback("--pid", "--kill-child", "--mount-proc")
        folder = tempfile.mkdtemp(prefix="", dir=rig.folder)
        command = worker(f"calls.on_ray:{function}", folder=folder, seconds=rig.seconds)
        env = {"RAY_USAGE_STATS_ENABLED": "0", "HOME": folder}  # where it leaves files
        # Nor can they be stopped between turns, so it does all in its first.
        return figures(["env", "-u", turns.VARIABLE, *prefix, *command], env)

    return measure


def tasks(function: str, module: str, **arguments: bool) -> Contender:
    def measure(rig: Rig) -> Figures:
        need_module(module)
        quiet = {"DASK_LOGGING__DISTRIBUTED": "error", "DASK_TEMPORARY_DIRECTORY": str(rig.folder)}
        return figures(worker(f"calls.tasks:{function}", seconds=rig.seconds, **arguments), quiet)

    return measure


CASES = {
    "call": Case(
        "A call with a small object, between two nodes",
        {
            RML: rml("call"),
            MAIL: contenders.exchange(pairs.rml(), "latency", [64]),
            OBJECTS: rml("mail"),
            GRPC: grpc_call,
            RAY: ray("actor_calls"),
        },
        [
            ratio_to_best("median us", RML, [GRPC, RAY], "<=", 0.1),
            ratio("median us", RML, MAIL, "<=", 1.5),
            ratio("median us", RML, OBJECTS),
        ],
        in_turns=True,
    ),
    "tasks": Case(
        "Empty tasks, submitted one by one to two workers",
        {
            RML: tasks("rml", "cloudpickle"),
            CLOSURE: tasks("rml", "cloudpickle", closure=True),
            POOL: tasks("process_pool", "concurrent"),
            DASK: tasks("dask", "distributed"),
            RAY: ray("tasks"),
        },
        [ratio_to_best("tasks/s", RML, [POOL, DASK, RAY], ">=", 3), ratio("tasks/s", CLOSURE, RML)],
        rounds=3,
    ),
}
