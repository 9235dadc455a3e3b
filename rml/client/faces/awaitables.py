"""What an async client returns where a plain coroutine would not do."""

from collections.abc import Awaitable, Callable, Coroutine, Generator
from contextlib import AbstractAsyncContextManager
from functools import wraps
from typing import Any, Generic, NoReturn, ParamSpec, Self, TypeVar

T = TypeVar("T")
P = ParamSpec("P")
Opened = TypeVar("Opened", bound=AbstractAsyncContextManager[Any])


class Opening(Coroutine[Any, Any, Opened]):
    """Gives a client or a region by `await`, or by `async with`, which also closes it."""

    def __init__(self, opening: Coroutine[Any, Any, Opened]) -> None:
        self._opening: Coroutine[Any, Any, Opened] = opening

    def __await__(self) -> Generator[Any, None, Opened]:
        return self._opening.__await__()

    def send(self, value: Any) -> Any:
        return self._opening.send(value)

    def throw(self, *error: Any, **_: Any) -> Any:
        return self._opening.throw(*error)

    def close(self) -> None:
        self._opening.close()

    def __enter__(self) -> NoReturn:
        raise TypeError("this is an async client's: write `async with`")

    def __exit__(self, *_: object) -> None:
        """Python looks for this before it calls `__enter__`."""

    async def __aenter__(self) -> Opened:
        self._opened: Opened = await self._opening
        return self._opened

    async def __aexit__(self, *ending: Any) -> None:
        await self._opened.__aexit__(*ending)


def opens(call: Callable[P, Coroutine[Any, Any, Opened]]) -> Callable[P, Opening[Opened]]:
    """Lets `async with` take the call's result without an `await`."""
    return wraps(call)(lambda *given, **named: Opening(call(*given, **named)))


class Repeating(Generic[T]):
    """An async iterator that outlives a time-out or a cancellation, as a generator would not."""

    def __init__(self, get: Callable[[], Awaitable[T]]) -> None:
        self._get = get

    def __iter__(self) -> NoReturn:
        raise TypeError("this is an async client's: write `async for`")

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        return await self._get()

    async def aclose(self) -> None:
        """For `contextlib.aclosing`. Between two items it holds nothing."""
