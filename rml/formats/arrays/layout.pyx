# cython: nonecheck=False, overflowcheck=False, cdivision=True
"""Where the bytes of an array lie, and copying any stretch of them in C order."""

cimport cython
from cpython.buffer cimport PyBUF_WRITABLE, PyBuffer_FillInfo, PyBuffer_Release, PyObject_GetBuffer
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.pyport cimport PY_SSIZE_T_MAX
from libc.stdlib cimport labs
from libc.string cimport memcpy

from rml.formats.copying cimport BRIEF_COPY, copy_bytes, copy_long

cdef enum:
    AXES = 64  # each at least doubles the size, so there are never more
    SCRATCH = 4096


cdef inline void copy_each(char *target, Py_ssize_t target_step, const char *source,
                           Py_ssize_t source_step, Py_ssize_t count, size_t size) noexcept nogil:
    cdef Py_ssize_t index
    for index in range(count):
        memcpy(target + index * target_step, source + index * source_step, size)


cdef void copy_runs(char *target, Py_ssize_t target_step, const char *source,
                    Py_ssize_t source_step, Py_ssize_t count, size_t size) noexcept nogil:
    """With a constant size the compiler makes one move of each `memcpy`."""
    cdef Py_ssize_t index
    if size == 1:
        copy_each(target, target_step, source, source_step, count, 1)
    elif size == 2:
        copy_each(target, target_step, source, source_step, count, 2)
    elif size == 4:
        copy_each(target, target_step, source, source_step, count, 4)
    elif size == 8:
        copy_each(target, target_step, source, source_step, count, 8)
    elif size == 16:
        copy_each(target, target_step, source, source_step, count, 16)
    else:
        for index in range(count):
            copy_long(target + index * target_step, source + index * source_step, size)


@cython.no_gc
cdef class Device:
    """The way to an `array` that the host cannot reach. `start` is zero unless it is in one piece."""

    cdef int read(self, Py_ssize_t offset, char *target, Py_ssize_t size) except -1:
        raise NotImplementedError

    cdef int write(self, Py_ssize_t offset, const char *source, Py_ssize_t size) except -1:
        """The bytes may be on their way until `settle`."""
        raise NotImplementedError

    cdef int settle(self) except -1:
        raise NotImplementedError


cdef int move_on(Layout layout, Py_ssize_t offset, char *flat, Py_ssize_t size, bint writes) except -1 with gil:
    return layout.device.write(offset, flat, size) if writes else layout.device.read(offset, flat, size)


@cython.final
@cython.no_gc
cdef class Layout:
    """Runs of adjacent bytes, repeated along axes. It holds their memory, by `view` or `owner`.

    If it is in one piece, it is a flat buffer of bytes. One with a `device` never is."""

    def __dealloc__(self):
        PyBuffer_Release(&self.view)

    def __getbuffer__(self, Py_buffer *view, int flags):
        if not self.in_one_piece():
            raise BufferError("its bytes are not in one piece")
        PyBuffer_FillInfo(view, self, self.first, self.size, self.readonly, flags)

    # Describing it.

    cdef void begin(self, char *first, Py_ssize_t item_size) noexcept:
        """As one item. An empty tensor has no address."""
        self.first = first if first else <char *>self._counts
        self.size = self._run = item_size
        self._counts[0] = 1

    cdef int repeat(self, Py_ssize_t count, Py_ssize_t stride) except -1:
        """Adds an axis around those that it has."""
        cdef int outer = self._depth - 1
        if count < 0 or (count and self.size > PY_SSIZE_T_MAX // count):
            raise ValueError("the array has a size that no memory can have")
        self.size *= count
        if count == 1 or not self.size:
            return 0
        if outer < 0 and stride == self._run:
            self._run *= count
        elif outer >= 0 and stride == self._strides[outer] * self._counts[outer]:
            self._counts[outer] *= count
        else:
            self._counts[outer + 1], self._strides[outer + 1] = count, stride
            self._depth += 1
        return 0

    cdef void invert_signs(self, Py_ssize_t position, Py_ssize_t period) noexcept:
        """The top bit of that byte in each period is the opposite of what the memory holds."""
        self._sign, self._sign_period = position, period

    # What follows from that.

    cpdef bint in_one_piece(self) noexcept:
        return not (self.size and (self._depth or self._sign_period or self.device is not None))

    @property
    def start_on_device(self):
        """Zero unless it lies there in one piece."""
        return 0 if self.device is None or self._sign_period else self.device.start

    cdef (size_t, size_t) bounds(self) noexcept:
        """Its lowest address, and the one after its highest."""
        cdef size_t low = <size_t>self.first, high = low + self._run
        cdef Py_ssize_t reach
        for axis in range(self._depth):
            reach = (self._counts[axis] - 1) * self._strides[axis]
            low += min(reach, 0)
            high += max(reach, 0)
        return low, high

    def extent(self):
        """Those bounds; or zeros if none of it is in the host's memory."""
        if self.size and self.device is None:
            return self.bounds()
        return 0, 0

    cpdef int check_writable(self) except -1:
        """Each axis has to step over all that the finer ones span."""
        cdef Py_ssize_t spanned, stride
        cdef int axis, other
        if self.readonly:
            raise TypeError("the buffer is read-only; use a bytearray or an array")
        if self.device is not None:
            return self.device.array.check_writable()
        for axis in range(self._depth if self.size else 0):
            spanned, stride = self._run, labs(self._strides[axis])
            for other in range(self._depth):
                if other != axis and labs(self._strides[other]) <= stride:
                    spanned += (self._counts[other] - 1) * labs(self._strides[other])
            if stride < spanned:
                raise ValueError(
                    "the buffer's strides let its items overlap, so it cannot be filled; "
                    "use a copy of it"
                )
        return 0

    # Copying. The stretch has to lie within `size`.

    def fill(self, data, Py_ssize_t offset=0, size_t position=0):
        """With contiguous bytes, which may lie in its own memory. So many of their message's have
        been copied before them."""
        cdef Py_buffer given
        self.check_writable()
        PyObject_GetBuffer(data, &given, 0)
        cdef const char *source = <char *>given.buf
        try:
            if not 0 <= offset <= self.size - given.len:
                raise ValueError(f"the buffer holds {self.size - offset} bytes, and there are {given.len}")
            if source == self.first + offset and self.in_one_piece():
                return
            low, high = self.bounds()
            if self.device is None and low < <size_t>source + given.len and <size_t>source < high:
                apart = PyBytes_FromStringAndSize(source, given.len)
                source = apart
            if self.in_one_piece():
                copy_bytes(self.first + offset, source, given.len, position, NULL)
            elif given.len > BRIEF_COPY:
                with nogil:
                    self.write(offset, source, given.len)
            else:
                self.write(offset, source, given.len)
            self.settle()
        finally:
            PyBuffer_Release(&given)

    def read_into(self, target, Py_ssize_t offset):
        """Fills a flat buffer."""
        cdef Py_buffer given
        PyObject_GetBuffer(target, &given, PyBUF_WRITABLE)
        try:
            if not 0 <= offset <= self.size - given.len:
                raise ValueError("the array ends before the buffer is full")
            self.read(offset, <char *>given.buf, given.len)
        finally:
            PyBuffer_Release(&given)

    cdef int read(self, Py_ssize_t offset, char *target, Py_ssize_t size) except -1 nogil:
        self._move(offset, target, size, False)
        if self._sign_period:
            self._invert(offset, target, size)
        return 0

    cdef int write(self, Py_ssize_t offset, const char *source, Py_ssize_t size) except -1 nogil:
        cdef char[SCRATCH] scratch
        cdef Py_ssize_t step, done = 0
        if not self._sign_period:
            return self._move(offset, <char *>source, size, True)
        while done < size:
            step = min(size - done, <Py_ssize_t>SCRATCH)
            memcpy(scratch, source + done, step)
            self._invert(offset + done, scratch, step)
            self._move(offset + done, scratch, step, True)
            done += step
        return 0

    cdef int settle(self) except -1:
        """Waits until all that was written is in place."""
        return 0 if self.device is None else self.device.settle()

    cdef void _invert(self, Py_ssize_t offset, char *flat, Py_ssize_t size) noexcept nogil:
        cdef Py_ssize_t period = self._sign_period
        cdef Py_ssize_t at = (self._sign + period - offset % period) % period
        while at < size:
            flat[at] ^= <char>0x80
            at += period

    cdef int _move(self, Py_ssize_t offset, char *flat, Py_ssize_t size, bint writes) except -1 nogil:
        if not size:
            return 0
        if self.device is not None:
            return move_on(self, offset, flat, size, writes)
        return self.walk(offset, flat, size, writes, NULL, NULL)

    cdef int walk(self, Py_ssize_t offset, char *flat, Py_ssize_t size, bint writes, CopyRuns copy,
                  void *context) noexcept nogil:
        """Over a stretch that is not empty. Without `copy`, the host does the copying."""
        cdef Py_ssize_t[AXES] index
        cdef Py_ssize_t run = self._run, within = offset % run, rest = offset // run, runs, length
        cdef char *place = self.first
        cdef int axis, failure
        index[0] = 0
        for axis in range(self._depth):
            index[axis], rest = rest % self._counts[axis], rest // self._counts[axis]
            place += index[axis] * self._strides[axis]
        while True:
            runs, length = self._counts[0] - index[0], run
            if within or size < run:
                runs, length = 1, min(run - within, size)
            elif runs * run > size:
                runs = size // run
            if copy:
                failure = copy(context, place + within, self._strides[0], flat, runs, length)
                if failure:
                    return failure
            elif writes:
                copy_runs(place + within, self._strides[0], flat, run, runs, length)
            else:
                copy_runs(flat, run, place + within, self._strides[0], runs, length)
            flat, size, within = flat + runs * length, size - runs * length, 0
            if not size:
                return 0
            index[0] += runs
            place += runs * self._strides[0]
            axis = 0
            while index[axis] == self._counts[axis]:
                place += self._strides[axis + 1] - index[axis] * self._strides[axis]
                index[axis] = 0
                axis += 1
                index[axis] += 1
