cimport cython

from rml.formats.fields cimport Fields

cdef dict _LAYOUTS
cdef object _pack


@cython.locals(layout=Fields)
cpdef bytes pack(kind, fields)
@cython.locals(layout=Fields)
cpdef unpack(kind, bytes body)
