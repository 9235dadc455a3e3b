cdef class Work:
    cdef public bytes call
    cdef public object data
    cdef public bint one_way
