cimport cython

from rml.client.core.session cimport Session
from rml.formats.extents cimport Extents
from rml.ipc.area cimport Area

cdef long PINNED, SKEW, _KEPT_WARM


@cython.final
cdef class Turns:
    cdef object _waiting
    cdef readonly bint taken

    cpdef add(self, again)
    cpdef remove(self, again)
    cpdef serve(self)


@cython.final
cdef class Staging:
    cdef readonly Area area
    cdef readonly Turns for_ring, for_pages
    cdef Turns _for_share
    cdef Session _session
    cdef Extents _extents
    cdef dict _sizes, _shares, _for_node
    cdef long _shared

    cpdef allocate(self, long size)
    cpdef release(self, offset)
    cdef bint blocked(self) noexcept
    cdef retry(self)
