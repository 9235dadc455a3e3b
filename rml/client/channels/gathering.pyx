# cython: nonecheck=False, overflowcheck=False
"""Lets TCP gather a burst of small frames, as a segment for each costs more than all else together.

In a burst the sender has Nagle's rule on, so the kernel keeps frames until the last segment is
acknowledged. They need no later call of the sender's. The rule's usual price, a wait of 40 ms for
that acknowledgement, is not paid:

- The burst's frames are marked, and their receiver has them acknowledged when it wants more.
- The rule goes off, which sends what is kept, before the sender waits or sends anything else.
"""

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from posix.ioctl cimport ioctl
from posix.stat cimport fstat, struct_stat
from posix.time cimport CLOCK_MONOTONIC

from rml.ipc._native cimport clock_ns

cdef extern from "<linux/sockios.h>":
    enum: SIOCOUTQNSD

cdef extern from "<netinet/in.h>":
    enum: IPPROTO_TCP

cdef extern from "<netinet/tcp.h>" nogil:
    enum: TCP_NODELAY, TCP_QUICKACK
    int setsockopt(int fd, int level, int option, const void *value, unsigned size)

cdef enum:
    BURST = 32  # frames in a row, for each socket whose option has to be set
    LONGEST_GAP_NS = 30000  # from the end of one send to the next
    GATHERING_NS = 80000  # for which an acknowledgement is kept back


cdef bint is_open(Socket socket) noexcept nogil:
    """The provider may have closed it, and its number be another's by now."""
    cdef struct_stat now
    return not fstat(socket.fd, &now) and now.st_ino == socket.inode


@cython.final
cdef class Connections:
    """The sockets of which one leads to a peer. They stay the provider's."""

    def __dealloc__(self):
        PyMem_Free(self._sockets)

    cdef bint are_known(self) noexcept:
        return self._sockets != NULL

    cdef learn(self, list found):
        """None if they could not be looked for."""
        if found is None:
            return
        self._sockets = <Socket *>PyMem_Malloc(len(found) * sizeof(Socket))
        if self._sockets == NULL:
            raise MemoryError
        for fd, inode in found:
            self._sockets[self._count] = Socket(fd, inode)
            self._count += 1

    cdef bint _have_sent_all(self) noexcept:
        cdef int unsent
        for each in self._sockets[: self._count]:
            if is_open(each) and (ioctl(each.fd, SIOCOUTQNSD, &unsent) or unsent):
                return False
        return True

    cdef void _set(self, int option, int value) noexcept nogil:
        for each in self._sockets[: self._count]:
            if is_open(each):
                setsockopt(each.fd, IPPROTO_TCP, option, &value, sizeof(value))


@cython.final
cdef class Gatherer:
    """For one endpoint, which sends one burst at a time."""

    cdef bint joins(self, Connections target) noexcept:
        """Whether a small frame that is about to be sent is in a burst."""
        if target is not self._target or (
            self._run and clock_ns(CLOCK_MONOTONIC) - self._sent_at > LONGEST_GAP_NS
        ):
            self.stop()
            self._target = target
        self._run += 1
        return self._run > BURST * max(target._count, 1)

    cdef void sent(self, bint mark_is_written) noexcept:
        """Until a mark has left, the receiver cannot know that an acknowledgement is awaited."""
        if mark_is_written and self._run and not self._gathers:
            self._gathers = self._target._have_sent_all()
            if self._gathers:
                self._target._set(TCP_NODELAY, False)
            else:
                self._run = 0
        self._sent_at = clock_ns(CLOCK_MONOTONIC)

    cdef void stop(self) noexcept nogil:
        self._run = 0
        if self._gathers:
            self._gathers = False
            self._target._set(TCP_NODELAY, True)

    cdef void owe(self, Connections creditor) noexcept:
        """A marked frame has come."""
        if creditor is not self._creditor:
            self._acknowledge()
            self._creditor = creditor
        if not self._due:
            self._due = clock_ns(CLOCK_MONOTONIC) + GATHERING_NS

    cdef void wait(self, bint for_long) noexcept nogil:
        """The client looks for news, or is about to sleep."""
        self.stop()
        if self._due and (for_long or clock_ns(CLOCK_MONOTONIC) >= self._due):
            self._acknowledge()

    cdef void _acknowledge(self) noexcept nogil:
        """The next one is kept back again, or each read would have the sender send."""
        if self._due:
            self._due = 0
            self._creditor._set(TCP_QUICKACK, True)
            self._creditor._set(TCP_QUICKACK, False)
