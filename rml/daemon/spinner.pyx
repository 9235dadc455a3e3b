# cython: nonecheck=False, overflowcheck=False
"""The daemon's hot window: polling clients' bells, providers' hooks and one descriptor."""

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Realloc
from libc.stdint cimport uint64_t, uintptr_t
from posix.time cimport CLOCK_MONOTONIC

from rml.ipc._native cimport bell_count, clock_ns, spin_is_resting, spin_with

cdef extern from "<poll.h>" nogil:
    enum: POLLIN
    struct pollfd:
        int fd
        short events, revents
    int poll(pollfd *descriptors, unsigned long count, int milliseconds)

cdef enum:
    DESCRIPTOR_INTERVAL_NS = 30000
    SHORT_LOOKS = 2


@cython.final
cdef class Source:
    def __init__(self, polled, work, arm):
        cdef uintptr_t hook, argument
        self.work, self.arm, self.active = work, arm, True
        if isinstance(polled, Bell):
            self.bell = polled
        else:
            hook, argument = polled
            self._hook, self._argument = <Hook>hook, <void *>argument

    cdef void come_again(self) noexcept:
        self.bell.seen ^= <uint64_t>1 << 63

    def let_go(self):
        self.bell = None


cdef int is_readable(void *spinner) noexcept nogil:
    cdef pollfd descriptor = pollfd((<Spinner>spinner)._fd, POLLIN, 0)
    cdef int64_t now = clock_ns(CLOCK_MONOTONIC)
    if now < (<Spinner>spinner)._descriptors_due:
        return False
    (<Spinner>spinner)._descriptors_due = now + DESCRIPTOR_INTERVAL_NS
    return poll(&descriptor, 1, 0) > 0


cdef bint has_rung(void *source) noexcept nogil:
    if (<Source>source).bell is None:
        return False
    cdef uint64_t seen = (<Source>source).bell.seen
    (<Source>source).bell.seen = bell_count((<Source>source).bell)
    return (<Source>source).bell.seen != seen


cdef bint any_ready(void *spinner) noexcept nogil:
    return (<Spinner>spinner).look()


@cython.final
cdef class Spinner:
    def __init__(self, int fd, readable):
        self._fd = fd
        self._descriptors = Source((<uintptr_t>is_readable, <uintptr_t><void *>self), readable, None)
        self.watch(())

    def __dealloc__(self):
        PyMem_Free(self._watched)

    def watch(self, sources):
        cdef list listed = [*sources, self._descriptors]
        cdef void **array = <void **>PyMem_Realloc(self._watched, len(listed) * sizeof(void *))
        if array == NULL:
            raise MemoryError
        self._sources, self._watched, self._latest = listed, array, self._descriptors
        self._count = self._next = len(listed)
        for index in range(self._count):
            array[index] = <void *><Source?>listed[index]

    cdef bint look(self) noexcept nogil:
        """Hooks make system calls, so what is ready does not wait for them, unless they would starve."""
        cdef bint found = False, may_cut = self._cut_short < SHORT_LOOKS
        cdef void *source
        for source in self._watched[: self._count]:
            (<Source>source)._ready = has_rung(source)
            found |= (<Source>source)._ready
        for source in self._watched[: self._count]:
            if found and may_cut:
                break
            if (<Source>source)._hook and (<Source>source)._hook((<Source>source)._argument):
                found = (<Source>source)._ready = True
        self._cut_short = self._cut_short + 1 if found and may_cut else 0
        self._next = 0 if found else self._count
        return found

    cdef bint wait(self, double window, double limit) noexcept:
        """Who acts next, and so whether that needs our core, depends on whom we have served last."""
        return spin_with(&self._latest._habits, any_ready, <void *>self, window, limit)

    cdef Source next_ready(self):
        while self._next < self._count:
            self._next += 1
            if (<Source>self._watched[self._next - 1])._ready:
                self._latest = <Source>self._watched[self._next - 1]
                return self._latest
        return None

    cdef bint resting(self) noexcept:
        return spin_is_resting()
