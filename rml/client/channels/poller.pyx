# cython: nonecheck=False, overflowcheck=False
"""Waiting on all of a client's channels: by polling those in use, or on one descriptor.

A wire is *hot* while it is looked at in every step. Among many, an idle one is armed and left
alone, until its descriptor or a call heats it again.
"""

cimport cython
from cpython.exc cimport PyErr_SetFromErrno
from cpython.mem cimport PyMem_Free, PyMem_Realloc
from libc.math cimport INFINITY
from posix.time cimport CLOCK_MONOTONIC, TIMER_ABSTIME, itimerspec
from posix.unistd cimport close

from rml.client.core.port cimport kernel_tick
from rml.ipc._native cimport clock_ns

from select import EPOLLET, EPOLLIN, epoll

cdef extern from "<sys/timerfd.h>":
    enum: TFD_CLOEXEC
    int timerfd_create(int clock, int flags)
    int timerfd_settime(int timer, int flags, itimerspec *value, itimerspec *former)

cdef enum:
    FEW_WIRES = 16
    DESCRIPTORS_A_STEP = 256

cdef double FIRST_PAUSE = 0.0005, LONGEST_PAUSE = 0.05


cdef bint has_news(void *poller) noexcept nogil:
    return (<Poller>poller)._has_news()


@cython.final
cdef class Poller:
    def __cinit__(self, Port port not None, Guard guard not None):
        self._timer = -1
        self._port, self._guard = port, guard
        self.hot, self.endpoints, self._by_descriptor = [], [], {}
        self._timer_due = self._retry_at = self.longest_sleep = INFINITY
        self._pause = FIRST_PAUSE
        self._epoll = epoll()
        self.fd = self._epoll.fileno()
        self._timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC)
        if self._timer < 0:
            PyErr_SetFromErrno(OSError)
        self._epoll.register(self._timer, EPOLLIN | EPOLLET)

    def __dealloc__(self):
        PyMem_Free(self._watched)
        if self._timer >= 0:
            close(self._timer)

    def close(self):
        """Touches nothing that a parent process shares."""
        self._epoll.close()
        if self._timer >= 0:
            close(self._timer)
        self.fd = self._timer = -1
        self.hot, self.endpoints, self._by_descriptor, self._changed = [], [], {}, True

    def listen(self, int fd, Polled polled, bint edge):
        self._epoll.register(fd, EPOLLIN | EPOLLET if edge else EPOLLIN)
        self._by_descriptor[fd] = polled

    def mute(self, int fd, bint muted):
        """Of an edge. While that is polled, its peers need not pay for waking us."""
        self._epoll.modify(fd, 0 if muted else EPOLLIN | EPOLLET)

    def forget(self, int fd):
        if self._by_descriptor.pop(fd, None) is not None:
            self._epoll.unregister(fd)

    def use(self, Polled endpoint):
        self.endpoints, self._changed = [*self.endpoints, endpoint], True

    cdef int _heat(self, Wire wire) except -1:
        self.hot.append(wire)
        wire.hot = self._changed = True
        return 0

    def drop(self, Polled polled):
        """The lists are replaced, as a step may be going through them."""
        self.hot = [each for each in self.hot if each is not polled]
        self.endpoints = [each for each in self.endpoints if each is not polled]
        self._changed = True

    cdef cool(self):
        cdef Wire wire
        if len(self.hot) <= FEW_WIRES:
            return
        for wire in self.hot:
            wire.hot, wire.active = wire.active or not wire.arm(), False
        self.hot, self._changed = [each for each in self.hot if (<Wire>each).hot], True

    # Time.

    cpdef double now(self) noexcept:
        return clock_ns(CLOCK_MONOTONIC) * 1e-9

    cdef bint ticked(self) noexcept:
        """True once for each tick of the kernel's clock."""
        cdef int64_t former = self._tick
        self._tick = kernel_tick()
        return self._tick != former

    cdef bint tick_is_due(self) noexcept:
        return self._tick != kernel_tick()

    cdef void tick_again(self) noexcept:
        self._tick = 0

    cdef void retry_soon(self) noexcept:
        """For what wakes nobody when it is ready. `retries` counts up when it is time."""
        self._pause = FIRST_PAUSE
        self._retry_at = min(self._retry_at, self.now() + FIRST_PAUSE)

    cdef void retry_later(self) noexcept:
        if self._retry_at == INFINITY:
            self._pause = min(2 * self._pause, LONGEST_PAUSE)
            self._retry_at = self.now() + self._pause

    cdef bint _retry_is_due(self) noexcept nogil:
        return self._retry_at != INFINITY and clock_ns(CLOCK_MONOTONIC) * 1e-9 >= self._retry_at

    cdef void wake_by(self, double deadline) noexcept:
        cdef itimerspec value = [[0, 0], [0, 0]]
        if deadline < self._timer_due:
            self._timer_due = deadline
            value.it_value.tv_sec = <long>deadline
            value.it_value.tv_nsec = <long>((deadline - <long>deadline) * 1e9)
            timerfd_settime(self._timer, TIMER_ABSTIME, &value, NULL)

    # Waiting.

    cdef look_at_descriptors(self):
        cdef Polled polled
        for fd, _ in self._epoll.poll(0, DESCRIPTORS_A_STEP):
            polled = self._by_descriptor.get(fd)
            if polled is None:
                self._timer_due = INFINITY
            elif not polled.woken():
                self.forget(fd)
        if self._retry_is_due():
            self._retry_at = INFINITY
            self.retries += 1

    cdef bint arm(self, double deadline) except -1:
        """False if there is news."""
        cdef Polled polled
        if self.unread:
            return False
        for polled in self.hot:
            if not polled.arm():
                return False
        for polled in self.endpoints:
            if not polled.arm():
                return False
        if len(self.endpoints):
            deadline = min(deadline, self.now() + self.longest_sleep)
        self.wake_by(min(deadline, self._retry_at))
        return True

    cdef bint spin(self, uint64_t seen, bint for_mail, double window, double limit) except -1:
        """As the port's, but within the engine, as a look at an endpoint changes it.

        So it gives up when another thread wants in. What is `unread` is no news to it."""
        if self._changed:
            self._list_watched()
        self._port.expect(seen, for_mail)
        cdef bint news = self._port.spin_until(&self._habits, has_news, <void *>self, window, limit)
        if self._retry_is_due():
            self.tick_again()
        return news and not self._guard._queued

    cdef int _list_watched(self) except -1:
        cdef list watched = self.hot + self.endpoints
        cdef void **array = <void **>PyMem_Realloc(self._watched, (len(watched) + 1) * sizeof(void *))
        if array == NULL:
            raise MemoryError
        self._watched, self._count, self._changed = array, len(watched), False
        for index in range(self._count):
            array[index] = <void *>watched[index]
        return 0

    cdef bint _has_news(self) noexcept nogil:
        cdef Py_ssize_t index
        for index in range(self._count):
            if (<Polled>self._watched[index]).news():
                return True
        return self._port.has_news() or self._guard._queued or self._retry_is_due()
