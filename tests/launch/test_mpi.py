"""rml in a program of mpi4py's, and mpi4py in a job of rml's."""

import importlib.util
import json
import os

import psutil
import pytest

from tests.cli.conftest import env as env
from tests.cli.test_run import files_left
from tests.support.launching import RUN, finish, launcher, on_two_hosts, python
from tests.support.marks import lengthy
from tests.support.waiting import until

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("mpi4py"), reason="needs mpi4py")

PROGRAM = """
import json, os, rml, rml.mpi
from mpi4py import MPI

everyone = MPI.COMM_WORLD
cpus = sorted(os.sched_getaffinity(0))
os.sched_setaffinity(0, [cpus[everyone.rank % len(cpus)]])
backwards = everyone.Split(0, -everyone.rank)
pids = []
for comm in everyone, backwards:
    with rml.mpi.connect(comm) as client:
        world = client.world()
        assert (world.rank, world.size) == (comm.rank, comm.size)
        assert list(world.members) == comm.allgather(client.address)
        world.barrier()
        pids.append(client.status()["pid"])
        socket = client.status()["socket"]
assert os.sched_getaffinity(pids[0]) == set(cpus[: everyone.size])
try:
    rml.connect(socket=socket).world()
except rml.Error as error:
    assert "rml-cli run" in str(error) and "rml.mpi.connect" in str(error)
    os.write(1, json.dumps(pids).encode() + b"\\n")
"""


def under(name, ranks, source, env):
    library = {"mpich": "libmpich.so.12", "openmpi": "libmpi.so.40"}[name]
    return finish([*launcher(name, ranks), *python(source)], env=env | {"MPI4PY_LIBMPI": library})


def await_nothing_left(env):
    until(lambda: not [path for path in files_left(env) if "rml-run" in str(path)])


@pytest.mark.parametrize(
    "name", [pytest.param("openmpi", marks=pytest.mark.slow), pytest.param("mpich", marks=lengthy)]
)
def test_the_world_is_the_communicator_s_and_its_daemon_ends_with_the_job(name, env):
    done = under(name, 2, PROGRAM, env | {"LD_LIBRARY_PATH": mpich_abi(env)})
    assert done.returncode == 0, done.stderr
    first, second = map(json.loads, done.stdout.splitlines())
    [daemon] = {*first, *second}
    until(lambda: not psutil.pid_exists(daemon))
    await_nothing_left(env)


@pytest.mark.slow
@pytest.mark.lengthy
def test_two_hosts_have_a_daemon_each(env):
    source = """
import rml.mpi
from mpi4py import MPI

with rml.mpi.connect(MPI.COMM_WORLD, "me") as client:
    assert list(client.world().members) == MPI.COMM_WORLD.allgather(client.address)
    assert list(client.world().members) == ["h0/me", "h1/me"]
    client.world().barrier()
"""
    env |= {"LD_LIBRARY_PATH": mpich_abi(env), "MPI4PY_MPIABI": "mpich"}
    done = finish([*on_two_hosts(), *python(source)], env=env)
    assert done.returncode == 0, done.stderr
    await_nothing_left(env)


def mpich_abi(env):
    """Debian gives MPICH's library another name than mpi4py's wheel asks for."""
    os.symlink(
        f"/usr/lib/{os.uname().machine}-linux-gnu/libmpich.so.12", f"{env['HOME']}/libmpi.so.12"
    )
    return env["HOME"]


@pytest.mark.slow
@pytest.mark.lengthy
def test_mistakes_are_told_and_every_wait_ends(env):
    source = """
import os, pytest, rml, rml.mpi
from mpi4py import MPI

comm = MPI.COMM_WORLD
pytest.raises(TypeError, rml.mpi.connect, "world").match("MPI.COMM_WORLD")
pytest.raises(ValueError, rml.mpi.connect, MPI.COMM_NULL)
if comm.rank:
    os.environ["RML_PEER_TIMEOUT"] = "soon"
pytest.raises(rml.Error, rml.mpi.connect, comm).match("RML_PEER_TIMEOUT")
spare = comm.Dup()
if comm.rank:
    pytest.raises(rml.Error, rml.mpi.connect, spare, timeout=0.1).match("timed out")
comm.Barrier()
"""
    done = under("openmpi", 2, source, env)
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
def test_under_run_mpi4py_fails_unless_a_world_of_one_is_meant(env):
    source = """
import os, mpi4py
mpi4py.get_include()
try:
    from mpi4py import MPI
except RuntimeError as error:
    print(error)
os.environ["MPI4PY_RC_INITIALIZE"] = "0"
from mpi4py import MPI
"""
    done = finish([*RUN, "-n2", *python(source)], env=env)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("rml.mpi.connect(comm)") == 2
