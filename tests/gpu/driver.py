"""A stand-in for NVIDIA's driver, which is as late and as strict as CUDA's rules allow.

- The host crashes if it reads a device's address.
- Nothing on a stream happens until somebody waits for it. Until then a copy's target on the host
  holds rubbish, and a copy's source is not read.
- A call that breaks a rule fails, and is noted in `faults`.
"""

import ctypes
import itertools
import threading
import types
import weakref
from collections import Counter, deque
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_uint, c_ulonglong, c_void_p

FAR = 1 << 54  # a device's address is that far from the memory behind it
INVALID_VALUE, OUT_OF_MEMORY, INVALID_DEVICE, ILLEGAL_ADDRESS = 1, 2, 101, 700
NAMES = {
    INVALID_VALUE: b"CUDA_ERROR_INVALID_VALUE",
    OUT_OF_MEMORY: b"CUDA_ERROR_OUT_OF_MEMORY",
    INVALID_DEVICE: b"CUDA_ERROR_INVALID_DEVICE",
    ILLEGAL_ADDRESS: b"CUDA_ERROR_ILLEGAL_ADDRESS",
}
HOST, DEVICE, NON_BLOCKING, UNTIMED = 1, 2, 1, 2
GPUS = 2

_SIDE = [
    *[("XInBytes", c_size_t), ("Y", c_size_t), ("MemoryType", c_int), ("Host", c_void_p)],
    *[("Device", c_ulonglong), ("Array", c_void_p), ("Pitch", c_size_t)],
]


class Rows(ctypes.Structure):
    _fields_ = [
        *[(side + name, kind) for side in ("src", "dst") for name, kind in _SIDE],
        *[("WidthInBytes", c_size_t), ("Height", c_size_t)],
    ]


SIGNATURES = {
    "cuInit": "unsigned int",
    "cuGetErrorName": "CUresult, char const **",
    "cuDeviceGet": "CUdevice *, int",
    "cuDevicePrimaryCtxRetain": "CUcontext *, CUdevice",
    "cuCtxPushCurrent": "CUcontext",
    "cuCtxPopCurrent": "CUcontext *",
    "cuMemHostAlloc": "void **, size_t, unsigned int",
    "cuStreamCreate": "CUstream *, unsigned int",
    "cuStreamSynchronize": "CUstream",
    "cuEventCreate": "CUevent *, unsigned int",
    "cuEventRecord": "CUevent, CUstream",
    "cuEventSynchronize": "CUevent",
    "cuMemcpyDtoHAsync": "void *, CUdeviceptr, size_t, CUstream",
    "cuMemcpyHtoDAsync": "CUdeviceptr, void const *, size_t, CUstream",
    "cuMemcpy2DAsync": "CUDA_MEMCPY2D const *, CUstream",
}
_TYPES = {
    **dict.fromkeys(["int", "CUresult", "CUdevice"], c_int),
    **dict.fromkeys(["CUcontext", "CUstream", "CUevent", "void *", "void const *"], c_void_p),
    **dict.fromkeys(["CUcontext *", "CUstream *", "CUevent *", "void **"], POINTER(c_void_p)),
    "unsigned int": c_uint,
    "size_t": c_size_t,
    "CUdeviceptr": c_ulonglong,
    "CUdevice *": POINTER(c_int),
    "char const **": POINTER(c_char_p),
    "CUDA_MEMCPY2D const *": POINTER(Rows),
}
new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, c_char_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)
_drivers = []  # an array that outlives its test may still call one


class Stream:
    def __init__(self, gpu):
        self.gpu, self.queue, self.done = gpu, deque(), 0

    def mark(self):
        """Gives a function that runs all that is queued now."""
        end = self.done + len(self.queue)

        def reach():
            while self.done < end:
                self.done += 1
                self.queue.popleft()()

        return reach


class Driver:
    def __init__(self):
        self.lock = threading.RLock()
        self.faults, self.calls, self.pinned = [], Counter(), []
        self.streams, self._events, self._allocations = {}, {}, {}
        self.contexts = {}  # each thread's stack
        self._failing = {}
        self._handles = itertools.count(0x1000, 16)
        self.functions = {name: self._export(name) for name in SIGNATURES}
        _drivers.append(self)

    def as_bindings(self):
        """As `cuda.bindings.cydriver`."""
        capsules = {
            name: new_capsule(ctypes.cast(function, c_void_p), b"stand-in", None)
            for name, function in self.functions.items()
        }
        return types.SimpleNamespace(__pyx_capi__=capsules)

    def _export(self, name):
        def call(*arguments):
            with self.lock:
                self.calls[name] += 1
                if code := self._failing.pop((name, self.calls[name]), 0):
                    return code
                try:
                    return getattr(self, name)(*arguments) or 0
                except Exception as error:
                    self.faults.append(f"{name}: {error!r}")
                    return INVALID_VALUE

        return ctypes.CFUNCTYPE(c_int, *map(_TYPES.get, SIGNATURES[name].split(", ")))(call)

    # For tests and stand-in libraries.

    def fail(self, name, code=ILLEGAL_ADDRESS, after=0):
        self._failing[name, self.calls[name] + after + 1] = code

    def adopt(self, owner, start, size, gpu):
        """Makes that memory a device's for as long as its owner lives."""
        with self.lock:
            self._allocations = {k: v for k, v in self._allocations.items() if v[0]() is not None}
            self._allocations[start] = weakref.ref(owner), size, gpu

    def new_stream(self, gpu):
        handle = next(self._handles)
        self.streams[handle] = Stream(gpu)
        return handle

    def under_way(self):
        return sum(len(stream.queue) for stream in self.streams.values())

    @property
    def gpu(self):
        return self.contexts[threading.get_ident()][-1]

    def _stream(self, handle):
        assert self.streams[handle].gpu == self.gpu, "the stream is another context's"
        return self.streams[handle]

    def _copy(self, to_host, host, device, width, height, pitch, stream):
        size, start = width * height, device - FAR
        end = start + (height - 1) * pitch + width
        assert size and pitch >= width and pitch < 1 << 31
        assert any(
            0 <= host - ctypes.addressof(each) <= len(each) - size for each in self.pinned
        ), "the host's memory is not pinned"
        owners = [
            owner
            for low, (owner, length, gpu) in self._allocations.items()
            if low <= start and end <= low + length and gpu == self.gpu and owner() is not None
        ]
        assert owners, "that is not this device's memory"

        def land():
            held = owners[0]()
            assert held is not None, "the device's memory was freed under a copy"
            for row in range(height):
                ends = host + row * width, start + row * pitch
                ctypes.memmove(*(ends if to_host else ends[::-1]), width)

        if to_host:
            ctypes.memset(host, 0xDB, size)
        self._stream(stream).queue.append(land)

    # The driver's calls.

    def cuInit(self, flags):
        assert flags == 0

    def cuGetErrorName(self, code, name):
        name[0] = NAMES.get(code)
        return 0 if code in NAMES else INVALID_VALUE

    def cuDeviceGet(self, device, number):
        assert self.calls["cuInit"]
        device[0] = 70 + number
        return 0 if 0 <= number < GPUS else INVALID_DEVICE

    def cuDevicePrimaryCtxRetain(self, context, device):
        context[0] = 900 + range(70, 70 + GPUS).index(device)

    def cuCtxPushCurrent(self, context):
        gpu = range(900, 900 + GPUS).index(context)
        self.contexts.setdefault(threading.get_ident(), []).append(gpu)

    def cuCtxPopCurrent(self, context):
        context[0] = 900 + self.contexts[threading.get_ident()].pop()

    def cuMemHostAlloc(self, memory, size, flags):
        assert self.gpu is not None and flags == 0
        self.pinned.append(ctypes.create_string_buffer(size))
        memory[0] = ctypes.addressof(self.pinned[-1])

    def cuStreamCreate(self, stream, flags):
        assert flags == NON_BLOCKING, "it would wait for later kernels on the default stream"
        stream[0] = self.new_stream(self.gpu)

    def cuStreamSynchronize(self, stream):
        self._stream(stream).mark()()

    def cuEventCreate(self, event, flags):
        assert flags == UNTIMED
        event[0] = handle = next(self._handles)
        self._events[handle] = self.gpu, lambda: None

    def cuEventRecord(self, event, stream):
        assert self._events[event][0] == self.gpu, "the event is another context's"
        self._events[event] = self.gpu, self._stream(stream).mark()

    def cuEventSynchronize(self, event):
        self._events[event][1]()

    def cuMemcpyDtoHAsync(self, host, device, size, stream):
        self._copy(True, host, device, size, 1, size, stream)

    def cuMemcpyHtoDAsync(self, device, host, size, stream):
        self._copy(False, host, device, size, 1, size, stream)

    def cuMemcpy2DAsync(self, pointer, stream):
        rows = pointer[0]
        width, height = rows.WidthInBytes, rows.Height
        assert not any([rows.srcXInBytes, rows.srcY, rows.dstXInBytes, rows.dstY])
        if (rows.srcMemoryType, rows.dstMemoryType, rows.dstPitch) == (DEVICE, HOST, width):
            self._copy(True, rows.dstHost, rows.srcDevice, width, height, rows.srcPitch, stream)
        else:
            assert (rows.srcMemoryType, rows.dstMemoryType, rows.srcPitch) == (HOST, DEVICE, width)
            self._copy(False, rows.srcHost, rows.dstDevice, width, height, rows.dstPitch, stream)
