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

    cpdef void come_again(self) noexcept:
        if self.bell is not None:
            self.bell.seen = bell_count(self.bell) ^ <uint64_t>1 << 63

    def let_go(self):
        self.bell = self.polls_on = None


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
        cdef list listed = [], hooked = []
        cdef Source source
        for source in (*sources, self._descriptors):
            (hooked if source._hook else listed).append(source)
        listed += hooked
        cdef Py_ssize_t count = len(listed)
        cdef void **array = <void **>PyMem_Realloc(self._watched, 2 * count * sizeof(void *))
        if array == NULL:
            raise MemoryError
        self._sources, self._watched, self._latest = listed, array, self._descriptors
        self._count, self._bells, self._ready = count, count - len(hooked), array + count
        self._found = self._next = self._remembered = 0
        for index in range(count):
            array[index] = <void *>listed[index]

    cdef bint look(self) noexcept nogil:
        """A crowd is taken a slice at a time, so that its busy few do not wait for the idle rest."""
        cdef Py_ssize_t left = self._bells
        cdef void *source
        self._found = self._next = 0
        self._looks += 1
        while True:
            for source in self._recent[: self._remembered]:
                if has_rung(source):
                    self._note(source)
            self._look_at_a_slice()
            self._ask_hooks()
            left -= SLICE
            if self._found or left <= 0:
                return self._found != 0

    cdef void _look_at_a_slice(self) noexcept nogil:
        """Each find lengthens it. So a busy crowd is served whole, and its mail shares frames."""
        cdef Py_ssize_t looked = 0, length = SLICE
        while looked < min(length, self._bells):
            if self._cursor >= self._bells:
                self._cursor = 0
            if has_rung(self._watched[self._cursor]):
                self._note(self._watched[self._cursor])
                length += SLICE
            self._cursor += 1
            looked += 1

    cdef void _ask_hooks(self) noexcept nogil:
        """They make system calls, so what is ready does not wait for them, unless they would starve."""
        cdef bint may_cut = self._cut_short < SHORT_LOOKS
        cdef void *source
        for source in self._watched[self._bells : self._count]:
            if self._found and may_cut:
                break
            if (<Source>source)._hook((<Source>source)._argument):
                self._note(source)
        self._cut_short = self._cut_short + 1 if self._found and may_cut else 0

    cdef void _note(self, void *source) noexcept nogil:
        if (<Source>source)._noted_in != self._looks:
            (<Source>source)._noted_in = self._looks
            self._ready[self._found] = source
            self._found += 1

    cdef void _remember(self, void *source) noexcept:
        """Moves it to the front."""
        cdef void *carried = source
        for index in range(self._remembered):
            carried, self._recent[index] = self._recent[index], carried
            if carried == source:
                return
        if self._remembered < RECENT:
            self._recent[self._remembered] = carried
            self._remembered += 1

    cdef bint wait(self, double window, double limit) noexcept:
        """Who acts next, and so whether that needs our core, depends on whom we have served last."""
        return spin_with(&self._latest._habits, any_ready, <void *>self, window, limit)

    cdef Source next_ready(self):
        if self._next == self._found:
            return None
        self._latest = <Source>self._ready[self._next]
        self._next += 1
        if self._bells > SLICE and not self._latest._hook:
            self._remember(<void *>self._latest)
        return self._latest

    cdef bint resting(self) noexcept:
        return spin_is_resting()
