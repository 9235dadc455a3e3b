# cython: nonecheck=False, overflowcheck=False
"""The wire within a node: a ring each way, and a socket by which either end wakes the other.

A large message is copied once, by its receiver, if the kernel lets it read the sender's memory.
Each such offer has a cell. Whoever clears that first has decided: the receiver, after copying, that
the message counts; or the sender, before it uses its buffer again, that it does not.
"""

cimport cython
from libc.stdint cimport uint32_t, uint64_t
from posix.uio cimport iovec
from posix.unistd cimport getpid

from rml.client.channels.poller cimport Poller
from rml.client.channels.wire cimport Wire
from rml.client.core.arguments cimport Buffer
from rml.client.core.port cimport clear_word, load_word, read_doorbells, store_word
from rml.ipc._native cimport (
    Bell,
    Record,
    Ring,
    ask_for_room,
    bell_arm,
    bell_count,
    footprint,
    ring_commit,
    ring_has_data,
    ring_peek,
    ring_release,
    ring_reserve,
)

from os import urandom

from rml import limits
from rml.formats import channel_frames
from rml.ipc import _native

cdef extern from "<sys/uio.h>" nogil:
    ssize_t process_vm_readv(int process, const iovec *local, unsigned long local_count,
                             const iovec *remote, unsigned long remote_count, unsigned long flags)

cdef enum:
    BELL = 128
    CURSORS = 256
    URGENT_ROOM = 4096
    LONGEST_READ = 1 << 30

cdef uint32_t HELLO = channel_frames.HELLO
cdef uint64_t CELLS = limits.CHANNEL_OFFERS
HALF = BELL + 8 * CELLS + CURSORS + limits.CHANNEL_RING  # what one end writes to
SIZE = 2 * HALF


@cython.final
cdef class MemoryWire(Wire):
    cdef Poller _poller
    cdef object _socket
    cdef Ring _outbound, _inbound
    cdef Bell _bell
    cdef Buffer _memory
    cdef uint64_t *_own_cells
    cdef uint64_t *_their_cells
    cdef uint64_t _seen, _shown
    # A word that only this process has at that address, so that no other is read by mistake.
    cdef uint64_t _mark, _their_mark, _their_mark_at
    cdef int _their_process
    cdef bint _may_copy

    def __init__(self, Poller poller, socket, mapping, bint hosts, bint single_copy):
        memory, fd = memoryview(mapping), socket.fileno()
        own, theirs = (memory[:HALF], memory[HALF:]) if hosts else (memory[HALF:], memory[:HALF])
        self._bell, their_bell = _native.Bell(theirs[:BELL], fd), _native.Bell(own[:BELL], fd)
        self._outbound = _native.Ring(own[BELL + 8 * CELLS :], their_bell)
        self._inbound = _native.Ring(theirs[BELL + 8 * CELLS :], their_bell)
        self._crossing = &self._outbound.crossing
        self._memory = Buffer()
        self._memory.hold_writable(memory)
        self._own_cells = <uint64_t *>(self._memory.start + <size_t>(BELL if hosts else HALF + BELL))
        self._their_cells = <uint64_t *>(self._memory.start + <size_t>(HALF + BELL if hosts else BELL))
        self._mark, self._may_copy = int.from_bytes(urandom(8), "little") | 1, single_copy
        self.piece, self.immediate = limits.CHANNEL_RING_PIECE, True
        self._poller, self._socket = poller, socket
        poller.listen(fd, self, False)

    def release(self, bint cleanly):
        self._poller.forget(self._socket.fileno())
        self._poller.drop(self)
        self.forked()

    def forked(self):
        """Lets go of everything, and writes nothing that the other end could see."""
        self.mute, self._mark, self._crossing = True, 0, NULL
        self._outbound = self._inbound = self._bell = self._memory = self.owner = None
        self._socket.close()

    # Frames.

    cdef char *reserve(self, Record record, bint urgent) except? NULL:
        # Twice, for the filler that it may need at the end of the ring.
        if urgent or ask_for_room(self._outbound, 2 * footprint(record.size) + URGENT_ROOM):
            return ring_reserve(self._outbound, record)
        return NULL

    cdef int commit(self, size_t size) except -1:
        ring_commit(self._outbound, size)
        self.sent = self.departed = self.sent + 1
        return 0

    cdef bint peek(self) except -1:
        cdef Record record
        if not ring_peek(self._inbound, &record, &self.payload.start):
            return False
        self.kind, self.word, self.payload.size = record.channel, record.tag, record.size
        self._shown = footprint(record.size)
        return True

    cdef skip(self):
        self._inbound.position += self._shown
        ring_release(self._inbound)

    # Waiting.

    cdef refresh(self):
        self._seen = bell_count(self._bell)

    cdef bint news(self) noexcept nogil:
        return ring_has_data(self._inbound) or bell_count(self._bell) != self._seen

    cdef bint arm(self) except -1:
        return bell_arm(self._bell, self._seen) and not ring_has_data(self._inbound)

    cdef bint woken(self) except -1:
        self._poller.heat(self)
        return read_doorbells(self._bell.fd)

    # The single copy.

    cpdef greet(self):
        self.put_words(HELLO, self._mark, getpid(), <uint64_t>&self._mark)

    cpdef uint64_t greeted(self) except? 0:
        self._their_mark, self._their_mark_at = self.word, self.field(1)
        self._their_process = <int>self.field(0)
        self._may_copy = self._may_copy and self._read(NULL, 0, 0)
        return self._may_copy

    cpdef agreed(self, uint64_t answer):
        self.single_copy = self._may_copy and answer != 0

    cdef uint64_t offer(self, uint64_t number, Buffer data) noexcept:
        cdef uint64_t *cell = self._own_cells + number % CELLS
        if not self.single_copy or data.start == NULL or load_word(cell):
            return 0
        store_word(cell, number)
        return <uint64_t>data.start

    cdef bint retract(self, uint64_t number) noexcept:
        return clear_word(self._own_cells + number % CELLS, number)

    cdef bint copy(self, uint64_t number, uint64_t address, Buffer into, size_t size) noexcept:
        cdef uint64_t *cell = self._their_cells + number % CELLS
        cdef size_t done = 0, step
        cdef bint whole = self.single_copy and into.start != NULL and load_word(cell) == number
        with nogil:
            while whole and done < size:
                step = min(size - done, <size_t>LONGEST_READ)
                whole = self._read(into.start + done, address + done, step)
                done += step
        return whole and clear_word(cell, number)

    cdef bint _read(self, char *target, uint64_t address, size_t size) noexcept nogil:
        cdef uint64_t mark = 0
        cdef iovec[2] local, remote
        local[0].iov_base, remote[0].iov_base = &mark, <void *>self._their_mark_at
        local[1].iov_base, remote[1].iov_base = target, <void *>address
        local[0].iov_len = remote[0].iov_len = 8
        local[1].iov_len = remote[1].iov_len = size
        cdef ssize_t count = process_vm_readv(self._their_process, local, 2, remote, 2, 0)
        return count == <ssize_t>size + 8 and mark == self._their_mark
