"""rml for trio: the same client, with `await` on the calls that can wait."""

import contextlib
import os
from collections.abc import Awaitable, Callable

import trio

from rml import limits
from rml.client.faces import task_wait
from rml.client.faces.awaitables import opens
from rml.client.faces.awaiting import Client, Conduit, Group, Region, Request, wait_any
from rml.client.faces.task_wait import Action

__all__ = ["Client", "Conduit", "Group", "Region", "Request", "connect", "wait_any"]


class _Loop:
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
            with contextlib.suppress(trio.ClosedResourceError):
                while listening:
                    await trio.lowlevel.wait_readable(fd)
                    readable()

        def stop(then: Action) -> None:
            nonlocal listening
            listening = False
            if self.current() is token:
                trio.lowlevel.notify_closing(fd)
            else:
                with contextlib.suppress(trio.RunFinishedError):
                    token.run_sync_soon(stop, then)
                    return
            then()

        trio.lowlevel.spawn_system_task(listen, name="rml client")
        return stop

    def checkpoint(self) -> Awaitable[None]:
        return trio.lowlevel.checkpoint()


@opens
async def connect(
    name: str | None = None,
    socket: str | os.PathLike[str] | None = None,
    *,
    keep: bool = True,
    timeout: float | None = limits.CONNECT_TIMEOUT,
) -> Client:
    """As `rml.connect`, by `await` or `async with`."""
    return Client(await task_wait.attach(_Loop(), name, socket, keep, timeout))
