cdef class Buffer:
    cdef readonly object view, pointer
    cdef object _map, _registration

    cdef size_t descriptor_address(self) except? 0
