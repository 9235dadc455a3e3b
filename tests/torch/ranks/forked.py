"""Runs train.py on two ranks with no launcher: forked.py BACKEND FOLDER [TIMES]."""

import os
import runpy
import sys

import rig


def main(rank, size, times):
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(size))
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="29500")
    for _ in range(times):
        runpy.run_path(os.path.join(os.path.dirname(__file__), "train.py"))


if __name__ == "__main__":
    sys.exit(any(rig.fork_ranks(2, main, int(sys.argv.pop()) if sys.argv[3:] else 1)))
