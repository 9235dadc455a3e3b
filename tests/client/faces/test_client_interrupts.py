"""Ctrl-C at every point of a call at which Python could raise it.

The client may end over it. It never damages, repeats or reorders mail, and never hangs.
"""

import contextlib
import gc
import itertools
import signal
import sys
import threading

import pytest

import rml
from rml.client.mail import sending
from rml.limits import KIB, MIB
from tests.support.client_rig import PATIENCE, drain, payload
from tests.support.faces import in_background
from tests.support.marks import slow_after

pytestmark = pytest.mark.xdist_group("nodes")


def interrupted(step, call, *arguments, kind=KeyboardInterrupt):
    """Whether the call got as far as that step. Signals are seen on entry, and after a C call."""
    steps, raised, came_out = itertools.count(), [], []

    def interrupt(frame, event, _):
        ours = frame.f_globals.get("__name__", "").startswith("rml.")
        if ours and event in ("call", "c_return") and next(steps) == step:
            raised.append(frame.f_code.co_qualname)
            raise kind

    gc.disable()  # a finalizer would swallow the interrupt
    sys.setprofile(interrupt)
    try:
        call(*arguments)
    except kind:
        came_out = raised
    finally:
        sys.setprofile(None)
        gc.enable()
    assert came_out == raised, "the interrupt was swallowed"
    return bool(raised)


@pytest.mark.parametrize("size", slow_after(1, [200 * KIB, 64, MIB + 9]))
def test_a_send_delivers_all_or_nothing(nodes, size):
    data = payload(size)
    with nodes[0].connect() as receiver:
        for step in itertools.count():
            with nodes[0].connect() as sender:
                sender.send(receiver.address, 0, data)
                reached = interrupted(step, sender.send, receiver.address, 1, [data[:9], data[9:]])
                with contextlib.suppress(rml.Closed):
                    sender.send(receiver.address, 2, data, timeout=PATIENCE)
            receiver.watch(sender.address)
            got = []
            with pytest.raises(rml.PeerLost):
                for message in receiver.messages(source=sender.address, timeout=PATIENCE):
                    got.append(message.tag if message.data == data else "damaged")
            assert got in ([0], [0, 1], [0, 2], [0, 1, 2]), step
            if not reached:
                break
    assert step > 20


@pytest.mark.parametrize("size", slow_after(1, [200 * KIB, 64]))
def test_a_receive_misses_its_own_message_at_most(nodes, unique, size):
    data = payload(size)
    with nodes[0].connect() as sender:
        for step in itertools.count():
            for tag in range(3):
                sender.send(unique, tag, data)
            sender.flush()
            with nodes[0].connect(unique) as first, contextlib.suppress(rml.Closed):
                got, reached = [], interrupted(step, first.recv, 1)
                got.append(first.recv(timeout=PATIENCE))
            with nodes[0].connect(unique) as second:
                got += drain(second)
            assert [m.tag for m in got if m.data == data] in ([0, 1, 2], [0, 2]), step
            if not reached:
                break
    assert step > 20


@pytest.mark.slow
def test_a_put_leaves_later_puts_working(nodes):
    data = payload(MIB + 9)
    with nodes[0].connect() as owner, owner.expose(len(data)) as region:
        for step in itertools.count():
            with nodes[0].connect() as client, contextlib.suppress(rml.Closed):
                reached = interrupted(step, client.put, region.key, data, 0, 1)
                client.put(region.key, b"later", notify=2, timeout=PATIENCE)
                assert owner.recv(2, timeout=PATIENCE).source == client.address
            if not reached:
                break
    assert step > 20


def signal_during_the_first_copy(monkeypatch, handler):
    def gather(*arguments):
        if not next(calls):
            handler()
        real(*arguments)

    real, calls = sending._gather, itertools.count()
    monkeypatch.setattr(sending, "_gather", gather)


def test_an_interrupt_during_a_copy_spares_the_client(nodes, monkeypatch):
    signal_during_the_first_copy(monkeypatch, lambda: signal.default_int_handler(0, None))
    with nodes[0].connect() as client:
        with pytest.raises(KeyboardInterrupt):
            client.send(client.address, 1, payload(20 * MIB))
        client.send(client.address, 2, payload(MIB))
        assert client.recv(timeout=PATIENCE).data == payload(MIB)


def test_a_signal_handler_is_refused_a_client_that_is_at_work(nodes, monkeypatch):
    signal_during_the_first_copy(monkeypatch, lambda: client.send(client.address, 2, b""))
    with nodes[0].connect() as client:
        with pytest.raises(rml.Error, match="a signal handler cannot"):
            client.send(client.address, 1, payload(20 * MIB))
        client.flush()
        assert client.probe() is None


@pytest.mark.slow
def test_a_handler_s_plain_exception_comes_out_of_a_collective(nodes, unique):
    for step in itertools.count():
        with nodes[0].connect() as root, nodes[0].connect() as other:
            joining = in_background(other.group, unique, 2, PATIENCE)
            group = root.group(unique, 2, PATIENCE)
            joining.result(PATIENCE)
            reached = interrupted(step, group.broadcast, b"x", group.rank, kind=ZeroDivisionError)
        if not reached:
            break
    assert step > 20


def test_a_handler_cannot_close_a_client_that_is_at_work(nodes, monkeypatch):
    def handler():
        for end in client.close, client.abort:
            with pytest.raises(rml.Error, match="a signal handler cannot"):
                end()

    signal_during_the_first_copy(monkeypatch, handler)
    with nodes[0].connect() as client:
        client.send(client.address, 1, payload(MIB))
        assert client.recv(timeout=PATIENCE).data == payload(MIB)


def test_finalizers_may_send_on_a_busy_client(nodes):
    class Garbage:
        def __init__(self):
            self.cycle = self

        def __del__(self):
            client.send(receiver.address, 1, b"")

    with nodes[0].connect() as receiver, nodes[0].connect() as client:
        for _ in range(2000):
            Garbage()
            client.isend(receiver.address, 0, b"").wait(PATIENCE)
        gc.collect()
        client.flush()
        assert sum(message.tag for message in drain(receiver)) == 2000


def test_the_collector_is_on_again_however_clients_overlap(nodes):
    with nodes[0].connect() as one, nodes[0].connect() as other:
        inside, outer_done = threading.Event(), threading.Event()

        def inner():
            inside.set()
            outer_done.wait(PATIENCE)

        def outer():
            overlapping = in_background(other._engine.agenda.whole, inner)
            inside.wait(PATIENCE)
            assert not gc.isenabled()
            return overlapping

        overlapping = one._engine.agenda.whole(outer)
        outer_done.set()
        overlapping.result(PATIENCE)
    assert gc.isenabled()
