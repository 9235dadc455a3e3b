cimport cython


@cython.final
cdef class Layout:
    cdef readonly object rank, size, fan, parent, above, ring_place, leader_place
    cdef readonly list parents, children, neighbours, ring, below, leaders
    cdef readonly tuple greeting, doubling
