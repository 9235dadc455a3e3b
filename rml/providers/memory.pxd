cdef class Buffer:
    cdef readonly object view, pointer
    cdef object _map, _registration
