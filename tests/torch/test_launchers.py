"""One DDP script under each launcher ends with gloo's weights.

torch's store listens on every address, so these jobs run in network namespaces.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support.launching import ISOLATED, RUN, can_isolate, finish
from tests.support.marks import lengthy

RANKS = Path(__file__).with_name("ranks")
TRAIN = RANKS / "train.py"
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--master-addr"]
ENV = {**os.environ, "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}

pytestmark = [pytest.mark.xdist_group("torch-launchers"), *lengthy]


def run(command, folder, **variables):
    if not can_isolate():
        pytest.skip("no right to make a network namespace")
    ended = finish([*ISOLATED, *command], env={**ENV, "TMPDIR": str(folder), **variables})
    assert ended.returncode == 0, ended.stderr
    assert list(folder.glob("rml-run-*")) == []
    return ended


@pytest.fixture
def folder():
    """Short enough for a socket's path, which pytest's are not."""
    with tempfile.TemporaryDirectory() as path:
        yield Path(path)


def weights(folder, backend):
    """With two ranks a sum has one order, so even the bits are the same."""
    return [(folder / f"{backend}-{rank}").read_bytes() for rank in range(2)]


@pytest.fixture(scope="module")
def on_gloo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gloo")
    run([sys.executable, RANKS / "forked.py", "gloo", folder], folder)
    return weights(folder, "gloo")


def test_under_torchrun(on_gloo, folder):
    run([*TORCHRUN, "127.0.0.1", "--nproc-per-node", "2", TRAIN, "rml", folder], folder)
    assert weights(folder, "rml") == on_gloo


def test_under_run_it_uses_the_jobs_daemons(on_gloo, folder):
    # A daemon of the ranks' own could not start with this.
    copy = ["env", "RML_PROVIDERS=nonesuch", sys.executable, TRAIN, "rml", folder]
    run([*RUN, "--local-daemons", "2", "-n", "2", "--", *copy], folder)
    assert weights(folder, "rml") == on_gloo


def test_with_no_launcher_and_again_after_destroy(on_gloo, folder):
    run([sys.executable, RANKS / "forked.py", "rml", folder, "4"], folder)
    assert weights(folder, "rml") == on_gloo


def test_after_a_restart_by_torchrun(on_gloo, folder):
    options = ["--nproc-per-node", "2", "--max-restarts", "1"]
    ended = run([*TORCHRUN, "127.0.0.1", *options, TRAIN, "rml", folder], folder, DIE_IN="0")
    assert "exitcode: -9" in ended.stderr
    assert weights(folder, "rml") == on_gloo


def test_under_torchrun_on_two_hosts(on_gloo, folder, lan):
    command = [*TORCHRUN, lan["a"].address, "--nnodes", "2", "--node-rank"]
    agents = [
        subprocess.Popen(
            [*lan[name].prefix, *command, str(node), TRAIN, "rml", folder],
            env={**ENV, "TMPDIR": str(folder)},
            stderr=subprocess.PIPE,
            text=True,
        )
        for node, name in enumerate("ab")
    ]
    try:
        said = [agent.communicate(timeout=100)[1] for agent in agents]
    finally:
        for agent in agents:
            agent.terminate()
    assert [agent.returncode for agent in agents] == [0, 0], said
    assert weights(folder, "rml") == on_gloo
    assert list(folder.glob("rml-run-*")) == []
