cimport cython
from libc.stdint cimport uint32_t, uint64_t

from rml.client.core.arguments cimport Buffer, Checks
from rml.client.core.operation cimport Agenda
from rml.client.core.session cimport Session
from rml.client.core.staging cimport Staging
from rml.client.mail.route cimport Route, Send


@cython.final
cdef class Outlet:
    cdef readonly object providers, lane
    cdef dict routes
    cdef Route latest
    cdef object spelling


@cython.final
cdef class Sender:
    cdef readonly object failures
    cdef public object on_cut_off, on_calls_failed
    cdef bint _crowded
    cdef long calling
    cdef readonly dict routes
    cdef Agenda _agenda
    cdef Session _session
    cdef Staging _staging
    cdef Checks _checks
    cdef dict _by_id, _outlets, _busy, _of_groups, _failures_at
    cdef object _unplaced, _locate, _told
    cdef Send _spare
    cdef uint32_t _last_id

    @cython.locals(route=Route, send=Send)
    cpdef Send prepare(self, Outlet outlet, to, tag, data)
    @cython.locals(send=Send)
    cdef Send _prepare(self, destination, uint64_t tag, data)
    cdef void reuse(self, Send send) noexcept
    @cython.locals(route=Route)
    cpdef start(self, Send send)
    cpdef Send post(self, destination, uint64_t tag, data)
    @cython.locals(route=Route)
    cdef Route _route_to(self, destination)
    @cython.locals(route=Route)
    cdef _parse(self, Outlet outlet, to)
    cdef bint _is_full(self) except -1
    cdef count_calling(self, long change)
    cdef consider(self, Route route)
    @cython.locals(route=Route)
    cdef _make_room(self)
    @cython.locals(route=Route)
    cdef _place_routes(self)
    @cython.locals(outlet=Outlet)
    cdef list _close(self, Route route)
    @cython.locals(route=Route)
    cpdef on_window(self, number, limit, stored, count, bint tight)
    @cython.locals(route=Route)
    cpdef on_failed(self, number, reason, stored_count, untaken)
    @cython.locals(route=Route)
    cdef list _unsettled(self, to)
