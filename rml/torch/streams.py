"""A collective on CUDA tensors follows the kernels queued before its call, and no later ones."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch

Steps = Callable[[Any], None]


def gpus_of(given: Any) -> list[torch.device]:
    """Of the tensors in nested lists."""
    return list(dict.fromkeys(_devices(given))) if torch.cuda.is_initialized() else []


def _devices(given: Any) -> Iterator[torch.device]:
    if isinstance(given, list | tuple):
        for each in given:
            yield from _devices(each)
    elif isinstance(given, torch.Tensor) and given.is_cuda:
        yield given.device


class Streams:
    """A process group's own, one on each GPU."""

    def __init__(self) -> None:
        self._streams: dict[torch.device, torch.cuda.Stream] = {}

    def after_queued_work(self, steps: Steps, tensors: Any) -> Steps:
        """In the caller's thread, whose current streams count. It waits for nothing itself."""
        queued = {gpu: torch.cuda.current_stream(gpu).record_event() for gpu in gpus_of(tensors)}

        def on_own_streams(left: Any) -> None:
            with contextlib.ExitStack() as stack:
                for gpu, event in queued.items():
                    if gpu not in self._streams:
                        self._streams[gpu] = torch.cuda.Stream(gpu)
                    stream = self._streams[gpu]
                    stream.wait_event(event)
                    stack.enter_context(torch.cuda.device(gpu))
                    stack.enter_context(torch.cuda.stream(stream))
                    stack.callback(stream.synchronize)  # so any stream may use the result
                steps(left)

        return on_own_streams if queued else steps
