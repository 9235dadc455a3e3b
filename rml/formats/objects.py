"""Python objects as MessagePack, for `send_obj` and `Message.obj`."""

from typing import Any

import msgpack


def encode(obj: object) -> bytes:
    try:
        packed: bytes = msgpack.packb(obj)
    except OverflowError as error:
        raise ValueError(f"MessagePack cannot hold this object: {error}") from None
    return packed


def decode(data: bytes) -> Any:
    try:
        return msgpack.unpackb(data, strict_map_key=False, object_pairs_hook=_dictionary)
    except (ValueError, TypeError, msgpack.UnpackException) as error:
        reason = str(error) or type(error).__name__
        raise ValueError(f"the message is not one MessagePack object: {reason}") from None


def _dictionary(pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
    return {_hashable(key): value for key, value in pairs}


def _hashable(key: Any) -> Any:
    """A tuple travels as a list, and has to become one again to serve as a key."""
    return tuple(map(_hashable, key)) if isinstance(key, list) else key
