"""What collectives do to memory. All buffers here are in one piece."""

cimport cython
from cpython.buffer cimport PyBuffer_FillInfo

from rml.client.core.arguments cimport Buffer

cdef extern from "arithmetic.h" nogil:
    ctypedef struct Kernels:
        void (*combine)(int op, void *out, const void *left, const void *right, size_t size) noexcept nogil
        void (*divide)(void *data, size_t size, long by) noexcept nogil
    const Kernels *kernels

cdef enum:
    BRIEF = 4096  # bytes, for which handing over the GIL would cost more than the work


cdef Buffer held(data):
    cdef Buffer buffer = Buffer.__new__(Buffer)
    buffer.hold(data)
    return buffer


cdef int _combine(int element, int op, Buffer out, Buffer left, Buffer right) except -1:
    if not out.size == left.size == right.size:
        raise ValueError("a member sent a part of the wrong size")
    if out.size <= BRIEF:
        kernels[element].combine(op, out.start, left.start, right.start, out.size)
    else:
        with nogil:
            kernels[element].combine(op, out.start, left.start, right.start, out.size)
    return 0


def combine(int element, int op, out, left, right):
    _combine(element, op, held(out), held(left), held(right))


def combined(int element, int op, left, right):
    cdef Buffer out = Buffer.__new__(Buffer), first = held(left)
    data = out.allocate(first.size)
    _combine(element, op, out, first, held(right))
    return data


def divide(int element, data, long by):
    cdef Buffer buffer = held(data)
    with nogil:
        kernels[element].divide(buffer.start, buffer.size, by)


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
