cimport cython


@cython.final
cdef class Move:
    cdef readonly int kind
    cdef readonly object rank


@cython.final
cdef class Layout:
    cdef readonly object rank, size, fan, parent, above, ring_place, leader_place
    cdef readonly list parents, children, neighbours, ring, below, leaders
    cdef readonly list greeting, doubling
