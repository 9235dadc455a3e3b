cimport cython

from rml.protocol.topics.items cimport Item, Room

cdef int BEHIND, RETAINED
cdef object FLOOR, HEAD, label


@cython.final
cdef class Subscription:
    cdef readonly object subscriber, pattern
    cdef readonly long keep, head, backlog
    cdef public object lost
    cdef Room _room
    cdef long _share, _floor
    cdef object _unshown, _values
    cdef Item _latest

    cpdef add(self, Item item)
    @cython.locals(item=Item)
    cpdef show(self)
    @cython.locals(item=Item)
    cdef _let_go(self, entries)


@cython.final
cdef class Interest:
    cdef readonly object pattern, ticket
    cdef readonly dict subscriptions, taps


@cython.final
cdef class Tap:
    cdef readonly dict subscriptions
    cdef public bint stale
    cdef Room _room
    cdef object _stamp, _expected
    cdef dict _retained, _late

    cpdef bint wants(self, stamp, number, bint retain) except -1
    @cython.locals(subscription=Subscription)
    cpdef take(self, Item item, number)
    cdef _move_on(self, stamp, number, long count)
