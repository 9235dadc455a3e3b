"""What another process has sent is decoded into the types that its handler's parameters name."""

import inspect
from collections.abc import Callable, Sequence
from types import GenericAlias
from typing import Annotated, Any

import msgspec

Natural = Annotated[int, msgspec.Meta(ge=0)]
Failure = tuple[str, str, str]  # as `errors.to_wire` makes it

_NOT_SENT = ("self", "conversation", "respond")


def fields_of(handler: Callable[..., None]) -> dict[str, Any]:
    parameters = inspect.signature(handler).parameters
    return {name: each.annotation for name, each in parameters.items() if name not in _NOT_SENT}


def decoder(*types: Any) -> Callable[[bytes | memoryview], Sequence[Any]]:
    """For a MessagePack list. It raises a ValueError that names the field which does not fit."""
    return msgspec.msgpack.Decoder(GenericAlias(tuple, types)).decode
