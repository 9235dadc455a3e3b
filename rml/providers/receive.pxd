cimport cython

from rml.fragment.codec cimport Sink, Span
from rml.providers.memory cimport Buffer
from rml.providers.pyfabric.calls cimport Calls

cdef long AGAIN, MAX_FRAME, RELEASED, SPARE_RECEIVE_BUFFERS, _UNKNOWN_SENDERS
cdef double IDLE_BUFFER_TIME, RECEIVE_PATIENCE


@cython.final
cdef class ReceiveBuffer(Buffer):
    cdef public long operation, covered, end
    cdef Span span
    cdef readonly bint released
    cdef public object spent_since

    cdef long post(self, Calls calls, bint multi) except? -1
    cdef clear(self)


@cython.final
cdef class ReceivePool:
    cdef readonly long last_start, posts, stuck
    cdef readonly list posted
    cdef readonly bint untidy
    cdef bint _in_order, _padded
    cdef Sink sink
    cdef Calls _calls
    cdef object _operations, _registrar
    cdef dict _by_operation
    cdef list _spent, _spares
    cdef long _count, _size, _posts_seen
    cdef double _last_active

    @cython.locals(buffer=ReceiveBuffer)
    cdef fill(self)
    @cython.locals(buffer=ReceiveBuffer, overtaken=bint)
    cpdef settle(self)
    cdef deliver(self, Span frame)
    @cython.locals(buffer=ReceiveBuffer)
    cdef bint completed(self, long operation, long start, long length, long status) except -1


@cython.final
cdef class Nudger:
    cdef object _operations
    cdef ReceiveBuffer _buffer
    cdef ReceivePool _pool
    cdef bint _posted
    cdef long _owed, _posts_seen

    cdef run(self, senders)
    cdef _nudge(self)
