# cython: overflowcheck=False, nonecheck=False
"""A client's reads and writes of its segment. It moves bytes, and decides nothing."""

cimport cython
from cpython.bytes cimport PyBytes_AsString
from libc.string cimport memcmp, memcpy

from rml.formats.copying cimport copy_part, fresh_bytes
from rml.ipc._native cimport (
    Record,
    bell_arm,
    bell_count,
    footprint,
    give_way,
    has_had_share,
    padded,
    ring_commit,
    ring_has_data,
    ring_peek,
    ring_pending,
    ring_read,
    ring_release,
    ring_reserve,
    spin_with,
)

from rml import limits
from rml.formats import records
from rml.ipc import segment

cdef extern from "Python.h":
    const char *PyUnicode_AsUTF8AndSize(text, Py_ssize_t *size) except NULL

cdef extern from "<sched.h>":
    int sched_getcpu()

cdef enum:
    LONGEST_RUN = 0xFFFF
    COPIED_IN_A_TURN = 1 << 20

cdef int RUN = segment.RUN, HUNGRY = segment.HUNGRY, STOPPING = segment.STOPPING
cdef int TAKE_BACKS = segment.TAKE_BACKS, POLLS_ON = segment.POLLS_ON
cdef uint32_t AFTER_GAP = records.AFTER_GAP, TAKEN = records.TAKEN


cdef Buffer held(memory):
    cdef Buffer buffer = Buffer()
    buffer.hold_writable(memory)
    return buffer


cdef bint has_news(void *port) noexcept nogil:
    return (<Port>port).has_news()


cdef void copy_in_turns(char *message, size_t at, const char *source, size_t size) noexcept nogil:
    """A daemon that shares our core has the next message to bring meanwhile."""
    while size > COPIED_IN_A_TURN:
        copy_part(message + at, source, COPIED_IN_A_TURN, at, NULL)
        at, source, size = at + COPIED_IN_A_TURN, source + COPIED_IN_A_TURN, size - COPIED_IN_A_TURN
        give_way()
    copy_part(message + at, source, size, at, NULL)


@cython.final
cdef class Port:
    def __init__(self, shared, NoteWriter notes not None):
        self._outbound, self._mail = shared.outbound, shared.mail
        self._notices, self._taken = shared.notices, shared.taken
        self._bell = shared.own_bell
        self._notes, self._owed_notes = notes, notes.backlog
        self._word_memory = held(shared.words)
        self._words = <uint64_t *>self._word_memory.start
        self._stopping = self._words + STOPPING
        self._staging, self._arena = shared.staging, shared.arena
        self.payload = Buffer()
        self.source, self.own_core = "", limits.OWN_CORE

    cdef uint64_t word_after_writing(self, int index) noexcept:
        """Either this sees the daemon's change, or the daemon then sees what we have written."""
        fence()
        return self.word(index)

    cdef void count_take_back(self) noexcept:
        """From here on the daemon trusts no copy that it makes from our regions, until it knows."""
        self.set_word(TAKE_BACKS, self.word(TAKE_BACKS) + 1)
        fence()

    cdef bint owes_notes(self) except -1:
        """Nothing may pass those that found no room in the outbound ring."""
        return len(self._owed_notes) > 0

    cdef uint64_t notices_waiting(self) noexcept:
        return ring_pending(self._notices)

    cdef bytes notice(self):
        """The next record of them, or None."""
        cdef Record record
        return ring_read(self._notices, &record)

    cdef bint is_quiet(self) except -1:
        """The daemon is there, has said nothing, and has all of our notes."""
        return not (ring_has_data(self._notices) or self.hung_up() or len(self._owed_notes))

    # Sending. False means that the ring has no room.

    cpdef bint put(self, uint32_t route, uint64_t tag, Buffer data) except -1:
        cdef char *place = ring_reserve(self._outbound, Record(data.size, route, tag))
        if place == NULL:
            return False
        data.read(place, data.size, &self._outbound.crossing)
        ring_commit(self._outbound, data.size)
        self.bytes_sent += footprint(data.size)
        return True

    cdef int stage(self, Py_ssize_t offset, Buffer data, Py_ssize_t size) except -1:
        data.read(self._staging.start + offset, size, &self._to_staging)
        self.bytes_sent += size
        return 0

    cdef bint tell_now(self, uint64_t command, size_t count, uint64_t a, uint64_t b, uint64_t c,
                       uint64_t d) except -1:
        """Writes a command of `count` words."""
        cdef uint64_t[4] words = [a, b, c, d]
        return self._notes.put(command, words, 8 * count)

    # Receiving.

    cpdef bint peek(self) except -1:
        """Shows the next message in the fields. Its payload lies in the ring until `skip`."""
        cdef Record record
        if self._next == NULL and not self._open_batch():
            return False
        cdef uint64_t left = self._end - self._next
        if left >= sizeof(Record):
            memcpy(&record, self._next, sizeof(Record))
        if left < sizeof(Record) or footprint(record.size) > left:
            raise ValueError("corrupt ring: a message is longer than its batch")
        self.tag, self.missed = record.tag, record.channel if self.kind & AFTER_GAP else 0
        self.payload.start, self.payload.size = <char *>self._next + sizeof(Record), record.size
        return True

    cdef int _open_batch(self) except -1:
        cdef Record batch
        cdef char *payload
        cdef Py_ssize_t length
        if not ring_peek(self._mail, &batch, &payload):
            return False
        cdef uint32_t size = batch.channel >> 8
        if padded(size) >= batch.size:
            raise ValueError("corrupt ring: a batch holds no message")
        if size != self._label_size or (size and memcmp(self._label, payload, size)):
            self.source = payload[:size].decode("ascii")
            self._label = PyUnicode_AsUTF8AndSize(self.source, &length)
            self._label_size = length
        self.kind, self.number, self._batch_size = batch.channel & 0xFF, batch.tag, batch.size
        self._next, self._end = payload + padded(size), payload + batch.size
        return True

    cpdef void skip(self) noexcept:
        self.number += 1
        self._next += footprint(self.payload.size)
        if self._next == self._end:
            self._next = NULL
            self._mail.position += footprint(self._batch_size)
            ring_release(self._mail)

    cpdef uint64_t described_size(self, bytes description) except? 0:
        """A description is 64-bit words: the message's size, then each extent's offset and size."""
        cdef uint64_t size
        if len(description) % 16 != 8:
            raise ValueError("corrupt ring: a large message has no description")
        memcpy(&size, <const char *>description, 8)
        return size

    cdef in_place(self, bytes description):
        """A view of a large message in the arena, or None unless it is in one piece."""
        cdef uint64_t[3] words
        if len(description) != sizeof(words):
            return None
        memcpy(words, <const char *>description, sizeof(words))
        return self._arena.part(words[1], words[0]) if words[0] == words[2] else None

    cpdef bytes gather(self, bytes description, Buffer into):
        """Copies a large message out of the arena: to `into`, or else to the bytes it returns."""
        cdef uint64_t size = self.described_size(description), room = self._arena.size, filled = 0
        cdef uint64_t[2] extent
        if size > room or (into is not None and size > <uint64_t>into.size):
            raise ValueError("corrupt ring: a large message has no such size")
        cdef const char *words = description
        cdef Py_ssize_t at, length = len(description)
        for at in range(8, length, 16):
            memcpy(extent, words + at, 16)
            if extent[0] > room or extent[1] > room - extent[0]:
                raise ValueError("corrupt ring: a large message lies outside the arena")
            self._arena.reach(extent[0] + extent[1])
        cdef bytes data = fresh_bytes(size) if into is None else None
        cdef char *target = PyBytes_AsString(data) if into is None else into.start
        with nogil:
            for at in range(8, length, 16):
                memcpy(extent, words + at, 16)
                if extent[1] > size - filled:
                    break
                if target:
                    copy_in_turns(target, filled, self._arena.start + extent[0], extent[1])
                else:
                    into.scatter(filled, self._arena.start + extent[0], extent[1])
                filled += extent[1]
            fence()  # what is read from here on tells whether the pages were ours throughout
        if filled != size:
            raise ValueError("corrupt ring: a large message lacks pieces")
        if into is not None:
            into.settle()
        return data

    cpdef bint take(self, uint64_t number) noexcept:
        """Marks a message as received, in one store that survives the client's death.

        False if the daemon has yet to read too many earlier marks."""
        cdef uint64_t count = self._run & LONGEST_RUN
        if 0 < count < LONGEST_RUN and (self._run >> 16) + count == number:
            self._run += 1
        elif count and not self.mark(TAKEN, self._run):
            return False
        else:
            self._run = number << 16 | 1
        self.set_word(RUN, self._run)
        self.set_word(HUNGRY, 0)
        return True

    cdef bint mark(self, uint32_t channel, uint64_t number) noexcept:
        """Writes to the taken ring."""
        if ring_reserve(self._taken, Record(0, channel, number)) == NULL:
            return False
        ring_commit(self._taken, 0)
        self.runs += 1
        return True

    # Hearing from the daemon.

    cdef bint hung_up(self) noexcept:
        """It asks the kernel once for each tick of the kernel's clock."""
        if self.daemon_stops():
            return True
        cdef int64_t tick = kernel_tick()
        if tick != self._checked_at and has_hung_up(self._bell.fd):
            return True
        self._checked_at = tick
        return False

    cdef bint read_doorbells(self) noexcept:
        """False if the daemon has gone."""
        return read_doorbells(self._bell.fd)

    cdef uint64_t rings(self) noexcept:
        return bell_count(self._bell)

    cdef bint arm(self, uint64_t seen) noexcept:
        return bell_arm(self._bell, seen)

    cdef void disarm(self) noexcept:
        bell_disarm(self._bell)

    cdef void expect(self, uint64_t seen, bint for_mail) noexcept:
        self._seen, self._for_mail = seen, for_mail

    cdef bint has_news(self) noexcept nogil:
        """Mail shows a little sooner in its ring than on the bell."""
        if self._for_mail and ring_has_data(self._mail):
            return True
        return bell_count(self._bell) != self._seen

    cdef bint spin(self, uint64_t seen, bint for_mail, double window, double limit) noexcept:
        """Polls until the bell rings."""
        self.expect(seen, for_mail)
        return self.spin_until(&self._habits, has_news, <void *>self, window, limit)

    cdef bint has_own_core(self) noexcept:
        return has_had_share(self.own_core)

    cdef bint spin_openly(self, uint64_t seen, bint for_mail, double window, double limit,
                          bint offers) noexcept:
        """Likewise, and shows the daemon on which core. It `offers` one that has nothing better to do."""
        self.set_word(POLLS_ON, 2 * sched_getcpu() + 1 + offers)
        cdef bint news = self.spin(seen, for_mail, window, limit)
        self.set_word(POLLS_ON, 0)
        return news

    cdef bint spin_until(self, Habits *habits, Ready ready, void *argument, double window,
                         double limit) noexcept:
        """All of a client's polling, which so has one account of overtime and rests."""
        cdef bint news
        with nogil:
            news = spin_with(habits, ready, argument, window, limit)
        return news
