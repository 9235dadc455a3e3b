"""What a waiter needs of asyncio."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from math import inf

from rml.client.faces.task_wait import Action


class Loop:
    def current(self) -> object:
        try:
            return asyncio.get_running_loop()
        except RuntimeError:
            return None

    def event(self) -> asyncio.Event:
        return asyncio.Event()

    async def wait(self, event: asyncio.Event, seconds: float) -> None:
        timer = (
            None if seconds == inf else asyncio.get_running_loop().call_later(seconds, event.set)
        )
        try:
            await event.wait()
        finally:
            if timer is not None:
                timer.cancel()

    async def readable(self, fd: int, seconds: float) -> None:
        event = asyncio.Event()
        stop = self.listen(fd, event.set)
        try:
            await self.wait(event, seconds)
        finally:
            stop(lambda: None)

    def listen(self, fd: int, readable: Action) -> Callable[[Action], None]:
        loop = asyncio.get_running_loop()
        loop.add_reader(fd, readable)
        return partial(self._stop, loop, fd)

    def _stop(self, loop: asyncio.AbstractEventLoop, fd: int, then: Action) -> None:
        if loop.is_running() and self.current() is not loop:
            loop.call_soon_threadsafe(self._stop, loop, fd, then)
        else:
            loop.remove_reader(fd)
            then()

    def checkpoint(self) -> Awaitable[None]:
        return asyncio.sleep(0)
