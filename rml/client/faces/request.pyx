"""The part of a request that is made and dropped without bytecode, where a signal could be lost."""

cimport cython


@cython.no_gc_clear
cdef class Holder:
    def __dealloc__(self):
        if self._operation is not None:
            self._operation.dropped()


cdef class Taken:
    """Likewise, what a server has of a call."""
