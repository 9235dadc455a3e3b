cimport cython
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t

cdef struct Place:
    uint64_t tag
    int64_t number
    void *source
    uint32_t hash
    int earlier, later  # in its queue, which is a circle
    int next_queue  # in its bucket, if it is the first of its queue
    int sibling  # its item's previous place, or the next free one
    uint8_t shape, first


@cython.final
cdef class Source:
    cdef readonly str node, name, address
    cdef readonly int shape
    cdef public long vouched
    cdef public dict ranks
    cdef uint64_t _node_hash, _name_hash

    cdef bint agrees(self, Source other, int shape) noexcept


@cython.final
cdef class Queues:
    cdef readonly long shapes
    cdef Place *_places
    cdef int *_buckets
    cdef int _capacity, _free, _used
    cdef int[16] _counts
    cdef list _items

    cpdef int add(self, item, int shape, uint64_t tag, Source source, int64_t number,
                  int sibling) except 0
    cpdef int follow(self, item, int64_t number, int leader) except 0
    cpdef int remove(self, int place) except -1
    cpdef first(self, int shape, uint64_t tag, Source source)
    cpdef scan(self, int shape, uint64_t tag, Source source, int most)
    cpdef list all(self, int shape, uint64_t tag, Source source, Py_ssize_t most=*)
    cpdef list of_shapes(self, long shapes)
    cdef int *_find(self, int shape, uint64_t tag, Source source, uint32_t hash) noexcept
    cdef int _claim(self, item) except 0
    cdef int _put(self, int place, item) except -1
    cdef void _unlink(self, int place) noexcept
    cdef int _grow(self) except -1
    cdef int _reset(self) except -1
