"""rml for asyncio: the same client, with `await` on the calls that can wait."""

import os

from rml import limits
from rml.client.faces import task_wait
from rml.client.faces.asyncio_loop import Loop
from rml.client.faces.awaitables import opens
from rml.client.faces.awaiting import (
    Call,
    Channel,
    Client,
    Conduit,
    Group,
    Region,
    Request,
    Subscription,
    wait_all,
    wait_any,
)

__all__ = [
    "Call",
    "Channel",
    "Client",
    "Conduit",
    "Group",
    "Region",
    "Request",
    "Subscription",
    "connect",
    "wait_all",
    "wait_any",
]


@opens
async def connect(
    name: str | None = None,
    socket: str | os.PathLike[str] | None = None,
    *,
    keep: bool = True,
    timeout: float | None = limits.CONNECT_TIMEOUT,
    wait: bool = False,
) -> Client:
    """As `rml.connect`, by `await` or `async with`."""
    client: Client = await task_wait.attach[Client, Loop(), name, socket, keep, timeout, wait]
    return client
