cimport cython

from rml.fragment.codec cimport Chunk
from rml.protocol.flows.inflow cimport Inflow
from rml.protocol.links.conversation cimport Conversation

cdef long FLOW_POSITION, FRAGMENT, RECORDS
cdef object _ANSWERS
cdef dict _COUNTS, _TO_INFLOW, _TO_OUTFLOW


@cython.final
cdef class Dispatcher:
    cdef readonly dict handlers
    cdef dict _decoders
    cdef object _node, _regions

    @cython.locals(chunk=Chunk)
    cdef dispatch(self, Conversation conversation, list chunks)
    cdef _to_inflow(self, Inflow inflow, Chunk chunk)
    cdef _to_node(self, Conversation conversation, Chunk chunk)
    @cython.locals(count=long)
    cdef _fields(self, call, body)
