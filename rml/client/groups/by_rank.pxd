cimport cython

from rml.client.core.arguments cimport Checks
from rml.client.groups.links cimport Link, MailLink


@cython.final
cdef class ByRank:
    cdef readonly str context
    cdef readonly dict links
    cdef public object crowd
    cdef Checks _checks
    cdef object _post, _follow, _anyone, _rank
    cdef dict _ranks, _gone, _unreachable
    cdef list _members
    cdef str _left
    cdef bint _broken, _hears_anyone, _follows_all

    cdef _checked(self, rank)
    cdef Link _link(self, rank)
