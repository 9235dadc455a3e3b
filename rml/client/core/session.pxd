cimport cython
from libc.stdint cimport uint64_t

from rml.client.core.operation cimport Agenda
from rml.client.core.port cimport Port
from rml.client.core.state cimport Life
from rml.ipc.notes cimport NoteWriter

cdef int WITHDRAWALS


@cython.final
cdef class Session:
    cdef readonly object connection, segment, words, shielded
    cdef readonly str node, name, address, gone
    cdef readonly Py_ssize_t message_limit
    cdef readonly double hot_window, peer_timeout
    cdef readonly list providers, known_providers
    cdef public bint tight, mailbox_stays, held_up
    cdef public uint64_t withdrawals
    cdef readonly Life life
    cdef readonly Agenda agenda
    cdef readonly NoteWriter notes
    cdef readonly Port port
    cdef long long _serial
    cdef dict _asked

    cpdef bint paused(self) noexcept
