"""waits, peek, services and call; and ranks in the errors of a job."""

import json
import signal
import sys

from tests.support.client_rig import PATIENCE, program
from tests.support.command_line import cli, cli_json, on_terminal, post
from tests.support.faces import in_background
from tests.support.waiting import until

STUCK = """
    os.environ["RML_RANK"] = sys.argv[3]
    client = rml.connect(sys.argv[1])
    client.send(sys.argv[2], 8, b"the wrong tag")
    client.recv(7, sys.argv[2])
"""
NASTY = "\x1b[2J\x9b[bold]"


def test_a_deadlock_shows_although_a_process_is_stopped(nodes, unique):
    ends = f"a/{unique}", f"b/{unique}"
    with (
        nodes[2].connect() as onlooker,
        program(nodes[0], STUCK, unique, ends[1], 0) as first,
        program(nodes[1], STUCK, unique, ends[0], 1) as second,
    ):

        def stuck():
            waits = onlooker.waits("a") + onlooker.waits("b")
            return {wait["address"] for wait in waits if wait["unmatched"]}

        until(lambda: stuck() >= set(ends))
        second.send_signal(signal.SIGSTOP)
        listed = [w for w in cli_json(nodes[2], "waits", "--all") if w["address"] in ends]
        assert [(w["pid"], w["rank"], w["tag"], w["source"], w["cycle"]) for w in listed] == [
            (first.pid, 0, 7, ends[1], True),
            (second.pid, 1, 7, ends[0], True),
        ]
        lines = cli(nodes[2], "waits", "--all").decode().splitlines()
    row = next(line for line in lines if line.startswith(ends[0]))
    assert f"tag 7 from {ends[1]} (cycle)" in row and f"tag 8 from {ends[1]}" in row
    assert ", ".join(ends) in lines[-1]


def test_peek(nodes, unique):
    post(nodes[0], unique, b"12345", tag=3)
    until(lambda: mailbox_has_it(nodes[0], unique))
    head, row = cli(nodes[1], "peek", f"a/{unique}").decode().splitlines()
    assert head.split() == ["source", "tag", "size", "age", "kind"]
    assert row.split()[1:4] == ["3", "5", "B"]


def mailbox_has_it(node, name):
    with node.connect() as client:
        return client.peek(name)


def test_services_and_call_keep_users_text_as_text(nodes, unique):
    def serve():
        calls = server.calls(timeout=PATIENCE)
        call = next(calls)
        call.reply({"got": call.obj(), (1, 2): b"\xff", "text": NASTY})
        next(calls).fail(ValueError(NASTY))

    with nodes[1].connect() as server:
        server.offer(unique, {"note": NASTY})
        shown = on_terminal(nodes[0], "services", columns=300).decode()
        assert server.address in shown and "\x1b[2J" not in shown and "\x9b" not in shown
        with server.subscribe("[bold]\u202e/*"):
            row = cli(nodes[1], "status").decode().partition("subscriber")[2]
        assert "[bold]" in row and "\u202e" not in row
        serving = in_background(serve)
        answer = cli(nodes[0], "call", server.address, "-1")
        assert json.loads(answer) == {"got": -1, "[1, 2]": "/w==", "text": NASTY}
        assert b"\x1b" not in answer
        complaint = cli(nodes[0], "call", server.address, status=1)
        assert "failed: ValueError: " in complaint and "\x1b" not in complaint
        serving.result(PATIENCE)
        assert "is not JSON" in cli(nodes[0], "call", server.address, "text", status=2)


def test_errors_in_a_job_name_the_rank():
    source = """if True:
        import rml
        client = rml.connect()
        world = client.world()
        other = world.members[1]
        if world.rank == 1:
            client.recv()
            client.abort()
        else:
            for timeout in (0, None):
                try:
                    client.recv(7, other, timeout)
                except rml.Error as error:
                    print(str(error).replace(other, "ADDRESS"))
                if timeout == 0:
                    client.send(other, 0, b"")
    """
    late, gone = cli(None, "run", "-n", 2, "--", sys.executable, "-c", source).decode().splitlines()
    assert late == "waited 0 s for a message with tag 7 from rank 1 (ADDRESS)"
    # How a generated name has ended is known only to a receive that was waiting then.
    assert gone in ("rank 1 (ADDRESS) is lost", "rank 1 (ADDRESS) has left")
