cimport cython

from rml.protocol.topics.cohorts cimport Audience, Cohort
from rml.protocol.topics.items cimport Item, Room
from rml.protocol.topics.subscriptions cimport Subscription

cdef int MOVING, RETAINED
cdef long TOPIC_BATCH, TOPIC_WINDOW


@cython.final
cdef class Origin:
    cdef readonly Room room
    cdef readonly dict audiences
    cdef readonly object matches
    cdef readonly long stamp
    cdef public long published, publishers, orphaned
    cdef dict _retained

    @cython.locals(audience=Audience, cohort=Cohort, subscription=Subscription)
    cdef issue(self, Item item, tuple audiences)


@cython.final
cdef class Publisher:
    cdef Origin _origin
    cdef Room _room
    cdef object _address, _tell, _heading, _request, _reserved
    cdef long _taken, _limit, _small, _large, _retained_size
    cdef dict _retained

    cdef _widen(self)
    @cython.locals(item=Item)
    cpdef take(self, bytes records)
    cdef _issue(self, Item item, tuple audiences)
    cpdef _arrived(self, Item item)
