"""Real control planes in one process, over TLS on loopback."""

import contextlib
import os
import resource
import socket
import struct
import time

import pytest
import trio
import trio.testing

from rml import limits
from rml.daemon.config import keyfile
from rml.daemon.control import plane
from rml.daemon.control.tls import TlsStream
from rml.errors import SetupError
from rml.protocol.membership import messages
from rml.protocol.membership.member import Advert, Member
from rml.protocol.membership.table import Membership


class Node:
    def __init__(self, name, key, *, port=0, encrypt=None, peer_timeout=30, incarnation=None):
        self.listener = plane.listen("127.0.0.1", port)
        self.port = self.listener.getsockname()[1]
        self.address = f"127.0.0.1:{self.port}"
        advert = Advert("tcp", "ipv4", name.encode(), self.address)
        incarnation = time.time_ns() if incarnation is None else incarnation
        me = Member.new(name, incarnation, ("127.0.0.1", self.port), [advert], os.urandom, encrypt)
        wakeup, self.changes = plane.Wakeup(), []
        self.table = Membership(me, peer_timeout, wakeup)
        hooks = {"clock": trio.current_time, "take_news": self._take_news, "met_at": pytest.fail}
        self.plane = plane.ControlPlane(self.table, wakeup, key, self.listener, **hooks)
        self.scope = trio.CancelScope()
        self.ended = trio.Event()
        self.refusal = None

    def _take_news(self):
        self.changes += self.table.changed
        self.table.changed.clear()

    async def run(self):
        with self.scope, self.listener:
            try:
                await self.plane.run()
            except SetupError as error:
                self.refusal = str(error)
        self.ended.set()

    async def kill(self):
        self.scope.cancel()
        await self.ended.wait()

    async def refused(self):
        await until(self.ended.is_set)
        return self.refusal


def new_key(path):
    keyfile.generate(path)
    return keyfile.load(path)


@pytest.fixture
def key(tmp_path):
    return new_key(tmp_path / "key")


@pytest.fixture
async def start(nursery, key):
    def start(name, *joins, key=key, **options):
        node = Node(name, key, **options)
        for target in joins:
            node.plane.join(target)
        nursery.start_soon(node.run)
        return node

    return start


async def until(condition, hurried=None):
    """A `hurried` clock skips ahead, but only while no node has anything to do."""
    with trio.fail_after(30):
        while not condition():
            await trio.sleep(0.01)
            if hurried:
                await trio.testing.wait_all_tasks_blocked()
                hurried.jump(0.2)


async def all_up(*nodes):
    def sees(node, other):
        me = other.table.me
        return node.table.state(me.name) == "up" and node.table.get(me.name) == me

    await until(lambda: all(sees(node, other) for node in nodes for other in nodes))


@pytest.mark.trio
async def test_a_cluster_forms_and_outlives_the_node_that_it_joined_through(start, mock_clock):
    mock_clock.rate = 1
    # All eight share one thread, so the time to refute a suspicion has to cover all their work.
    seed = start("n0", peer_timeout=10)
    rest = [start(f"n{i}", seed.address, peer_timeout=10) for i in range(1, 8)]
    await all_up(seed, *rest)
    nodes, tree = [seed, *rest], [4, 4, 1, 1, 1, 1, 1, 1]
    await until(lambda: [node.plane.stats()["connections"] for node in nodes] == tree, mock_clock)

    await seed.kill()
    await until(lambda: all(node.table.why_lost("n0") for node in rest), mock_clock)
    assert {node.table.root() for node in rest} == {"n1"}

    rest[-1].table.advertise([Advert("shm", "here", b"new", "elsewhere")])
    await all_up(*rest, start("late", rest[3].address, peer_timeout=10))
    await all_up(*rest, start("n0", port=seed.port, peer_timeout=10))


@pytest.mark.trio
async def test_leaving_is_known_at_once_and_a_join_target_is_dialled_again(start):
    a = start("a")
    b, c = start("b", a.address), start("c", a.address)
    await all_up(a, b, c)
    await a.plane.leave()
    await a.kill()
    await until(lambda: b.table.state("a") == c.table.state("a") == "left")
    await all_up(start("a", port=a.port), b, c)


@pytest.mark.trio
async def test_an_address_file_may_come_late_and_joining_oneself_is_harmless(start, tmp_path):
    b = start("b", f"@{tmp_path}/address")
    a = start("a")
    a.plane.join(a.address)
    await until(lambda: a.plane.stats()["messages_sent"] >= 2)
    (tmp_path / "address").write_bytes(b"\xef\xbb\xbf\r\n" + a.address.encode() + b"\r\n")
    await all_up(a, b)


@pytest.mark.trio
@pytest.mark.parametrize("through", [0, 1], ids=["another node", "the holder"])
async def test_a_name_in_use_is_refused_and_its_holder_undisturbed(start, through):
    a = start("a")
    b = start("b", a.address)
    await all_up(a, b)
    a.changes.clear()
    refusal = await start("b", (a, b)[through].address).refused()
    assert f"name b is in use by the daemon at {b.address}" in refusal
    assert a.changes == []
    assert not b.ended.is_set()


@pytest.mark.trio
@pytest.mark.parametrize("same_port", [True, False])
async def test_a_restart_with_the_clock_set_back_need_not_wait_for_the_timeout(start, same_port):
    a = start("a", peer_timeout=600)
    b = start("b", a.address, peer_timeout=600)
    await all_up(a, b)
    await b.kill()
    again = start("b", a.address, port=b.port if same_port else 0, peer_timeout=600, incarnation=1)
    await all_up(a, again)
    assert a.table.by_ident(b.table.me.ident) is None


@pytest.mark.trio
async def test_a_wrong_key_file_is_named_on_both_sides(start, tmp_path, caplog):
    a = start("a")
    refusal = await start("b", a.address, key=new_key(tmp_path / "other")).refused()
    assert f"cannot join {a.address}: it holds a different key file" in refusal
    await until(lambda: "different key file" in caplog.text)
    assert a.table.states() == {"a": "up"}


@pytest.mark.trio
async def test_no_encrypt_must_agree_but_a_member_never_exits_over_it(start, caplog):
    a = start("a", encrypt=False)
    assert (
        "node a runs with --no-encrypt (encrypt = false) and node b without"
        in await start("b", a.address).refused()
    )
    await until(lambda: "refused the daemon" in caplog.text and "--no-encrypt" in caplog.text)

    c = start("c")
    await all_up(c, start("d", c.address))
    c.plane.join(a.address)
    await until(lambda: f"cannot join {a.address} yet" in caplog.text)
    assert not c.ended.is_set()


@pytest.mark.trio
@pytest.mark.parametrize(
    ("how", "told"),
    [("close", True), ("unread input", True), ("reset after data", False), ("tunnel", False)],
)
async def test_only_the_other_host_is_taken_to_have_closed(key, mock_clock, how, told):
    if how == "tunnel":
        near, far = socket.socketpair()
    else:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            near = socket.create_connection(listener.getsockname())
            far = listener.accept()[0]
    with far.dup() as last, contextlib.closing(TlsStream(near, key.client_context())) as ours:
        with contextlib.closing(TlsStream(far, key.server_context())) as theirs:
            async with trio.open_nursery() as both:
                both.start_soon(ours.handshake)
                both.start_soon(theirs.handshake)
            await theirs.send_some(bytearray(b"beat"))
            assert await ours.receive() == b"beat"
        if how == "unread input":
            await ours.send_some(bytearray(b"beat"))
            await trio.lowlevel.wait_readable(last)
        elif how == "reset after data":  # as a firewall answers our acknowledgement
            last.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        last.close()
        with contextlib.suppress(ConnectionResetError):
            assert await ours.receive() == b""
        assert ours.closed_by_host == told


async def say_with_key(key, node, data):
    """Send `data` as a holder of the key, and wait until the node hangs up."""
    connected = socket.create_connection(("127.0.0.1", node.port))
    with contextlib.closing(TlsStream(connected, key.client_context())) as stream:
        await stream.handshake()
        await stream.send_some(bytearray(data))
        with trio.fail_after(5), contextlib.suppress(ConnectionError):
            while await stream.receive():
                pass


@pytest.mark.trio
@pytest.mark.parametrize(
    ("data", "logged"),
    [
        (messages.encode(messages.ForeignHello(99)), "it speaks wire version 99"),
        (struct.pack("<I", limits.CONTROL_MESSAGE + 1), "over the limit"),
        (b"\x02\0\0\0\xc1\xc1", "a malformed message"),
    ],
)
async def test_a_bad_first_message_ends_that_connection_alone(start, key, caplog, data, logged):
    a = start("a")
    await say_with_key(key, a, data)
    assert logged in caplog.text
    await all_up(a, start("b", a.address))


@pytest.mark.trio
async def test_strangers_are_bounded_and_do_not_crowd_out_a_member(start):
    a = start("a")
    await trio.testing.wait_all_tasks_blocked()
    before = len(os.listdir("/proc/self/fd"))
    openers = [b"", b"GET / HTTP/1.0\r\n\r\n", b"\x16\x03\x01", b"\x16\x03\x01\x02\x00\x01"] * 100
    with contextlib.ExitStack() as stack:
        for opener in openers:
            stack.enter_context(socket.create_connection(("127.0.0.1", a.port))).sendall(opener)
        await all_up(a, start("b", a.address))
        held = len(os.listdir("/proc/self/fd")) - before - len(openers)
    assert held <= limits.CONTROL_STRANGERS + 8


@pytest.mark.trio
async def test_running_out_of_descriptors_is_a_refusal_and_a_recovery(start, caplog):
    a = start("a")
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with socket.create_connection(("127.0.0.1", a.port)) as waiting:
        resource.setrlimit(resource.RLIMIT_NOFILE, (3, hard))
        try:
            waiting.sendall(b"\x16")
            await until(lambda: "Too many open files" in caplog.text)
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    await all_up(a, start("b", a.address))


def test_listening_names_what_is_wrong():
    with plane.listen("127.0.0.1", 0) as taken, pytest.raises(SetupError, match="in use"):
        plane.listen(*taken.getsockname())
    with pytest.raises(SetupError, match="no such address"):
        plane.listen("203.0.113.7", 0)
