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
        listening, token = True, trio.lowlevel.current_trio_token()

        async def listen() -> None:
            while listening:
                try:
                    await trio.lowlevel.wait_readable(fd)
                except trio.ClosedResourceError:
                    return
                readable()

        def stop(then: Action) -> None:
            nonlocal listening
            listening = False
            if self.current() is token:
                trio.lowlevel.notify_closing(fd)
                then()
                return
            try:
                token.run_sync_soon(stop, then)
            except trio.RunFinishedError:
                then()

        trio.lowlevel.spawn_system_task(listen, name="rml client")
        return stop

    def checkpoint(self) -> Awaitable[None]:
        return trio.lowlevel.checkpoint()
