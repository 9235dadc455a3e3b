cdef dict _PACKERS
