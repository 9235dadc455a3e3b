cimport cython
from cpython.pythread cimport PyThread_type_lock

from rml.formats.arrays.cuda.driver cimport Gpu, Handle
from rml.formats.arrays.layout cimport Layout

cdef struct Slot:
    char *memory
    Handle copied  # an event
    Py_ssize_t offset, size  # in the array
    bint under_way


@cython.final
@cython.no_gc
cdef class Pipeline:
    cdef void *holder  # which clears this before it goes
    cdef bint busy
    cdef PyThread_type_lock turn  # taken while it is busy
    cdef Gpu _gpu
    cdef Handle _stream
    cdef Slot *_slots
    cdef void *_memory
    cdef int _prepared, _first, _count
    cdef bint _writes, _filling
    cdef Py_ssize_t _position, _asked

    cdef int prepare(self) noexcept nogil
    cdef int read(self, Layout array, Py_ssize_t offset, char *target, Py_ssize_t size) noexcept nogil
    cdef int write(self, Layout array, Py_ssize_t offset, const char *source, Py_ssize_t size) noexcept nogil
    cdef int finish(self, Layout array) noexcept nogil
    cdef int drop(self) noexcept nogil
    cdef int _ask(self, Layout array, Py_ssize_t horizon) noexcept nogil
    cdef int _start(self, Layout array, Slot *slot) noexcept nogil
    cdef int _await(self, Slot *slot) noexcept nogil
    cdef Slot *_slot(self, int place) noexcept nogil
    cdef void _pop(self) noexcept nogil
    cdef int _copy(self, char *place, Py_ssize_t stride, char *flat, Py_ssize_t count, Py_ssize_t size) noexcept nogil
