"""One conformance suite for frames and RMA, on every provider."""

import ctypes
import mmap
import random
import subprocess
import sys

import pytest

import rml.errors
from rml import limits
from rml.limits import MAX_FRAME, MIB, SMALL_FRAME
from rml.providers.memory import Registrar
from rml.providers.pyfabric import library
from tests.support import ROOT
from tests.support.fabric_rig import (
    ALL_PROVIDERS,
    DEFAULT_PROVIDERS,
    GUEST_ADDRESS,
    Rig,
    number_of,
    numbered_frame,
)

on_defaults = pytest.mark.parametrize("provider", DEFAULT_PROVIDERS)
on_all = pytest.mark.parametrize("provider", ALL_PROVIDERS)


@pytest.fixture
def rig(provider):
    with Rig(provider) as rig:
        yield rig


def counters(endpoint):
    return endpoint.describe()["counters"]


@on_all
def test_frames_of_every_size_arrive_whole_through_reused_buffers(rig):
    sender, receiver = rig.open(), rig.open(receive_buffers=4)
    destination = rig.deliver(sender, receiver)
    choice = random.Random(1).choice
    edges = [8, 64, SMALL_FRAME, SMALL_FRAME + 8, 16384, 16392, 131072, MAX_FRAME - 8, MAX_FRAME]
    sizes = edges + [choice(edges) for _ in range(120)]
    for number, size in enumerate(sizes):
        frame = numbered_frame(number, size)
        if size <= SMALL_FRAME:
            rig.until(lambda frame=frame: sender.send_small(destination, frame))
        else:
            parts = [frame[:24], memoryview(frame)[24:]]
            rig.until(lambda parts=parts: sender.send(0, destination, b"".join(parts)))
        rig.until(lambda number=number: len(receiver.frames) > number - 6)  # the link's window
    rig.until(lambda: len(receiver.frames) == len(sizes) and not sender.busy)
    assert sorted((number_of(f), len(f)) for f in receiver.frames) == list(enumerate(sizes))
    assert counters(receiver)["receive_buffers_posted"] > 8
    assert counters(receiver)["errors"] == counters(sender)["errors"] == 0
    assert counters(sender)["address_insertions"] == 1


@on_all
def test_a_buffer_is_not_reposted_while_its_last_frame_is_in_use(rig):
    sender, receiver = rig.open(), rig.open(receive_buffers=4)
    destination = rig.deliver(sender, receiver)
    seen = []

    def dawdle(frame):
        if frame[:8] == b"greeting":
            return
        posted = counters(receiver)["receive_buffers_posted"]
        for _ in range(20):
            if sender.poll():
                sender.dispatch()
        seen.append(number_of(bytes(frame)))
        assert counters(receiver)["receive_buffers_posted"] == posted

    receiver.on_frame = dawdle
    for number in range(30):
        rig.until(lambda number=number: sender.send(0, destination, numbered_frame(number)))
        rig.until(lambda number=number: len(seen) > number - 6)
    rig.until(lambda: len(seen) == 30)
    assert sorted(seen) == list(range(30))


@on_defaults
def test_a_refused_send_goes_once_the_queue_is_drained(rig):
    sender, receiver = rig.open(), rig.open()
    destination = rig.deliver(sender, receiver)
    rig.until(lambda: not sender.busy)
    accepted = [sender.send_small(destination, b"12345678") for _ in range(100)]
    assert sum(accepted) == limits.SMALL_BUFFERS_PER_PEER
    assert [sender.send(1, destination, bytes(2048)) for _ in range(3)] == [True, True, False]
    assert not sender.slot_ready(1) and sender.slot_idle(0)
    rig.until(lambda: not sender.busy)
    assert sender.slot_idle(1) and sender.send_small(destination, b"12345678")
    rig.until(lambda: len(receiver.frames) == sum(accepted) + 3)
    assert destination.last_error is None


@on_all
def test_the_hook_works_from_c_and_reports_until_dispatch(rig):
    sender, receiver = rig.open(), rig.open()
    destination = sender.destination(receiver.address)
    rig.until(lambda: sender.send_small(destination, b"connect!"))
    rig.until(lambda: receiver.frames)
    function, argument = receiver.poll_hook
    hook = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(function)
    with rig.neglecting(receiver):
        assert sender.send_small(destination, b"by hook!")
        rig.until(lambda: hook(argument))
    assert hook(argument) and not receiver.arm()
    receiver.dispatch()
    assert receiver.frames == [b"connect!", b"by hook!"]
    receiver.close()
    assert not hook(argument)


@on_defaults
def test_a_callback_that_raises_loses_and_repeats_no_other_frame(rig):
    sender, receiver = rig.open(), rig.open()
    destination = rig.deliver(sender, receiver)
    seen = []

    def fussy(frame):
        if frame[:8] == b"greeting":
            return
        seen.append(number_of(bytes(frame)))
        if seen[-1] == 1:
            raise KeyError

    receiver.on_frame = fussy
    rig.until(lambda: not sender.busy)
    for number in range(4):
        assert sender.send_small(destination, numbered_frame(number, 8))
    with pytest.raises(KeyError):
        rig.until(lambda: len(seen) == 4)
    rig.until(lambda: len(seen) >= 4)
    assert seen == [0, 1, 2, 3]


@on_defaults
def test_wrong_arguments_never_reach_the_provider(rig):
    endpoint = rig.open()
    itself = endpoint.destination(endpoint.address)
    with pytest.raises(ValueError, match="at most"):
        endpoint.send_small(itself, bytes(SMALL_FRAME + 8))
    with pytest.raises(ValueError, match="longer than"):
        endpoint.send(0, itself, bytes(MAX_FRAME + 8))
    with pytest.raises(ValueError, match="read-only"):
        endpoint.read(itself, memoryview(bytes(8)), 1, 0, print)
    with pytest.raises(ValueError, match="read-only"):
        endpoint.register(memoryview(bytes(8)), "w")
    with pytest.raises(rml.errors.Error, match="not an address"):
        endpoint.destination(b"abc")
    assert not endpoint.busy


@on_defaults
def test_many_senders_that_overrun_the_posted_space_are_all_served(rig):
    receiver = rig.open(receive_buffers=4)
    senders = [rig.open(receive_buffers=4) for _ in range(24)]
    destinations = [rig.deliver(sender, receiver) for sender in senders]
    for sender in senders:
        receiver.destination(sender.address)
    for _ in range(2):
        receiver.frames.clear()
        # Half as much again as the buffers take, all at once, and nothing more to shake it loose.
        for number, sender in enumerate(senders):
            assert sender.send(0, destinations[number], numbered_frame(number))
        rig.until(lambda: len(receiver.frames) == len(senders), maintain=True)
        assert sorted(map(number_of, receiver.frames)) == list(range(len(senders)))
        rig.until(lambda: not any(sender.busy for sender in senders))
    assert counters(receiver)["reopens"] == 0


@on_all
def test_rma_moves_exactly_the_bytes_named(rig):
    initiator, target = rig.open(), rig.open()
    destination = rig.deliver(initiator, target)
    memory, data = bytearray(MIB + 16), random.Random(2).randbytes(MIB - 3)
    with target.register(memoryview(memory), "rw") as region:
        place = destination, memoryview(data), region.key, region.base + 5
        assert rig.transfer(initiator.write, *place) is None
        assert memory == bytes(5) + data + bytes(14)
        copy = bytearray(len(data))
        place = destination, memoryview(copy), region.key, region.base + 5
        assert rig.transfer(initiator.read, *place) is None
    assert copy == data and not initiator.busy


@on_defaults
@pytest.mark.parametrize("fault", ["key", "withdrawn", "bounds", "write", "read"])
def test_rma_without_the_right_fails_and_touches_nothing(rig, fault):
    initiator, target = rig.open(), rig.open()
    destination = rig.deliver(initiator, target)
    memory, local = bytearray(b"t" * 8192), bytearray(b"i" * 4096)
    region = target.register(
        memoryview(memory)[:4096], {"write": "r", "read": "w"}.get(fault, "rw")
    )
    if fault == "withdrawn":
        region.close()
    key, address = region.key ^ (fault == "key"), region.base + (fault == "bounds")
    start = initiator.read if fault == "read" else initiator.write
    error = rig.transfer(start, destination, memoryview(local), key, address)
    assert error and rig.provider in error
    assert memory == b"t" * 8192 and local == b"i" * 4096
    rig.deliver(initiator, target)


# Root is exempt from the limit, and a process that has changed its user can no longer connect.
OVER_THE_LIMIT = """
import os, resource
from tests.support import fabric_rig
endpoint = fabric_rig.Rig("verbs").open()
resource.setrlimit(resource.RLIMIT_MEMLOCK, (65536, 65536))
os.seteuid(65534)
try:
    endpoint.register(memoryview(bytearray(1 << 20)), "rw")
except Exception as error:
    print(error)
"""


@pytest.mark.skipif(not GUEST_ADDRESS, reason="only verbs locks memory: see scripts/soft-roce")
def test_a_low_memlock_limit_is_named():
    command = [sys.executable, "-c", OVER_THE_LIMIT]
    said = subprocess.check_output(command, cwd=ROOT, text=True)
    assert "memlock limit is 64 KiB" in said and "ulimit -l" in said


@on_all
def test_rma_is_offered_only_with_secret_keys_or_trust(rig):
    endpoint = rig.open()
    keys = [endpoint.register(memoryview(bytearray(64)), "r").key for _ in range(8)]
    assert endpoint.rma == all(key >= 1 << 32 for key in keys), keys
    assert rig.open(trusted=(rig.provider,)).rma


@on_defaults
def test_memory_can_be_unmapped_as_soon_as_rml_is_done_with_it(rig):
    initiator, target = rig.open(), rig.open()
    destination = rig.deliver(initiator, target)
    here, there = mmap.mmap(-1, 4096), mmap.mmap(-1, 4096)
    region = target.register(memoryview(there), "r")
    rig.until(
        lambda: initiator.read(
            destination, memoryview(here), region.key, region.base, lambda _: here.close()
        )
    )
    for held in here, there:
        with pytest.raises(BufferError):
            held.close()
    rig.until(lambda: here.closed)
    region.close()
    there.close()


@on_defaults
def test_reopening_keeps_the_port_destinations_and_registrations(rig):
    first, second = rig.open(), rig.open()
    there, back = rig.deliver(first, second), rig.deliver(second, first)
    memory, address, results = bytearray(8), first.address, []
    region = first.register(memoryview(memory), "w")
    unanswered = second.register(memoryview(bytearray(8)), "r")
    local = memoryview(bytearray(8))
    assert first.read(there, local, unanswered.key, unanswered.base, results.append)

    first.reopen()
    assert len(results) == 1 and not first.busy and first.address == address
    assert rig.deliver(first, second) is there and rig.deliver(second, first) is back
    assert (
        rig.transfer(second.write, back, memoryview(b"reopened"), region.key, region.base) is None
    )
    assert memory == b"reopened" and len(results) == 1


@on_defaults
def test_regions_that_belong_to_an_endpoint_are_bound_again_on_reopening(rig, monkeypatch):
    """No provider at hand has FI_MR_ENDPOINT or FI_MR_LOCAL, so both are stood in for."""
    calls = []

    class Library:
        def __getattr__(self, name, real=library.lib):
            if name in ("fi_mr_bind", "fi_mr_enable"):
                return lambda region, *rest: calls.append((name, region)) or 0
            return getattr(real, name)

    class Binding(Registrar):
        def __init__(self, domain):
            super().__init__(domain)
            self.per_endpoint = self.registers_local = True

    initiator = rig.open()
    monkeypatch.setattr("rml.providers.memory.lib", Library())
    monkeypatch.setattr("rml.providers.endpoint.Registrar", Binding)
    owner, memory = rig.open(), bytearray(4)
    region = owner.register(memoryview(memory), "w")
    bound = len(calls)
    owner.reopen()
    assert len(calls) >= bound + 2 >= 4
    assert calls == [
        (name, raw) for _, raw in calls[::2] for name in ("fi_mr_bind", "fi_mr_enable")
    ]
    to_owner = rig.deliver(initiator, owner)
    place = region.key, region.base
    assert rig.transfer(initiator.write, to_owner, memoryview(b"data"), *place) is None
    assert memory == b"data"


@on_all
def test_a_forgotten_peer_can_be_met_again(rig):
    sender, first, second = rig.open(), rig.open(), rig.open()
    stale = rig.deliver(sender, first)
    rig.until(lambda: not sender.busy)
    sender.forget(first.address)
    assert not sender.maintain(0.0)
    rig.deliver(sender, second)  # it may get the freed place in the address vector
    assert not sender.send_small(stale, bytes(8)) and not sender.send(0, stale, bytes(8))
    assert "given up" in rig.transfer(sender.write, stale, memoryview(bytes(8)), 1, 0)
    assert rig.deliver(sender, first) is not stale
    assert not set(first.greetings) & set(second.greetings)
