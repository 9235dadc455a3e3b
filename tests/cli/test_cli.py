"""The commands that report: wait, status, top, ping, purge, bench, and the group around them."""

import json
import os
import re
import stat
import subprocess
import sys

import pytest
from rich.console import Console

from rml import cluster_status, testing
from rml_cli.cluster.top import fitted
from tests.support.channel_rig import join
from tests.support.command_line import (
    CLI,
    PATIENCE,
    Terminal,
    cli,
    cli_json,
    environment,
    on_terminal,
    started,
)
from tests.support.marks import slow_after

pytestmark = pytest.mark.xdist_group("cli")


@pytest.fixture(scope="module")
def nodes():
    with testing.cluster(2) as cluster:
        yield cluster


@pytest.mark.parametrize(
    ("arguments", "status", "complaint"),
    slow_after(
        3,
        [
            (["stauts"], 2, "stauts"),
            (["ping", "nowhere"], 1, "nowhere"),
            (["status", "--socket", "/nonexistent/\x1b[2J"], 1, "/nonexistent/\\x1b[2J"),
            (["ping", "b", "--count", "0"], 2, "--count"),
            (["wait", "--timeout", "nan"], 2, "seconds"),
            (["purge", "x", "--tag", str(2**64)], 2, "2**64"),
            (["bench", "--size", "lots"], 2, "--size"),
            (["ping", "b", "--provider", "pigeon"], 2, "pigeon"),
        ],
    ),
)
def test_bad_input_gets_one_line(nodes, arguments, status, complaint):
    assert complaint in cli(nodes[0], *arguments, status=status)


def test_socket_option_works_before_and_after_the_command(nodes):
    a, b = nodes
    assert cli_json(a, "--socket", b.socket, "status")["node"] == "b"
    assert cli_json(None, "--socket", a.socket, "status", "--socket", b.socket)["node"] == "b"


@pytest.mark.parametrize(
    "arguments", slow_after(1, [["send", "x", "y"], ["wait"], ["status", "--json"]])
)
def test_quick_commands_load_nothing_heavy(nodes, arguments):
    command = [sys.executable, "-X", "importtime", "-m", "rml_cli", *arguments]
    done = subprocess.run(command, env=environment(nodes[1]), capture_output=True, check=True)
    loaded = {line.split()[-1] for line in done.stderr.decode().splitlines()}
    assert "click" in loaded
    assert not loaded & {"rich", "trio", "asyncio", "cryptography", "rml.providers"}


def test_keygen_makes_a_private_file_and_never_overwrites_it(tmp_path):
    path = tmp_path / "cluster.key"
    cli(None, "keygen", path)
    key = path.read_bytes()
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert "exists" in cli(None, "keygen", path, status=1)
    assert path.read_bytes() == key


def test_wait_names_what_it_missed(nodes):
    assert cli_json(nodes[0], "wait", "--nodes", 2, "--node", "B") == {"up": ["a", "b"]}
    assert "2 of 3" in cli(nodes[0], "wait", "--nodes", 3, "--timeout", 0, status=1)
    assert "not c" in cli(nodes[0], "wait", "--node", "c", "--timeout", 0, status=1)
    assert "rmld" in cli(None, "wait", "--timeout", 0, status=1)


@pytest.mark.slow
def test_wait_for_daemons_that_start_later_and_status_all_after_one_stops():
    with testing.cluster(0, peer_timeout=60) as cluster:
        socket = cluster.folder / "late.sock"
        with started(None, "wait", "--socket", socket, "--nodes", 2) as waiting:
            a = cluster.add("a", wait=False, socket=str(socket))
            b = cluster.add("b")
            assert waiting.wait(PATIENCE) == 0
        report = cli_json(a, "status", "--all")
        assert [(s["node"], s["pid"]) for s in report["nodes"]] == [("a", a.pid), ("b", b.pid)]
        assert report["unanswered"] == []

        b.pause()
        assert b"b did not answer" in cli(a, "status", "--all", "--timeout", 2)
        b.resume()  # or `a` would wait for it as it stops


def test_status_shows_peers_and_mail_and_purge_drops_it(nodes):
    a, _ = nodes
    with a.connect() as client:
        for tag in (1, 2, 2):
            client.send(":smile:", tag, b"12345")
        client.ping("b")
    status = cli_json(a, "status")
    assert (status["node"], status["pid"]) == ("a", a.pid)
    assert [(peer["node"], peer["state"]) for peer in status["peers"]] == [("b", "up")]
    assert [(box["name"], box["messages"]) for box in status["mailboxes"]] == [(":smile:", 3)]

    text = cli(a, "status").decode()
    assert re.search(r"^b +up +tcp +direct", text, re.MULTILINE)
    assert re.search(r"^:smile: +- +3 ", text, re.MULTILINE)
    assert "\x1b" not in text

    assert cli_json(a, "purge", ":smile:", "--tag", 2)["purged"] == 2
    assert b"1 message " in cli(a, "purge", ":smile:")


def test_status_fits_a_narrow_terminal_and_obeys_no_color(nodes):
    green = b"\x1b[32m"
    assert green in on_terminal(nodes[0], "status", env={"NO_COLOR": ""})
    shown = on_terminal(nodes[0], "status", columns=50, env={"NO_COLOR": "1"})
    assert green not in shown
    assert max(map(len, re.sub(rb"\x1b\[[0-9;]*m", b"", shown).decode().splitlines())) <= 50


def test_top_shows_the_rate_of_traffic(nodes):
    a, b = nodes
    with (
        started(a, "top", "--json", "--count", 0, "--interval", 0.05) as top,
        a.connect() as sender,
        b.connect() as receiver,
    ):
        top.stdout.readline()
        sender.send(receiver.address, 0, bytes(10_000))
        updates = (json.loads(top.stdout.readline()) for _ in range(200))
        assert any(update["peers"][0]["rates"]["bytes_sent"] > 1000 for update in updates)
        sender.put(receiver.expose(1 << 20).key, bytes(1 << 20))
        assert any(update["peers"][0]["rates"]["rma_bytes"] > 1000 for update in updates)


def test_top_prints_once_into_a_pipe_and_runs_until_q_on_a_terminal(nodes):
    assert cli(nodes[0], "top", "--interval", 0).count(b"messages a second") == 1
    terminal = Terminal()
    with started(nodes[0], "top", **terminal.streams) as top:
        terminal.read_until(b"replays")
        os.write(terminal.near, b"q")
        assert terminal.read_to_end().count(b"\x1b[?1049l") == 1  # the screen is given back
        assert top.wait(PATIENCE) == 0


def test_ping_shows_the_path(nodes):
    assert cli(nodes[0], "ping", "B", "--count", 2).count(b"over tcp, direct") == 2
    worst = nodes[0].status()["providers"][-1]["provider"]
    report = cli_json(nodes[0], "ping", "b", "--count", 3, "--provider", worst)
    assert (report["provider"], report["via"], len(report["seconds"])) == (worst, None, 3)
    assert 0 < report["min"] <= report["median"] <= report["max"]


@pytest.mark.slow
def test_completion_offers_commands_and_live_node_names(nodes):
    def offered(words):
        env = {"_RML_CLI_COMPLETE": "bash_complete", "COMP_WORDS": words}
        answer = cli(nodes[0], env=env | {"COMP_CWORD": str(words.count(" "))})
        return [line.partition(",")[2] for line in answer.decode().splitlines()]

    assert offered("rml-cli pi") == ["ping"]
    assert offered("rml-cli ping ") == ["b"]
    assert offered(f"rml-cli --socket {nodes[1].socket} ping ") == ["a"]
    assert offered(f"rml-cli ping --socket {nodes[1].socket} ") == ["a"]
    for shell, word in ("zsh", "2"), ("fish", ""):
        env = {"_RML_CLI_COMPLETE": f"{shell}_complete", "COMP_WORDS": "rml-cli ping "}
        assert b"b" in re.split(b"[,\n]", cli(nodes[0], env=env | {"COMP_CWORD": word}))
        assert f"{shell}_complete".encode() in cli(None, "completion", shell)
    subprocess.run(["bash", "-n"], input=cli(None, "completion", "bash"), check=True)


QUICK = ("--size", "0,300KiB", "--in-flight", "1,4", "--seconds", 0.005)


@pytest.mark.slow
def test_bench_on_one_node(nodes):
    rows = cli_json(nodes[0], "bench", *QUICK)
    assert {row["operation"] for row in rows} == {"round-trip", "send", "put", "get"}
    assert len(rows) == 2 + 3 * 4
    assert all(row["per_second"] > 0 for row in rows)


@pytest.mark.slow
def test_bench_against_another_node(nodes):
    a, b = nodes
    with started(b, "bench", "--serve") as server:
        assert b"rml-cli bench b" in server.stderr.readline()
        before = a.status()["peers"][0]["bytes_sent"]
        assert len(cli(a, "bench", "b", *QUICK).splitlines()) == 1 + 2 + 3 * 4
        assert a.status()["peers"][0]["bytes_sent"] > before
        assert b"round-trip" in cli(a, "bench", "b", *QUICK, "--only", "round-trip")


@pytest.mark.parametrize(
    ("arguments", "status"),
    slow_after(1, [(["status"], 1), (["send", "b/x", "y"], 0), (["run", "echo"], 1)]),
)
def test_a_closed_standard_output_fails_only_what_prints(nodes, arguments, status):
    command = ["sh", "-c", '"$@" >&-', "-", *CLI, *arguments]
    done = subprocess.run(command, env=environment(nodes[0]), capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (status, status), done.stderr


def test_status_and_top_list_channels(nodes):
    with nodes[0].connect() as one, nodes[1].connect() as other:
        ends = join(one, other)
        for command in "status", "top":
            shown = subprocess.check_output([*CLI, command], env=environment(nodes[0]), text=True)
            assert re.search(rf"{one.name} +{ends[0].peer} +open +tcp +no\b", shown), shown


def test_top_keeps_a_stall_on_a_small_screen_although_long_names_wrap(nodes):
    status = nodes[0].status()
    status["peers"] = [status["peers"][0] | {"node": f"{n}.{'long.' * 8}org"} for n in range(40)]
    box = {"name": "full", "pid": 1, "messages": 1, "bytes": 1, "waiting_senders": 1}
    status |= {"mailboxes": [box | {"stalled": True}], "mailbox_count": 1}
    screen = Console(width=80, height=24)
    view = fitted(
        cluster_status.with_rates(status, status | {"uptime": status["uptime"] + 1}), screen
    )
    lines = ["".join(part.text for part in line) for line in screen.render_lines(view)]
    assert len(lines) <= 24
    assert re.search(r"(?s)a/full is stalled.*more peers.*\nfull ", "\n".join(lines))


@pytest.mark.slow
def test_top_prints_plain_updates_on_a_dumb_terminal(nodes):
    shown = on_terminal(nodes[0], "top", "--count=2", "--interval=0", env={"TERM": "dumb"})
    assert shown.count(b"messages a second") == 2
