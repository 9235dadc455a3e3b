cimport cython

from rml.client.core.arguments cimport Buffer
from rml.client.core.session cimport Session
from rml.client.mail.mail cimport Mail


@cython.final
cdef class Stream:
    cdef readonly Mail mail
    cdef readonly Py_ssize_t copied
    cdef readonly object own, shown
    cdef Buffer _into
    cdef Session _session

    cpdef accept(self, Buffer into)
    cpdef bint release(self) except -1
    cpdef copy_next(self)
    cpdef bytes finish(self)
