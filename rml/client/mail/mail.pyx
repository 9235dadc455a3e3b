"""A message that has come, and has no caller yet."""

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Realloc
from libc.string cimport memcpy

cdef enum:
    LARGEST_FOLLOWER = 255  # its size takes a byte, and beside a larger one a Mail costs little
    MOST_FOLLOWERS = 4096  # their memory goes back with the last of them


@cython.final
@cython.no_gc  # a million of them would keep the collector busy
cdef class Mail:
    cpdef bint streamed(self) except -1:
        return self.description is not None and len(self.description) == 8

    cpdef keep(self, data):
        self.data, self.lent, self.description = data, None, None

    cpdef own(self):
        if self.lent is not None:
            self.keep(self.lent.copy(self.size))

    cdef bint is_plain(self) noexcept:
        if self.lent is None or self.lent.start == NULL or self.description is not None:
            return False
        return self.size <= LARGEST_FOLLOWER and not (self.missed or self.taken)

    cdef Py_ssize_t length(self) noexcept:
        return 1 if self._followers is None else 1 + self._followers.count

    cdef bint absorb(self, Mail mail) except -1:
        if mail.tag != self.tag or mail.source is not self.source:
            return False
        if mail.number != self.number + self.length():
            return False
        if self._followers is None:
            self._followers = Followers.__new__(Followers)
        return self._followers.push(mail.lent.start, mail.size)

    cdef Mail split(self):
        cdef Mail rest = Mail.__new__(Mail)
        rest.data = self._followers.pop()
        rest.number, rest.tag, rest.source = self.number + 1, self.tag, self.source
        rest.size = len(<bytes>rest.data)
        rest._followers, self._followers = self._followers if self._followers.count else None, None
        return rest


@cython.final
@cython.no_gc
cdef class Followers:
    """Messages side by side, each behind its size."""

    def __dealloc__(self):
        PyMem_Free(self._bytes)

    cdef bint push(self, const char *data, Py_ssize_t size) except -1:
        cdef Py_ssize_t end = self._end + 1 + size
        cdef void *larger
        if self._pushed == MOST_FOLLOWERS:
            return False
        if end > self._capacity:
            larger = PyMem_Realloc(self._bytes, 2 * end)
            if larger == NULL:
                raise MemoryError
            self._bytes, self._capacity = <char *>larger, 2 * end
        self._bytes[self._end] = <char>size
        memcpy(self._bytes + self._end + 1, data, size)
        self._end, self._pushed, self.count = end, self._pushed + 1, self.count + 1
        return True

    cdef bytes pop(self):
        cdef Py_ssize_t start = self._start + 1, size = <uint8_t>self._bytes[self._start]
        cdef bytes data = self._bytes[start : start + size]
        self._start, self.count = start + size, self.count - 1
        return data
