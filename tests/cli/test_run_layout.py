"""Where `rml-cli run` puts its copies, and what it tells them."""

import json
import socket

import pytest

from rml import limits
from rml.errors import SetupError
from rml.launch.layout import Layout, copies_by_node
from tests.support.launching import (
    ISOLATED,
    RUN,
    can_isolate,
    finish,
    launcher,
    on_two_hosts,
    python,
    started,
)

PLACE = """
import json, os, rml
with rml.connect() as client:
    world = client.world()
    names = "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "MASTER_PORT"
    rank, size, local_rank, local_size, port = (int(os.environ[name]) for name in names)
    assert (rank, size) == (world.rank, world.size)
    assert "TORCHELASTIC_USE_AGENT_STORE" not in os.environ
    master = os.environ["MASTER_ADDR"], port
    print(json.dumps([rank, client.node, local_rank, local_size, master]))
"""
TORCH = """
import torch, torch.distributed as dist
dist.init_process_group("gloo")
total = torch.tensor(dist.get_rank() + 1)
dist.all_reduce(total)
print(dist.get_rank(), int(total))
dist.destroy_process_group()
"""


def places(done):
    """Each copy's node, local rank and local size, by rank."""
    assert done.returncode == 0, done.stderr
    found = sorted(map(json.loads, done.stdout.splitlines()))
    ((host, port),) = {tuple(each[-1]) for each in found}
    assert host == "127.0.0.1" and port > 1023
    return [tuple(each[1:-1]) for each in found]


@pytest.mark.parametrize(
    ("layouts", "copies"),
    [
        ([(1, 1, 4)], [4]),
        ([(3, 1, 7)], [3, 2, 2]),
        ([(2, 1, 3)] * 2, [1, 1, 1, 0]),
        ([(2, 3, 0), (2, 1, 0)], [3, 3, 1, 1]),
    ],
)
def test_copies_are_spread_over_the_nodes(layouts, copies):
    assert copies_by_node([Layout(*each) for each in layouts]) == copies


@pytest.mark.parametrize(
    ("layouts", "cause"),
    [
        ([(1, 1, 4), (1, 2, 0)], "differ in -n"),
        ([(1, 1, 0), (2, 1, 0)], "differ in --local-daemons"),
        ([(2, 1, 2 * limits.COPIES_PER_NODE + 1)], "use more nodes"),
    ],
)
def test_a_layout_that_cannot_be_is_refused(layouts, cause):
    with pytest.raises(SetupError, match=cause):
        copies_by_node([Layout(*each) for each in layouts])


def test_n_conflicts_with_per_node(env):
    done = finish([*RUN, "-n2", "--per-node=1", "true"], env=env)
    assert done.returncode == 2
    assert "-n and --per-node" in done.stderr


@pytest.mark.slow
def test_copies_learn_their_places_and_not_those_of_an_outer_job(env):
    env |= {"RANK": "7", "MASTER_PORT": "1", "TORCHELASTIC_USE_AGENT_STORE": "True"}
    done = finish([*RUN, "--node=n", "-n3", "--local-daemons=2", *python(PLACE)], env=env)
    assert places(done) == [("n.0", 0, 2), ("n.0", 1, 2), ("n.1", 0, 1)]


@pytest.mark.slow
def test_n_counts_the_copies_of_all_a_launcher_s_ranks(env):
    done = finish([*launcher("mpich", 3), *RUN, "--node=n", "-n2", *python(PLACE)], env=env)
    assert places(done) == [("n", 0, 1), ("n.1", 0, 1)]


@pytest.mark.slow
def test_a_cluster_that_the_job_joins_gets_no_copies(env, tmp_path):
    address = tmp_path / "address"
    with started([*RUN, "--address-file", address, "cat"], env):
        done = finish([*RUN, "--node=n", "-n2", f"--join=@{address}", *python(PLACE)], env=env)
    assert places(done) == [("n", 0, 2), ("n", 1, 2)]


def test_the_master_s_port_is_kept_from_others_but_not_from_copy_0(env):
    with started([*RUN, "sh", "-c", "echo $MASTER_PORT; cat"], env) as job:
        where = "127.0.0.1", int(job.stdout.readline())
        with socket.socket() as other, pytest.raises(OSError, match="in use"):
            other.bind(where)
        socket.create_server(where).close()


@pytest.mark.slow
@pytest.mark.lengthy
def test_two_torch_jobs_share_a_host(env):
    pytest.importorskip("torch")
    if not can_isolate():
        pytest.skip("no right to make a network namespace")
    twice = ["sh", "-c", '"$@" & "$@" && wait $!', "-"]
    done = finish([*ISOLATED, *twice, *RUN, "-n2", *python(TORCH)], env=env)
    assert done.returncode == 0, done.stderr
    assert sorted(done.stdout.splitlines()) == ["0 3", "0 3", "1 3", "1 3"]


@pytest.mark.slow
@pytest.mark.lengthy
def test_torch_meets_across_hosts(env):
    pytest.importorskip("torch")
    own_card = ["sh", "-c", 'GLOO_SOCKET_IFNAME=e$RANK exec "$@"', "-"]
    done = finish([*on_two_hosts(), *RUN, "-n2", *own_card, *python(TORCH)], env=env)
    assert done.returncode == 0, done.stderr
    assert sorted(done.stdout.splitlines()) == ["0 3", "1 3"]
