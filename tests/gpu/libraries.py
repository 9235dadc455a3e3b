"""The libraries that have arrays on a GPU, behind one front, so that one suite tests them all.

put(array)          a copy of a NumPy array on the GPU
get(array)          what a kernel would see of it now
later(array, new)   queues a slow kernel that fills it
holds(array)        whether that is one of its own, on the GPU
"""

import contextlib
import ctypes
import sys
import types
from functools import partial

import numpy as np
import pytest

from tests.gpu.driver import FAR

CUDA = 2  # to DLPack
SLOW = 200_000_000  # cycles: about a tenth of a second

_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def need_gpu(library):
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        pytest.skip("there is no NVIDIA driver")
    pytest.importorskip("cuda.bindings")
    module = pytest.importorskip(library)
    if not module.cuda.is_available():
        pytest.skip(f"{library} finds no GPU")
    return module


class Torch:
    """Its kernels are on a stream for which the default one does not wait."""

    def __init__(self):
        self.torch = need_gpu("torch")
        self._stream = self.torch.cuda.Stream()

    def working(self):
        return self.torch.cuda.stream(self._stream)

    def put(self, array):
        return self.torch.from_numpy(array.copy()).cuda()

    def get(self, array):
        return array.cpu().numpy()

    def later(self, array, new):
        values = self.put(new)
        self.torch.cuda._sleep(SLOW)
        array.copy_(values)

    def holds(self, array):
        return isinstance(array, self.torch.Tensor) and array.is_cuda


class CuPy:
    def __init__(self):
        self._cupy = need_gpu("cupy")
        self._stream = self._cupy.cuda.Stream(non_blocking=True)
        spin = "long long end = clock64() + cycles; while (clock64() < end) {} unused = 0;"
        self._spin = self._cupy.ElementwiseKernel("int64 cycles", "int64 unused", spin, "spin")

    def working(self):
        return self._stream

    def put(self, array):
        made = self._cupy.asarray(array.copy())
        self._cupy.cuda.get_current_stream().synchronize()
        return made

    def get(self, array):
        return array.get()

    def later(self, array, new):
        values = self.put(new)
        self._spin(self._cupy.full(1, SLOW, "int64"))
        array[...] = values

    def holds(self, array):
        return isinstance(array, self._cupy.ndarray)


class Array:
    """In the stand-in's memory. It has DLPack, and no more that rml could know."""

    def __init__(self, library, behind):
        self.library, self.behind = library, behind

    def __getitem__(self, index):
        return type(self)(self.library, self.behind[index])

    @property
    def T(self):
        return type(self)(self.library, self.behind.T)

    def __dlpack_device__(self):
        return CUDA, self.library.number

    def __dlpack__(self, *, stream=None, max_version=None):
        library = self.library
        with library.driver.lock:
            assert library.driver.gpu == library.number, "another device's stream would be current"
            library.driver.streams[stream].queue.append(library.stream.mark())
        capsule = self.behind.__dlpack__(max_version=max_version)
        tensor = _pointer_in(capsule, b"dltensor_versioned") + 32
        ctypes.c_uint64.from_address(tensor).value += FAR
        (ctypes.c_int32 * 2).from_address(tensor + 8)[:] = self.__dlpack_device__()
        strides = ctypes.c_void_p.from_address(tensor + 32).value
        for axis, stride in enumerate(
            self.behind.strides if strides else ()
        ):  # unsigned, as CuPy's
            ctypes.c_uint64.from_address(strides + 8 * axis).value = (
                stride % 2**64 // self.behind.itemsize
            )
        return capsule


class LikeCuPy(Array):
    device = contextlib.nullcontext()
    dtype = property(lambda self: self.behind.dtype)
    shape = property(lambda self: self.behind.shape)

    def astype(self, dtype):
        made = self.library.put(np.zeros(self.shape, dtype))
        self.library.stream.queue.append(partial(np.copyto, made.behind, self.behind, "unsafe"))
        return made


class StandIn:
    """For CuPy; or with `Array`, for a library of which rml has never heard."""

    working = contextlib.nullcontext

    def __init__(self, driver, kind=LikeCuPy, number=0):
        self.driver, self.number, self._kind = driver, number, kind
        self.stream = driver.streams[driver.new_stream(number)]

    def pose_as_cupy(self, monkeypatch):
        def empty(shape, dtype):
            return self.put(np.ones(shape, dtype))

        self._kind = type("ndarray", (LikeCuPy,), {})  # rml remembers the library of each type
        cupy = types.SimpleNamespace(ndarray=self._kind, empty=empty)
        monkeypatch.setitem(sys.modules, "cupy", cupy)

    def put(self, array):
        behind = array.copy()
        self.driver.adopt(behind, behind.ctypes.data, behind.nbytes, self.number)
        return self._kind(self, behind)

    def get(self, array):
        return array.behind.copy()

    def later(self, array, new):
        self.stream.queue.append(partial(np.copyto, array.behind, new))

    def holds(self, array):
        return isinstance(array, self._kind)
