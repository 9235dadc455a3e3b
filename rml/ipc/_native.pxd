# What native/ring.h and native/spin.h offer to the modules that Cython compiles.

from libc.stdint cimport int64_t, uint32_t, uint64_t

from rml.formats.copying cimport Crossing


cdef extern from "ring.h" nogil:
    ctypedef struct Record:
        uint32_t size
        uint32_t channel
        uint64_t tag

    ctypedef class rml.ipc._native.Bell [object Bell]:
        cdef uint64_t seen
        cdef int fd

    ctypedef class rml.ipc._native.Ring [object Ring]:
        cdef uint64_t capacity, position
        cdef Crossing crossing

    uint64_t padded(uint64_t size)
    uint64_t footprint(uint64_t size)
    void bell_ring(Bell bell)
    uint64_t bell_count(Bell bell)
    bint bell_arm(Bell bell, uint64_t seen)
    bint ring_has_data(Ring ring)
    uint64_t ring_pending(Ring ring)
    bint ask_for_room(Ring ring, uint64_t needed)
    char *ring_reserve(Ring ring, Record record)
    void ring_commit(Ring ring, uint64_t size)
    int ring_peek(Ring ring, Record *record, char **payload) except -1
    void ring_release(Ring ring)

cdef extern from "ring.h":
    bint ring_write(Ring ring, uint32_t channel, uint64_t tag, bytes head, bytes body) except -1
    object ring_read(Ring ring, Record *record)

cdef extern from "spin.h" nogil:
    ctypedef struct Habits:
        pass
    ctypedef bint (*Ready)(void *argument) noexcept nogil

    int64_t clock_ns(int clock)
    bint spin_is_resting()
    void give_way()
    bint has_had_share(double share)
    bint spin_with(Habits *habits, Ready ready, void *argument, double window, double limit)
