cimport cython

from rml.client.groups.collectives.arithmetic cimport Arithmetic, Combiner
from rml.client.groups.collectives.exchange cimport Exchange
from rml.client.groups.collectives.layout cimport Layout
from rml.client.groups.collectives.staged cimport Staged

cdef Py_ssize_t _SEGMENT, _SEGMENTS_IN_FLIGHT, _PART
cdef slice _WHOLE


@cython.final
cdef class Shares:
    cdef Py_ssize_t _short, _longer, _unit

    cdef divide(self, Py_ssize_t count, Py_ssize_t shares, Py_ssize_t unit)
    cdef Py_ssize_t start(self, Py_ssize_t share) except -1
    cdef Py_ssize_t length(self, Py_ssize_t share) except -1


@cython.final
cdef class Pipeline:
    cdef Exchange _exchange
    cdef Arithmetic _arithmetic
    cdef Combiner _combiner
    cdef Layout _layout
    cdef Staged _staged
    cdef Shares _shares
    cdef object _source, _work
    cdef list _members
    cdef Py_ssize_t _size, _place
    cdef bint _divides, _scatters, _fetched

    cdef prepare(self, Exchange exchange, Arithmetic arithmetic, source, work, Staged staged,
                 bint divides)
    @cython.locals(place=Py_ssize_t, share=Py_ssize_t, start=Py_ssize_t)
    cdef _segment(self, Py_ssize_t behind, Py_ssize_t lap)
    cdef reduce(self, Shares shares)
    cdef _among_leaders(self)
    cdef _ours(self, segment)
