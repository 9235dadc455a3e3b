cimport cython

from rml.protocol.topics.items cimport Item, Room

cdef int BEHIND, RETAINED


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
