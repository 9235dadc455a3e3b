# cython: nonecheck=False, overflowcheck=False, cdivision=True
"""A ring of slots in pinned memory. The GPU copies some while the host copies another.

It serves one array at a time, and reads ahead or writes behind as long as each stretch follows the
one before. Its methods give zero or CUDA's code, and need the GPU entered.
"""

cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.pythread cimport PyThread_allocate_lock, PyThread_free_lock
from libc.stdint cimport INT32_MAX
from libc.string cimport memset

from rml.formats.arrays.cuda.driver cimport (
    NON_BLOCKING,
    ON_DEVICE,
    ON_HOST,
    UNTIMED,
    Address,
    Calls,
    Rows,
    Side,
)
from rml.formats.copying cimport copy_long, copy_past_cache

from rml import limits

cdef int SLOTS = limits.GPU_SLOTS
cdef Py_ssize_t SLOT = limits.GPU_SLOT


cdef int copy_runs(void *pipeline, char *place, Py_ssize_t stride, char *flat, Py_ssize_t count,
                   Py_ssize_t size) noexcept nogil:
    return (<Pipeline>pipeline)._copy(place, stride, flat, count, size)


@cython.final
@cython.no_gc
cdef class Pipeline:
    """What it has of CUDA's lasts as long as the process: to free pinned memory stalls the GPU."""

    def __cinit__(self, Gpu gpu):
        self._gpu, self._position = gpu, -1
        self.turn, self._slots = PyThread_allocate_lock(), <Slot *>PyMem_Calloc(SLOTS, sizeof(Slot))
        if self.turn == NULL or self._slots == NULL:
            raise MemoryError

    def __dealloc__(self):
        PyMem_Free(self._slots)
        if self.turn != NULL:
            PyThread_free_lock(self.turn)

    cdef int prepare(self) noexcept nogil:
        """Gets from CUDA whatever it still lacks."""
        cdef Calls *calls = &self._gpu.calls
        cdef int code = 0 if self._stream else calls.make_stream(&self._stream, NON_BLOCKING)
        if not (code or self._memory):
            code = calls.pin(&self._memory, SLOTS * SLOT, 0)
        while not code and self._prepared < SLOTS:
            self._slots[self._prepared].memory = <char *>self._memory + self._prepared * SLOT
            code = calls.make_event(&self._slots[self._prepared].copied, UNTIMED)
            self._prepared += not code
        return code

    cdef int read(self, Layout array, Py_ssize_t offset, char *target, Py_ssize_t size) noexcept nogil:
        cdef Py_ssize_t step, end = offset + size, horizon = array.size
        cdef Slot *slot
        cdef int code = 0
        if self._writes or offset != self._position:
            code = self.finish(array)
            self._position = self._asked = offset
            horizon = end
        while not code and self._position < end:
            slot = self._slot(0)
            code = self._ask(array, horizon) or self._await(slot)
            if code:
                break
            step = min(end, slot.offset + slot.size) - self._position
            copy_long(target, slot.memory + (self._position - slot.offset), step)
            target += step
            self._position += step
            if self._position == slot.offset + slot.size:
                self._pop()
        return code or self._ask(array, horizon)

    cdef int _ask(self, Layout array, Py_ssize_t horizon) noexcept nogil:
        cdef Slot *slot
        cdef int code = 0
        while not code and self._count < SLOTS and self._asked < horizon:
            slot = self._slot(self._count)
            slot.offset, slot.size = self._asked, min(horizon - self._asked, SLOT)
            self._asked += slot.size
            self._count += 1
            code = self._start(array, slot)
        return code

    cdef int write(self, Layout array, Py_ssize_t offset, const char *source, Py_ssize_t size) noexcept nogil:
        cdef Py_ssize_t step, end = offset + size
        cdef Slot *slot
        cdef int code = 0
        if not self._writes or offset != self._position:
            code = self.finish(array)
            self._writes, self._position = True, offset
        while not code and self._position < end:
            if self._count == SLOTS and not self._filling:
                code = self._await(self._slot(0))
                self._pop()
                continue
            if not self._filling:
                slot = self._slot(self._count)
                slot.offset, slot.size, self._filling = self._position, 0, True
                self._count += 1
            slot = self._slot(self._count - 1)
            step = min(end - self._position, SLOT - slot.size)
            copy_past_cache(slot.memory + slot.size, source, step)  # only the GPU reads it
            source += step
            slot.size += step
            self._position += step
            if slot.size == SLOT:
                code, self._filling = self._start(array, slot), False
        return code

    cdef int finish(self, Layout array) noexcept nogil:
        """Once this returns, a kernel would see all that was written."""
        cdef int code = self._start(array, self._slot(self._count - 1)) if self._filling else 0
        cdef int waited = self.drop()
        return code or waited

    cdef int drop(self) noexcept nogil:
        """Begins no more copies, and waits for those that have begun."""
        cdef int code = self._gpu.calls.await_stream(self._stream) if self._count else 0
        self._first = self._count = 0
        self._writes = self._filling = False
        self._position = -1
        return code

    # The slots.

    cdef Slot *_slot(self, int place) noexcept nogil:
        return self._slots + (self._first + place) % SLOTS

    cdef void _pop(self) noexcept nogil:
        self._first, self._count = (self._first + 1) % SLOTS, self._count - 1

    cdef int _start(self, Layout array, Slot *slot) noexcept nogil:
        slot.under_way = True
        cdef int code = array.walk(slot.offset, slot.memory, slot.size, self._writes, copy_runs, <void *>self)
        return code or self._gpu.calls.record(slot.copied, self._stream)

    cdef int _await(self, Slot *slot) noexcept nogil:
        if not slot.under_way:
            return 0
        slot.under_way = False
        return self._gpu.calls.await_event(slot.copied)

    cdef int _copy(self, char *place, Py_ssize_t stride, char *flat, Py_ssize_t count, Py_ssize_t size) noexcept nogil:
        """CUDA takes runs in one call only if they lie apart, in rising order, and not too far."""
        cdef Calls *calls = &self._gpu.calls
        cdef Rows rows
        cdef Side *device = &rows.target if self._writes else &rows.source
        cdef Side *host = &rows.source if self._writes else &rows.target
        cdef int code = 0
        if count > 1 and size <= stride <= INT32_MAX:
            memset(&rows, 0, sizeof(Rows))
            device.kind, device.device, device.pitch = ON_DEVICE, <Address>place, stride
            host.kind, host.host, host.pitch = ON_HOST, flat, size
            rows.width, rows.height = size, count
            return calls.copy_rows(&rows, self._stream)
        while count and not code:
            if self._writes:
                code = calls.to_device(<Address>place, flat, size, self._stream)
            else:
                code = calls.to_host(flat, <Address>place, size, self._stream)
            place, flat, count = place + stride, flat + size, count - 1
        return code
