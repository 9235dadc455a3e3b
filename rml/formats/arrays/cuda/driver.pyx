# cython: nonecheck=False, overflowcheck=False
"""The CUDA driver, by the C functions that NVIDIA's bindings export for Cython.

Their Python functions run bytecode, which a client's step may not. And a `cimport` would need them,
and CUDA's headers, wherever rml is built.
"""

cimport cython
from cpython.pycapsule cimport PyCapsule_GetName, PyCapsule_GetPointer
from libc.string cimport memcpy

import importlib
import os

from rml import errors

cdef tuple NAMES = (  # in the order of Calls
    "cuInit",
    "cuGetErrorName",
    "cuDeviceGet",
    "cuDevicePrimaryCtxRetain",
    "cuCtxPushCurrent",
    "cuCtxPopCurrent",
    "cuMemHostAlloc",
    "cuStreamCreate",
    "cuStreamSynchronize",
    "cuEventCreate",
    "cuEventRecord",
    "cuEventSynchronize",
    "cuMemcpyDtoHAsync",
    "cuMemcpyHtoDAsync",
    "cuMemcpy2DAsync",
)
cdef dict gpus = {}


cdef int load(Calls *calls) except -1:
    cdef void *function
    cdef Py_ssize_t index
    try:
        exported = importlib.import_module("cuda.bindings.cydriver").__pyx_capi__
    except ModuleNotFoundError as error:
        if error.name not in ("cuda", "cuda.bindings", "cuda.bindings.cydriver"):
            raise
        raise ModuleNotFoundError(
            "a buffer in GPU memory needs NVIDIA's cuda-bindings: install rml with its extra, "
            "as in pip install '.[cuda]'",
            name="cuda.bindings",
        ) from None
    for index, name in enumerate(NAMES):
        function = PyCapsule_GetPointer(exported[name], PyCapsule_GetName(exported[name]))
        memcpy(<char *>calls + index * sizeof(function), &function, sizeof(function))
    return 0


@cython.final
cdef class Gpu:
    """One device, in the context that torch, CuPy and the like all share."""

    def __init__(self, int number):
        cdef int device, code
        self._name, self.pipelines, self._idle_streams = f"GPU {number}", [], []
        load(&self.calls)
        try:
            code = self.calls.init(0)
        except RuntimeError as error:
            raise errors.Error(f"cannot load NVIDIA's driver: {error}") from None
        self.check(code)
        self.check(self.calls.find_device(&device, number))
        self.check(self.calls.retain_context(&self._context, device))

    cdef int enter(self) noexcept nogil:
        """Makes it this thread's device, until `leave`."""
        return self.calls.push_context(self._context)

    cdef void leave(self) noexcept nogil:
        cdef Handle context
        self.calls.pop_context(&context)

    cdef int check(self, int code) except -1:
        cdef const char *name = NULL
        if not code:
            return 0
        if self.calls.error_name(code, &name):
            name = b"an unknown error"
        raise errors.Error("cannot use the memory of " + self._name + ": " + name.decode("ascii"))

    def after_queued_work(self, export):
        """What `export(stream)` gives, once all that it has made that stream wait for is done.

        Each caller has a stream to itself, and so waits for no other thread's kernels."""
        cdef Handle stream = NULL
        cdef int code
        self.check(self.enter())
        try:
            if self._idle_streams:
                stream = <Handle><size_t>self._idle_streams.pop()
            else:
                self.check(self.calls.make_stream(&stream, NON_BLOCKING))
            exported = export(<size_t>stream)
            with nogil:
                code = self.calls.await_stream(stream)
            self.check(code)
            return exported
        finally:
            self.leave()
            if stream:
                self._idle_streams.append(<size_t>stream)


cpdef Gpu gpu_numbered(int number):
    return gpus[number] if number in gpus else gpus.setdefault(number, Gpu(number))


def forget():
    """A forked child has none of its parent's contexts."""
    cdef Gpu gpu
    for gpu in gpus.values():
        gpu.forgotten = True
    gpus.clear()


os.register_at_fork(after_in_child=forget)
