"""What a waiter needs of trio."""

from collections.abc import Awaitable, Callable

import trio

from rml.client.faces.task_wait import Action


class Loop:
    def current(self) -> object:
        try:
            return trio.lowlevel.current_trio_token()
        except RuntimeError:
            return None

    def event(self) -> trio.Event:
        return trio.Event()

    async def wait(self, event: trio.Event, seconds: float) -> None:
        with trio.move_on_after(seconds):
            await event.wait()

    async def readable(self, fd: int, seconds: float) -> None:
        with trio.move_on_after(seconds):
            await trio.lowlevel.wait_readable(fd)

    def listen(self, fd: int, readable: Action) -> Callable[[Action], None]:
        listener = _Listener(self, fd, readable)
        trio.lowlevel.spawn_system_task(listener.listen, name="rml client")
        return listener.stop

    def checkpoint(self) -> Awaitable[None]:
        return trio.lowlevel.checkpoint()


class _Listener:
    def __init__(self, loop: Loop, fd: int, readable: Action) -> None:
        self._loop, self._fd, self._readable = loop, fd, readable
        self._token = trio.lowlevel.current_trio_token()
        self._listening = True

    async def listen(self) -> None:
        while self._listening:
            try:
                await trio.lowlevel.wait_readable(self._fd)
            except trio.ClosedResourceError:
                return
            self._readable()

    def stop(self, then: Action) -> None:
        self._listening = False
        if self._loop.current() is self._token:
            trio.lowlevel.notify_closing(self._fd)
            then()
            return
        try:
            self._token.run_sync_soon(self.stop, then)
        except trio.RunFinishedError:
            then()
