"""Requests, and waiting for several."""

# mypy: warn-return-any=False

from collections.abc import Iterable
from typing import Any, Generic, TypeVar

from rml.client.core.hints import Seconds
from rml.client.faces import face
from rml.client.faces.task_wait import wait_for_any

T = TypeVar("T")


class Request(face.BaseRequest, Generic[T]):
    async def wait(self, timeout: Seconds = None) -> T:
        """The result. If the time runs out or the caller is cancelled, the request goes on."""
        return await self._waiter.result[self._operation, timeout]


async def wait_any(requests: Iterable[Request[Any]], timeout: Seconds = None) -> Request[Any]:
    """The first of the requests to be done."""
    return await wait_for_any[Request, requests, timeout]
