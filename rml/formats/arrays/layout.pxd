cimport cython

# Copies `count` runs of `size` bytes, which follow each other in `flat`. Gives zero if it could.
ctypedef int (*CopyRuns)(void *context, char *place, Py_ssize_t stride, char *flat, Py_ssize_t count, Py_ssize_t size) noexcept nogil


@cython.no_gc
cdef class Device:
    cdef Layout array
    cdef size_t start

    cdef int read(self, Py_ssize_t offset, char *target, Py_ssize_t size) except -1
    cdef int write(self, Py_ssize_t offset, const char *source, Py_ssize_t size) except -1
    cdef int settle(self) except -1


@cython.final
@cython.no_gc
cdef class Layout:
    cdef readonly Py_ssize_t size
    cdef bint readonly
    cdef char *first
    cdef object owner
    cdef readonly Device device
    cdef Py_buffer view
    cdef Py_ssize_t _run, _sign, _sign_period
    cdef int _depth
    cdef Py_ssize_t[64] _counts, _strides

    cdef void begin(self, char *first, Py_ssize_t item_size) noexcept
    cdef int repeat(self, Py_ssize_t count, Py_ssize_t stride) except -1
    cdef void invert_signs(self, Py_ssize_t position, Py_ssize_t period) noexcept
    cpdef bint in_one_piece(self) noexcept
    cdef (size_t, size_t) bounds(self) noexcept
    cpdef int check_writable(self) except -1
    cdef int read(self, Py_ssize_t offset, char *target, Py_ssize_t size) except -1 nogil
    cdef int write(self, Py_ssize_t offset, const char *source, Py_ssize_t size) except -1 nogil
    cdef int settle(self) except -1
    cdef int walk(self, Py_ssize_t offset, char *flat, Py_ssize_t size, bint writes, CopyRuns copy, void *context) noexcept nogil
    cdef int _move(self, Py_ssize_t offset, char *flat, Py_ssize_t size, bint writes) except -1 nogil
    cdef void _invert(self, Py_ssize_t offset, char *flat, Py_ssize_t size) noexcept nogil
