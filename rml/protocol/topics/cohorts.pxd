cimport cython

from rml.protocol.topics.forks cimport Fork
from rml.protocol.topics.items cimport Item, Room
from rml.protocol.topics.subscriptions cimport Interest

cdef int BEHIND, MOVING
cdef long TOPIC_ARREARS, TOPIC_PIECE, TOPIC_WINDOW
cdef object _PUBLISH


@cython.final
cdef class Audience:
    cdef readonly object pattern
    cdef readonly long count
    cdef public Interest here
    cdef public long wants
    cdef readonly list cohorts


@cython.final
cdef class Cohort:
    cdef readonly Audience audience
    cdef readonly dict wants
    cdef public set fresh
    cdef public Item greeting
    cdef public Fork fork
    cdef readonly bint parked
    cdef public double apart_until
    cdef readonly long backlog, offset
    cdef Room _room
    cdef object _stir, _unsent, _sent
    cdef long _small, _next

    cpdef add(self, Item item)
    cdef _append(self, Item item)
    cdef _let_go(self, Item item)
    @cython.locals(item=Item, start=long, end=long)
    cpdef pump(self)
    @cython.locals(item=Item, end=long)
    cpdef moved(self)
