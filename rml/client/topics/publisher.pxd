cimport cython
from libc.stdint cimport uint32_t, uint64_t

from rml.client.core.arguments cimport Buffer, Checks
from rml.client.core.operation cimport Operation
from rml.client.core.port cimport Port
from rml.client.core.session cimport Session

cdef uint32_t PUBLISHING
cdef uint64_t MESSAGE, RETAINED, TOPIC
cdef long EAGER_LIMIT, _RECORD_HEAD


cdef class Publish(Operation):
    cdef Publisher publisher
    cdef bytes topic
    cdef Buffer data
    cdef bint retain, asked, granted, committed

    cpdef _conclude(self)


@cython.final
cdef class Publisher:
    cdef Session _session
    cdef Port _port
    cdef Checks _checks
    cdef Operation _done
    cdef Buffer _data, _heading
    cdef object _for_ring, _resume, _queue, _spelling
    cdef bytes _spelt, _topic
    cdef dict _topics, _retained
    cdef long _written, _limit, _retained_size
    cdef bint _opened

    @cython.locals(publish=Publish, data=Buffer)
    cpdef Operation publish(self, topic, given, retain)
    cdef bytes _check(self, topic)
    cdef bint _write(self, bytes topic, Buffer data, uint64_t tag) except -1
    cdef bint _put(self, uint64_t tag, Buffer data) except -1
    cdef bint _try(self, Publish publish) except -1
    cdef long _growth(self, Publish publish) except? -1
    cdef _commit(self, Publish publish)
    cdef _leave(self, Publish publish)
