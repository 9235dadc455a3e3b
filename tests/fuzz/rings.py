"""The readers of rings, while the other side scribbles on the shared memory.

A reader may raise ValueError. It may not touch other memory, or return more than a ring holds.
"""

import contextlib
import ctypes
import socket
from types import SimpleNamespace

from rml.client.core.arguments import Buffer
from rml.client.core.port import Port
from rml.formats import batches, records
from rml.ipc import segment
from rml.ipc._native import Bell, Ring
from rml.ipc.area import Area
from rml.ipc.notes import NoteWriter

from .choices import Choices

CURSORS, CAPACITY = 256, 512
_WORDS = [0, 8, 16, 24, CAPACITY - 8, CAPACITY, CAPACITY + 8, 2**31, 2**32 - 1, 2**64 - 8]
_libc = ctypes.CDLL(None)


def _allocate(size):
    """From the C heap, where the sanitizer guards both ends."""
    pointer = ctypes.c_void_p()
    assert not _libc.posix_memalign(ctypes.byref(pointer), 64, ctypes.c_size_t(size))
    return memoryview((ctypes.c_char * size).from_address(pointer.value)).cast("B")


_RINGS = [_allocate(CURSORS + CAPACITY) for _ in range(4)]
_BELL, _MARKS = _allocate(128), _allocate(96)
with open(segment.create("rml:fuzz", 512), "rb") as _file:
    _AREA = Area([segment.map_sealed(_file.fileno(), 1)], 512, 512)
_SOCKETS = socket.socketpair()


def fuzz(data):
    choose = Choices(data)
    for memory in (*_RINGS, _BELL, _MARKS):
        memory[:] = bytes(len(memory))
    bell = Bell(_BELL, _SOCKETS[0].fileno())
    outbound, mail, notices, taken = (Ring(memory, bell) for memory in _RINGS)
    areas = {"words": _MARKS, "staging": _AREA, "arena": _AREA, "own_bell": bell}
    shared = SimpleNamespace(outbound=outbound, mail=mail, notices=notices, taken=taken, **areas)
    port = Port(shared, NoteWriter(outbound))
    daemon_outbound, daemon_mail, _, daemon_taken = (Ring(memory, bell) for memory in _RINGS)

    def scribble():
        memory = choose.of(_RINGS)
        at = choose.of([0, 64, 128, *[CURSORS + 4 * (choose.number() % (CAPACITY // 4))] * 5])
        word = choose.of(_WORDS).to_bytes(8, "little") if choose.number() % 2 else choose.bytes(8)
        size = min(choose.of([1, 4, 8]), len(memory) - at)
        memory[at : at + size] = word[:size]

    def show():
        channel, label = records.label(choose.of(["a/x", "b/longer-name"]), choose.number() % 2)
        batch = [records.encode(tag, bytes(choose.number() % 40)) for tag in range(3)]
        daemon_mail.write(channel, choose.number(), label, b"".join(batch))

    def send():
        data = Buffer()
        data.hold(bytes(choose.number() % 128))
        port.put(choose.number() % 4, 1, data)

    def drain():
        for channel, count, batch in daemon_outbound.drain(choose.number(2) % (2 * CAPACITY)):
            assert len(batch) <= CAPACITY
            assert not channel or len(batches.tags(batch)) == count

    def read():
        record = choose.of([daemon_outbound, daemon_taken, notices]).read()
        assert record is None or len(record[2]) < CAPACITY

    def receive():
        if port.peek():
            data = port.payload.copy(port.payload.size)
            port.skip()
            assert len(data) < CAPACITY and len(port.gather(data, None)) <= _AREA.size

    def take():
        port.take(choose.number())

    while choose:
        with contextlib.suppress(ValueError):
            choose.of([scribble, show, send, drain, read, receive, take])()
