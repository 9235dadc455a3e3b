cimport cython

from rml.formats.fields cimport Fields
from rml.fragment.codec cimport Chunk
from rml.fragment.multiplexer cimport Multiplexer
from rml.protocol.links.paths cimport Path
from rml.protocol.links.spread cimport Rail, Spread

cdef long CALL_SIZE, FRAME_PAYLOAD, PARTIAL_CALLS
cdef object _DECODE_FAILURE
cdef dict _DECODE_RESULT, _LAYOUTS
@cython.locals(layout=Fields)
cpdef bytes pack(call, fields)


@cython.final
cdef class Traffic:
    cdef public long bytes_sent, bytes_received, frames_sent, frames_received, replays
    cdef public long rma_bytes, message_bytes


@cython.final
cdef class Conversation:
    cdef readonly object node, fate, serials
    cdef public long reading
    cdef readonly Path path
    cdef public Spread spread
    cdef readonly Multiplexer outgoing
    cdef readonly Traffic traffic
    cdef readonly dict parties, on_path, outflows, inflows, _awaited
    cdef dict _sinks, _partial_calls

    cdef long cards(self) except -1
    cpdef Path quickest(self, long size)
    cdef Rail rail(self, Path path)
    cpdef tell(self, call, flow, tuple fields, outbox)
    cdef _post(self, call, flow, serial, fields, outbox)
