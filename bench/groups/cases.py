"""The cases of groups, with their goals. Ranks lie on two nodes, half on each."""

import os
import sys
import tempfile
from functools import partial
from pathlib import Path

from bench import hosts, pairs
from bench.contenders import Contender
from bench.goals import Case, ratio
from bench.groups.collectives import Job
from bench.rig import (
    LOOPBACK,
    Failed,
    Figures,
    Rig,
    figures,
    need_module,
    output,
    worker,
)
from rml.limits import MIB

RML, DIRECT, GLOO, MPI, TORCHRUN = "rml", "rml direct", "gloo", "mpi4py", "torchrun"
SEND, OBJECT, COPIED = "send", "send_obj", "send_obj, plain recv"
SIZES = {"4 B": 4, "1 MiB": MIB, "32 MiB": 32 * MIB}
SUMS = {f"{label}, us": ("allreduce", size) for label, size in SIZES.items()}
OTHERS = {f"{call}, us": (call, 32 * MIB) for call in ("allgather", "reduce_scatter", "alltoall")}
RECOVERING = 4  # ranks, before one is killed


def _meeting(rig: Rig) -> dict[str, object]:
    return {"sockets": list(rig.sealed_or_clear(2, False).sockets), "name": os.urandom(4).hex()}


def collectives(
    title: str, job: Job, count: int, rounds: int, in_turns: bool = False, judged: bool = False
) -> Case:
    def command(rig: Rig, library: str, **more: object) -> list[str]:
        return worker(f"groups.collectives:{library}", job=job, seconds=rig.seconds, **more)

    def rml(direct: bool) -> Contender:
        return lambda rig: figures(command(rig, "rml", count=count, direct=direct, **_meeting(rig)))

    def gloo(rig: Rig) -> Figures:
        need_module("torch")
        store = str(rig.folder / os.urandom(4).hex())
        return figures(command(rig, "gloo", store=store, count=count))

    def mpi(rig: Rig) -> Figures:
        return pairs.under_mpiexec(command(rig, "mpi"), ranks=count, nodes=2)

    bound = ("<=", 1) if judged else ()
    return Case(
        f"{title}, {count} ranks on two nodes",
        {RML: rml(False), GLOO: gloo, DIRECT: rml(True), MPI: mpi},
        [
            ratio(figure, ours, theirs, *bound)
            for ours, theirs in ((RML, GLOO), (DIRECT, MPI))
            for figure in job
        ],
        rounds=rounds,
        in_turns=in_turns,
    )


def weights(way: str) -> Contender:
    def measure(rig: Rig) -> Figures:
        need_module("torch")
        return figures(worker("groups.weights:run", way=way, seconds=rig.seconds, **_meeting(rig)))

    return measure


def regroup(direct: bool) -> Contender:
    def measure(rig: Rig) -> Figures:
        folder = tempfile.mkdtemp(dir=rig.folder)
        where = _meeting(rig) | {"folder": folder}
        output(worker("groups.recovery:rml", count=RECOVERING, direct=direct, **where))
        return _recovery(Path(folder), RECOVERING - 1)

    return measure


def torchrun(rig: Rig) -> Figures:
    """One agent for all ranks, which is its best case: agents on two nodes would have to meet."""
    need_module("torch")
    folder = tempfile.mkdtemp(dir=rig.folder)
    agent = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--max-restarts=1"]
    agent += [f"--local-addr={LOOPBACK}", f"--nproc-per-node={RECOVERING}", "--no-python"]
    agent += [f"--log-dir={folder}", *worker("groups.recovery:under_torchrun", folder=folder)]
    log = Path(folder, "log")  # of the death, and of the survivors' tracebacks
    logging = ["sh", "-c", 'exec "$@" 2>"$0"', str(log)]
    # In the agent's store, restarted workers may find the addresses of those before them, and fail.
    env = {"OMP_NUM_THREADS": "1", "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}
    try:
        output([*hosts.only_loopback(), *logging, *agent], env)  # its store listens everywhere
    except Failed:
        sys.stderr.write(log.read_text())
        raise
    return _recovery(Path(folder), RECOVERING)


def _recovery(folder: Path, expected: int) -> Figures:
    resumed = [float(path.read_text()) for path in folder.glob("resumed-*")]
    if len(resumed) != expected:
        raise Failed(f"{len(resumed)} ranks went on, not {expected}")
    return {"ms": (max(resumed) - float((folder / "killed").read_text())) * 1e3}


allreduce = partial(collectives, "float32 allreduce in place", SUMS)

CASES = {
    "allreduce": allreduce(2, rounds=5, in_turns=True, judged=True),
    "allreduce-4": allreduce(4, rounds=1),
    "allreduce-8": allreduce(8, rounds=1),
    "sharding": collectives(
        "The calls of sharded training on 32 MiB of float32", OTHERS, 2, rounds=3, in_turns=True
    ),
    "state-dict": Case(
        "A 100 MB state_dict to another node, into the receiver's own tensors",
        {OBJECT: weights("view"), COPIED: weights("copy"), SEND: weights("bytes")},
        [ratio("ms", OBJECT, SEND, "<=", 1.2), ratio("ms", COPIED, SEND)],
        rounds=3,
        in_turns=True,
    ),
    "recovery": Case(
        f"From the SIGKILL of one of {RECOVERING} ranks to the next allreduce",
        {RML: regroup(False), DIRECT: regroup(True), TORCHRUN: torchrun},
        [ratio("ms", name, TORCHRUN, "<=", 0.1) for name in (RML, DIRECT)],
        rounds=3,
    ),
}
