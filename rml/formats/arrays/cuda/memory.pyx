# cython: nonecheck=False, overflowcheck=False
"""An array in a GPU's memory, and its turns at that GPU's pipelines.

An array keeps a pipeline between its copies. But its transfer may stall for ever, so when all are
taken, another array gets the one that has rested longest. The GIL guards who has which.
"""

cimport cython
from cpython.bytes cimport PyBytes_AsString
from cpython.pythread cimport WAIT_LOCK, PyThread_acquire_lock, PyThread_release_lock

from rml.formats.arrays.cuda.driver cimport Gpu
from rml.formats.arrays.cuda.pipeline cimport Pipeline
from rml.formats.arrays.layout cimport Device, Layout
from rml.formats.copying cimport fresh_bytes

from rml import limits

cdef enum Step:
    READ, WRITE, FINISH, DROP

cdef int PIPELINES = limits.GPU_PIPELINES


def through(Gpu gpu not None, Layout array not None):
    """A layout for the host's use, of one that has the GPU's addresses."""
    cdef Layout layout = Layout.__new__(Layout)
    low, high = array.bounds()
    gapless = not array.in_one_piece() and high - low <= <size_t>array.size
    layout.device = Mirrored(gpu, array) if gapless else Piped(gpu, array)
    layout.readonly = array.readonly
    layout.begin(NULL, array.size)
    return layout


cdef Pipeline choose(Gpu gpu):
    cdef Pipeline pipeline
    for pipeline in gpu.pipelines:
        if pipeline.holder == NULL and not pipeline.busy:
            return pipeline
    if len(gpu.pipelines) < PIPELINES:
        gpu.pipelines.append(Pipeline(gpu))
        return gpu.pipelines[len(gpu.pipelines) - 1]
    for pipeline in gpu.pipelines:
        if not pipeline.busy:
            return pipeline
    return gpu.pipelines[0]


cdef void occupy(Pipeline pipeline) noexcept:
    pipeline.busy = True
    PyThread_acquire_lock(pipeline.turn, WAIT_LOCK)  # another has it only in passing, with no GIL


cdef void vacate(Pipeline pipeline) noexcept:
    pipeline.busy = False
    PyThread_release_lock(pipeline.turn)


cdef int take_step(Gpu gpu, Pipeline pipeline, Step step, Layout array, Py_ssize_t offset,
                   char *flat, Py_ssize_t size) noexcept:
    cdef int code
    with nogil:
        code = gpu.enter()
        entered = not code
        if entered and step == READ:
            code = pipeline.prepare() or pipeline.read(array, offset, flat, size)
        elif entered and step == WRITE:
            code = pipeline.prepare() or pipeline.write(array, offset, flat, size)
        elif entered and step == FINISH:
            code = pipeline.finish(array)
        if code or step == DROP:
            pipeline.drop()
        if entered:
            gpu.leave()
    return code


@cython.final
@cython.no_gc
cdef class Piped(Device):
    cdef Gpu _gpu
    cdef Pipeline _pipeline
    cdef int _failure  # which stays, as some of its bytes may be missing

    def __init__(self, Gpu gpu, Layout array):
        self._gpu, self.array = gpu, array
        self.start = <size_t>array.first if array.in_one_piece() else 0

    def __dealloc__(self):
        """No copy may outlast the hold on the array. Whoever is busy with it holds this too."""
        if self._pipeline is not None and not self._gpu.forgotten:
            self._pipeline.holder = NULL
            occupy(self._pipeline)
            take_step(self._gpu, self._pipeline, DROP, None, 0, NULL, 0)
            vacate(self._pipeline)

    cdef int read(self, Py_ssize_t offset, char *target, Py_ssize_t size) except -1:
        return self._run(READ, offset, target, size)

    cdef int write(self, Py_ssize_t offset, const char *source, Py_ssize_t size) except -1:
        return self._run(WRITE, offset, <char *>source, size)

    cdef int settle(self) except -1:
        return self._gpu.check(self._failure) if self._pipeline is None else self._run(FINISH, 0, NULL, 0)

    cdef int _run(self, Step step, Py_ssize_t offset, char *flat, Py_ssize_t size) except -1:
        cdef Pipeline pipeline = self._take()
        if not self._failure:
            self._failure = take_step(self._gpu, pipeline, step, self.array, offset, flat, size)
        if self._failure or step == FINISH or (step == READ and offset + size == self.array.size):
            pipeline.holder, self._pipeline = NULL, None
        vacate(pipeline)
        return self._gpu.check(self._failure)

    cdef Pipeline _take(self):
        cdef Pipeline pipeline
        cdef Piped former = None
        while True:
            pipeline = choose(self._gpu) if self._pipeline is None else self._pipeline
            if not pipeline.busy:
                break
            with nogil:
                PyThread_acquire_lock(pipeline.turn, WAIT_LOCK)
                PyThread_release_lock(pipeline.turn)
        self._gpu.pipelines.append(pipeline)
        self._gpu.pipelines.remove(pipeline)
        occupy(pipeline)
        if pipeline.holder != NULL and pipeline.holder != <void *>self:
            former = <Piped>pipeline.holder
            former._failure = take_step(self._gpu, pipeline, FINISH, former.array, 0, NULL, 0)
            former._pipeline = None
        pipeline.holder, self._pipeline = <void *>self, pipeline
        return pipeline


@cython.final
@cython.no_gc
cdef class Mirrored(Device):
    """One that only has its axes in another order, or repeats itself. A GPU would move its items
    one by one, so it crosses as it lies, and the host rearranges it."""

    cdef Piped _whole
    cdef bytes _mirror
    cdef bint _changed

    def __init__(self, Gpu gpu, Layout array):
        cdef Layout whole = Layout.__new__(Layout)
        low, high = array.bounds()
        whole.begin(<char *>low, high - low)
        whole.owner = array.owner
        self.array, self._whole = array, Piped(gpu, whole)

    cdef int _prepare(self, bint overwritten) except -1:
        """From here on `array` lies in the mirror."""
        cdef Layout whole = self._whole.array
        if self._mirror is None:
            mirror = fresh_bytes(whole.size)
            if not overwritten:
                self._whole.read(0, PyBytes_AsString(mirror), whole.size)
            self._mirror = mirror
            self.array.first = PyBytes_AsString(mirror) + (self.array.first - whole.first)
        return 0

    cdef int read(self, Py_ssize_t offset, char *target, Py_ssize_t size) except -1:
        self._prepare(False)
        with nogil:
            return self.array.read(offset, target, size)

    cdef int write(self, Py_ssize_t offset, const char *source, Py_ssize_t size) except -1:
        self._prepare(size == self.array.size)
        self._changed = True
        with nogil:
            return self.array.write(offset, source, size)

    cdef int settle(self) except -1:
        if self._changed:
            self._whole.write(0, PyBytes_AsString(self._mirror), len(self._mirror))
            self._whole.settle()
            self._changed = False
        return 0
