"""A channel's calls."""

# mypy: warn-return-any=False

import contextlib
from typing import Any, Self

from rml import errors, limits
from rml.client.core import arguments
from rml.client.core.hints import Data, Seconds, Writable
from rml.client.core.results import Envelope
from rml.client.faces import face
from rml.client.faces.awaiting.requests import Request
from rml.client.faces.channel import BaseChannel
from rml.formats import objects
from rml.ipc._native import Message


class Channel(BaseChannel):
    async def send(  # type: ignore[override]  # async only
        self, tag: int, data: Data, timeout: Seconds = None
    ) -> None:
        """Returns when the buffer is free. A large message may wait for its receive."""
        await self._send(tag, data, timeout)

    async def send_obj(self, tag: int, obj: object, timeout: Seconds = None) -> None:
        await self.send(tag, objects.encode(obj), timeout)

    def isend(self, tag: int, data: Data) -> Request[None]:
        return self._hold[Request, self, self._isend, tag, data]

    async def recv(
        self, tag: int | None = None, timeout: Seconds = None, *, copy: bool = True
    ) -> Message:
        """Takes the oldest message that matches. Without `copy` its data is a read-only view."""
        return await self._receive[tag, None, copy, timeout]

    async def recv_into(
        self, buffer: Writable, tag: int | None = None, timeout: Seconds = None
    ) -> Envelope:
        if buffer is None:
            arguments.span(buffer)  # which says what is wrong
        return await self._receive[tag, buffer, True, timeout]

    def irecv(self, tag: int | None = None, into: Writable | None = None) -> Request[Any]:
        """Its result is a Message, or with `into` an Envelope."""
        return self._hold[Request, self, self._irecv, tag, into, True]

    async def probe(self, tag: int | None = None, timeout: Seconds = 0) -> Envelope | None:
        """The next match, which stays in the channel; None if there is none in time."""
        with contextlib.suppress(errors.Timeout):
            found: Envelope = await self._run[timeout, self._probe, tag]
            return found
        return None

    async def flush(self, timeout: Seconds = None) -> None:
        """Returns when earlier messages are on the peer's node."""
        await self._run[timeout, self._end.flush]

    async def close(self, timeout: Seconds = limits.CLOSE_TIMEOUT) -> None:
        """Flushes, and ends the channel. Raises if messages are unconfirmed."""
        seconds = arguments.seconds(timeout)
        try:
            if self.closed:
                self._raise_untold()
            else:
                await self._run[seconds, self._end.close]
        except errors.Timeout:
            raise self._end.close_timeout(seconds) from None
        finally:
            self.abort()

    aclose = close  # async only

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        await self.close() if face.ends_well(error) else self.abort()
