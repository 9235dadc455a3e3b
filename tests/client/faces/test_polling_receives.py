"""A blocking receive polls before it is posted. With a long hot window it is met at that."""

import signal
import threading

import pytest

import rml
import rml.testing
from rml.limits import MIB
from tests.support.channel_rig import join
from tests.support.client_rig import PATIENCE, payload
from tests.support.faces import in_background

pytestmark = pytest.mark.xdist_group("polling")


@pytest.fixture(scope="module")
def patient_nodes():
    with rml.testing.cluster(2, hot_window="20ms", encrypt=True) as cluster:
        yield cluster


@pytest.fixture(params=["mail", "channel"])
def ends(request, patient_nodes):
    """What receives, and a function that sends to it."""
    with patient_nodes[0].connect() as one, patient_nodes[1].connect() as other:
        if request.param == "mail":
            yield one, lambda tag, data: other.send(one.address, tag, data, PATIENCE)
        else:
            ours, theirs = join(one, other)
            yield ours, lambda tag, data: theirs.send(tag, data, PATIENCE)


def test_what_it_cannot_take_keeps_its_place(ends):
    receiver, send = ends
    large = payload(MIB)
    for _ in range(10):
        wanted = in_background(receiver.recv, 2, timeout=PATIENCE)
        for tag, data in (1, b"other"), (2, large), (2, b"small"):
            send(tag, data)
        assert wanted.result(PATIENCE).data == large
        assert [receiver.recv(timeout=PATIENCE).data for _ in "12"] == [b"other", b"small"]


def test_threads_that_come_meanwhile_get_their_own(ends):
    receiver, send = ends
    for _ in range(10):
        threads = [in_background(receiver.recv, tag, timeout=PATIENCE) for tag in range(3)]
        for tag in reversed(range(3)):
            send(tag, bytes([tag]))
        assert [thread.result(PATIENCE).data for thread in threads] == [b"\0", b"\1", b"\2"]


def test_a_close_from_another_thread_ends_it(ends):
    receiver, _ = ends
    waiting = in_background(receiver.recv, timeout=PATIENCE)
    receiver.close()
    with pytest.raises(rml.Closed):
        waiting.result(PATIENCE)


def test_a_handler_that_uses_its_channel_mixes_up_no_sealed_frames(patient_nodes):
    """An endpoint's channels unseal into one buffer."""
    with patient_nodes[0].connect() as one, patient_nodes[1].connect() as other:
        (first, to_first), (second, to_second) = join(one, other), join(one, other)

        def interfere(*_):
            to_first.send(0, b"early")
            first.probe(timeout=0.02)  # in vain if the receive has been posted, as now and then
            to_first.send(0, b"first")
            to_second.send(0, b"other")

        former = signal.signal(signal.SIGUSR1, interfere)
        try:
            for _ in range(10):
                threading.Timer(
                    0.01, signal.pthread_kill, [threading.get_ident(), signal.SIGUSR1]
                ).start()
                with pytest.raises(rml.Timeout):
                    first.recv(timeout=0)
                got = [each.recv(timeout=PATIENCE).data for each in (first, second, first)]
                assert got == [b"early", b"other", b"first"]
        finally:
            signal.signal(signal.SIGUSR1, former)
