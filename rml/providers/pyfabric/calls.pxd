cimport cython
from libc.stdint cimport int64_t, uint64_t, uintptr_t

from rml.fragment.codec cimport Chunk, Draft, Span


@cython.final
cdef class Calls:
    cdef readonly long operation, start, length, status
    cdef void *_port
    cdef int64_t *_stash
    cdef uintptr_t _poll, _send_small, _may_sleep, _send, _receive, _transfer
    cdef uintptr_t _send_tagged, _receive_tagged
    cdef object _owner

    cpdef bint poll(self) noexcept
    cdef bint look(self) noexcept nogil
    cpdef bint may_sleep(self) noexcept
    cdef long send_small(self, uintptr_t peer, bytes frame) except? -1
    cdef long send(self, int operation, uintptr_t peer, Draft draft, uintptr_t descriptor,
                   Chunk tail, size_t tail_at) noexcept
    cdef long receive(self, int operation, Span memory, uintptr_t descriptor, bint multi) noexcept
    cdef long transfer(self, int operation, uintptr_t peer, Span memory, uintptr_t descriptor,
                       uint64_t key, uint64_t remote, bint writing) noexcept
    cdef long send_tagged(self, int operation, uint64_t peer, uint64_t tag, char *buffer,
                          size_t length, uintptr_t descriptor, char *tail, size_t rest,
                          size_t tail_at) noexcept
    cdef long receive_tagged(self, int operation, uint64_t tag, char *buffer, size_t length,
                             uintptr_t descriptor) noexcept
    cdef bint read(self, long index) noexcept
    cdef void clear(self) noexcept


@cython.final
cdef class RegionCalls:
    cdef uintptr_t opened
    cdef void *_domain
    cdef size_t _key_size
    cdef uintptr_t _register, _close, _key, _descriptor

    cdef uint64_t random_key(self) except? 0
    cdef int register(self, Span memory, uint64_t access, uint64_t key) noexcept
    cdef int close(self, uintptr_t region) noexcept
    cdef uint64_t key(self, uintptr_t region) noexcept
    cdef uintptr_t descriptor(self, uintptr_t region) noexcept
    cdef uintptr_t address(self, Span memory) noexcept
