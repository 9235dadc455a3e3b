cimport cython

cdef Py_ssize_t PAGE, PIECE

@cython.locals(pages=Py_ssize_t, pieces=Py_ssize_t)
cpdef Py_ssize_t next_piece(Py_ssize_t left) except -1
