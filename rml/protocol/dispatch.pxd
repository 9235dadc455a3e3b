cimport cython

from rml.formats.fields cimport Fields
from rml.fragment.codec cimport Chunk
from rml.protocol.flows.inflow cimport Inflow
from rml.protocol.links.conversation cimport Conversation

cdef long FRAGMENT, RECORDS
cdef object _ANSWERS
cdef dict _LAYOUTS, _TO_INFLOW, _TO_OUTFLOW


@cython.final
cdef class Dispatcher:
    cdef readonly dict handlers
    cdef dict _decoders
    cdef object _node, _regions

    @cython.locals(chunk=Chunk)
    cdef dispatch(self, Conversation conversation, list chunks)
    cdef _to_inflow(self, Inflow inflow, Chunk chunk)
    cdef _to_node(self, Conversation conversation, Chunk chunk)
    @cython.locals(layout=Fields)
    cdef tuple _arguments(self, flow, Chunk chunk)
    cdef _fields(self, call, body)
