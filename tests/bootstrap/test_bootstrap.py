"""Ranks meeting, without daemons: in a folder, and over PMI with real launchers."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from rml.bootstrap import Launcher, default_node_name
from rml.bootstrap.folder import FolderChannel
from rml.bootstrap.launcher import Gathering
from rml.bootstrap.ranks import Place, find_place, is_launched
from rml.daemon.config.placement import place
from rml.daemon.config.settings import Settings
from rml.errors import SetupError
from tests.support.launching import finish, launcher, python
from tests.support.marks import slow_after

MEET = """
import json, os, sys
from rml.bootstrap import open_launcher
from rml.daemon.config.placement import place
from rml.daemon.config.settings import Settings
from rml.errors import SetupError
try:
    launcher = open_launcher(sys.argv[1], float(sys.argv[2]))
except SetupError as error:
    sys.exit(str(error))
roster = launcher.exchange(place(Settings(node="n"), launcher).node, f"h:{launcher.rank}")
left = [name for name in os.environ if name.startswith("PMI")]
os.write(1, json.dumps([launcher.rank, *roster, left]).encode() + b"\\n")
"""


def in_folder(folder, ranks, size, act, timeout=30):
    """What `act(launcher)` returns or raises on each of `ranks`."""

    def rank_main(rank):
        where = Place(rank, size, "7")
        try:
            channel = Gathering(FolderChannel(str(folder), where, timeout))
            return act(Launcher(channel, where, "host"))
        except SetupError as error:
            return str(error)

    with ThreadPoolExecutor(size) as pool:
        return list(pool.map(rank_main, ranks))


def test_ranks_form_a_tree_and_leave_the_folder_empty(tmp_path):
    rosters = in_folder(tmp_path, range(12), 12, lambda x: x.exchange(f"n{x.rank}", f"h:{x.rank}"))
    assert [roster.nodes for roster in rosters] == [[f"n{rank}" for rank in range(12)]] * 12
    assert [roster.join for roster in rosters] == [[]] + [["h:0"]] * 8 + [["h:1"]] * 3
    assert os.listdir(tmp_path) == []


def test_nobody_waits_in_the_folder_for_a_rank_that_has_given_up(tmp_path):
    def act(launcher):
        return launcher.close() if launcher.rank == 1 else launcher.allgather("")

    first, _, last = in_folder(tmp_path, range(3), 3, act, timeout=100)
    assert first == "rank 1 has given up: see its output"
    assert last == "rank 0 has given up: see its output"
    assert os.listdir(tmp_path) == []


def test_daemons_on_one_host_get_their_own_names_sockets_and_ports(tmp_path):
    wanted = Settings(node="n", socket="/s/d.sock", listen=("::1", 7437), metrics=("::1", 9))

    def act(launcher):
        placed = place(wanted, launcher), place(Settings(node=f"own{launcher.rank}"), launcher)
        launcher.exchange("n", "h:1")
        return placed

    same, own = zip(*in_folder(tmp_path, range(3), 3, act), strict=True)
    assert [each.node for each in same] == ["n", "n.1", "n.2"]
    assert [each.socket for each in same] == ["/s/d.sock", "/s/d.1.sock", "/s/d.2.sock"]
    assert [each.listen[1] for each in same] == [7437, 0, 0]
    assert [each.metrics for each in same] == [("::1", 9), None, None]
    assert [each.node for each in own] == ["own0", "own1", "own2"]
    assert {each.listen for each in own} == {("127.0.0.1", 0)}


@pytest.fixture
def littered(tmp_path):
    """A folder as a killed job of three ranks, with the same job id, left it."""
    in_folder(tmp_path / "old", range(3), 3, lambda launcher: None)
    assert len(os.listdir(tmp_path / "old/rml-7")) == 3
    return shutil.copytree(tmp_path / "old", tmp_path / "new")


def test_an_earlier_job_s_files_mislead_nobody(littered):
    rosters = in_folder(littered, range(3), 3, lambda x: x.exchange("n", f"new:{x.rank}"))
    assert [roster.join for roster in rosters] == [[], ["new:0"], ["new:0"]]
    assert os.listdir(littered) == []


@pytest.mark.parametrize("absent", [0, 2])
def test_a_rank_that_never_comes_is_named_despite_its_old_file(littered, absent):
    present = {0, 1, 2} - {absent}
    for error in in_folder(littered, present, 3, lambda launcher: "met", timeout=1):
        assert f"waiting for rank {absent} in" in error


def test_ranks_from_the_environment():
    batch = {"SLURM_PROCID": "0", "SLURM_NTASKS": "64", "SLURM_JOB_ID": "9"}
    step = batch | {"SLURM_PROCID": "1", "SLURM_STEP_NUM_TASKS": "2", "SLURM_STEP_ID": "0"}
    nested = step | {"OMPI_COMM_WORLD_RANK": "4", "OMPI_COMM_WORLD_SIZE": "5"}
    assert not is_launched(batch)
    assert not is_launched(batch | {"SLURM_STEP_ID": "4294967290"})
    assert is_launched(step)
    assert find_place(step) == (1, 2, "9-0")
    assert find_place(nested)[:2] == (4, 5)
    assert find_place({"PALS_RANKID": "1", "PMI_SIZE": "2", "PALS_APID": "../x"}) == (1, 2, ".._x")
    with pytest.raises(SetupError, match="PMI_RANK='2' and PMI_SIZE='2'"):
        find_place({"PMI_RANK": "2", "PMI_SIZE": "2"})
    assert default_node_name({"SLURMD_NODENAME": "GPU1.example"}) == "gpu1.example"


def test_ranks_of_a_nameless_job_do_not_meet_in_the_folder_that_all_jobs_share(tmp_path):
    env = {"HOME": str(tmp_path), "PMI_RANK": "0", "PMI_SIZE": "2"}
    assert "set PMI_JOBID" in finish([*python(MEET), "auto", "0.1"], env=env).stderr
    named = finish([*python(MEET), "auto", "0.1"], env=env | {"PMI_JOBID": "mine"})
    assert f"waiting for rank 1 in {tmp_path}/.cache/rml-mine" in named.stderr


@pytest.mark.parametrize(
    ("name", "spec"),
    slow_after(
        2, [("mpich", "pmi"), ("openmpi", "pmix"), ("openmpi", "dir:{}"), ("prterun", "auto")]
    ),
)
def test_meeting_under_a_real_launcher(name, spec, tmp_path):
    done = finish([*launcher(name, 3), *python(MEET), spec.format(tmp_path), "60"])
    assert done.returncode == 0, done.stderr
    nodes = ["n", "n.1", "n.2"]
    assert sorted(map(json.loads, done.stdout.splitlines())) == [
        [0, [], nodes, []],
        [1, ["h:0"], nodes, []],
        [2, ["h:0"], nodes, []],
    ]


def test_mpich_s_missing_rank_is_named():
    late = ["sh", "-c", '[ "$PMI_RANK" != 1 ] || exec sleep 90; exec "$@"', "-"]
    done = finish([*launcher("mpich", 3), *late, *python(MEET), "pmi", "2"])
    assert done.returncode != 0
    assert "waiting for rank 1:" in done.stderr
