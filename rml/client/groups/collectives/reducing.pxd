cimport cython

from rml.client.core.arguments cimport Buffer
from rml.client.groups.collectives cimport operands
from rml.client.groups.collectives.moving cimport Work
from rml.client.groups.collectives.operands cimport Library, Plan

cdef int _MEAN, _NUMBER, _REDUCE, _REDUCE_SCATTER
cdef Py_ssize_t _SEGMENT, _SEGMENTS_IN_FLIGHT, _LEAST_CHUNK, _SMALL
cdef object _sign, _combined


@cython.final
cdef class Reduction(Work):
    cdef object _layout, _given, _out, _made
    cdef readonly object _source
    cdef object _work
    cdef Library _library
    cdef Plan _plan
    cdef Buffer _target
    cdef tuple _shape
    cdef int _kind, _op, _element
    cdef bint _keeps, _in_place
    cdef Py_ssize_t _count, _size

    cdef bint _is_large(self) except -1
    cdef _check_out(self, out)
    cdef _make_room(self, source)
    cdef _combined(self, left, right)
