cimport cython

from rml.formats.arrays.exporters cimport layout_of

cdef Py_ssize_t _SMALL


@cython.final
cdef class Cargo:
    cdef readonly list parts, sizes
    cdef list _as_given, _targets, _spans

    cdef _use_in_place(self, list parts, kept)
    cdef list _copied(self)
    cpdef is_repeated_by(self, Cargo other)


cdef _where_it_lies(part)
cdef bint _may_be_held(part) except -1
