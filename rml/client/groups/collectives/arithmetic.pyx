"""What collectives do to memory. All buffers here are in one piece."""

cimport cython
from cpython.buffer cimport PyBuffer_FillInfo
from cpython.bytes cimport PyBytes_AsString

from rml.formats.copying cimport fresh_bytes

cdef extern from "arithmetic.h" nogil:
    ctypedef struct Kernels:
        void (*combine)(int op, void *out, const void *left, const void *right, size_t size) noexcept nogil
        void (*divide)(void *data, size_t size, long by) noexcept nogil
    const Kernels *kernels

cdef enum:
    BRIEF = 4096  # bytes, for which handing over the GIL would cost more than the work

cdef object view_type = memoryview
cdef str WRONG_SIZE = "a member sent a part of the wrong size"


cdef Buffer held(data):
    cdef Buffer buffer = Buffer.__new__(Buffer)
    buffer.hold(data)
    return buffer


cdef int _combine(int element, int op, char *out, char *left, char *right, size_t size) noexcept:
    if size <= BRIEF:
        kernels[element].combine(op, out, left, right, size)
    else:
        with nogil:
            kernels[element].combine(op, out, left, right, size)
    return 0


@cython.final
cdef class Arithmetic:
    """One op on one kind of element."""

    def __init__(self, int element, int op):
        self._element, self._op = element, op

    cpdef bytes combined(self, bytes left, bytes right):
        if len(left) != len(right):
            raise ValueError(WRONG_SIZE)
        cdef bytes result = fresh_bytes(len(left))
        cdef char *first = PyBytes_AsString(left)
        cdef char *second = PyBytes_AsString(right)
        _combine(self._element, self._op, PyBytes_AsString(result), first, second, len(left))
        return result

    cdef int divide(self, data, long by) except -1:
        cdef Buffer buffer = held(data)
        cdef int element = self._element
        with nogil:
            kernels[element].divide(buffer.start, buffer.size, by)
        return 0


cdef class Combiner(Sink):
    cdef aim(self, Arithmetic arithmetic, out, ours):
        self._arithmetic, self._out, self._ours, self.has_combined = arithmetic, out, ours, False

    cdef combine(self, theirs):
        self.take(held(theirs))

    cdef take(self, Buffer theirs):
        cdef Buffer out = held(self._out), ours = held(self._ours)
        cdef int element = self._arithmetic._element, op = self._arithmetic._op
        if not theirs.size <= out.size == ours.size:
            raise ValueError(WRONG_SIZE)
        if self.ours_first:
            _combine(element, op, out.start, ours.start, theirs.start, theirs.size)
        else:
            _combine(element, op, out.start, theirs.start, ours.start, theirs.size)
        self.has_combined = True


def address(data):
    return held(data).address()


@cython.final
cdef class Blank:
    """New bytes, and a way to fill them before anyone sees them."""

    cdef readonly bytes data
    cdef Buffer _buffer

    def __init__(self, Py_ssize_t size):
        self._buffer = Buffer()
        self.data = self._buffer.allocate(size)

    def __getbuffer__(self, Py_buffer *view, int flags):
        PyBuffer_FillInfo(view, self, self._buffer.start, self._buffer.size, False, flags)


@cython.final
cdef class Copies:
    """What stands in for the arrays of a caller that has gone, and may change them."""

    def __init__(self):
        self._pairs = {}

    def add(self, original):
        """It is known by its exporter, as torch may free the memory, and we get it next."""
        if id(original.obj) not in self._pairs:
            self._pairs[id(original.obj)] = original, memoryview(bytearray(original))
        return self._pairs[id(original.obj)][1].obj

    cpdef of(self, view):
        """The same part of its copy, if it has one."""
        if type(view) is not view_type or id(view.obj) not in self._pairs:
            return view
        original, copy = self._pairs[id(view.obj)]
        offset = address(view) - address(original)
        return copy[offset : offset + len(view)]
