# cython: nonecheck=False, overflowcheck=False
"""Checks of what callers pass, made before anything is sent, and the hold on their buffers."""

cimport cython
from cpython.buffer cimport (
    PyBUF_RECORDS_RO,
    PyBUF_WRITABLE,
    PyBuffer_FillInfo,
    PyBuffer_IsContiguous,
    PyBuffer_Release,
    PyObject_GetBuffer,
)
from cpython.bytes cimport PyBytes_AsString, PyBytes_AsStringAndSize
from cpython.exc cimport PyErr_Clear, PyErr_Occurred
from cpython.long cimport PyLong_AsDouble
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.number cimport PyIndex_Check, PyNumber_Index
from cpython.pyport cimport PY_SSIZE_T_MAX
from cpython.sequence cimport PySequence_GetItem

from rml.formats.arrays.exporters cimport holds_pointers, layout_of
from rml.formats.arrays.layout cimport Layout
from rml.formats.copying cimport BRIEF_COPY, copy_bytes, copy_part, fresh_bytes

import operator
import sys

from rml import address

cdef extern from "Python.h":
    unsigned long long as_word "PyLong_AsUnsignedLongLong"(number) noexcept

cdef dict modules = sys.modules
cdef object view_type = memoryview
cdef object plain_array = None  # NumPy's own type, once one has been seen


@cython.final
cdef class Checks:
    """Those of every message. They are methods, so that a module in plain Python calls them in C."""

    cdef double _seconds(self, timeout) except -1:
        if type(timeout) is not float and type(timeout) is not int:
            numbers = modules.get("numbers")  # it is loaded if there are other kinds of them
            kinds = numbers.Real if numbers else (int, float)
            if not isinstance(timeout, kinds) or type(timeout) is bool:
                kind = type(timeout).__name__
                raise TypeError(f"the timeout must be seconds or None, not {kind}")
        cdef double seconds = PyLong_AsDouble(timeout) if type(timeout) is int else <double>timeout
        if not seconds >= 0:
            raise ValueError(f"bad timeout {timeout}: use 0 or more seconds, or None to wait on")
        return seconds

    cdef uint64_t tag(self, tag) except? 0xBAD7A6:
        cdef uint64_t word
        if tag is not True and tag is not False:
            if not isinstance(tag, int) and PyIndex_Check(tag):
                try:
                    tag = PyNumber_Index(tag)
                except TypeError:  # as for an array
                    pass
            if isinstance(tag, int):
                word = as_word(tag)
                if word != <uint64_t>-1 or not PyErr_Occurred():
                    return word
                PyErr_Clear()
        return address.check_tag(tag)  # which says what is wrong

    cdef str text(self, text, what):
        if type(text) is str:
            return text
        return str.__str__(text) if isinstance(text, str) else address.plain_text(text, what)


def seconds(timeout):
    return Checks().seconds(timeout)


def integer(value, what, least=0, most=2**64 - 1):
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"the {what} must be an integer, not {type(value).__name__}")
    number = operator.index(value)
    if not least <= number <= most:
        raise ValueError(f"bad {what} {number}: use an integer from {least} to {most}")
    return number


def one_for_each(parts, members):
    if isinstance(parts, (str, bytes, bytearray, dict, set)) or not hasattr(parts, "__iter__"):
        raise TypeError(f"expected a list with a part for each rank, not {type(parts).__name__}")
    parts = list(parts)
    if len(parts) != members:
        raise ValueError(f"there are {len(parts)} parts for {members} members")
    return parts


@cython.final
@cython.no_gc
cdef class Buffer:
    """The bytes of one message, in one buffer or several. `start` is null unless they are in one piece.

    A part that is not in one piece, or is in GPU memory, has no `buf`, and its `obj` is a Layout.
    Only a copy to or from a GPU can fail."""

    def __dealloc__(self):
        self.release()

    cpdef int hold(self, data) except -1:
        if type(data) is bytes:
            self._bytes = data
            return PyBytes_AsStringAndSize(data, &self.start, &self.size)
        if isinstance(data, (list, tuple)):
            return self._hold_parts(data)
        return self._hold_next(data)

    cdef int _hold_parts(self, data) except -1:
        cdef Py_ssize_t index, count = len(data)
        self._parts = <Py_buffer *>PyMem_Calloc(count, sizeof(Py_buffer))
        if self._parts == NULL:
            raise MemoryError
        try:
            for index in range(count):
                self._hold_next(PySequence_GetItem(data, index))
            count = -1
        finally:
            if count >= 0:
                self.release()
        return 0

    cpdef int hold_writable(self, buffer) except -1:
        self._hold_next(buffer)
        if self._only.readonly or self.start == NULL:
            layout = layout_of(buffer if self.start or not self.size else <object>self._only.obj)
            self.release()
            layout.check_writable()
            self._hold_next(layout)
        return 0

    cdef int _hold_next(self, part) except -1:
        cdef Py_buffer *view = self._parts + self._count if self._parts else &self._only
        kind = type(part)
        if kind is bytes or kind is bytearray:
            PyObject_GetBuffer(part, view, 0)
        elif not ((kind is view_type or kind is plain_array) and get_plain_buffer(part, view)):
            get_any_buffer(part, view)
        self.start = NULL if self._count else <char *>view.buf
        self._count += 1
        if view.len > PY_SSIZE_T_MAX - self.size:  # as broadcast arrays can be
            raise ValueError("the buffers together have a size that no memory can have")
        self.size += view.len
        return 0

    cpdef void release(self) noexcept:
        """The caller may resize or close its buffers again."""
        cdef Py_buffer *parts = self._parts
        cdef Py_ssize_t index, count = self._count
        self._parts, self.start, self._bytes = NULL, NULL, None
        self.size = self._count = self._part = self._offset = 0
        for index in range(count):
            PyBuffer_Release(parts + index if parts else &self._only)
        if parts:
            PyMem_Free(parts)

    cpdef size_t address(self) noexcept:
        return <size_t>self.start

    cdef int read(self, char *target, Py_ssize_t size, Crossing *crossing) except -1:
        """Copies out its next bytes. A `crossing` speeds them to another process, and may be NULL."""
        if self.start:
            copy_bytes(target, self.start + self._offset, size, 0, crossing)
            self._offset += size
        elif size > BRIEF_COPY:
            with nogil:
                self._read(target, size, crossing)
        else:
            self._read(target, size, crossing)
        return 0

    @cython.nonecheck(False)
    @cython.overflowcheck(False)
    cdef int _read(self, char *target, Py_ssize_t size, Crossing *crossing) except -1 nogil:
        cdef Py_buffer *part
        cdef Py_ssize_t step, index = self._part, offset = self._offset
        while size:
            part = self._parts + index if self._parts else &self._only
            step = min(size, part.len - offset)
            if part.buf:
                copy_part(target, <char *>part.buf + offset, step, 0, crossing)
            elif step:
                (<Layout>part.obj).read(offset, target, step)
            target += step
            size -= step
            offset += step
            if offset == part.len:
                index, offset = index + 1, 0
        self._part, self._offset = index, offset
        return 0

    def read_into(self, target):
        """Fills a flat buffer with its next bytes, of which there have to be enough."""
        cdef Py_buffer view
        PyObject_GetBuffer(target, &view, PyBUF_WRITABLE)
        try:
            self.read(<char *>view.buf, view.len, NULL)
        finally:
            PyBuffer_Release(&view)

    cdef char *pass_over(self, Py_ssize_t size) noexcept:
        """Where its next bytes lie, for one that is in one piece."""
        self._offset += size
        return self.start + self._offset - size

    cdef bytes allocate(self, Py_ssize_t size):
        """Holds new bytes, which are to be filled before anyone sees them."""
        data = fresh_bytes(size)
        self.hold(data)
        return data

    cdef int fill_at(self, Py_ssize_t offset, Buffer source) except -1:
        """As `write_part`."""
        if source.size > self.size - offset:
            raise ValueError("a message is longer than it said")
        self.store(offset, source.start, source.size)
        return 0

    cdef int fill(self, Buffer source, Py_ssize_t size) except -1:
        """With the first bytes of `source`. Both are that long."""
        if source.start:
            self.store(0, source.start, size)
            self.settle()
        elif self.start:
            source._part = source._offset = 0
            source.read(self.start, size, NULL)
        else:
            self.write(0, source.copy(size))
        return 0

    cpdef int write(self, Py_ssize_t offset, data) except -1:
        self.write_part(offset, data)
        return self.settle()

    cpdef int settle(self) except -1:
        """Waits until a kernel would see all that was written."""
        return 0 if self.start or not self.size else (<Layout>self._only.obj).settle()

    cpdef int write_part(self, Py_ssize_t offset, data) except -1:
        """To a GPU, the bytes may be on their way until `settle`."""
        cdef Py_buffer view
        PyObject_GetBuffer(data, &view, 0)
        cdef bint fits = view.len <= self.size - offset
        try:
            self.store(offset, <char *>view.buf, view.len if fits else 0)
        finally:
            PyBuffer_Release(&view)
        if not fits:
            raise ValueError("corrupt ring: a message is longer than it said")
        return 0

    cdef int store(self, Py_ssize_t offset, const char *source, Py_ssize_t size) except -1:
        if self.start:
            copy_bytes(self.start + offset, source, size, offset, NULL)
        elif size > BRIEF_COPY:
            with nogil:
                self.scatter(offset, source, size)
        else:
            self.scatter(offset, source, size)
        return 0

    cdef int scatter(self, Py_ssize_t offset, const char *source, Py_ssize_t size) except -1 nogil:
        """For a writable one that is not in one piece."""
        return (<Layout>self._only.obj).write(offset, source, size) if size else 0

    cpdef bytes copy(self, Py_ssize_t size):
        """Of its first bytes."""
        cdef bytes data = fresh_bytes(min(size, self.size))
        self._part = self._offset = 0
        self.read(PyBytes_AsString(data), min(size, self.size), NULL)
        return data

    cpdef bytes detach(self):
        """Holds a copy instead, and gives that."""
        data = self.copy(self.size)
        self.release()
        self.hold(data)
        return data


cdef class Sink:
    cdef take(self, Buffer message):
        raise NotImplementedError


cdef bint get_plain_buffer(given, Py_buffer *view) except -1:
    """False unless it is bytes in one piece, and no more. That spares most calls a Layout."""
    try:
        PyObject_GetBuffer(given, view, PyBUF_RECORDS_RO)
    except (TypeError, ValueError, BufferError):
        return False
    if PyBuffer_IsContiguous(view, b"C") and not holds_pointers(view.format):
        return True
    PyBuffer_Release(view)
    return False


cdef int get_any_buffer(given, Py_buffer *view) except -1:
    global plain_array
    if plain_array is None:
        plain_array = getattr(modules.get("numpy"), "ndarray", None)
    cdef Layout layout = layout_of(given)
    cdef char *start = layout.first if layout.in_one_piece() else NULL
    return PyBuffer_FillInfo(view, layout, start, layout.size, layout.readonly, 0)


def flat(buffer):
    """The bytes of one buffer in C order. They are a copy unless they lie in one piece."""
    cdef Layout layout = layout_of(buffer)
    return view_type(layout if layout.in_one_piece() else joined(layout))


def span(target):
    """The memory of a buffer that can be filled, as flat bytes; or None if it is not in one piece."""
    cdef Layout layout = layout_of(target)
    layout.check_writable()
    return view_type(layout) if layout.in_one_piece() else None


def fill(target, data):
    """Copies the bytes of one buffer to the start of another, both in C order."""
    layout_of(target).fill(flat(data))


def joined(data):
    """One message as bytes that cannot change."""
    if type(data) is bytes:
        return data
    cdef Buffer buffer = Buffer()
    buffer.hold(data)
    return buffer.copy(buffer.size)
