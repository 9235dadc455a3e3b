"""Every message that is dropped is told: by an exception, on standard error, or in the log."""

import re
import subprocess

import pytest

import rml
import rml.testing
from rml.limits import MIB
from tests.support.client_rig import PATIENCE, STREAM, mailbox_of, payload, program
from tests.support.faces import in_background
from tests.support.waiting import until


@pytest.fixture(scope="module")
def lone():
    """In the log of a shared cluster, other tests' lines could crowd ours out."""
    with rml.testing.cluster(2) as cluster:
        yield cluster


def complaints_of(node, source, *arguments):
    with program(node, source, *arguments, stderr=subprocess.PIPE) as run:
        return run.communicate(timeout=PATIENCE)[1]


def ended_address(node):
    with rml.connect(socket=node.socket) as client:
        return client.address


@pytest.mark.parametrize("end", ["pass", "os._exit(0)", "client.abort()"])
@pytest.mark.parametrize("last_step", ["pass", "time.sleep(0.2)", "client.ping('b')"])
def test_mail_to_an_ended_name_is_told_without_a_flush(lone, unique, last_step, end):
    source = f"""
        client = rml.connect({unique!r})
        client.send(sys.argv[1], 1, b"for nobody")
        {last_step}
        {end}
    """
    said = complaints_of(lone[0], source, ended_address(lone[1]))
    if "has ended with its client" not in said:
        until(lambda: re.search(f"warning: .*{unique}\\b", lone[0].log()))


def test_an_exit_with_an_open_isend_says_so(cramped, unique):
    source = f"client = rml.connect(); client.isend('b/{unique}', 1, bytes({STREAM}))"
    assert "1 isend or iput requests were unfinished" in complaints_of(cramped[0], source)


def test_a_dropped_client_with_an_open_isend_says_so(cramped, unique, capsys):
    rml.connect(socket=cramped[0].socket).isend(f"b/{unique}", 1, bytes(STREAM))
    assert "1 isend or iput requests were unfinished" in capsys.readouterr().err


@pytest.mark.parametrize("end", ["os._exit(0)", "client.abort()", "with client: 1 / 0"])
@pytest.mark.slow
def test_the_log_names_open_isends_of_a_client_that_cannot(end):
    source = f"""
        client = rml.connect("hasty")
        requests = [client.isend("nobody", 1, bytes({STREAM})) for _ in range(3)]
        {end}
    """
    with rml.testing.cluster(1, mailbox_limit="1MiB") as (node,):
        complaints_of(node, source)
        until(lambda: re.search("client hasty .* 3 sends or puts unfinished", node.log()))


@pytest.mark.slow
def test_an_exit_after_the_peer_was_lost_says_so():
    source = """
        client = rml.connect()
        client.send("b/sink", 0, b"")
        client.flush()
        print("ready")
        input()
        for tag in range(3):
            client.send("b/sink", tag, b"")
        print("sent")
        input()
    """
    with (
        rml.testing.cluster(2, peer_timeout=1) as (a, b),
        program(a, source, stderr=subprocess.PIPE) as run,
    ):
        run.stdout.readline()
        b.pause()
        print(file=run.stdin, flush=True)
        run.stdout.readline()
        until(lambda: a.status()["peers"][0]["state"] == "lost")
        assert "3 earlier messages are unconfirmed" in run.communicate("\n", PATIENCE)[1]
        b.resume()


def test_an_exit_after_the_daemon_was_killed_says_so():
    source = "client = rml.connect(); client.send('x', 0, b''); print(); input()"
    with rml.testing.cluster(1) as (node,), program(node, source, stderr=subprocess.PIPE) as run:
        run.stdout.readline()
        node.kill()
        assert "its daemon has gone with up to 1 messages" in run.communicate("\n", PATIENCE)[1]


def test_an_exit_with_nothing_undone_says_nothing(nodes, unique):
    source = f"client = rml.connect(); client.isend('b/{unique}', 1, b'').wait()"
    assert complaints_of(nodes[0], source) == ""
    with rml.connect(unique, socket=nodes[1].socket) as receiver:
        assert receiver.recv(timeout=PATIENCE).tag == 1


@pytest.mark.parametrize("name", [None, "fleeting"])
def test_mail_that_ends_with_its_mailbox_is_logged_and_counted(name):
    with rml.testing.cluster(1) as (node,):
        with rml.connect(name, socket=node.socket, keep=False) as client:
            for tag in range(5):
                client.send(client.address, tag, b"")
            client.recv()
        until(lambda: re.search(f"dropped 4 messages .* {client.name} ", node.log()))
        assert node.status()["counters"]["messages_dropped"] == 4


EXITS = {
    "blocking": """
        with rml.connect() as client:
            client.isend(sys.argv[1], 1, bytes(8 << 20))
            sys.exit({})
    """,
    "trio": """
        import trio, rml.trio
        async def main():
            async with rml.trio.connect() as client, trio.open_nursery():
                client.isend(sys.argv[1], 1, bytes(8 << 20))
                sys.exit({})
        trio.run(main)
    """,
    "asyncio": """
        import asyncio, rml.asyncio
        async def main():
            async with rml.asyncio.connect() as client:
                client.isend(sys.argv[1], 1, bytes(8 << 20))
                sys.exit({})
        asyncio.run(main())
    """,
}


@pytest.mark.parametrize("code", ["0", ""])
@pytest.mark.parametrize("kind", EXITS)
def test_a_successful_exit_within_with_is_a_normal_end(nodes, unique, kind, code):
    complaints_of(nodes[0], EXITS[kind].format(code), f"b/{unique}")
    with rml.connect(unique, socket=nodes[1].socket) as receiver:
        assert len(receiver.recv(timeout=0).data) == 8 * MIB


def test_a_second_close_waits_for_the_first(cramped, attach, unique):
    sender, data = attach(cramped[0]), payload(STREAM)
    sender.isend(f"b/{unique}", 1, data)
    first = in_background(sender.close, PATIENCE)
    until(lambda: sender.closed)
    with pytest.raises(rml.CloseTimeout):
        sender.close(0.05)
    second = in_background(lambda: (sender.close(PATIENCE), mailbox_of(cramped[0], sender.name)))
    assert not first.done() and not second.done()
    assert attach(cramped[1], unique).recv(timeout=PATIENCE).data == data
    assert first.result(PATIENCE) is None
    assert second.result(PATIENCE) == (None, None)
