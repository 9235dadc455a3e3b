cdef Py_ssize_t LEAST_LAST_PIECE, PAGE, PIECE

cpdef Py_ssize_t cut(Py_ssize_t left, Py_ssize_t most, Py_ssize_t least_last) except -1
cpdef Py_ssize_t next_piece(Py_ssize_t left) except -1
