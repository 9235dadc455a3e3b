# cython: nonecheck=False, overflowcheck=False
"""Lets TCP gather a burst of small frames, as a segment for each costs more than all else together.

In a burst the sender has Nagle's rule on, so the kernel keeps frames until the last segment is
acknowledged. They need no later call of the sender's. The rule's usual price, a wait of 40 ms for
that acknowledgement, is not paid:

- The burst's frames are marked, and their receiver has them acknowledged when it wants more. So
  nothing is gathered until each end has told the other that it has found the provider's socket.
- The rule goes off, which sends what is kept, before the sender waits or sends anything else.
"""

cimport cython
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
    BURST = 32  # frames in a row
    LONGEST_GAP_NS = 30000  # from the end of one send to the next
    GATHERING_NS = 80000  # for which each connection keeps the acknowledgements back
    WORTH_A_SEARCH = 256  # frames that could have been gathered


cdef bint is_open(Socket socket) noexcept nogil:
    """The provider may have closed it, and its number be another's by now."""
    cdef struct_stat now
    return not fstat(socket.fd, &now) and now.st_ino == socket.inode


cdef bint has_sent_all(Socket socket) noexcept:
    cdef int unsent
    return is_open(socket) and not ioctl(socket.fd, SIOCOUTQNSD, &unsent) and not unsent


cdef void set_option(Socket socket, int option, int value) noexcept nogil:
    setsockopt(socket.fd, IPPROTO_TCP, option, &value, sizeof(value))


@cython.final
cdef class Connection:
    """What a wire knows of the one that carries it."""

    cdef bint is_agreed(self) noexcept:
        return self.socket.inode and self.found_by_peer

    cdef bint is_worth_asking_for(self) noexcept:
        """Ever more rarely, as an end may never find it: a router can change its address."""
        if self._missed < self._patience + WORTH_A_SEARCH or self.is_agreed():
            return False
        self._patience = 4 * self._missed
        return True


@cython.final
cdef class Gatherer:
    """For one endpoint, which sends one burst at a time."""

    cdef bint joins(self, Connection target) noexcept:
        """Whether a small frame that is about to be sent is to be marked."""
        if target is not self._target or (
            self._run and clock_ns(CLOCK_MONOTONIC) - self._sent_at > LONGEST_GAP_NS
        ):
            self.stop()
            self._target = target
        self._run += 1
        target._missed += self._run > BURST and not target.is_agreed()
        return self._run > BURST and target.is_agreed()

    cdef void sent(self, bint mark_is_written) noexcept:
        """Until a mark has left, the receiver cannot know that an acknowledgement is awaited."""
        if mark_is_written and self._run and not self._gathers:
            self._gathers = has_sent_all(self._target.socket)
            if self._gathers:
                set_option(self._target.socket, TCP_NODELAY, False)
            else:
                self._run = 0
        self._sent_at = clock_ns(CLOCK_MONOTONIC)

    cdef void stop(self) noexcept nogil:
        if self._gathers and is_open(self._target.socket):
            set_option(self._target.socket, TCP_NODELAY, True)
        self._run, self._gathers = 0, False

    cdef void owe(self, Socket socket) noexcept:
        """A marked frame has come."""
        for owed in self._owed[: self._debts]:
            if owed.inode == socket.inode:
                return
        if self._debts == MOST_OWED:
            self._acknowledge()
        self._due = (self._due if self._debts else clock_ns(CLOCK_MONOTONIC)) + GATHERING_NS
        self._owed[self._debts] = socket
        self._debts += 1

    cdef void wait(self, bint for_long) noexcept nogil:
        """The client looks for news, or is about to sleep."""
        self.stop()
        if self._debts and (for_long or clock_ns(CLOCK_MONOTONIC) >= self._due):
            self._acknowledge()

    cdef void _acknowledge(self) noexcept nogil:
        """The next is kept back again, or each read would have the sender send."""
        for owed in self._owed[: self._debts]:
            if is_open(owed):
                set_option(owed, TCP_QUICKACK, True)
                set_option(owed, TCP_QUICKACK, False)
        self._debts = 0
