"""`rml-cli selftest`, with real daemons, and with faults that the test plants."""

import json
import os
import re
import sys

import pytest

import rml
from rml.selftest.cards import Card, match
from tests.cli.test_run import files_left
from tests.support.command_line import CLI
from tests.support.launching import finish, launcher, on_two_hosts
from tests.support.marks import lengthy

SELFTEST = [*CLI, "selftest"]
STEPS = ["start", "link", "messages", "puts", "channels", "collectives", "stop"]


def results(case):
    return {step["name"]: step["result"] for step in case["steps"]}


def faults(case, name):
    return next(step["faults"] for step in case["steps"] if step["name"] == name)


@pytest.mark.slow
def test_by_itself_it_checks_two_daemons_and_shows_no_key(env, tmp_path):
    key = tmp_path / "key"
    finish([*CLI, "keygen", key], check=True)
    done = finish([*SELFTEST, "--key-file", key], env=env | {"FI_OPX_UUID": "secret-job-key"})
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    assert re.search(rf"rml +{rml.__version__}\nlibfabric +\d+\.\d+ ", done.stdout)
    assert re.search(r"tcp on lo \(clear, RMA\): passed", done.stdout)
    measured = re.findall(r"(\w+) +passed +latency [\d.]+ .?s, bandwidth [\d.]+ GB/s", done.stdout)
    assert measured == STEPS[2:-1]
    assert done.stdout.endswith("PASSED: 1 passed, 0 failed, 0 skipped\n")
    assert "FI_OPX_UUID" in done.stdout
    assert not any(
        secret in done.stdout for secret in ["secret-job", *key.read_text().split("\n")[1:2]]
    )
    assert files_left(env) == []


@pytest.mark.slow
def test_what_is_named_and_not_there_fails(env):
    done = finish([*SELFTEST, "--provider=nonesuch", "--fabric-domain=mlx9_9"], env=env)
    assert done.returncode == 1
    assert "nonesuch: FAILED" in done.stdout and "mlx9_9: FAILED" in done.stdout


PLANTED = """
import os, signal, sys
if "rml.selftest.checks" in sys.orig_argv and sys.orig_argv[-4] == "1":
    import rml
    check = sys.orig_argv[-6]
    if check == "messages":
        isend = rml.Client.isend
        def damaging(client, address, tag, data):
            data = data[:70000] + b"?" + data[70001:] if tag == 7 else data
            return isend(client, address, tag, data)
        rml.Client.isend = damaging
    elif check == "puts":
        rml.Client.put = lambda *_: signal.pause()
    elif check == "channels":
        rml.Client.channels = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.mark.slow
@pytest.mark.lengthy
def test_damage_a_hang_and_a_crash_are_each_told_and_hide_nothing(env, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(PLANTED)
    env["PYTHONPATH"] = os.pathsep.join([str(tmp_path), *sys.path])
    done = finish([*SELFTEST, "--node=n", "--timeout=12", "--json"], env=env)
    report = json.loads(done.stdout)
    (case,) = report["cases"]
    assert (done.returncode, report["passed"]) == (1, False)
    assert results(case) == dict.fromkeys(STEPS, "passed") | dict.fromkeys(STEPS[2:5], "failed")
    assert "wrong data in message 7 from n.1, from byte 70000" in faults(case, "messages")["n.0"]
    assert "stuck after 12 s, while writing to n.0" in faults(case, "puts")["n.1"]
    assert "killed by signal 9" in faults(case, "channels")["n.1"]
    assert files_left(env) == []


@pytest.mark.parametrize(
    "name",
    [
        pytest.param("mpich", marks=pytest.mark.slow),
        *(pytest.param(name, marks=lengthy) for name in ("openmpi", "prterun")),
    ],
)
def test_a_launcher_s_ranks_give_one_report(env, name):
    done = finish([*launcher(name, 3), *SELFTEST, "--json"], env=env)
    assert done.returncode == 0, done.stdout + done.stderr
    report = json.loads(done.stdout)
    (case,) = report["cases"]
    assert results(case) == dict.fromkeys(STEPS, "passed")
    assert list(case["steps"][2]["seconds"]) == list(report["nodes"]) and len(case["cards"]) == 3


@pytest.mark.slow
@pytest.mark.lengthy
def test_a_card_that_leads_nowhere_fails_and_the_others_are_still_tested(env):
    command = on_two_hosts()
    at = next(n for n, word in enumerate(command) if "ip netns add" in word)
    cards = """
ip link add z netns h0 type veth peer name z netns h1
for n in 0 1; do
    ip -n h$n link add dead type veth peer name end
    ip -n h$n address add 198.51.100.1$n/24 dev dead
    ip -n h$n address add 203.0.113.1$n/24 dev z
    for card in dead end z; do ip -n h$n link set $card up; done
done
exec "$@"
"""
    command[at] = command[at].replace('exec "$@"', cards)
    done = finish([*command, *SELFTEST, "--timeout=12", "--json"], env=env)
    cases = {tuple(case["cards"].values()): case for case in json.loads(done.stdout)["cases"]}
    assert done.returncode == 1
    assert {cards: case["result"] for cards, case in cases.items()} == {
        ("dead", "dead"): "failed",
        ("z", "z"): "passed",
        ("e0", "e1"): "passed",
    }
    assert "h1" in faults(cases["dead", "dead"], "link")["h0"]
    assert (cases["z", "z"]["sealed"], cases["z", "z"]["rma"]) == (True, False)


@pytest.mark.parametrize(
    ("nodes", "sets"),
    [
        (["eth0:a ib0:b", "ens1:b ens2:a"], ["eth0 ens2", "ib0 ens1"]),
        (["eth0:a eth1:b", "eth1:c eth0:d"], ["eth0 eth0", "eth1 eth1"]),
        (["mlx0:a mlx1:a", "mlx1:a"], ["mlx1 mlx1", "mlx0 -"]),
        (["cxi0 cxi1", "cxi0 cxi1"], ["cxi0 cxi0", "cxi1 cxi1"]),
        (["rdmap1", "rdmap7"], ["rdmap1 rdmap7"]),
        (["", "efa0"], ["- efa0"]),
    ],
)
def test_cards_go_together_by_network_then_by_name_then_in_order(nodes, sets):
    def card(text):
        domain, _, network = text.partition(":")
        return Card(domain, network=network or None)

    found = match([list(map(card, node.split())) for node in nodes])
    assert [" ".join(each.domain if each else "-" for each in cards) for cards in found] == sets
