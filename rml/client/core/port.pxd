cimport cython
from libc.stdint cimport int64_t, uint32_t, uint64_t

from rml.client.core.arguments cimport Buffer
from rml.formats.copying cimport Crossing
from rml.ipc._native cimport Bell, Habits, Ready, Ring
from rml.ipc.area cimport Area
from rml.ipc.notes cimport NoteWriter

cdef extern from "words.h" nogil:
    uint64_t load_word(uint64_t *word)
    void store_word(uint64_t *word, uint64_t value)
    bint clear_word(uint64_t *word, uint64_t expected)
    void fence()
    void bell_disarm(Bell bell)
    int64_t kernel_tick()
    bint has_hung_up(int socket)
    bint read_doorbells(int socket)


@cython.final
cdef class Port:
    cdef Ring _outbound, _mail, _notices, _taken
    cdef Bell _bell
    cdef Habits _habits
    cdef NoteWriter _notes
    cdef object _owed_notes
    cdef Buffer _word_memory
    cdef Area _staging, _arena
    cdef Crossing _to_staging
    cdef uint64_t *_words
    cdef uint64_t *_stopping
    cdef uint64_t _run, _seen
    cdef int64_t _checked_at
    cdef bint _for_mail
    cdef const char *_next
    cdef const char *_end
    cdef const char *_label
    cdef uint32_t _batch_size, _label_size
    cdef public double own_core
    cdef readonly str source
    cdef readonly Buffer payload
    cdef readonly uint64_t number, tag, runs, bytes_sent
    cdef readonly uint32_t kind, missed

    cdef inline uint64_t word(self, int index) noexcept:
        return load_word(self._words + index)

    cdef inline void set_word(self, int index, uint64_t value) noexcept:
        store_word(self._words + index, value)

    cdef inline bint daemon_stops(self) noexcept:
        """What is written after this turns true may never be read."""
        return load_word(self._stopping) != 0

    cdef uint64_t word_after_writing(self, int index) noexcept
    cdef void count_take_back(self) noexcept
    cdef bint owes_notes(self) except -1
    cdef uint64_t notices_waiting(self) noexcept
    cdef bytes notice(self)
    cdef bint is_quiet(self) except -1

    cpdef bint put(self, uint32_t route, uint64_t tag, Buffer data) except -1
    cdef int stage(self, Py_ssize_t offset, Buffer data, Py_ssize_t size) except -1
    cdef bint tell_now(self, uint64_t command, size_t count, uint64_t a, uint64_t b, uint64_t c,
                       uint64_t d) except -1

    cpdef bint peek(self) except -1
    cdef int _open_batch(self) except -1
    cpdef void skip(self) noexcept
    cpdef uint64_t described_size(self, bytes description) except? 0
    cdef in_place(self, bytes description)
    cpdef bytes gather(self, bytes description, Buffer into)
    cpdef bint take(self, uint64_t number) noexcept
    cdef bint mark(self, uint32_t channel, uint64_t number) noexcept

    cdef bint hung_up(self) noexcept
    cdef bint read_doorbells(self) noexcept
    cdef uint64_t rings(self) noexcept
    cdef bint arm(self, uint64_t seen) noexcept
    cdef void disarm(self) noexcept
    cdef void expect(self, uint64_t seen, bint for_mail) noexcept
    cdef bint has_news(self) noexcept nogil
    cdef bint spin(self, uint64_t seen, bint for_mail, double window, double limit) noexcept
    cdef bint has_own_core(self) noexcept
    cdef bint spin_openly(self, uint64_t seen, bint for_mail, double window, double limit,
                          bint offers) noexcept
    cdef bint spin_until(self, Habits *habits, Ready ready, void *argument, double window,
                         double limit) noexcept
