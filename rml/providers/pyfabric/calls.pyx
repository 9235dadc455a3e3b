"""The calls for every frame or piece. They come by address, so only `_fabric` needs the headers."""

cimport cython
from cpython.exc cimport PyErr_SetFromErrno

cdef extern from "<sys/random.h>":
    ssize_t getrandom(void *buffer, size_t length, unsigned flags)

ctypedef int (*Look)(void *port) noexcept nogil
ctypedef long (*SendSmall)(void *port, void *peer, const char *frame, size_t length) noexcept
ctypedef long (*Send)(void *port, int operation, void *peer, void *buffer, size_t length,
                      void *descriptor, void *tail, size_t tail_length, size_t tail_at) noexcept
ctypedef long (*Receive)(void *port, int operation, void *buffer, size_t length, void *descriptor,
                         int multi) noexcept
ctypedef long (*Transfer)(void *port, int operation, void *peer, void *buffer, size_t length,
                          void *descriptor, uint64_t key, uint64_t remote, int writing) noexcept
ctypedef long (*SendTagged)(void *port, int operation, uint64_t peer, uint64_t tag, void *buffer,
                            size_t length, void *descriptor, void *tail, size_t tail_length,
                            size_t tail_at) noexcept
ctypedef long (*ReceiveTagged)(void *port, int operation, uint64_t tag, void *buffer, size_t length,
                               void *descriptor) noexcept
ctypedef int (*Register)(void *domain, const void *buffer, size_t length, uint64_t access,
                         uint64_t offset, uint64_t key, uint64_t flags, void **region,
                         void *context) noexcept nogil
ctypedef int (*Close)(void *region) noexcept nogil
ctypedef uint64_t (*Key)(void *region) noexcept
ctypedef void *(*Descriptor)(void *region) noexcept


@cython.final
cdef class Calls:
    def __cinit__(self, owner, uintptr_t port, uintptr_t stash, functions):
        self._owner, self._port, self._stash = owner, <void *>port, <int64_t *>stash
        self._poll, self._send_small, self._may_sleep = functions[:3]
        self._send, self._receive, self._transfer = functions[3:6]
        self._send_tagged, self._receive_tagged = functions[6:]

    cpdef bint poll(self) noexcept:
        return (<Look>self._poll)(self._port)

    cdef bint look(self) noexcept nogil:
        """`poll`, for one that does not hold the GIL."""
        return (<Look>self._poll)(self._port)

    cpdef bint may_sleep(self) noexcept:
        return (<Look>self._may_sleep)(self._port)

    cdef long send_small(self, uintptr_t peer, bytes frame) except? -1:
        return (<SendSmall>self._send_small)(self._port, <void *>peer, frame, len(frame))

    cdef long send(self, int operation, uintptr_t peer, Draft draft, uintptr_t descriptor,
                   Chunk tail, size_t tail_at) noexcept:
        return (<Send>self._send)(
            self._port, operation, <void *>peer, draft._buffer.buf, draft.size, <void *>descriptor,
            NULL if tail is None else <void *>tail._data, 0 if tail is None else tail.size, tail_at,
        )

    cdef long receive(self, int operation, Span memory, uintptr_t descriptor, bint multi) noexcept:
        return (<Receive>self._receive)(
            self._port, operation, memory._buffer.buf, memory._buffer.len, <void *>descriptor, multi
        )

    cdef long transfer(self, int operation, uintptr_t peer, Span memory, uintptr_t descriptor,
                       uint64_t key, uint64_t remote, bint writing) noexcept:
        return (<Transfer>self._transfer)(
            self._port, operation, <void *>peer, memory._buffer.buf, memory._buffer.len,
            <void *>descriptor, key, remote, writing,
        )

    cdef long send_tagged(self, int operation, uint64_t peer, uint64_t tag, char *buffer,
                          size_t length, uintptr_t descriptor, char *tail, size_t rest,
                          size_t tail_at) noexcept:
        return (<SendTagged>self._send_tagged)(
            self._port, operation, peer, tag, buffer, length, <void *>descriptor, tail, rest, tail_at
        )

    cdef long receive_tagged(self, int operation, uint64_t tag, char *buffer, size_t length,
                             uintptr_t descriptor) noexcept:
        return (<ReceiveTagged>self._receive_tagged)(
            self._port, operation, tag, buffer, length, <void *>descriptor
        )

    cdef bint read(self, long index) noexcept:
        if index >= self._stash[0]:
            return False
        cdef int64_t *entry = self._stash + 1 + 4 * index
        self.operation, self.start, self.length, self.status = entry[0], entry[1], entry[2], entry[3]
        return True

    cdef void clear(self) noexcept:
        self._stash[0] = 0


@cython.final
cdef class RegionCalls:
    def __cinit__(self, uintptr_t domain, size_t key_size, functions):
        self._domain, self._key_size = <void *>domain, min(key_size, sizeof(uint64_t))
        self._register, self._close, self._key, self._descriptor = functions

    cdef uint64_t random_key(self) except? 0:
        cdef uint64_t key = 0
        if getrandom(&key, self._key_size, 0) < 0:  # so few bytes come whole, or not at all
            PyErr_SetFromErrno(OSError)
        return key

    cdef int register(self, Span memory, uint64_t access, uint64_t key) noexcept:
        with nogil:  # pinning a large region takes long
            return (<Register>self._register)(
                self._domain, memory._buffer.buf, memory._buffer.len, access, 0, key, 0,
                <void **>&self.opened, NULL,
            )

    cdef int close(self, uintptr_t region) noexcept:
        with nogil:
            return (<Close>self._close)(<void *>region)

    cdef uint64_t key(self, uintptr_t region) noexcept:
        return (<Key>self._key)(<void *>region)

    cdef uintptr_t descriptor(self, uintptr_t region) noexcept:
        return <uintptr_t>(<Descriptor>self._descriptor)(<void *>region)

    cdef uintptr_t address(self, Span memory) noexcept:
        return <uintptr_t>memory._buffer.buf
