"""A message that has come, and has no caller yet."""

cimport cython


@cython.final
@cython.no_gc  # a million of them would keep the collector busy
cdef class Mail:
    cpdef bint streamed(self) except -1:
        return self.description is not None and len(self.description) == 8

    cpdef keep(self, data):
        self.data, self.lent, self.description = data, None, None

    cpdef own(self):
        if self.lent is not None:
            self.keep(self.lent.copy(self.size))
