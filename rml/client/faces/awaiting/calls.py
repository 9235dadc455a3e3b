"""A call as its server has it, and the request for one's answer."""

from typing import Any

from rml import errors
from rml.client.core.hints import Seconds
from rml.client.faces import face
from rml.client.faces.awaiting.requests import Request
from rml.formats import failures, objects


class Call(face.BaseCall):
    __slots__ = ()

    async def reply(self, obj: object = None, timeout: Seconds = None) -> None:
        """Answers with an object, as `send_obj` takes it."""
        await self._answer(objects.encode(obj), timeout)

    async def fail(self, exception: BaseException, timeout: Seconds = None) -> None:
        """The caller gets a RemoteError."""
        if not isinstance(exception, BaseException):
            raise TypeError(f"fail takes an exception, not {type(exception).__name__}")
        await self._answer(failures.encode(exception), timeout)

    async def _answer(self, data: Any, timeout: Seconds) -> None:
        if self._answered:
            raise errors.Error(f"the call from {self.source} has been answered already")
        try:  # noqa: SIM105 - contextlib.suppress would add a microsecond to every call
            await self._client._answers._send(self.source, self._message.tag, data, timeout)
        except errors.DeliveryError:
            pass  # the caller has gone, or is told that we have
        self._answered = True


class Answer(Request[Any]):
    async def wait(self, timeout: Seconds = None) -> Any:
        return objects.decode((await self._waiter.result[self._operation, timeout]).data)
