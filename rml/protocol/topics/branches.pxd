cimport cython

from rml.protocol.links.conversation cimport Conversation
from rml.protocol.timers cimport Alarm
from rml.protocol.topics.forks cimport Fork
from rml.protocol.topics.items cimport Item, Room
from rml.protocol.topics.subscriptions cimport Tap

cdef long TOPIC_BATCH, TOPIC_WINDOW, _REPORT_BYTES
cdef double _REPORT_DELAY
cdef object FLOW_POSITION, _PUBLISH, _REACHED, _publications

cdef long _count(bytes batch, bint alone) except -1
cdef _check_numbers(dict numbers)
@cython.locals(tap=Tap)
cdef _give(Item item, dict takers)


@cython.final
cdef class Branch:
    cdef readonly Conversation parent
    cdef readonly object origin, ident
    cdef public dict taps
    cdef readonly Fork fork
    cdef dict _addresses, _table
    cdef long _reported
    cdef Alarm _reporting

    cdef address_of(self, name)
    cpdef moved(self)


@cython.final
cdef class Branches:
    cdef readonly dict by_tree
    cdef readonly object network, forks, assemblies
    cdef Room _room

    @cython.locals(branch=Branch)
    cdef Branch _under(self, parent, tree)
    @cython.locals(tap=Tap, takers=dict)
    cpdef publish(self, conversation, tree, stamp, source, dict numbers, retain, bytes batch, size,
                  offset, piece)
