cimport cython

from rml.daemon.clock cimport PatientClock
from rml.daemon.pacing cimport Pacing
from rml.daemon.spinner cimport Source, Spinner
from rml.protocol.plane cimport DataPlane
from rml.protocol.timers cimport Timers

cdef double _IMMINENT


cdef class Loop:
    cdef public double poll_interval
    cdef readonly Timers _timers
    cdef readonly PatientClock _clock
    cdef readonly Pacing _pacing
    cdef readonly object _epoll
    cdef DataPlane _plane
    cdef dict _handlers, _edges, _hot
    cdef set _muted
    cdef Spinner _spinner
    cdef object _more_came, _core_choice
    cdef bint _hot_changed

    @cython.locals(now=double, source=Source, ready=bint, polling=bint, awake=bint, limit=double)
    cpdef bint _take_turn(self, tend, in_bulk) except -1
    cdef bint _poll(self, double window, double limit) noexcept
    cdef bint _handle_descriptors(self, double timeout) except -1
    @cython.locals(source=Source)
    cdef bint _may_sleep(self, double now) except -1
