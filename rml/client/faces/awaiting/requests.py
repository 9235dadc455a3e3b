"""Requests, and waiting for several."""

# mypy: warn-return-any=False

import contextlib
from collections.abc import Generator, Iterable
from typing import Any, Generic, TypeVar

from rml import errors
from rml.client.core.hints import Seconds
from rml.client.faces import face
from rml.client.faces.deadline import Deadline
from rml.client.faces.request import Holder
from rml.client.faces.tally import Tally
from rml.client.faces.task_wait import wait_for_any

T = TypeVar("T")


class Request(face.BaseRequest, Generic[T]):
    async def wait(self, timeout: Seconds = None) -> T:
        """The result. If the time runs out or the caller is cancelled, the request goes on."""
        return await self._waiter.result[self._operation, timeout]

    def __await__(self) -> Generator[Any, None, T]:  # async only
        return self.wait().__await__()


async def wait_any(requests: Iterable[Request[Any]], timeout: Seconds = None) -> Request[Any]:
    """The first of the requests to be done."""
    return await wait_for_any[Request, requests, timeout]


async def wait_all(requests: Iterable[Request[Any]], timeout: Seconds = None) -> list[Any]:
    """Their results, in order. The first to fail raises at once, and the others go on."""
    deadline, tally = Deadline(timeout, slack=0), Tally(Request, requests)
    try:
        tally.begin()
        with contextlib.suppress(errors.Timeout):  # a request says better what it waits for
            while awaited := tally.awaited():
                await wait_for_any[Holder, awaited, deadline.left()]
    finally:
        tally.end()
    try:
        for request in tally.unsuccessful():
            await request.wait(0)
    except errors.Timeout as late:
        tally.reword(late, deadline.seconds)
        raise
    return [await request.wait(0) for request in tally.requests]
