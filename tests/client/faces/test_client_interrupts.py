"""An interrupted call leaves its client usable, and has taken no message and no error."""

import gc
import itertools
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import rml
from rml.ipc import descriptors
from rml.limits import KIB, MIB
from tests.client.faces.storms import Interrupt
from tests.support import ROOT
from tests.support.client_rig import PATIENCE, drain, payload
from tests.support.faces import FACES

PARTS = [
    "receiving",
    "sending",
    "failing",
    "watching",
    "transferring",
    "gathering",
    "channelling",
    "asking",
]

on_nodes = pytest.mark.xdist_group("nodes")


@pytest.mark.xdist_group("cramped")
@pytest.mark.parametrize("weather", ["signals", "steps"])
@pytest.mark.parametrize("kind", FACES)
def test_every_call_in_a_storm(cramped, kind, weather):
    sockets = [node.socket for node in cramped]
    command = [sys.executable, "-m", "tests.client.faces.storms", kind, weather, *sockets]
    ran = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert not ran.stderr, ran.stderr
    assert ran.stdout.split() == PARTS


@on_nodes
@pytest.mark.parametrize("size", [64, 200 * KIB, 3 * MIB])
def test_steady_traffic_runs_no_bytecode_but_the_call_s_own_line(nodes, size):
    data, buffer, entered = payload(size), bytearray(size), set()

    def exchange():
        for _ in range(20):
            one.send(other.address, 1, [data[:9], data[9:]], timeout=PATIENCE)
            request = one.isend(other.address, 2, data)
            rml.wait_any([request, posted], PATIENCE).wait()
            other.recv_into(buffer, 2, "*/*", PATIENCE)
            other.recv(1, one.address)

    def note(frame, event, _):
        if event == "call":
            entered.add(frame.f_code.co_name)

    with nodes[0].connect() as one, nodes[1].connect() as other:
        posted = one.irecv(3)
        exchange()
        gc.collect()  # so that no finalizer is due
        sys.setprofile(note)
        try:
            exchange()
        finally:
            sys.setprofile(None)
    assert entered == {"exchange", "isend", "wait", "wait_any", "recv", "recv_into"}


@on_nodes
def test_a_refusal_leaves_no_compiled_line_whose_making_would_drop_an_interrupt(nodes):
    with nodes[0].connect() as client, socket.socket(socket.AF_UNIX) as lone:
        for call in (
            lambda: client.send(client.address, -1, b""),
            lambda: client.send(client.address, 1, object()),
            lambda: descriptors.receive(lone),
        ):
            with pytest.raises((ValueError, TypeError, OSError)) as caught:
                call()
            # Cython gives such a frame the code of the expression `_getframe()`.
            assert not [at for at in caught.traceback if "_getframe" in at.frame.code.raw.co_names]


@on_nodes
def test_an_interrupted_connect_leaves_no_file_open_and_its_name_free(nodes, unique, request):
    """At each step that could see a signal, and then again as it tidies up."""

    def strike(frame, event, _):
        if event in ("call", "c_return") and frame.f_code is not here and next(steps) == spared:
            sys.settrace(strike_again)
            raise Interrupt

    def strike_again(frame, event, _):
        if frame.f_code.co_name in ("abandon", "close_arrived"):
            raise Interrupt

    def segments():
        gc.collect()
        return sum("memfd" in os.path.realpath(fd) for fd in Path("/proc/self/fd").iterdir())

    before, here = segments(), sys._getframe().f_code
    gc.disable()  # as a finalizer would drop the interrupt
    request.addfinalizer(gc.enable)
    for spared in itertools.count():  # noqa: B007
        steps = itertools.count()
        try:
            sys.setprofile(strike)
            client = rml.connect(unique, nodes[0].socket)
            break
        except Interrupt:
            sys.settrace(None)
            rml.connect(unique, nodes[0].socket).abort()  # while the traceback lives
        finally:
            sys.setprofile(None)
            sys.settrace(None)
    client.abort()
    del client
    assert spared > 50 and segments() <= before


@on_nodes
def test_an_interrupt_while_a_send_is_inspected_cancels_only_that(nodes):
    def interrupt(_):
        signal.default_int_handler(0, None)

    with nodes[0].connect() as client:
        with pytest.raises(KeyboardInterrupt):
            client.isend(client.address, 1, payload(20 * MIB), inspect=interrupt).wait(PATIENCE)
        client.send(client.address, 2, payload(MIB))
        assert client.recv(timeout=PATIENCE).data == payload(MIB)


@on_nodes
def test_a_client_that_is_at_work_takes_sends_and_refuses_what_has_to_wait(nodes):
    later, refused = [], []

    def meddle(_):
        data = bytearray(b"sent")
        client.send(client.address, 2, data)
        data.clear()
        later.append(client.isend(client.address, 3, b"too"))
        for call in (client.recv, client.flush, client.close):
            with pytest.raises(rml.Error, match="interrupted at work"):
                call()
            refused.append(call)

    with nodes[0].connect() as client:
        client.isend(client.address, 1, b"first", inspect=meddle).wait(PATIENCE)
        later[0].wait(PATIENCE)
        client.flush()
        assert [message.data for message in drain(client)] == [b"first", b"sent", b"too"]
    assert len(refused) == 3


@on_nodes
def test_finalizers_may_send_on_a_busy_client_whose_collector_stays_on(nodes):
    class Garbage:
        def __init__(self):
            self.cycle = self

        def __del__(self):
            client.send(receiver.address, 1, b"")

    def look(_):
        enabled.add(gc.isenabled())

    enabled = set()
    with nodes[0].connect() as receiver, nodes[0].connect() as client:
        for _ in range(2000):
            Garbage()
            client.isend(receiver.address, 0, b"", inspect=look).wait(PATIENCE)
        gc.collect()
        client.flush()
        assert sum(message.tag for message in drain(receiver)) == 2000
    assert enabled == {True}
