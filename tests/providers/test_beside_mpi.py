"""Channels beside MPI, on one libfabric. $RML_TEST_MPICH is the prefix of such an MPICH."""

import os
import subprocess
import sys

import pytest

import rml.testing
from bench.pairs import MPICH_ON_LOOPBACK
from tests.support.client_rig import PATIENCE

MPICH = os.environ.get("RML_TEST_MPICH")

pytestmark = pytest.mark.skipif(not MPICH, reason="needs MPICH on libfabric: run make test-matrix")

SOURCE = """
import os, sys, rml
from mpi4py import MPI

world = MPI.COMM_WORLD
other = 1 - world.rank
with rml.connect(socket=sys.argv[1 + world.rank]) as client:
    with client.channel(world.sendrecv(client.address, other)) as channel:
        for size in (8, 100_000, 3_000_000) * 5:
            sent = channel.isend(0, world.sendrecv(bytes([world.rank]) * size, other))
            assert channel.recv().data == bytes([world.rank]) * size
            sent.wait()
loaded = {line.split()[-1] for line in open("/proc/self/maps") if "/libfabric.so" in line}
assert world.allreduce(len(loaded)) == 2
os.write(1, f"ran on {channel.provider}\\n".encode())  # one write, as the ranks share the pipe
"""


def test_both_work_in_turn():
    variables = {"LD_LIBRARY_PATH": f"{MPICH}/lib", "MPIR_CVAR_NOLOCAL": "1"}
    with rml.testing.cluster(2) as nodes:
        command = [f"{MPICH}/bin/mpiexec.gforker", "-n", "2", sys.executable, "-c", SOURCE]
        ran = subprocess.run(
            [*command, *nodes.sockets],
            env=os.environ | MPICH_ON_LOOPBACK | variables,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
    assert ran.returncode == 0, ran.stderr
    assert "libfabric provider: tcp - 127.0.0.1" in ran.stdout
    assert ran.stdout.count("ran on tcp") == 2
