"""The memory that a daemon shares with its clients for topics."""

import os
import socket
import weakref
from collections.abc import Callable
from functools import partial

from rml import errors
from rml.formats import topics
from rml.formats.words import Words
from rml.ipc import descriptors, shortage, values
from rml.ipc._native import Bell, Ring
from rml.protocol.topics.subscriptions import Subscription


class SharedValue:
    """It owns its descriptor. Clients that have been given that keep the memory alive."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._close = weakref.finalize(self, os.close, descriptor)
        self.view = memoryview(b"")
        self.append: Callable[[memoryview], int] = partial(os.write, descriptor)

    @classmethod
    def adopt(cls, descriptor: int, size: int) -> "SharedValue":
        value = cls(descriptor)
        try:
            value.view = values.view(descriptor, size)
        except OSError as error:
            value.close()
            raise errors.Error(
                f"the daemon cannot map the value: {shortage.reason(error)}"
            ) from None
        except BaseException:
            value.close()
            raise
        return value

    def freeze(self) -> None:
        values.freeze(self._descriptor)

    def hand_over(self, hatch: socket.socket) -> None:
        descriptors.send(hatch, self._descriptor)

    def close(self) -> None:
        self.view = memoryview(b"")
        self._close()


class Subscriber:
    """One subscription's ring and words. The daemon only writes to them."""

    def __init__(
        self, name: str, memory: memoryview, bell: Bell, unshown: dict[Subscription, None]
    ) -> None:
        self.name, self.unshown = name, unshown
        self.words = Words(memory[: topics.RING_START])
        self.write = Ring(memory[topics.RING_START :], bell).write

    def blank(self) -> SharedValue:
        return SharedValue(values.create())
