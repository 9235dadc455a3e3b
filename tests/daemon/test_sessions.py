"""Clients that die or misbehave harm nobody else, and the socket admits only whom it should."""

import contextlib
import grp
import os
import random
import socket
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

import rml
import rml.testing
from rml import limits
from rml.formats.notes import Command
from rml.formats.records import KEEP, LET_GO
from rml.ipc import handshake, segment
from rml.limits import KIB
from tests.support.client_rig import PATIENCE, STREAM, drain, output_of, payload, program
from tests.support.raw_client import RawClient, hung_up
from tests.support.traffic import bugs_logged
from tests.support.waiting import until

pytestmark = pytest.mark.xdist_group("sessions")

SIZES = [0, 100, 100 * KIB, 300 * KIB, 900 * KIB, 3000 * KIB]
IDLE = (1, 0, 0)  # the listener


@pytest.fixture(scope="module")
def pair():
    with rml.testing.cluster(2, mailbox_limit="1MiB") as cluster:
        with cluster[0].connect() as client:
            client.ping("b")
        yield cluster


def holdings(node):
    """The daemon's descriptors and mappings that have to do with clients."""
    process = psutil.Process(node.pid)
    sockets = [each for each in process.net_connections("unix") if each.laddr == node.socket]
    mappings = Path(f"/proc/{node.pid}/maps").read_text().count("memfd:rml:")
    memory = 0
    for entry in Path(f"/proc/{node.pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            memory += "memfd:" in os.readlink(entry)
    return len(sockets), mappings, memory


@pytest.fixture
def unharmed(pair):
    """Afterwards a bystander's mail is intact, and the daemons hold nothing of any client."""
    with pair[0].connect() as bystander, pair[1].connect() as other:
        other.send(bystander.address, 0, b"before")
        yield
        other.send(bystander.address, 0, payload(500 * KIB))
        assert bystander.recv(timeout=PATIENCE).data == b"before"
        assert bystander.recv(timeout=PATIENCE).data == payload(500 * KIB)
    until(lambda: [holdings(node) for node in pair] == [IDLE] * 2)
    until(lambda: all(node.status()["memory"]["mail"] == 0 for node in pair))
    assert not bugs_logged(*pair)


# Each victim is forked, to spare the start of Python, and kills itself by a timer.
VICTIMS = f"""
    import random, signal
    from tests.support.client_rig import payload
    sizes, chance = {SIZES}, random.Random(3)
    def victims(count, work):
        for life in range(count):
            seconds = chance.uniform(0.0002, 0.03)
            if os.fork() == 0:
                signal.setitimer(signal.ITIMER_REAL, seconds)
                work(life)
            assert os.waitstatus_to_exitcode(os.wait()[1]) == -signal.SIGALRM
"""


@pytest.mark.parametrize("node", [pytest.param(0, marks=pytest.mark.slow), 1])
@pytest.mark.usefixtures("unharmed")
def test_senders_killed_at_random_points(pair, node):
    source = f"""{VICTIMS}
    def send(life):
        client = rml.connect("victim")
        for number in range(10_000):
            client.send(sys.argv[1], life << 32 | number, payload(sizes[number % 6], number))
            os.write(1, b"%d\\n" % (life << 32 | number))
    victims(25, send)
    with rml.connect("victim") as client:
        client.send(sys.argv[1], 2**63, b"")
    """
    with pair[node].connect() as receiver, program(pair[0], source, receiver.address) as run:
        got = []
        while (message := receiver.recv(timeout=PATIENCE)).tag != 2**63:
            number = message.tag % 2**32
            assert [message.data == payload(SIZES[number % 6], number)] == [True]
            assert number == 0 or got[-1] == message.tag - 1
            got.append(message.tag)
        accepted = [int(line) for line in run.communicate(timeout=PATIENCE)[0].split()]
    assert got == sorted(set(got))
    assert set(accepted) <= set(got)


@pytest.mark.usefixtures("unharmed")
def test_receivers_killed_at_random_points(pair, unique):
    source = f"""{VICTIMS}
    def receive(life, last=None):
        client = rml.connect(sys.argv[1])
        for message in client.messages():
            assert message.data == payload(sizes[message.tag % 5], message.tag)
            os.write(1, b"%d " % message.tag)
            if message.tag == last:
                return
            time.sleep(0.001 * (last is None))
    victims(25, receive)
    with rml.connect(sys.argv[1]) as client:
        client.send("b/" + sys.argv[1], 0, b"no more deaths")
    receive(None, 1000)
    """
    with pair[1].connect(unique) as sender, program(pair[0], source, unique) as run:
        for tag in range(200):
            sender.send(f"a/{unique}", tag, payload(SIZES[tag % 5], tag), timeout=PATIENCE)
        sender.recv(timeout=PATIENCE)
        sender.send(f"a/{unique}", 1000, b"", timeout=PATIENCE)
        got = [int(tag) for tag in run.communicate(timeout=PATIENCE)[0].split()]
    assert got == sorted(set(got))
    assert len(got) >= 201 - 25  # a victim may die between receiving one and saying so


@pytest.mark.usefixtures("unharmed")
def test_a_sender_killed_in_the_middle_of_a_stream(pair):
    source = f"""
        client = rml.connect()
        send = client.isend(sys.argv[1], 0, bytes({4 * STREAM}))
        while not send.transferred:
            send.test()
        sys.stdin.read()
    """
    with pair[1].connect() as receiver, program(pair[0], source, receiver.address) as run:
        receive = receiver.irecv()
        until(lambda: receive.test() or receive.transferred)
        run.kill()
        receiver.send(receiver.address, 1, b"whole")
        assert receive.wait(PATIENCE).data == b"whole"
        assert drain(receiver) == []


def test_a_receiver_killed_in_the_middle_of_a_stream(cramped, unique):
    # Not on `pair`: a daemon keeps the empty mapping from which a read may still be under way.
    a, b = cramped
    source = """
        receive = rml.connect(sys.argv[1]).irecv()
        while not receive.transferred:
            receive.test()
        os.kill(os.getpid(), 9)
    """
    with a.connect() as sender, program(b, source, unique):
        with pytest.raises(rml.DeliveryError, match="discarded"):
            sender.send(f"b/{unique}", 0, bytes(4 * STREAM), timeout=PATIENCE)
        with b.connect(unique) as successor:
            sender.send(successor.address, 1, b"next")
            assert successor.recv(timeout=PATIENCE).data == b"next"


OPEN = [Command.OPEN, 1, "a", "sink", 0, None, 0, 1024]
BAD_REQUESTS = [
    [[99]],
    [[Command.NODES]],
    [[Command.NODES, -1]],
    [[Command.CLOSE, 5]],
    [[Command.OPEN, 1, "a", "bad name", 0, None, 0, 0]],
    [[Command.OPEN, -1, "a", "sink", 0, None, 0, 0]],
    [OPEN, OPEN],
    [OPEN, [Command.BEGIN, 1, 0, 2**63]],
    [OPEN, [Command.BEGIN, 1, 0, 100], [Command.PIECE, 1, 2**40, 100]],
    [OPEN, [Command.WHOLE, 1, 0, 0, 2**21]],
    [OPEN, [Command.BEGIN, 1, 0, 100], [Command.WHOLE, 1, 0, 0, 100]],
    [OPEN, [Command.WANT, 1, 2**40]],
    [[Command.FLUSH, 1, [[]], None]],
    [[Command.WATCH, "a/b/c", 1]],
    [[Command.PURGE, 1, "x", None, "//"]],
    [[Command.EXPOSE, 1, 1, 1, 4096, "rw"]],
    [[Command.WATCH, "x" * 200_000, 1]],
]


@pytest.mark.usefixtures("unharmed")
def test_garbage_drops_that_client_alone(pair):
    def requests(notes):
        return lambda raw: [raw.notes.write(kind, fields) for kind, *fields in notes]

    def mark(kind, number):
        return lambda raw: raw.shared.taken.write(kind, number, b"", b"") and reap(raw)

    reap = requests([[Command.REAP]])
    misdeeds = [
        *[mark(kind, number) for kind in (KEEP, LET_GO) for number in (0, 2**63)],
        *map(requests, BAD_REQUESTS),
        lambda raw: raw.connection.sendall(b"garbage"),
        lambda raw: socket.send_fds(raw.connection, [handshake.DOORBELL], [0]),
        lambda raw: raw.shared.outbound.write(0, 0, b"\0", b"\xc1"),
        lambda raw: raw.shared.outbound.write(0, 0, struct.pack("<Q", Command.CLOSE), b"\xc1"),
        lambda raw: raw.shared.outbound.write(0, 0, struct.pack("<Q", Command.WANT), bytes(8)),
        lambda raw: raw.shared.outbound.write(9, 0, b"", b"on no route"),
    ]
    before = pair[0].status()["counters"]["clients_dropped"]
    for misdeed in misdeeds:
        with contextlib.closing(RawClient(pair[0])) as raw:
            misdeed(raw)
            hung_up(raw.connection)
    assert pair[0].status()["counters"]["clients_dropped"] == before + len(misdeeds)


@pytest.mark.usefixtures("unharmed")
def test_noise_over_the_shared_memory(pair):
    chance = random.Random(4)
    with pair[0].connect() as sender:
        for _ in range(30):
            with contextlib.closing(RawClient(pair[0])) as raw:
                for size in (10, 10, 200 * KIB):
                    sender.send(raw.name, 0, bytes(size))
                sender.flush()
                if chance.random() < 0.3:
                    raw.memory[:] = payload(segment.RINGS_SIZE)
                for _ in range(chance.randrange(40)):
                    word = chance.choice([0, 8, 24, 2**16 + 3, 2**64 - 1, chance.getrandbits(64)])
                    struct.pack_into("<Q", raw.memory, 8 * chance.randrange(128), word)
                with contextlib.suppress(ConnectionError):
                    raw.connection.send(handshake.DOORBELL)
                with contextlib.suppress(rml.NoSuchAddress):
                    sender.send(raw.name, 0, b"after")
                    sender.flush(timeout=PATIENCE)


@pytest.mark.usefixtures("unharmed")
def test_strange_greetings_are_refused(pair):
    preamble = struct.Struct("<4sII")
    greetings = {
        b"GET / HTTP/1.1\r\n\r\n": "does not speak",
        preamble.pack(b"rml\n", 99, 0): "version 99",
        preamble.pack(b"rml\n", limits.RING_VERSION, 2**31): "too long",
        preamble.pack(b"rml\n", limits.RING_VERSION, 1) + b"\x07": "malformed",
        handshake.encode({"name": "a/b"}): "bad name",
        handshake.encode({"name": 5}): "must be a str",
    }
    with socket.socket(socket.AF_UNIX) as silent:
        silent.connect(pair[0].socket)
        for greeting, complaint in greetings.items():
            with socket.socket(socket.AF_UNIX) as connection:
                connection.connect(pair[0].socket)
                connection.sendall(greeting)
                assert complaint in handshake.decode(hung_up(connection))["error"][1]


@pytest.mark.slow
def test_a_live_socket_is_never_taken_over_and_a_stale_one_is():
    with rml.testing.cluster(1) as cluster:
        a = cluster[0]
        command = [sys.executable, "-m", "rmld", "--socket", a.socket]
        second = subprocess.run(
            [*command, "--key-file", cluster.key_file], capture_output=True, text=True, check=False
        )
        assert second.returncode == 1
        assert "in use by a running daemon" in second.stderr.splitlines()[-1]
        assert a.status()["pid"] == a.pid
        a.kill()
        assert os.path.exists(a.socket)
        a.restart()
        assert a.status()["pid"] == a.pid
        assert a.stop() == 0
        assert not os.path.exists(a.socket)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other users")
def test_other_users_get_in_only_by_the_socket_s_group():
    source = """
        for primary, others in [(60001, []), (int(sys.argv[1]), []), (60001, [int(sys.argv[1])])]:
            if os.fork() == 0:
                os.setgroups(others)
                os.setgid(primary)
                os.setuid(60001)
                try:
                    print(rml.connect().node)
                except rml.DaemonUnavailable as error:
                    print("refused" if "user" in str(error) else error)
                os._exit(0)
            os.wait()
    """
    group = next(each for each in grp.getgrall() if each.gr_gid)
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, rml.testing.cluster(0) as cluster:
        os.chmod(folder, 0o755)
        private = cluster.add(wait=False, socket=f"{folder}/a")
        shared = cluster.add(socket=f"{folder}/b", socket_group=group.gr_name)
        for _ in range(2):
            assert output_of(private, source, group.gr_gid) == ["refused"] * 3
            assert output_of(shared, source, group.gr_gid) == ["refused", "b", "b"]
            for node in cluster:  # the daemon does not rely on the file's mode alone
                os.chmod(node.socket, 0o666)
