"""What a channel promises while nothing goes wrong."""

import contextlib
import gc
import random
import sys
import time

import numpy
import pytest

import rml
import rml.testing
from rml import limits
from rml.limits import KIB, MIB
from tests.support.channel_rig import far_end, join
from tests.support.client_rig import PATIENCE, payload
from tests.support.faces import CUT_SHORT, in_background
from tests.support.waiting import until

pytestmark = pytest.mark.xdist_group("nodes")

ASKED_FOR = limits.CHANNEL_UNASKED + 1


def test_every_call_on_every_face(nodes, attach, face, way):
    one, other = attach(nodes[0]), attach(nodes[way[0]])
    ours, theirs = join(one, other, single_copy=way[1])
    assert (ours.peer, theirs.peer) == (other.address, one.address)
    assert ours.provider == theirs.provider == ("tcp" if way[0] else "memory")
    assert ours.single_copy == theirs.single_copy == (way == (0, True))
    assert not ours.sealed and not ours.closed
    with ours:
        ours.send(2**64 - 1, [b"in ", bytearray(b"parts")])
        ours.send_obj(2, {"step": 3})
        ours.flush(PATIENCE)
        assert theirs.probe(2, PATIENCE) == (one.address, 2, 7)
        assert theirs.probe(5) is None
        assert theirs.recv(2, PATIENCE).obj() == {"step": 3}
        message = theirs.recv(timeout=PATIENCE, copy=False)
        assert (message.source, message.tag) == (one.address, 2**64 - 1)
        assert message.data.readonly and message.data == b"in parts"

        data, buffer = payload(5 * MIB), bytearray(6 * MIB)
        large = in_background(theirs.send, 3, data, PATIENCE)
        assert ours.recv_into(buffer, 3, PATIENCE) == (other.address, 3, len(data))
        assert buffer[: len(data)] == data and large.result(PATIENCE) is None

        requests = [ours.irecv(), one.irecv()]
        other.send(one.address, 4, b"mail")
        assert face.wait_any(requests, timeout=PATIENCE).wait().data == b"mail"
        requests[1] = one.irecv()
        theirs.isend(5, b"direct").wait(PATIENCE)
        assert face.wait_any(requests, timeout=PATIENCE).wait().data == b"direct"
        assert face.cut_short(0.01, ours.recv) is CUT_SHORT
        ours.send(6, b"last")
    assert ours.closed and theirs.recv(timeout=PATIENCE).data == b"last"
    for call in (lambda: theirs.recv(timeout=PATIENCE), lambda: theirs.send(0, b"")):
        with pytest.raises(rml.PeerLost, match="has closed the channel") as caught:
            call()
        assert caught.value.address == one.address
    for call in (ours.recv, ours.flush, lambda: ours.send(0, b"")):
        with pytest.raises(rml.Closed):
            call()
    theirs.close()


def test_wrong_arguments_send_and_lose_nothing(clients, ends):
    ours, theirs = ends
    with pytest.raises(ValueError, match="is this one"):
        clients[0].channel(clients[0].name)
    with pytest.raises(rml.NoSuchAddress):
        clients[0].channel("nowhere/x", timeout=PATIENCE)
    for wrong in ((-1, b""), (1, b"", -1)):
        with pytest.raises(ValueError):
            ours.send(*wrong)
    with pytest.raises(TypeError):
        ours.send(1, "text")
    with pytest.raises(TypeError, match="the tag must be an integer, not ndarray"):
        theirs.recv(numpy.zeros(3))
    with pytest.raises(TypeError, match="read-only"):
        theirs.recv_into(b"fixed")
    for size in (10, 3 * MIB):
        sent = in_background(ours.send, 1, payload(size))
        with pytest.raises(ValueError, match="stays in the channel"):
            theirs.recv_into(bytearray(9), timeout=PATIENCE)
        assert theirs.recv(timeout=PATIENCE).data == payload(size)
        sent.result(PATIENCE)


def test_send_takes_its_arguments_however_they_are_spelt(ends):
    ours, theirs = ends
    ours.send(1, b"a", PATIENCE)
    ours.send(2, b"b", timeout=PATIENCE)
    ours.send(3, data=b"c")
    ours.send(timeout=PATIENCE, data=b"d", tag=4)
    for given, named in ((5,), {"timeout": 1}), ((5, b"", 1, 1), {}), ((5, b""), {"wait": 1}):
        with pytest.raises(TypeError):
            ours.send(*given, **named)
    got = [theirs.recv(timeout=PATIENCE) for _ in range(4)]
    assert [(each.tag, each.data) for each in got] == [(1, b"a"), (2, b"b"), (3, b"c"), (4, b"d")]
    assert theirs.probe() is None


def test_sizes_on_either_side_of_every_seam_arrive_whole(ends):
    ours, theirs = ends
    seams = limits.CHANNEL_SMALL, limits.CHANNEL_RING_PIECE, limits.CHANNEL_PIECE, ASKED_FOR - 1
    for size in [seam + step for seam in seams for step in (-16, -1, 0, 1)]:
        data = payload(size, size)
        for given in data, [data[:5], data[5:]]:
            sent = in_background(ours.send, 1, given, PATIENCE)
            assert theirs.recv(timeout=PATIENCE).data == data
            sent.result(PATIENCE)


def test_a_piece_may_begin_anywhere_in_its_page(ends):
    ours, theirs = ends
    data = numpy.frombuffer(payload(MIB + 200 * KIB), "B")
    page = -data.ctypes.data % limits.PAGE
    for start in 0, 48, 255, 256, limits.PAGE - 1:
        part = data[page + start :]
        sent = in_background(ours.send, 1, part, PATIENCE)
        assert theirs.recv(timeout=PATIENCE).data == part.tobytes()
        sent.result(PATIENCE)


@pytest.mark.slow
def test_a_frame_that_was_not_for_one_receive_is_unsealed_only_once():
    with (
        rml.testing.cluster(2, encrypt=True) as nodes,
        nodes[0].connect() as one,
        nodes[1].connect() as other,
    ):
        ours, theirs = join(one, other)
        assert ours.sealed
        for tag in range(6):
            ours.send(tag, payload(100, tag))
        ours.flush(PATIENCE)
        for tag in 0, 2, 1, 3:
            assert theirs.recv(tag, PATIENCE).data == payload(100, tag)
        with pytest.raises(ValueError, match="stays in the channel"):
            theirs.recv_into(bytearray(99), timeout=PATIENCE)
        assert [theirs.recv(timeout=PATIENCE).tag for _ in range(2)] == [4, 5]


def test_messages_that_never_made_a_receive_wait_give_their_room_back(nodes):
    with nodes[0].connect() as one, nodes[0].connect() as other:
        ours, theirs = join(one, other)
        buffer = bytearray(limits.CHANNEL_SMALL)
        for tag in range(3 * limits.CHANNEL_WINDOW // len(buffer)):
            ours.send(tag, buffer, PATIENCE)
            assert theirs.recv_into(buffer, timeout=0).tag == tag


def test_small_messages_and_close_need_nothing_of_the_peer(clients, ends):
    ours, theirs = ends
    for tag in range(100):
        ours.send(tag, payload(100, tag), timeout=PATIENCE)
    ours.close()
    clients[0].close()
    for tag in reversed(range(100)):
        assert theirs.recv(tag, PATIENCE).data == payload(100, tag)
    with pytest.raises(rml.PeerLost):
        theirs.recv(timeout=PATIENCE)


def test_a_message_that_waits_for_its_receive_holds_up_no_later_one(ends):
    ours, theirs = ends
    large = ours.isend(1, payload(ASKED_FOR))
    ours.send(2, b"small", timeout=PATIENCE)
    assert theirs.recv(2, PATIENCE).data == b"small"
    assert not large.test()
    got = in_background(theirs.recv, timeout=PATIENCE)
    large.wait(PATIENCE)
    assert got.result(PATIENCE).data == payload(ASKED_FOR)


def test_a_send_that_times_out_delivers_nothing(ends):
    ours, theirs = ends
    buffer = bytearray(ASKED_FOR)
    with pytest.raises(rml.Timeout, match="to receive"):
        ours.send(1, buffer, timeout=0.01)
    buffer.clear()
    ours.send(2, b"next")
    assert theirs.recv(timeout=PATIENCE).tag == 2


@pytest.mark.parametrize("size", [300 * KIB, MIB, limits.CHANNEL_PIECE + 1, limits.CHANNEL_UNASKED])
def test_a_send_that_times_out_in_its_last_piece_delivers_nothing(nodes, size):
    """The sockets fill before the window does, so the provider is left in the middle of a frame."""
    with nodes[0].connect() as one, nodes[1].connect() as other:
        ours, theirs = join(one, other)
        buffer, sent, timed_out = bytearray(size), [], 0
        for tag in range(1, 250):
            buffer[:] = bytes([tag]) * size
            try:
                ours.send(tag, buffer, timeout=0.01)
                sent.append(tag)
            except rml.Timeout:
                if (timed_out := timed_out + 1) == 3:
                    break
        buffer[:] = bytes(size)
        last = in_background(ours.send, 0, b"", PATIENCE)
        received = []
        while (message := theirs.recv(timeout=PATIENCE)).tag:
            assert message.data == bytes([message.tag]) * size
            received.append(message.tag)
        last.result(PATIENCE)
        assert received == sent and timed_out == 3


def test_a_receive_that_gives_up_half_way_loses_nothing(nodes):
    data = payload(40 * MIB)
    for node, single_copy in (nodes[0], False), (nodes[1], True):
        with nodes[0].connect() as one, node.connect() as other:
            ours, theirs = join(one, other, single_copy=single_copy)
            buffer = bytearray(len(data))
            send, receive = ours.isend(1, data), theirs.irecv(into=buffer)
            while not receive.transferred:
                assert not send.test() and not receive.test()
            assert receive.cancel()
            buffer[:] = bytes(len(data))
            again = in_background(theirs.recv, timeout=PATIENCE)
            send.wait(PATIENCE)
            assert again.result(PATIENCE).data == data
            assert not any(buffer[:: 4 * KIB])


@pytest.mark.parametrize("size", [0, 300 * KIB])
def test_a_receiver_that_takes_nothing_holds_only_the_window(clients, ends, size):
    ours, theirs = ends
    elsewhere = in_background(theirs.recv, 2**40, PATIENCE)
    fitting = limits.CHANNEL_WINDOW // (size + limits.CHANNEL_OVERHEAD)
    for tag in range(fitting):
        ours.send(tag, bytes(size), timeout=PATIENCE)
    with pytest.raises(rml.Timeout, match="make room"):
        ours.send(fitting, bytes(size), timeout=0.05)
    assert theirs.recv(timeout=PATIENCE).tag == 0
    ours.send(2**40, b"", timeout=PATIENCE)
    assert elsewhere.result(PATIENCE).tag == 2**40
    assert [theirs.recv(timeout=0).tag for _ in range(1, fitting)] == [*range(1, fitting)]


def test_a_halo_exchange_with_four_neighbours_cannot_deadlock(nodes):
    clients = [nodes[rank % 3].connect() for rank in range(5)]
    channels = [[] for _ in clients]
    for rank, client in enumerate(clients):
        for other in range(rank):
            for place, end in zip((rank, other), join(client, clients[other]), strict=True):
                channels[place].append(end)

    def exchange(own):
        for channel in own:
            channel.send(1, payload(limits.CHANNEL_UNASKED), PATIENCE)
        sends = [channel.isend(2, payload(ASKED_FOR)) for channel in own]
        got = [channel.recv(tag, PATIENCE).data for tag in (2, 1) for channel in own]
        for send in sends:
            send.wait(PATIENCE)
        return got == [payload(ASKED_FOR)] * 4 + [payload(limits.CHANNEL_UNASKED)] * 4

    assert all(done.result(PATIENCE) for done in [in_background(exchange, c) for c in channels])
    for client in clients:
        client.close()


def test_a_thread_that_slept_before_the_first_channel_serves_it(clients):
    one, other = clients
    asleep = in_background(one.recv, timeout=PATIENCE)
    until(lambda: one._engine.agenda.unfinished)
    ours, theirs = join(one, other)
    theirs.send(1, payload(limits.CHANNEL_UNASKED), timeout=PATIENCE)
    other.send(one.address, 0, b"")
    asleep.result(PATIENCE)
    assert ours.recv(timeout=PATIENCE).data == payload(limits.CHANNEL_UNASKED)


def test_threads_share_a_channel(ends):
    def echo(tag):
        for _ in range(40):
            ends[1].send(tag, ends[1].recv(tag, PATIENCE).data, PATIENCE)

    def ask(tag):
        for number in range(40):
            data = payload([8, 70 * KIB, 8, ASKED_FOR][number % 4], tag)
            ends[0].send(tag, data, PATIENCE)
            assert ends[0].recv(tag, PATIENCE).data == data

    for done in [in_background(work, tag) for tag in range(4) for work in (echo, ask)]:
        done.result(PATIENCE)


def test_one_of_many_idle_channels_is_heard(clients):
    pairs = [join(*clients) for _ in range(40)]
    waiting = [ours.irecv() for ours, _ in pairs]
    for number in (31, 2, 17):
        until(lambda: not waiting[0].test() and len(clients[0]._engine.channels.poller.hot) < 40)
        first = in_background(rml.wait_any, waiting, PATIENCE)
        pairs[number][1].send(number, b"")
        assert first.result(PATIENCE) is waiting[number]
        waiting[number] = pairs[number][0].irecv()


@pytest.mark.parametrize("seed", range(3))
def test_sends_and_receives_that_are_cancelled_at_random(ends, seed):
    chance, sends, receives, cancelled = random.Random(seed), [], [], set()
    sizes = [0, 50, 50, limits.CHANNEL_SMALL + 1, MIB + 300 * KIB, 3 * MIB]
    for _ in range(250):
        roll = chance.random()
        if roll < 0.25:
            size = chance.choice(sizes)
            sends.append((size, ends[0].isend(len(sends), payload(size, len(sends)))))
        elif roll < 0.55:
            into = bytearray(3 * MIB) if roll < 0.35 else None
            receives.append((into, ends[1].irecv(into=into)))
        elif sends and roll < 0.65:
            tag = chance.randrange(max(len(sends) - 4, 0), len(sends))
            cancelled |= {tag} if sends[tag][1].cancel() else set()
        elif receives and roll < 0.8:
            at = chance.randrange(max(len(receives) - 4, 0), len(receives))
            if receives[at][1].cancel():
                del receives[at]
        elif sends and receives:
            chance.choice([sends, receives])[-1][1].test()
    due = [tag for tag in range(len(sends)) if tag not in cancelled]
    receives += [(None, ends[1].irecv()) for _ in range(len(due) - len(receives))]
    flushed, got = in_background(ends[0].flush, PATIENCE), {}
    while len(got) < len(due):
        done = rml.wait_any([request for _, request in receives], PATIENCE)
        into, _ = receives.pop([request for _, request in receives].index(done))
        result = done.wait()
        got[result.tag] = result.data if into is None else into[: result.size]
    flushed.result(PATIENCE)
    assert sorted(got) == due
    assert all(got[tag] == payload(sends[tag][0], tag) for tag in due)


@pytest.mark.parametrize("later", [True, False])
def test_sends_that_were_taken_back_hide_no_message(nodes, later):
    """The ring is so full that the word of it has to wait."""
    with nodes[0].connect() as one, nodes[0].connect() as other:
        ours, theirs = join(one, other)
        large, fillers = bytes(ASKED_FOR), 0
        requests = [ours.isend(1, large) for _ in range(400)]
        if not later:
            ours.send(1, b"real")
        with contextlib.suppress(rml.Timeout):
            while True:
                ours.send(0, bytes(100), timeout=0)
                fillers += 1
        assert all(request.cancel() for request in requests)
        if not later:
            ours.close()
        for _ in range(fillers):
            theirs.recv(0, PATIENCE)
        if later:
            ours.send(1, b"real")
        assert theirs.recv(1, PATIENCE).data == b"real"


def test_a_probe_forgets_a_message_that_was_taken_back(ends):
    ours, theirs = ends
    request = ours.isend(1, bytes(ASKED_FOR))
    assert theirs.probe(1, PATIENCE).size == ASKED_FOR
    assert request.cancel()
    until(lambda: theirs.probe(1) is None)


def test_a_channel_with_sends_in_its_queue_is_not_left_alone_among_many(nodes):
    with nodes[0].connect() as one, nodes[0].connect() as other:
        (ours, theirs), *rest = (join(one, other) for _ in range(20))
        requests, taken = [ours.isend(tag, bytes(500)) for tag in range(3000)], 0
        while theirs.probe():
            taken = theirs.recv().tag + 1
        for _ in range(4):
            for channel, _ in rest:
                channel.send(0, b"halo")
            time.sleep(0.012)  # as if it computed, past a tick of the kernel's clock
            requests[-1].test()
        done = in_background(requests[-1].wait, PATIENCE)
        assert all(theirs.recv(timeout=PATIENCE).tag == tag for tag in range(taken, 3000))
        done.result(PATIENCE)


@pytest.mark.parametrize("size", [64, 200 * KIB, 3 * MIB])
def test_steady_traffic_runs_no_bytecode_but_the_call_s_own_line(ends, size):
    data, buffer, entered = payload(size), bytearray(size), set()

    def exchange():
        for _ in range(20):
            ends[0].send(1, data, PATIENCE)
            ends[0].recv_into(buffer, 1, PATIENCE)

    def echo():
        for _ in range(40):
            ends[1].send(1, ends[1].recv(1, PATIENCE).data, PATIENCE)

    echoing = in_background(echo)
    exchange()
    gc.collect()
    sys.setprofile(lambda frame, event, _: event == "call" and entered.add(frame.f_code.co_name))
    try:
        exchange()
    finally:
        sys.setprofile(None)
    echoing.result(PATIENCE)
    assert entered - {"buffer", "outcome"} == {"exchange", "recv_into"}


def test_the_process_is_left_as_it_was(nodes):
    source = """
        def state():
            status = dict(line.split(":", 1) for line in open("/proc/self/status"))
            variables = os.popen("env").read()
            return status["Threads"], status["SigCgt"], status["SigIgn"], variables

        assert "libfabric" not in open("/proc/self/maps").read()
        before = state()
        with client.channel(sys.argv[1]) as between_nodes:
            between_nodes.send(0, bytes(1 << 20))
            channel.send_obj(0, [before, state()])
    """
    with nodes[0].connect() as near, nodes[1].connect() as far:
        bare = ["env", "-i", "PATH=/usr/bin:/bin"]
        with far_end(nodes[0], near, source, far.address, prefix=bare) as (_, channel):
            with far.channel(channel.peer, PATIENCE) as between_nodes:
                between_nodes.recv(timeout=PATIENCE)
            before, after = channel.recv(timeout=PATIENCE).obj()
    assert before == after


def test_a_fork_harms_neither_side(nodes, way):
    source = """
        large = channel.isend(1, bytes(3 << 20))
        for leave in (sys.exit, os._exit):
            if not os.fork():
                try:
                    channel.send(9, b"")
                except rml.Closed:
                    channel.close()
                    leave(0)
                leave(1)
            assert os.wait()[1] == 0
        channel.send(2, b"forked")
        channel.send(3, channel.recv().data)
        large.wait()
        if not os.fork():
            sys.stdin.read()
        os._exit(0)
    """
    with (
        nodes[0].connect() as client,
        far_end(nodes[way[0]], client, source, single_copy=way[1]) as (_, channel),
    ):
        assert channel.recv(2, PATIENCE).data == b"forked"
        channel.send(0, payload(MIB), PATIENCE)
        assert channel.recv(3, PATIENCE).data == payload(MIB)
        assert channel.recv(timeout=PATIENCE).data == bytes(3 * MIB)
        with pytest.raises(rml.PeerLost, match="is lost"):
            channel.recv(timeout=PATIENCE)


def test_a_waiting_receive_sleeps(clients, ends):
    ours, _ = ends
    wakings = clients[0]._waiter.wakings
    with pytest.raises(rml.Timeout):
        ours.recv(timeout=0.2)
    assert 0 < clients[0]._waiter.wakings - wakings < 10


@pytest.mark.slow
def test_a_flush_looks_at_the_sockets_without_waiting_for_its_polling_to_end():
    with (
        rml.testing.cluster(2, hot_window="1s") as cluster,
        cluster[0].connect() as one,
        cluster[1].connect() as other,
    ):
        ours, theirs = join(one, other)
        deadline, count = time.monotonic() + PATIENCE, 3 * PATIENCE
        for tag in range(count):
            ours.send(tag, b"")
            ours.flush(max(deadline - time.monotonic(), 0))
        assert [theirs.recv(timeout=PATIENCE).tag for _ in range(count)] == list(range(count))


def test_a_flush_whose_every_look_at_the_sockets_is_interrupted_harms_nothing(nodes, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    with nodes[0].connect() as one, nodes[1].connect() as other:
        ours, theirs = join(one, other)
        ours.send(1, b"kept")
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr("rml.providers.sockets.all_acknowledged", interrupted)
            ours.flush(PATIENCE)
        ours.flush(PATIENCE)
        assert theirs.recv(timeout=PATIENCE).data == b"kept"
