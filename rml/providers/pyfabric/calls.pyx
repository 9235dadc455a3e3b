"""The shim's calls for every frame. They come by address, so only `_fabric` links to libfabric."""

cimport cython

ctypedef int (*Look)(void *port) noexcept
ctypedef Py_ssize_t (*Send)(void *port, void *peer, const char *frame, size_t length) noexcept


@cython.final
cdef class Calls:
    def __cinit__(self, owner, uintptr_t port, uintptr_t stash, poll, send_small, may_sleep):
        self._owner, self._port, self._stash = owner, <void *>port, <int64_t *>stash
        self._poll, self._send_small, self._may_sleep = poll, send_small, may_sleep

    cpdef bint poll(self) noexcept:
        return (<Look>self._poll)(self._port)

    cpdef bint may_sleep(self) noexcept:
        return (<Look>self._may_sleep)(self._port)

    cdef long send_small(self, uintptr_t peer, bytes frame) except? -1:
        return (<Send>self._send_small)(self._port, <void *>peer, frame, len(frame))

    cdef bint read(self, long index) noexcept:
        if index >= self._stash[0]:
            return False
        cdef int64_t *entry = self._stash + 1 + 4 * index
        self.operation, self.start, self.length, self.status = entry[0], entry[1], entry[2], entry[3]
        return True

    cdef void clear(self) noexcept:
        self._stash[0] = 0
