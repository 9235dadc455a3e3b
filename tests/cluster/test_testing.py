"""rml.testing itself."""

import contextlib
import os
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from rml.errors import SetupError
from rml.testing import Cluster, cluster
from tests.support.launching import python
from tests.support.waiting import until


@pytest.mark.slow
def test_nodes_come_go_and_leave_nothing(monkeypatch):
    monkeypatch.setenv("RML_PROVIDER", "nonesuch")  # the user's own settings stay out
    with cluster(1, names=["One"], providers=["tcp"]) as nodes:
        with ThreadPoolExecutor(1) as pool:  # a daemon outlives the thread that started it
            added = pool.submit(nodes.add).result()
        before = added.address
        nodes["one"].restart()
        added.restart(same_port=False)
        assert added.address != before
        with nodes[0].connect("x") as x, added.connect("y") as y:
            x.send("b/y", 1, b"hello")
            assert y.recv(timeout=60).source == "one/x"
        added.pause()
    assert [node.running for node in nodes] == [False, False]
    assert not nodes.folder.exists()


@pytest.mark.slow
def test_the_first_node_is_the_root_although_it_is_slow_to_start(monkeypatch):
    def spawn(self, command, log):
        delay = [] if self.nodes else ["sh", "-c", 'sleep 1; exec "$@"', "sh"]
        return at_once(self, [*delay, *command], log)

    at_once = Cluster.spawn
    monkeypatch.setattr(Cluster, "spawn", spawn)
    with cluster(2, providers=["tcp"]) as nodes:
        assert [node.status()["root"] for node in nodes] == ["a", "a"]


def test_a_daemon_that_cannot_start_shows_its_log():
    with pytest.raises(SetupError, match="nonesuch"), cluster(1, providers=["nonesuch"]):
        pass
    with pytest.raises(SetupError, match="peer_timeout"), cluster(1, peer_timout=1):
        pass


def test_daemons_die_with_the_test_process():
    script = """
from rml.testing import cluster
with cluster(1, providers=["tcp"]) as nodes:
    print(nodes[0].pid, nodes.folder, flush=True)
    input()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(python(script), text=True, **pipes) as test:
        pid, folder = test.stdout.readline().split()
        daemon = psutil.Process(int(pid))
        test.kill()
    with contextlib.suppress(psutil.NoSuchProcess):
        until(lambda: daemon.status() == psutil.STATUS_ZOMBIE)
    assert not os.path.exists(folder)


def test_a_daemon_reports_to_systemd(tmp_path):
    env = {"NOTIFY_SOCKET": f"@{tmp_path}", "WATCHDOG_USEC": "200000"}
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(f"\0{tmp_path}")
        manager.settimeout(60)

        def hear(state):
            until(lambda: state in manager.recv(1000).decode().split("\n"))

        with cluster(0, env=env, providers=["tcp"]) as nodes:
            node = nodes.add(wait=False)
            hear("READY=1")
            assert node.status()["node"] == "a"
            hear("WATCHDOG=1")
            node.process.terminate()
            hear("STOPPING=1")
