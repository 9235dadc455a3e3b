cimport cython

from rml.client.core.arguments cimport Buffer
from rml.client.core.operation cimport Operation
from rml.client.groups.collectives cimport operands
from rml.client.groups.collectives.exchange cimport Exchange
from rml.client.groups.collectives.layout cimport Layout, Move
from rml.client.groups.collectives.moving cimport Work
from rml.client.groups.collectives.operands cimport Library, Plan
from rml.client.groups.collectives.pipeline cimport Pipeline, Shares
from rml.client.groups.collectives.staged cimport Staged

cdef int _MEAN, _NUMBER, _REDUCE, _REDUCE_SCATTER, _SEND, _HEAR, _TAKE, _PUT_BEFORE
cdef Py_ssize_t _LEAST_CHUNK, _SMALL
cdef object _sign


cdef class Reduction(Work):
    cdef Layout _layout
    cdef object _given, _out, _made
    cdef readonly object _source
    cdef object _work
    cdef readonly Staged _staged
    cdef Library _library
    cdef Plan _plan
    cdef Buffer _target
    cdef tuple _shape, _result_shape
    cdef list _moves
    cdef int _op
    cdef bint _keeps, _scatters
    cdef Py_ssize_t _count, _size, _moved

    @cython.locals(held=Buffer, in_place=bint)
    cdef prepare(self, Layout layout, int kind, given, op, out, root)
    cdef bint _is_large(self) except -1
    cdef bint _fills_out(self) except -1
    cdef _check_out(self, out)
    cdef _make_room(self, source)
    @cython.locals(pipeline=Pipeline, shares=Shares)
    cdef _pipeline(self, Exchange exchange)
    @cython.locals(shares=Shares)
    cdef Shares _shares(self, Py_ssize_t row)
    cdef Py_ssize_t _row_size(self) except -1
    @cython.locals(shares=Shares)
    cdef _own_rows(self, whole)
    cpdef deliver(self, result)
    @cython.locals(move=Move)
    cdef Operation advance(self, Exchange exchange)
    cdef _put(self, int move, bytes theirs)
    cdef bytes _combined(self, bytes left, bytes right)
