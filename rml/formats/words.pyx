"""64-bit words in memory that another process reads or writes meanwhile.

Arm may reorder a plain access with those around it, so that a count shows before what it counts.
A word's access keeps its place, as on x86, where these fences cost nothing. As there, a load may
still pass an earlier store: ringing a bell between them prevents that.
"""

cimport cython
from cpython.buffer cimport PyBUF_WRITABLE, PyBuffer_FillInfo, PyBuffer_Release, PyObject_GetBuffer
from libc.stdint cimport uint64_t, uintptr_t

cdef extern from "words.h":
    enum:
        memory_order_acquire, memory_order_release
    void atomic_thread_fence(int order)
    uint64_t load_word(uint64_t *word)
    void store_word(uint64_t *word, uint64_t value)


@cython.final
cdef class Words:
    def __cinit__(self, memory):
        PyObject_GetBuffer(memory, &self._memory, PyBUF_WRITABLE)
        if <uintptr_t>self._memory.buf % 8 or self._memory.len % 8:
            raise ValueError("words begin and end at multiples of 8 bytes")

    def __dealloc__(self):
        PyBuffer_Release(&self._memory)

    def __getbuffer__(self, Py_buffer *view, int flags):
        PyBuffer_FillInfo(view, self, self._memory.buf, self._memory.len, False, flags)

    cdef uint64_t *_at(self, Py_ssize_t index) except NULL:
        if not 0 <= index < self._memory.len // 8:
            raise IndexError("there is no such word")
        return <uint64_t *>self._memory.buf + index

    def __getitem__(self, Py_ssize_t index):
        return self.load(index)

    cdef uint64_t load(self, Py_ssize_t index) except? 0:
        cdef uint64_t *word = self._at(index)
        atomic_thread_fence(memory_order_acquire)  # after earlier loads; the load sees to later ones
        return load_word(word)

    def __setitem__(self, Py_ssize_t index, uint64_t value):
        self.store(index, value)

    cdef int store(self, Py_ssize_t index, uint64_t value) except -1:
        store_word(self._at(index), value)
        atomic_thread_fence(memory_order_release)  # before later stores
        return 0

    def __iter__(self):
        return iter([self[index] for index in range(self._memory.len // 8)])
