cimport cython

from rml.daemon.sessions.large cimport LargeMessages
from rml.daemon.sessions.reader cimport Reader
from rml.daemon.spinner cimport Source
from rml.ipc cimport _native
from rml.ipc._native cimport Bell, Ring
from rml.ipc.notes cimport NoteReader
from rml.protocol.flows.route cimport Route
from rml.protocol.mailboxes.mailbox cimport Mailbox

cdef long FRAME_PAYLOAD, NOTE_SIZE, _DRAINS_OF_A_RING, _STREAMING
cdef object _BATCH_LIMIT
cdef long PUBLISHING
cdef dict _LARGE


@cython.final
cdef class Session:
    cdef readonly object name, pid, _requests
    cdef readonly bint closed
    cdef bint _leaving
    cdef readonly Mailbox mailbox
    cdef readonly Reader reader
    cdef object _node, _progress, _sessions, _connection, _segment
    cdef Source _source
    cdef object _take_batches
    cdef Ring _outbound
    cdef Bell _bell
    cdef NoteReader _notes
    cdef LargeMessages _large
    cdef dict _routes, _unshown

    @cython.locals(route=Route, batches=list, batch=tuple, number=long, count=long, data=bytes)
    cdef _drain(self)
