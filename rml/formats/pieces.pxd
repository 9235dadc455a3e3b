cdef Py_ssize_t LEAST_LAST_PIECE, PAGE, PIECE

cpdef Py_ssize_t next_piece(Py_ssize_t left) except -1
