# cython: nonecheck=False, overflowcheck=False
"""What a channel needs of the way between its ends: frames, in order. It decides nothing."""

cimport cython
from libc.string cimport memcpy

from rml.formats import channel_frames

cdef enum:
    FIELDS = 16  # two words

cdef uint32_t BEGIN = channel_frames.BEGIN


cdef class Polled:
    cdef bint news(self) noexcept nogil:
        return False

    cdef bint arm(self) except -1:
        """Asks to be woken. False if there is news already."""
        return True

    cdef bint woken(self) except -1:
        """Its descriptor is readable. False if that is for good."""
        return True

    cdef refresh(self):
        """Before the news is dealt with."""


cdef class Wire(Polled):
    def __cinit__(self):
        self.payload = Buffer()
        self._debts = []

    # What kinds of wires differ in.

    cdef char *reserve(self, Record record, bint urgent) except? NULL:
        """Where the payload goes, if there is room. Some is kept for `urgent` frames."""
        raise NotImplementedError

    cdef int commit(self, size_t size) except -1:
        raise NotImplementedError

    cdef bint peek(self) except -1:
        """Shows the next frame in `kind`, `word` and `payload`, until `skip`."""
        raise NotImplementedError

    cdef skip(self):
        raise NotImplementedError

    cdef bint put_piece(self, uint32_t kind, uint64_t word, Buffer data, Py_ssize_t size) except -1:
        """It may go on reading `data` for as long as `lent` is not zero."""
        return self.put(kind, word, data, size)

    cdef bint recall(self) except -1:
        """Has the latest piece arrive as `recalled`. False if all of it has been read."""
        return False

    cdef uint64_t offer(self, uint64_t number, Buffer data) noexcept:
        """The address from which the other end may copy a message for itself; or zero."""
        return 0

    cdef bint retract(self, uint64_t number) noexcept:
        """False if it has copied it."""
        return True

    cdef bint copy(self, uint64_t number, uint64_t address, Buffer into, size_t size) noexcept:
        """False if the offer was retracted, the memory cannot be read, or `into` is in pieces."""
        return False

    cpdef greet(self):
        """Puts the first frame."""
        raise NotImplementedError

    cpdef uint64_t greeted(self) except? 0:
        """The answer to the other end's, which is being shown."""
        return 0

    cpdef agreed(self, uint64_t answer):
        """Its answer to ours."""

    def on_socket(self, uint64_t port):
        """False if it has no sockets."""
        return False

    def arrived(self):
        """Whether all frames are known to be on the other end's node."""
        return self.immediate

    def starved(self):
        """Something is awaited, and nothing has come for a while."""

    def release(self, bint cleanly):
        raise NotImplementedError

    # Writing. False means that there is no room.

    @cython.final
    cdef char *_place(self, Record record) except? NULL:
        return self.reserve(record, False) if self._is_clear() else NULL

    @cython.final
    cdef bint _is_clear(self) except -1:
        """No message passes a debt, which may take back an earlier one."""
        if len(self._debts):
            self.pay_debts()
        return not (self.mute or len(self._debts))

    @cython.final
    cdef size_t _fields_of(self, uint32_t kind) noexcept:
        """Their bytes, in a frame that has a piece."""
        return FIELDS if kind == BEGIN else 0

    @cython.final
    cdef void _put_size(self, char *place, size_t fields, Buffer data) noexcept:
        cdef uint64_t[2] words = [data.size, 0]
        memcpy(place, words, fields)

    @cython.final
    cdef bint put(self, uint32_t kind, uint64_t word, Buffer data, Py_ssize_t size) except -1:
        """With the next bytes of `data`."""
        cdef size_t fields = self._fields_of(kind)
        cdef char *place = self._place(Record(fields + size, kind, word))
        if place == NULL:
            return False
        if fields:
            self._put_size(place, fields, data)
        if size:
            data.read(place + fields, size, self._crossing)
        self.commit(fields + size)
        return True

    @cython.final
    cdef bint put_words(self, uint32_t kind, uint64_t word, uint64_t a, uint64_t b) except -1:
        cdef uint64_t[2] words = [a, b]
        cdef char *place = self._place(Record(FIELDS, kind, word))
        if place == NULL:
            return False
        memcpy(place, words, FIELDS)
        self.commit(FIELDS)
        return True

    @cython.final
    cdef uint64_t field(self, int index) except? 0:
        """One of those two words, in the frame that is being shown."""
        cdef uint64_t word
        if self.payload.size < FIELDS:
            raise ValueError("a frame lacks its fields")
        memcpy(&word, self.payload.start + 8 * index, 8)
        return word

    @cython.final
    cdef Buffer beyond_fields(self):
        """The payload from there on. The frame has to be skipped next."""
        self.payload.start += <size_t>FIELDS
        self.payload.size -= FIELDS
        return self.payload

    @cython.final
    cdef tell(self, uint32_t kind, uint64_t word):
        """A frame that is only its word. It waits here if there is no room."""
        if not self.mute and (len(self._debts) or not self._put_word(kind, word)):
            self._debts.append((kind, word))

    @cython.final
    cdef pay_debts(self):
        cdef Py_ssize_t paid = 0
        while paid < len(self._debts) and not self.mute:
            kind, word = self._debts[paid]
            if not self._put_word(kind, word):
                break
            paid += 1
        if paid:
            del self._debts[:paid]

    @cython.final
    cdef bint _put_word(self, uint32_t kind, uint64_t word) except -1:
        if self.reserve(Record(0, kind, word), True) == NULL:
            return False
        self.commit(0)
        return True
