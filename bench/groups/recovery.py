"""From a rank's SIGKILL, while the others are in an allreduce, until all that go on have a new sum.

Processes note their times in a folder, from the one clock of this machine.
"""

import multiprocessing
import os
import signal
import time
from pathlib import Path

import numpy as np

from bench.groups import ranks
from bench.groups.ranks import Rank
from bench.loads import PATIENCE
from rml import PeerLost

WARM_UP = 100  # sums before the last rank dies


def rml(sockets: list[str], name: str, count: int, direct: bool, folder: str) -> None:
    def play(rank: int) -> None:
        with ranks.rml_group(sockets, name, rank, count, direct) as group:
            try:
                _sum_until_one_dies(ranks.of_rml(group), folder)
            except PeerLost:
                group = group.regroup()
            _resume(ranks.of_rml(group), folder)

    context = multiprocessing.get_context("fork")
    processes = [context.Process(target=play, args=(rank,), daemon=True) for rank in range(count)]
    for process in processes:
        process.start()
    for process in processes:
        process.join(PATIENCE)


def under_torchrun(folder: str) -> None:
    """An ordinary worker: it dies of the error, and the agent starts all of them again."""
    with ranks.of_gloo() as me:
        if os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
            _sum_until_one_dies(me, folder)
        _resume(me, folder)


def _sum_until_one_dies(me: Rank, folder: str) -> None:
    add_up = me.summing(np.zeros(1, np.float32))
    for _ in range(WARM_UP):
        add_up()
    if me.rank == me.size - 1:
        Path(folder, "killed").write_text(repr(time.monotonic()))
        os.kill(os.getpid(), signal.SIGKILL)
    add_up()
    raise RuntimeError("a sum was finished without one of the ranks")


def _resume(me: Rank, folder: str) -> None:
    total = np.ones(1, np.float32)
    add_up = me.summing(total)
    add_up()
    now = time.monotonic()
    if total[0] != me.size:
        raise RuntimeError(f"{me.size} ones added up to {total[0]}")
    add_up()  # so that no rank's exit takes a core from one that is still timed
    Path(folder, f"resumed-{me.rank}").write_text(repr(now))
