cimport cython

cdef struct Stretch:
    long start, end

cpdef long whole_pages(long size) except? -1


@cython.final
cdef class Extents:
    cdef readonly long touched
    cdef long _size, _recent
    cdef Stretch *_free
    cdef Py_ssize_t _count, _capacity

    cpdef allocate(self, long size)
    cpdef release(self, long start, long size)
    cdef _insert(self, Py_ssize_t index, long start, long end)
    cdef void _remove(self, Py_ssize_t index) noexcept
