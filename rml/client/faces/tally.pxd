cimport cython

from rml.client.faces.request cimport Holder


@cython.locals(request=Holder)
cdef Holder _request_for(waiter, operation)
