cimport cython

cdef long TOPIC_OVERHEAD, TOPIC_VALUES, TOPIC_WINDOW


@cython.final
cdef class Item:
    cdef readonly str source
    cdef readonly bytes batch
    cdef readonly long count, size, cost
    cdef readonly bint retain
    cdef readonly list holds
    cdef public object stamp, numbers, topic, value, kept, arrived
    cdef public long filled
    cdef public bint lost
    cdef object __weakref__


@cython.final
cdef class Room:
    cdef readonly long limit, used, retained
    cdef readonly dict backlogs, waiting
    cdef long _pinned
    cdef object _freed

    cpdef long for_value(self, long size) except -1
    cpdef long charge(self, Item item) except -1
    cpdef hold(self, Item item, int why)
    cpdef release(self, Item item, int why)
    cdef _count(self, Item item, int why, int sign)
