cimport cython

from rml.fragment.codec cimport Chunk
from rml.protocol.flows.inflow cimport Inflow
from rml.protocol.links.conversation cimport Conversation

cdef long FRAGMENT, RECORDS


@cython.final
cdef class Dispatcher:
    cdef readonly dict handlers
    cdef dict _decoders
    cdef object _node, _regions

    @cython.locals(chunk=Chunk)
    cdef dispatch(self, Conversation conversation, list chunks)
    cdef _to_inflow(self, Inflow inflow, Chunk chunk)
    cdef _to_node(self, Conversation conversation, Chunk chunk)
    cdef _fields(self, call, body)
