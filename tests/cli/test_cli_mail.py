"""rml-cli send and recv, with files, pipes and terminals."""

import base64
import contextlib
import json
import os
import random
import resource
import signal
import subprocess
from pathlib import Path

import pytest

import rml
from rml import testing
from rml.files import output
from tests.support.client_rig import drain, fill, mailbox_of, program
from tests.support.command_line import PATIENCE, Terminal, cli, on_terminal, post, started, take
from tests.support.faces import in_background
from tests.support.marks import slow_after
from tests.support.regions_rig import paused
from tests.support.waiting import until

MIB = 1 << 20

pytestmark = pytest.mark.xdist_group("cli_mail")


@pytest.fixture(scope="module")
def nodes():
    with testing.cluster(2, mailbox_limit=4 * MIB) as cluster:
        yield cluster


@pytest.fixture
def name():
    return f"box-{os.urandom(4).hex()}"


def test_text_and_standard_input_come_out_as_the_exact_bytes(nodes, name):
    a, b = nodes
    cli(a, "send", f"b/{name}", "héllo", "--tag", 2**64 - 1, "--name", "greeter")
    cli(a, "send", f"B/{name}", input=b"\x00\xff\r\n")
    cli(a, "send", f"b/{name}", "")
    assert cli(b, "recv", name, "--tag", 0, "--count", 2) == b"\x00\xff\r\n"
    assert cli(b, "recv", name, "--source", "a/greeter") == "héllo".encode()
    assert "0 of 1 message" in cli(b, "recv", name, "--timeout", 0, status=1)


def test_follow_prints_json_lines_until_the_mail_stops(nodes, name):
    post(nodes[0], name, b"one", b"\xff", tag=7)
    lines = cli(nodes[0], "recv", name, "--follow", "--timeout", 0.1, "--json").splitlines()
    found = [(m["tag"], m["text"], base64.b64decode(m["base64"])) for m in map(json.loads, lines)]
    assert found == [(7, "one", b"one"), (7, None, b"\xff")]


def test_a_terminal_gets_no_control_characters(nodes, name):
    post(nodes[0], name, "\x1b]0;owned\x07[red]é\x9b".encode() + b"\xff")
    shown = on_terminal(nodes[0], "recv", name).decode()
    assert shown.endswith(": \\x1b]0;owned\\x07[red]é\\x9b\\xff\r\n")


@pytest.mark.parametrize("size", slow_after(1, [20 * MIB + 1, 0, 5]))
def test_a_file_arrives_whole(nodes, name, tmp_path, size):
    data = random.Random(size).randbytes(size)
    (tmp_path / "in").write_bytes(data)
    with started(nodes[0], "send", f"b/{name}", "--file", tmp_path / "in") as sender:
        cli(nodes[1], "recv", name, "--output", tmp_path / "out")
        assert sender.wait(PATIENCE) == 0
    assert (tmp_path / "out").read_bytes() == data
    assert sorted(os.listdir(tmp_path)) == ["in", "out"]


def test_files_that_cannot_be_mapped_or_renamed(nodes, name, tmp_path):
    cli(nodes[0], "send", name, "--file", "/proc/version")
    os.mkfifo(tmp_path / "pipe")
    with started(nodes[0], "recv", name, "--output", tmp_path / "pipe") as receiver:
        assert (tmp_path / "pipe").read_bytes() == Path("/proc/version").read_bytes()
        assert receiver.wait(PATIENCE) == 0
    assert (tmp_path / "pipe").is_fifo()


def test_output_to_a_redirected_descriptor_does_not_replace_its_file(nodes, name, tmp_path):
    post(nodes[0], name, b"new")
    (tmp_path / "log").write_bytes(b"old ")
    with (tmp_path / "log").open("ab") as log:
        cli(nodes[0], "recv", name, "--output", "/dev/stdout", stdout=log)
    assert (tmp_path / "log").read_bytes() == b"old new"


def test_messages_taken_before_a_time_out_reach_the_file(nodes, name, tmp_path):
    post(nodes[0], name, b"first ", b"second")
    target = tmp_path / "out"
    target.touch()
    target.chmod(0o666)  # wider than the umask
    arguments = ["--output", target, "--count", 3, "--timeout", 0.1]
    assert "2 of 3" in cli(nodes[0], "recv", name, *arguments, status=1)
    assert (target.read_bytes(), target.stat().st_mode & 0o777) == (b"first second", 0o666)


def test_a_large_send_draws_a_progress_bar(nodes, name, tmp_path):
    (tmp_path / "[b]ig").write_bytes(bytes(8 * MIB))
    terminal = Terminal(columns=200)
    arguments = ["send", f"b/{name}", "--file", tmp_path / "[b]ig"]
    with started(nodes[0], *arguments, **terminal.streams) as sender:
        terminal.read_until(b"[b]ig")
        assert len(take(nodes[1], name).data) == 8 * MIB
        assert b"8.0/8.0 MiB" in terminal.read_to_end()
        assert sender.wait(PATIENCE) == 0


def test_a_send_that_nobody_takes_times_out(nodes, name):
    complaint = cli(nodes[0], "send", name, "--timeout", 0.1, input=bytes(8 * MIB), status=1)
    assert "nothing moved" in complaint


@pytest.mark.parametrize("victim", ["sender", "receiver"])
def test_a_broken_transfer_leaves_the_old_file(nodes, name, tmp_path, victim):
    source, folder = tmp_path / "in", tmp_path / "out"
    source.touch()
    os.truncate(source, 64 * MIB)
    folder.mkdir()
    (folder / "file").write_bytes(b"old")
    terminal = Terminal()
    with started(nodes[0], "send", f"b/{name}", "--file", source) as sender:
        with nodes[1].connect(name) as client:
            assert client.probe(timeout=PATIENCE).size == 64 * MIB
        sender.send_signal(signal.SIGSTOP)
        arguments = ["recv", name, "--output", folder / "file"]
        with started(nodes[1], *arguments, **terminal.streams) as receiver:
            terminal.read_until(b"64.0 MiB")
            (sender.kill if victim == "sender" else receiver.terminate)()
            assert b"Traceback" not in terminal.read_to_end()
            assert receiver.wait(PATIENCE) == (1 if victim == "sender" else 128 + signal.SIGTERM)
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == {"file": b"old"}


def test_mail_stays_when_the_output_cannot_take_it(nodes, name, tmp_path):
    a = nodes[0]
    post(a, name, bytes(100_000))
    assert "No such file" in cli(a, "recv", name, "--output", tmp_path / "no/file", status=1)
    assert "directory" in cli(a, "recv", name, "--output", tmp_path, status=1)

    reader, writer = os.pipe()
    os.close(reader)
    assert "stays in its mailbox" in cli(a, "recv", name, stdout=writer, status=1)
    os.close(writer)

    def no_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    complaint = cli(a, "recv", name, "--output", tmp_path / "out", preexec_fn=no_room, status=1)
    assert "stays in its mailbox" in complaint
    assert os.listdir(tmp_path) == []
    assert len(take(a, name).data) == 100_000


def test_a_message_that_a_stream_refuses_is_saved(nodes, name, tmp_path):
    post(nodes[0], name, b"precious")
    with open("/dev/full", "wb") as full:
        env = {"TMPDIR": str(tmp_path)}
        complaint = cli(nodes[0], "recv", name, stdout=full, env=env, status=1)
    assert Path(complaint.split()[-1]).read_bytes() == b"precious"


@pytest.mark.parametrize(
    ("arguments", "status", "complaint"),
    slow_after(
        1,
        [
            (["b/two words"], 2, "bad address"),
            (["b/x", "text", "--file", "/dev/null"], 2, "not both"),
            (["b/x", "--file", "/nonexistent"], 1, "/nonexistent: No such file"),
            (["nowhere/x", "text"], 1, "nowhere"),
        ],
    ),
)
def test_a_wrong_send_gets_one_line(nodes, arguments, status, complaint):
    # Standard input stays open: a mistake is reported without waiting for it.
    with started(nodes[0], "send", *arguments, stdin=subprocess.PIPE) as sender:
        assert sender.wait(PATIENCE) == status
        (line,) = sender.stderr.read().decode().splitlines()
    assert complaint in line


def test_a_node_s_name_in_place_of_an_address_gets_a_hint(nodes):
    a, _ = nodes
    with started(a, "send", "b", "hello") as sending:
        assert b"write b/NAME" in sending.communicate(timeout=PATIENCE)[1]
    missed = cli(a, "recv", "b", "--source", "b", "--timeout", "0", status=1)
    assert "waits, but does not match" in missed
    assert cli(a, "recv", "b") == b"hello"


def test_recv_goes_on_after_the_sender_of_a_stream_has_left(nodes, name, tmp_path):
    a, b = nodes
    options = ["--source", f"a/{name}", "--count", 2, "--output", tmp_path / "out"]
    with started(b, "recv", name, *options) as process:
        for byte in (b"1", b"2"):
            with a.connect(name) as sender:
                sender.send(f"b/{name}", 0, byte * 12 * MIB, timeout=PATIENCE)
                sender.flush(timeout=PATIENCE)
        assert process.wait(PATIENCE) == 0
    assert (tmp_path / "out").read_bytes() == b"1" * 12 * MIB + b"2" * 12 * MIB


def test_a_signal_in_the_middle_of_writing_to_a_pipe_saves_the_message(nodes, name, tmp_path):
    post(nodes[0], name, b"x" * MIB)
    with started(nodes[0], "recv", name, env={"TMPDIR": str(tmp_path)}) as process:
        assert os.read(process.stdout.fileno(), 1) == b"x"
        process.terminate()
        assert process.wait(PATIENCE) == 1
        (saved,) = tmp_path.iterdir()
        assert f"is saved in {saved}" in process.stderr.read().decode()
    assert saved.read_bytes() == b"x" * MIB


def test_a_collector_goes_on_when_a_sender_dies_in_mid_stream(nodes, name, tmp_path):
    a, b = nodes
    with started(b, "recv", name, "--count", 2, "--output", tmp_path / "out") as process:
        post(a, f"b/{name}", b"one ")
        doomed = a.connect()
        stream = doomed.isend(f"b/{name}", 0, bytes(256 * MIB))
        until(lambda: stream.test() or stream.transferred > 16 * MIB)
        doomed.abort()
        assert b"broke off" in process.stderr.readline()
        post(a, f"b/{name}", b"two")
        assert process.wait(PATIENCE) == 0
    assert (tmp_path / "out").read_bytes() == b"one two"


def test_a_signal_stops_recv_although_the_message_in_hand_breaks_off(nodes, name):
    source = """
        from rml_cli.__main__ import main
        rml.limits.MESSAGE_GRACE, sys.stderr = 3600, sys.stdout  # so the break always comes in it
        main()
    """
    with program(nodes[1], source, "recv", name, "--follow") as process:
        with nodes[0].connect() as doomed:
            stream = doomed.isend(f"b/{name}", 0, bytes(64 * MIB))
            until(lambda: stream.test() or stream.transferred > 8 * MIB)
            process.terminate()
            doomed.abort()
        assert process.wait(PATIENCE) == 128 + signal.SIGTERM
        assert "broke off" in process.stdout.read()


def test_output_to_a_descriptor_keeps_the_shell_s_place_in_its_file(nodes, name, tmp_path):
    post(nodes[0], name, b"mail")
    with open(tmp_path / "log", "wb", buffering=0) as log:
        log.write(b"before ")
        cli(nodes[0], "recv", name, "--output", "/dev/stdout", stdout=log)
        log.write(b" after")
    assert (tmp_path / "log").read_bytes() == b"before mail after"


def test_follow_stops_between_two_messages(nodes, name, tmp_path):
    sent = [b"%8d" % number for number in range(20_000)]
    post(nodes[0], name, *sent)
    out, env = tmp_path / "out", {"TMPDIR": str(tmp_path)}
    with (
        out.open("wb") as file,
        started(nodes[0], "recv", name, "--follow", stdout=file, env=env) as process,
    ):
        until(lambda: out.stat().st_size)
        process.send_signal(signal.SIGINT)
        assert process.wait(PATIENCE) == 128 + signal.SIGINT
    with nodes[0].connect(name) as client:
        rest = [message.data for message in drain(client)]
    assert [out.read_bytes() + b"".join(rest) == b"".join(sent)] == [True]
    assert os.listdir(tmp_path) == ["out"]


@pytest.mark.slow
def test_a_send_that_times_out_says_if_its_message_still_travels(nodes, name):
    nodes[1].pause()
    try:
        complaint = cli(nodes[0], "send", f"b/{name}", "late", "--timeout", 2, status=1)
    finally:
        nodes[1].resume()
    assert "do not send it again" in complaint
    assert take(nodes[1], name).data == b"late"


@pytest.mark.slow
def test_recv_tells_of_lost_mail_with_the_next_message(name):
    with testing.cluster(2, peer_timeout=1, mailbox_limit=MIB) as pair:
        a, b = pair
        with a.connect("sender") as sender:
            sent = fill(sender, f"b/{name}")
            with paused(b), pytest.raises(rml.PeerLost):
                sender.flush(timeout=PATIENCE)
            pair.wait_up()
            until(lambda: sender.ping("b"))
            with b.connect(name) as receiver:
                lost = sent - len(drain(receiver))
            for text in b"first", b"second":
                sender.send(f"b/{name}", 0, text)
        with started(b, "recv", name, "--count", 2, "--json") as process:
            out, err = process.communicate(timeout=PATIENCE)
    assert [json.loads(line).get("missed") for line in out.splitlines()] == [lost, None]
    assert err.decode() == f"rml-cli: lost {lost} messages from a/sender before this one\n"


def test_a_receiver_that_is_killed_as_it_writes_leaves_the_message(nodes, name):
    post(nodes[0], name, b"x" * MIB)
    with started(nodes[0], "recv", name) as process:
        assert os.read(process.stdout.fileno(), 1) == b"x"
    until(lambda: not mailbox_of(nodes[0], name)["pid"])
    assert len(take(nodes[0], name).data) == MIB


def test_a_message_that_can_be_neither_written_nor_saved_stays(nodes, name, tmp_path):
    def no_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    post(nodes[0], name, bytes(100_000))
    with open("/dev/full", "wb") as full:
        options = {"stdout": full, "env": {"TMPDIR": str(tmp_path)}, "preexec_fn": no_room}
        assert "was not taken" in cli(nodes[0], "recv", name, status=1, **options)
    assert os.listdir(tmp_path) == []
    until(lambda: not mailbox_of(nodes[0], name)["pid"])
    assert len(take(nodes[0], name).data) == 100_000


def test_a_message_stays_if_its_file_cannot_get_its_name(nodes, name, tmp_path):
    with started(nodes[0], "recv", name, "--output", tmp_path / "out") as process:
        until(lambda: os.listdir(tmp_path))
        (tmp_path / "out").mkdir()
        post(nodes[0], name, b"kept")
        assert process.wait(PATIENCE) == 1
    until(lambda: not mailbox_of(nodes[0], name)["pid"])
    assert take(nodes[0], name).data == b"kept"


def test_a_stream_stays_if_its_file_cannot_get_its_name(nodes, name, tmp_path):
    data = random.Random(0).randbytes(12 * MIB)
    with started(nodes[0], "recv", name, "--output", tmp_path / "out") as process:
        until(lambda: os.listdir(tmp_path))
        (tmp_path / "out").mkdir()
        post(nodes[0], name, data)
        assert process.wait(PATIENCE) == 1
    until(lambda: not (mailbox_of(nodes[0], name) or {}).get("pid"))
    assert [take(nodes[0], name).data == data] == [True]


def test_a_stream_that_recv_gives_up_on_stays(nodes, name, tmp_path):
    data = random.Random(0).randbytes(32 * MIB)
    with nodes[0].connect() as sender:
        stream = sender.isend(f"b/{name}", 0, data)
        with started(nodes[1], "recv", name, "--output", tmp_path / "out") as process:
            until(lambda: stream.test() or stream.transferred > 12 * MIB)
            process.terminate()
            assert process.wait(PATIENCE) == 128 + signal.SIGTERM
        assert os.listdir(tmp_path) == []
        until(lambda: not mailbox_of(nodes[1], name)["pid"])
        taking = in_background(take, nodes[1], name)
        stream.wait(PATIENCE)
        assert [taking.result(PATIENCE).data == data] == [True]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can make another's file")
def test_a_replaced_file_keeps_its_owner_and_group(nodes, name, tmp_path):
    (path := tmp_path / "file").touch(mode=0o640)
    os.chown(path, 12345, 23456)
    post(nodes[0], name, b"for that group alone")
    cli(nodes[0], "recv", name, "--output", path)
    info = path.stat()
    assert (info.st_uid, info.st_gid, info.st_mode & 0o777) == (12345, 23456, 0o640)


def test_a_file_that_shrinks_gives_the_terminal_its_cursor_back(nodes, name, tmp_path):
    path, terminal = tmp_path / "file", Terminal()
    path.write_bytes(bytes(32 * MIB))
    with (
        nodes[1].connect(name) as receiver,
        started(nodes[0], "send", f"b/{name}", "--file", path, **terminal.streams),
    ):
        terminal.read_until(b"32.0 MiB")
        os.truncate(path, 0)
        request, shown = receiver.irecv(), in_background(terminal.read_to_end)
        until(lambda: request.test() or shown.done())
        assert b"\n\x1b[?25hrml-cli: the file was cut short" in shown.result(PATIENCE)


def test_a_descriptor_that_is_only_readable_takes_no_message(nodes, name):
    post(nodes[0], name, b"kept")
    complaint = cli(nodes[0], "recv", name, "--output", "/dev/stdin", input=b"", status=1)
    assert "/dev/stdin: it is open for reading only" in complaint
    assert take(nodes[0], name).data == b"kept"


def test_a_replaced_file_is_never_more_open_than_it_was(tmp_path, monkeypatch):
    (path := tmp_path / "file").touch(mode=0)
    monkeypatch.setattr(output.FileOutput, "_file_to_replace", lambda self: path.stat())  # as root
    monkeypatch.setattr(os, "fchmod", lambda *arguments: None)
    with contextlib.closing(output.open_output(str(path))):
        assert [each.stat().st_mode & 0o777 for each in tmp_path.iterdir()] == [0, 0]
