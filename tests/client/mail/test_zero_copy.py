"""Receiving a message where it lies, and sending one from where it lies."""

import contextlib
import pickle

import numpy
import pytest

import rml
import rml.testing
from rml.limits import KIB, MIB
from tests.support.client_rig import PATIENCE, STREAM, drain, mailbox_of, output_of, payload
from tests.support.faces import CUT_SHORT, in_background
from tests.support.waiting import until

pytestmark = pytest.mark.xdist_group("cramped")

LARGE = 600 * KIB  # one fits into a mailbox, and two do not


def lies_in_the_mailbox(message):
    return not isinstance(message.data.obj, bytes)


@pytest.mark.parametrize("size", [0, 64, LARGE, STREAM])
def test_without_a_copy_the_data_is_a_read_only_view(cramped, attach, size):
    sender, receiver = attach(cramped[0]), attach(cramped[1])
    sending = in_background(sender.send, receiver.address, 7, payload(size))
    message = receiver.recv(7, sender.address, PATIENCE, copy=False)
    assert type(message.data) is memoryview and message.data.readonly
    assert [message.data == payload(size), lies_in_the_mailbox(message)] == [True, size == LARGE]
    assert f"{size} bytes" in repr(message)
    assert [pickle.loads(pickle.dumps(message)).data == payload(size)] == [True]
    assert receiver.probe() is None
    sending.result(PATIENCE)


def test_an_object_is_read_from_a_view(cramped):
    with cramped[0].connect() as client:
        client.send_obj(client.address, 0, [payload(LARGE)])
        assert [client.recv(timeout=PATIENCE, copy=False).obj() == [payload(LARGE)]] == [True]


def test_a_view_fills_the_mailbox_until_its_last_reference_goes(cramped):
    with cramped[0].connect() as sender, cramped[1].connect() as receiver:
        sender.send(receiver.address, 1, payload(LARGE, 1))
        array = numpy.frombuffer(receiver.recv(timeout=PATIENCE, copy=False).data, "u1")[5:]
        sending = in_background(sender.send, receiver.address, 2, payload(LARGE, 2))
        until(lambda: mailbox_of(cramped[1], receiver.name)["waiting_senders"])
        assert mailbox_of(cramped[1], receiver.name)["messages"] == 0
        assert [array.tobytes() == payload(LARGE, 1)[5:]] == [True]
        del array  # and the receiver makes no call
        sending.result(PATIENCE)
        sender.flush(timeout=PATIENCE)
        assert [receiver.recv(timeout=0).data == payload(LARGE, 2)] == [True]


@pytest.mark.parametrize("end", ["close", "abort"])
def test_a_view_outlives_its_client_and_is_not_received_again(cramped, attach, unique, end):
    sender, first = attach(cramped[0]), attach(cramped[1], unique)
    sender.send(first.address, 1, payload(LARGE, 1))
    view = first.recv(timeout=PATIENCE, copy=False).data
    getattr(first, end)()
    second = attach(cramped[1], unique)
    for tag in range(2, 5):
        sender.send(second.address, tag, payload(LARGE, tag))
        assert second.recv(timeout=PATIENCE).tag == tag
    assert [view == payload(LARGE, 1)] == [True]


def test_a_purge_and_a_receive_without_a_copy_never_both_get_a_message(cramped):
    with cramped[0].connect() as sender, cramped[0].connect() as receiver:
        for tag in range(30):
            sender.send(receiver.address, tag, payload(LARGE, tag))
            sender.flush()
            purging, intact = in_background(sender.purge, receiver.name), []
            with contextlib.suppress(rml.Timeout):
                view = receiver.recv(timeout=0, copy=False).data
                purging.result(PATIENCE)
                intact.append(view == payload(LARGE, tag))
                del view
            assert intact == [True] or (not intact and purging.result(PATIENCE) == 1)


def test_a_forked_child_that_drops_a_view_leaves_the_parent_s_alone(cramped):
    source = """
        with rml.connect() as client:
            client.send(client.address, 0, b"1" * 300_000)
            view = client.recv(copy=False).data
            if os.fork() == 0:
                print(view == b"1" * 300_000)
                del view
                sys.exit()
            os.wait()
            client.send(client.address, 0, b"2" * 300_000)
            print(client.recv().data == b"2" * 300_000, view == b"1" * 300_000)
    """
    assert output_of(cramped[0], source) == ["True"] * 3


@contextlib.contextmanager
def filled_region(client, size):
    """It ends with the client."""
    region = client.expose(size)
    region.buffer[:] = payload(size)
    yield region.buffer


@pytest.mark.parametrize("node", [0, 1])
def test_a_send_from_a_region_goes_on_while_its_client_makes_no_call(cramped, node):
    with cramped[0].connect() as sender, cramped[node].connect() as receiver:
        with filled_region(sender, STREAM + 9) as memory:
            sends = [sender.isend(receiver.address, 1, memory[9:]) for _ in range(2)]
            for _ in sends:
                assert [receiver.recv(timeout=PATIENCE).data == memory[9:]] == [True]
        assert [(send.wait(PATIENCE), send.transferred) for send in sends] == [(None, STREAM)] * 2


def test_sends_from_a_region_keep_their_place_and_free_the_memory(cramped, attach):
    sender, receiver = attach(cramped[0]), attach(cramped[1])
    sizes = [LARGE, 5, LARGE, LARGE, 200 * KIB, 0, 2 * MIB, 5]
    receiving = in_background(lambda: [receiver.recv(timeout=PATIENCE).data for _ in sizes * 2])
    with filled_region(sender, 2 * MIB) as memory:
        for tag, size in enumerate(sizes):
            sender.isend(receiver.address, tag, payload(size) if tag == 3 else memory[:size])
        sender.flush(timeout=PATIENCE)
        for tag, size in enumerate(sizes):
            memory[:size] = payload(size, tag)
            sender.send(receiver.address, tag, memory[:size], timeout=PATIENCE)
    expected = [*map(payload, sizes), *map(payload, sizes, range(len(sizes)))]
    assert [receiving.result(PATIENCE) == expected] == [True]


def test_a_send_from_a_region_that_is_taken_back_delivers_nothing(cramped, face, attach):
    sender, receiver = attach(cramped[0]), attach(cramped[1])
    with filled_region(sender, STREAM) as memory:
        assert face.cut_short(0.01, sender.send, receiver.address, 1, memory) is CUT_SHORT
        request = sender.isend(receiver.address, 2, memory)
        assert not request.cancel()
        with pytest.raises(rml.Cancelled):
            request.wait(PATIENCE)
    sender.send(receiver.address, 3, b"next", timeout=PATIENCE)
    sender.flush(timeout=PATIENCE)
    assert [message.tag for message in drain(receiver)] == [3]


def test_a_send_from_a_region_fails_with_its_receiver(cramped):
    with cramped[0].connect() as sender, filled_region(sender, STREAM) as memory:
        with cramped[1].connect() as receiver:
            request = sender.isend(receiver.address, 1, memory)
            assert receiver.probe(timeout=PATIENCE).size == STREAM
        with pytest.raises(rml.NoSuchAddress):
            request.wait(PATIENCE)
        sender.flush(timeout=PATIENCE)


@pytest.mark.parametrize("ending", ["abort", "time out"])
def test_a_send_from_a_region_never_holds_what_is_written_after_it_has_failed(ending):
    with rml.testing.cluster(1) as (node,), node.connect() as receiver, node.connect() as other:
        sender = node.connect()
        memory = sender.expose(LARGE).buffer
        sender.send(receiver.address, 0, memory, timeout=PATIENCE)
        receiver.recv(timeout=PATIENCE)
        node.pause()
        if ending == "abort":
            sender.isend(receiver.address, 1, memory)
            sender.abort()
        else:
            with pytest.raises(rml.Timeout):
                sender.send(receiver.address, 1, memory, timeout=0)
        memory[:] = payload(LARGE)
        node.resume()
        sender.close()
        until(lambda: node.status()["clients"] <= 3)  # with the one that asks
        other.send(receiver.address, 2, b"", timeout=PATIENCE)
        assert receiver.recv(timeout=PATIENCE).tag == 2
