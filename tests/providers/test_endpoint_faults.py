"""Endpoints facing peers that are absent, stopped or killed, and sleeping without missing work."""

import itertools
import random
import select
import socket
import time

import pytest

from rml import limits
from rml.limits import MIB
from tests.support.fabric_rig import (
    DEFAULT_PROVIDERS,
    GUEST_ADDRESS,
    PATIENCE,
    Rig,
    number_of,
    numbered_frame,
)
from tests.support.marks import slow_after


@pytest.fixture(params=slow_after(1, DEFAULT_PROVIDERS))
def rig(request):
    with Rig(request.param) as rig:
        yield rig


def counters(endpoint):
    return endpoint.describe()["counters"]


def clog(rig, sender, destination, slot=0):
    """Sends to a peer that does not read, until the slot's buffers no longer come back."""
    for _ in range(1000):
        for _ in range(200):
            if sender.send(slot, destination, numbered_frame(0)):
                break
            rig.turn()
        else:
            return
    pytest.fail("the provider took 1,000 frames for a peer that does not read")


def connect(rig, sender, peer):
    destination = sender.destination(peer.address)
    local = memoryview(bytearray(8))
    assert rig.transfer(sender.read, destination, local, peer.key, peer.base) is None
    return destination


def test_an_absent_peer_holds_nothing(rig):
    sender, absent, present = rig.open(), rig.open(), rig.open()
    destination = sender.destination(absent.address)
    absent.close()
    for _ in range(50):
        assert not sender.send_small(destination, bytes(8))
        assert not sender.send(0, destination, bytes(8))
        rig.turn()
    assert not sender.busy
    rig.deliver(sender, present)


def test_a_stopped_peer_loses_its_slot_and_is_served_again_when_it_resumes(rig):
    sender, healthy, peer = rig.open(), rig.open(), rig.spawn()
    stopped, other = connect(rig, sender, peer), rig.deliver(sender, healthy)
    peer.stop()
    clog(rig, sender, stopped)
    assert not sender.slot_ready(0)

    assert not sender.maintain(0.0) and not sender.maintain(limits.SEND_PATIENCE)
    assert sender.slot_idle(0) and counters(sender)["transmit_buffers_set_aside"] == 2
    assert not sender.send(0, stopped, bytes(8))
    assert sender.send(0, other, numbered_frame(7))
    rig.until(lambda: healthy.frames)
    assert number_of(healthy.frames[0]) == 7

    peer.resume()
    rig.until(lambda: counters(sender)["transmit_buffers_set_aside"] == 0)
    assert sender.send(0, stopped, bytes(8))


def test_too_many_stuck_buffers_ask_for_a_reopening_that_frees_them(rig):
    sender, deaf, healthy = rig.open(transmit_slots=16), rig.open(), rig.open()
    destination = rig.deliver(sender, deaf)
    clock = itertools.count(step=100.0)
    rig.driven.remove(deaf)
    clog(rig, sender, destination)
    for _ in range(limits.SET_ASIDE_BUFFERS * 4):
        if sender.maintain(next(clock)):
            break
        for slot in range(16):
            sender.send(slot, destination, numbered_frame(0))
    else:
        pytest.fail(f"no reopening was asked for: {counters(sender)}")
    sender.reopen()
    assert counters(sender)["transmit_buffers_set_aside"] == 0 and not sender.maintain(next(clock))
    rig.deliver(sender, healthy)


def test_transfers_to_a_killed_peer_end_exactly_once(rig):
    sender, healthy, peer = rig.open(), rig.open(), rig.spawn()
    destination, results = connect(rig, sender, peer), []
    peer.stop()
    for start in sender.read, sender.write:
        assert start(destination, memoryview(bytearray(MIB)), peer.key, peer.base, results.append)
    clog(rig, sender, destination)
    peer.kill()
    sender.forget(peer.address)
    rig.until(lambda: not sender.busy, maintain=True)
    rig.deliver(sender, healthy)
    assert len(results) == 2
    assert all(results) or sender.transport == "fabric"  # hardware serves a stopped process


def test_senders_that_die_in_mid_frame_never_damage_or_stop_other_traffic(rig):
    receiver, healthy, dying = rig.open(receive_buffers=4), rig.open(), rig.open()
    # A reopening ends all the process's calls to its peers, so here the receiver makes the call.
    rig.deliver(receiver, healthy)
    destination = rig.deliver(healthy, receiver)
    for number in range(1, 9):
        receiver.frames.clear()
        doomed = rig.deliver(dying, receiver)
        with rig.neglecting(receiver):
            clog(rig, dying, doomed)
        dying.reopen()  # to the receiver, this is a death
        for _ in range(6):
            frame = numbered_frame(number)
            rig.until(lambda f=frame: healthy.send(0, destination, f), maintain=True)
        rig.until(lambda f=frame: receiver.frames.count(f) == 6, maintain=True)
        assert set(map(number_of, receiver.frames)) <= {0, number}


@pytest.mark.skipif(bool(GUEST_ADDRESS), reason="hardware lands a frame without its sender's help")
def test_too_many_half_filled_buffers_ask_for_a_reopening(rig):
    receiver, dying = rig.open(receive_buffers=4), rig.open()
    clock = itertools.count(time.monotonic(), limits.RECEIVE_PATIENCE)
    for _ in range(400):
        doomed = rig.deliver(dying, receiver)
        with rig.neglecting(receiver):
            clog(rig, dying, doomed)
        dying.reopen()
        for _ in range(100):
            rig.turn()
        receiver.frames.clear()
        if receiver.maintain(next(clock)) or receiver.maintain(next(clock)):
            break
    assert counters(receiver)["receive_buffers_stuck"] >= limits.SPARE_RECEIVE_BUFFERS // 2
    receiver.reopen()
    assert not receiver.maintain(next(clock))
    rig.deliver(dying, receiver)


class Sleeper:
    """Drives an endpoint only when its descriptor has fired, as a sleeping daemon does."""

    def __init__(self, rig, endpoint):
        rig.driven.remove(endpoint)
        self.endpoint = endpoint
        self.epoll = rig.enter_context(select.epoll())
        self.epoll.register(endpoint.wait_fd, select.EPOLLIN | select.EPOLLET)
        self.wakings = 0
        self.work()

    def work(self):
        deadline = time.monotonic() + PATIENCE
        while not self.endpoint.arm():
            assert time.monotonic() < deadline, "it never lets us sleep"
            if self.endpoint.poll():
                self.endpoint.dispatch()

    def then(self, condition):
        """A condition for `Rig.until` that also wakes this endpoint when it should be woken."""

        def check():
            if self.epoll.poll(0):
                self.wakings += 1
                self.work()
            return condition()

        return check


def test_a_sleeper_wakes_for_a_new_connection_and_for_each_frame(rig):
    sender, receiver = rig.open(), rig.open()
    sleeper, destination = Sleeper(rig, receiver), sender.destination(receiver.address)
    for count in range(1, 20):
        rig.until(sleeper.then(lambda: sender.send_small(destination, bytes(8))))
        rig.until(sleeper.then(lambda count=count: len(receiver.frames) == count))


def test_a_sleeper_wakes_to_finish_its_own_connection(rig):
    sender, receiver = rig.open(), rig.open()
    sleeper, destination = Sleeper(rig, sender), sender.destination(receiver.address)
    assert not sender.send_small(destination, bytes(8))
    sleeper.work()
    tried = sleeper.wakings

    def sent_on_waking():
        nonlocal tried
        woken, tried = sleeper.wakings > tried, sleeper.wakings
        return woken and sender.send_small(destination, bytes(8))

    rig.until(sleeper.then(sent_on_waking))
    rig.until(sleeper.then(lambda: receiver.frames))


def test_a_sleeper_serves_a_burst_of_rma_that_makes_no_completions(rig):
    initiator, target = rig.open(), rig.open()
    destination, results = rig.deliver(initiator, target), []
    region = target.register(memoryview(bytearray(MIB)), "rw")
    sleeper, local = Sleeper(rig, target), memoryview(bytearray(MIB))
    for start in [initiator.write] * 20 + [initiator.read] * 20:
        size = MIB if start == initiator.read else 16384
        assert start(destination, local[:size], region.key, region.base, results.append)
    rig.until(sleeper.then(lambda: len(results) == 40))
    assert not any(results)


def test_a_sleeper_wakes_when_a_full_connection_drains(rig):
    sender, receiver = rig.open(), rig.open()
    destination = rig.deliver(sender, receiver)
    with rig.neglecting(receiver):
        clog(rig, sender, destination)
        sleeper = Sleeper(rig, sender)
        assert sender.busy
    rig.until(sleeper.then(lambda: not sender.busy))


def test_an_idle_endpoint_stays_asleep(rig):
    sender, receiver = rig.open(), rig.open()
    rig.deliver(sender, receiver)
    sender.close()
    sleeper = Sleeper(rig, receiver)
    for _ in range(1000):
        sleeper.then(bool)()
    assert sleeper.wakings < 10


@pytest.mark.skipif(bool(GUEST_ADDRESS), reason="verbs has no TCP port")
def test_junk_and_silence_on_the_port_neither_block_nor_keep_awake(rig):
    sender, receiver = rig.open(), rig.open()
    host, port = receiver.where.split(":")
    sleeper = Sleeper(rig, receiver)
    for junk in b"", b"x", b"GET / HTTP/1.0\r\n\r\n", random.Random(3).randbytes(4096):
        for stays in True, False:
            stranger = rig.enter_context(socket.create_connection((host, int(port))))
            stranger.sendall(junk)
            if not stays:
                stranger.close()
            sleeper.work()
    destination = sender.destination(receiver.address)
    rig.until(sleeper.then(lambda: sender.send_small(destination, b"unharmed")))
    rig.until(sleeper.then(lambda: receiver.frames))
    assert receiver.frames == [b"unharmed"]


@pytest.mark.skipif(bool(GUEST_ADDRESS), reason="verbs has no TCP port")
def test_reopening_ends_connections_that_have_not_introduced_themselves(rig):
    """Left to the provider they outlive the endpoint, and their next event crashes it."""
    sender, receiver = rig.open(), rig.open()
    host, port = receiver.where.split(":")
    with socket.create_connection((host, int(port)), timeout=PATIENCE) as stranger:
        earlier = sender.destination(receiver.address)
        rig.until(lambda: sender.send_small(earlier, b"accepted"))  # and so is the stranger
        rig.until(lambda: receiver.frames)
        receiver.reopen()
        assert stranger.recv(1) == b""
    later = rig.open()
    destination = later.destination(receiver.address)
    rig.until(lambda: later.send_small(destination, b"unharmed"))
    rig.until(lambda: b"unharmed" in receiver.frames)
