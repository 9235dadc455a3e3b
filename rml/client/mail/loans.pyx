"""Memory of the mailbox that a caller may read for as long as anything refers to it."""

cimport cython
from cpython.buffer cimport PyBuffer_FillInfo


@cython.final
@cython.no_gc
cdef class Loan:
    def __init__(self, memory, number, ended):
        self._memory = Buffer()
        self._memory.hold(memory)
        self._number, self._ended = number, ended

    def __getbuffer__(self, Py_buffer *view, int flags):
        PyBuffer_FillInfo(view, self, self._memory.start, self._memory.size, True, flags)

    def __dealloc__(self):
        if self._ended is not None:
            self._ended(self._number)
