"""The fields of a note or a call whose layout is fixed: 64-bit words."""

cimport cython
from cpython.bytes cimport PyBytes_AsString, PyBytes_FromStringAndSize
from cpython.ref cimport Py_INCREF
from cpython.tuple cimport PyTuple_New, PyTuple_SetItem
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from rml import limits

cdef uint64_t LARGEST_COUNT = limits.FLOW_POSITION


@cython.final
cdef class Fields:
    def __init__(self, str letters not None):
        self.count, self._counts = len(letters), 0
        for at, letter in enumerate(letters):
            self._counts |= (letter == "q") << at

    cpdef bytes pack(self, tuple values):
        if len(values) != self.count:
            raise ValueError(f"it has {self.count} fields")
        cdef bytes body = PyBytes_FromStringAndSize(NULL, 8 * self.count)
        cdef char *place = PyBytes_AsString(body)
        cdef uint64_t word
        for at in range(self.count):
            word = <uint64_t><int64_t>values[at] if self._counts >> at & 1 else <uint64_t>values[at]
            memcpy(place + 8 * at, &word, 8)
        return body

    cpdef tuple unpack(self, bytes body, first):
        if len(body) != 8 * self.count:
            raise ValueError(f"it has {len(body)} bytes, and not {8 * self.count}")
        cdef Py_ssize_t before = first is not None
        cdef tuple values = PyTuple_New(before + self.count)
        cdef const char *place = body
        cdef uint64_t word
        if before:
            put(values, 0, first)
        for at in range(self.count):
            memcpy(&word, place + 8 * at, 8)
            if self._counts >> at & 1 and word > LARGEST_COUNT:
                raise ValueError(f"field {at} is out of range")
            put(values, before + at, word)
        return values


cdef inline int put(tuple values, Py_ssize_t at, value) except -1:
    Py_INCREF(value)
    return PyTuple_SetItem(values, at, value)
