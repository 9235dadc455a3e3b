"""A subscription's calls."""

# mypy: warn-return-any=False

import contextlib
from typing import NoReturn, Self

from rml import errors
from rml.client.core.hints import Seconds
from rml.client.faces import face
from rml.client.topics.cursor import Publication


class Subscription(face.BaseSubscription):
    async def recv(self, timeout: Seconds = None) -> Publication:
        """Takes the oldest message that it has kept."""
        return await self._hear[timeout]

    async def close(self, timeout: Seconds = None) -> None:
        """Drops what has not been received. Receives that wait raise Closed."""
        if ending := self._end():
            with contextlib.suppress(errors.Closed, errors.DaemonUnavailable):  # it has ended too
                await self._waiter.result[ending, timeout]

    aclose = close  # async only

    def __iter__(self) -> NoReturn:  # async only
        raise TypeError("this is an async client's: write `async for`")

    def __aiter__(self) -> Self:  # async only
        return self

    async def __anext__(self) -> Publication:
        try:
            return await self._hear[None]
        except errors.Closed:
            if self._feed.unsubscribed:
                raise StopAsyncIteration from None
            raise

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        await self.close() if face.ends_well(error) else self._end()
