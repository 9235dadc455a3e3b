cimport cython

from rml.protocol.links.paths cimport Path
from rml.protocol.timers cimport Alarm, Timers


@cython.final
cdef class Signals:
    cdef readonly dict waiting
    cdef Timers _timers
    cdef Alarm _retry

    cpdef send(self, key, Path path, bytes data)
    cpdef send_first(self, Path path)
