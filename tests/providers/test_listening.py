"""A daemon listens only where it was told to, and opens no provider that could harm it unasked.

The tests of psm3 need $RML_TEST_PSM3, a folder with libpsm3-fi.so, and $RML_TEST_LIBFABRIC:
scripts/test-matrix fetches both.
"""

import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from rml.daemon.config.keyfile import generate
from rml.limits import EAGER_LIMIT, RECEIVE_PATIENCE
from rml.providers.quirks import quirks_of
from tests.providers.test_conformance import SIZES, check_sizes
from tests.support.launching import RUN, finish
from tests.support.netns import apart, cluttered
from tests.support.regions_rig import ROUND_TRIP_BYTES, round_trip
from tests.support.traffic import both_ways, cluster, counters, peer, until_state

# psm3 finds its cards in /sys, which shows those of the namespace that mounted it.
OWN_SYSFS = ["unshare", "--mount", "sh", "-c", 'mount -t sysfs sysfs /sys && exec "$@"', "sh"]


@pytest.fixture
def lan(lan):
    for name in "ab":
        lan[name].add_dead_end("aaa0", "10.66.0.1/24")
    return lan


@pytest.fixture
def psm3(lan):
    """Each host's command prefix for a libfabric that has psm3."""
    folder, prefix = os.environ.get("RML_TEST_PSM3"), os.environ.get("RML_TEST_LIBFABRIC")
    if not (folder and prefix):
        pytest.skip("needs psm3: run make test-matrix")
    variables = ["env", f"LD_LIBRARY_PATH={prefix}/lib", f"FI_PROVIDER_PATH={folder}"]
    return {name: [*lan[name].prefix, *OWN_SYSFS, *variables] for name in "ab"}


def start(lan, nodes, prefixes, **settings):
    for name, prefix in prefixes.items():
        nodes.add(name, False, prefix, listen=lan[name].address, **settings)
    nodes.wait_up()
    return nodes


def listening(host, kind="--tcp"):
    """The addresses of the host's listening sockets. Only its daemon runs there."""
    return places(host.run("ss", "--listening", "--numeric", "--no-header", kind))


def places(table):
    hosts = [row.split()[3].rpartition(":")[0] for row in table.splitlines()]
    return sorted(host.strip("[]").removeprefix("::ffff:") for host in hosts)


def providers(node):
    return [each["provider"] for each in node.status()["providers"]]


def test_by_default_every_port_is_on_the_address_given_or_else_on_loopback(lan):
    with cluster() as nodes:
        a = nodes.add("a", False, lan["a"].prefix, listen=lan["a"].address)
        b = nodes.add("b", False, lan["b"].prefix, listen=None, join=None)
        for node, address in (a, lan["a"].address), (b, "127.0.0.1"):
            node.wait_ready()
            assert listening(lan[node.name]) == [address] * (1 + len(providers(node)))
            assert listening(lan[node.name], "--udp") == []


def entries(lan, me):
    """An /etc/hosts as Debian writes it."""
    return "\n".join(f"{'127.0.1.1' if each == me else lan[each].address} {each}" for each in "ab")


@pytest.mark.parametrize("how", ["host list", "launcher", "own name"])
@pytest.mark.slow
def test_no_port_is_opened_on_an_interface_that_no_peer_dials(lan, tmp_path, how):
    (tmp_path / "list").write_text("a\nb\n")
    with cluster() as nodes:
        for rank, name in enumerate("ab"):
            settings = {
                "host list": {"hostfile": tmp_path / "list"},
                "launcher": {"bootstrap": f"dir:{tmp_path}"},
                "own name": {"listen": name, "join": ["ba"[rank]]},
            }[how]
            prefix = cluttered(lan[name], name, entries(lan, name), tmp_path)
            prefix += ["env", f"PMI_RANK={rank}", "PMI_SIZE=2"]
            nodes.add(name, False, prefix, **{"listen": None, "join": [], **settings})
        nodes.wait_up()
        for name in "ab":
            assert set(listening(lan[name])) == {lan[name].address}


def test_a_job_on_two_hosts_listens_only_between_them(lan, tmp_path):
    generate(tmp_path / "key")
    options = [f"--bootstrap=dir:{tmp_path}", f"--key-file={tmp_path}/key"]
    job = ["PMI_SIZE=2", *RUN, *options, "--", "ss", "-tlnH"]
    commands = [
        [*cluttered(lan[name], name, entries(lan, name), tmp_path), "env", f"PMI_RANK={rank}", *job]
        for rank, name in enumerate("ab")
    ]
    with ThreadPoolExecutor(2) as pool:
        for name, done in zip("ab", pool.map(finish, commands), strict=True):
            assert (done.returncode, done.stderr) == (0, "")
            assert set(places(done.stdout)) == {lan[name].address}


def test_a_daemon_that_cannot_tell_where_it_will_be_dialled_says_so(lan, tmp_path):
    with cluster() as nodes:
        prefix = cluttered(lan["a"], "a", "127.0.1.1 a", tmp_path)
        assert "open on every interface" in nodes.add("a", True, prefix, listen="a").log()


def test_psm3_stays_shut_unasked_so_a_killed_peer_harms_nobody(lan, psm3):
    command = [*psm3["a"], sys.executable, "-m", "rml_cli", "providers", "--json"]
    entries = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert {(e["usable"], e["default"]) for e in entries if e["provider"] == "psm3"} == {
        (True, False)
    }
    with cluster(peer_timeout=3) as nodes:
        a, b = start(lan, nodes, psm3)
        assert providers(a) == ["tcp"]
        assert "provider psm3 is not used: opens only when named" in a.log()
        with both_ways(a, b, breakable=True) as (out, _):
            assert listening(lan["a"]) == [lan["a"].address] * 2
            assert listening(lan["a"], "--udp") == []
            b.kill()
            out.breaks()
            assert a.running
            b.restart()


def test_psm3_works_when_named_on_the_right_card_and_with_no_name_server(lan, psm3):
    with cluster(providers=["psm3"]) as nodes:
        a, b = start(lan, nodes, psm3)
        with both_ways(a, b):
            assert (peer(a, "b")["provider"], peer(a, "b")["sealed"]) == ("psm3", True)
            assert listening(lan["a"]) == [lan["a"].address] * 2
            assert "*%eth0" in listening(lan["a"], "--udp")


def test_psm3_is_not_reopened_by_bursts_of_mail_with_pauses(lan, psm3):
    """It takes turns among its buffers, so in a pause all of them stand half full."""
    with cluster(providers=["psm3"]) as nodes:
        a, b = start(lan, nodes, psm3)
        with a.connect() as sender, b.connect() as receiver:
            for count in 50, 300, 20, 300:
                check_sizes(sender, receiver, [64, EAGER_LIMIT // 2] * count)
                time.sleep(RECEIVE_PATIENCE + 1)  # the pause is the stimulus
                for node in a, b:
                    assert counters(node)["reopens"] == counters(node)["receive_buffers_stuck"] == 0
        assert counters(b)["receive_buffers_posted"] > 16


def test_psm3_carries_every_size_and_regions_in_frames(lan, psm3):
    with cluster(providers=["psm3"], trusted_providers=["psm3"]) as nodes:
        a, b = start(lan, nodes, psm3)
        with a.connect() as one, b.connect() as other:
            assert round_trip(one, other) == (0, ROUND_TRIP_BYTES)
            check_sizes(one, other, SIZES)


def test_daemons_on_psm3_survive_a_partition_and_go_on(lan, psm3):
    with cluster(providers=["psm3"], peer_timeout=6) as nodes:
        a, b = start(lan, nodes, psm3)
        with both_ways(a, b, breakable=True) as (out, _), apart(lan, "a", "b"):
            out.breaks()
            until_state(b, "a", "lost")
        assert counters(a)["reopens"] == counters(b)["reopens"] == 0


@pytest.mark.parametrize("name", ["psm2", "psm3", "opx", "psm3;ofi_rxm", "ucx", "not-invented-yet"])
def test_a_provider_that_is_unsafe_or_unknown_has_to_be_named(name):
    assert quirks_of(name).only_when_named


def test_a_core_dump_would_hold_none_of_the_daemons_memory(nodes):
    assert int(Path(f"/proc/{nodes[0].pid}/coredump_filter").read_text(), 16) == 0
