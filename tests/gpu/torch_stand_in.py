"""Real tensors that say they are on the stand-in's GPU, and `torch.cuda`'s streams to match."""

import contextlib
import threading
import types
from functools import partial

import torch
from torch.distributed import distributed_c10d

from tests.gpu.driver import FAR

GPU = torch.device("cuda", 0)
_KERNELS = {"cat", "copy_", "to", "long", "mul", "div", "contiguous", "reshape"}


class OnGpu(torch.Tensor):
    library = None
    is_cpu, is_cuda, device = False, True, GPU

    @classmethod
    def __torch_function__(cls, function, kinds, arguments=(), keywords=None):
        if function.__name__ in _KERNELS:  # they run at once, so what is before them has to
            cls.library.current().synchronize()
        return super().__torch_function__(function, kinds, arguments, keywords)

    def data_ptr(self):
        return super().data_ptr() + FAR

    def untyped_storage(self):
        real = super().untyped_storage()
        self.library.driver.adopt(real, real.data_ptr(), real.nbytes(), 0)
        return types.SimpleNamespace(data_ptr=lambda: real.data_ptr() + FAR, nbytes=real.nbytes)


class Stream:
    def __init__(self, driver, device=GPU):
        self._lock, self.own = driver.lock, driver.streams[driver.new_stream(device.index)]

    def record_event(self):
        with self._lock:
            return self.own.mark()

    def wait_event(self, event):
        self.own.queue.append(event)

    def synchronize(self):
        with self._lock:
            self.own.mark()()


class TorchStandIn:
    torch = torch

    def __init__(self, driver, monkeypatch):
        self.driver, self._default, self._threads = driver, Stream(driver), threading.local()
        monkeypatch.setattr(OnGpu, "library", self)
        # Else the subclass would be switched off within torch.distributed's calls.
        monkeypatch.setattr(distributed_c10d, "has_torch_function", lambda _: False)
        for name, value in {
            "is_initialized": lambda: True,
            "get_device_capability": lambda _: (9, 0),
            "current_stream": self.current,
            "Stream": partial(Stream, driver),
            "stream": self._on,
            "device": contextlib.nullcontext,
        }.items():
            monkeypatch.setattr(torch.cuda, name, value)

    def current(self, device=GPU):
        return getattr(self._threads, "stream", self._default)

    @contextlib.contextmanager
    def _on(self, stream):
        former, self._threads.stream = self.current(), stream
        try:
            yield
        finally:
            self._threads.stream = former

    def working(self):
        return self._on(Stream(self.driver))

    def put(self, array):
        return torch.from_numpy(array.copy()).as_subclass(OnGpu)

    def get(self, array):
        return array.as_subclass(torch.Tensor).numpy().copy()

    def later(self, array, new):
        copy = partial(array.as_subclass(torch.Tensor).copy_, torch.from_numpy(new.copy()))
        self.current().own.queue.append(copy)

    def holds(self, array):
        return isinstance(array, OnGpu)
