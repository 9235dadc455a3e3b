"""Sleeps that a signal ends. Unlike Python's own they leave running its handler to the caller."""

cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.pythread cimport (
    NOWAIT_LOCK,
    PyThread_acquire_lock,
    PyThread_allocate_lock,
    PyThread_free_lock,
    PyThread_release_lock,
)
from libc.math cimport ceil
from posix.time cimport CLOCK_MONOTONIC

from rml.ipc._native cimport clock_ns

cdef extern from "Python.h" nogil:
    int PyThread_acquire_lock_timed(PyThread_type_lock lock, long long microseconds, bint signals)

cdef extern from "<poll.h>" nogil:
    struct pollfd:
        int fd
        short events
    enum: POLLIN
    int poll(pollfd *sockets, unsigned long count, int milliseconds)


cpdef double now() noexcept:
    """As `time.monotonic`."""
    return clock_ns(CLOCK_MONOTONIC) * 1e-9


@cython.final
cdef class Sleeper:
    """For one sleep of one thread, which another ends."""

    def __cinit__(self):
        self._lock = PyThread_allocate_lock()
        if self._lock == NULL:
            raise MemoryError
        PyThread_acquire_lock(self._lock, NOWAIT_LOCK)

    def __dealloc__(self):
        if self._lock != NULL:
            PyThread_free_lock(self._lock)

    def wake(self):
        if not self._woken:
            self._woken = True
            PyThread_release_lock(self._lock)

    cpdef sleep(self, double seconds):
        with nogil:
            PyThread_acquire_lock_timed(self._lock, <long long>ceil(seconds * 1e6), True)


cpdef bint sleep_on(list sockets, double seconds) except -1:
    """True if one of them is readable."""
    cdef Py_ssize_t index, count = len(sockets)
    cdef pollfd *polled = <pollfd *>PyMem_Calloc(count, sizeof(pollfd))
    cdef int ready
    if polled == NULL:
        raise MemoryError
    try:
        for index in range(count):
            polled[index].fd, polled[index].events = sockets[index], POLLIN
        with nogil:
            ready = poll(polled, count, <int>ceil(seconds * 1000))
    finally:
        PyMem_Free(polled)
    return ready > 0
