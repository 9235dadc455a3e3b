"""Python objects as MessagePack, for `send_obj` and `Message.obj`.

An object without arrays is one MessagePack object. Any other is `_HEAD`, then the MessagePack with
a description in the place of each array, and then the arrays' bytes in that order.
"""

import struct
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import msgpack

from rml import limits
from rml.formats.arrays.description import SCALAR, Description, kind_of
from rml.formats.arrays.exporters import layout_of
from rml.formats.arrays.layout import Layout

_MAGIC = b"\xc1rml"  # no MessagePack begins with that byte
_HEAD = struct.Struct("<4sQ")  # the magic, and the size of the MessagePack
_DESCRIPTION = -2  # an extension's code. ExtType refuses it, so it is none of a user's
_PLAIN = frozenset([int, float, str, bytes, bool, type(None)])
_FAULTS = ValueError, TypeError, RecursionError, msgpack.UnpackException
_unpackb = msgpack.unpackb

Place = tuple[Any, ...]  # the keys and indices that lead to a value


class _Encoder:
    def __init__(self) -> None:
        self.arrays: list[Layout] = []
        self.pack = msgpack.Packer(default=partial(_set_aside, self.arrays)).pack


_idle: list[_Encoder] = []  # making one costs more than a small object does


def encode(obj: object) -> Any:
    """Bytes; or a list of buffers, which refers to the arrays' own memory."""
    try:
        encoder = _idle.pop()
    except IndexError:
        encoder = _Encoder()
    try:
        packed: bytes = encoder.pack(obj)
    except OverflowError as error:
        raise ValueError(f"MessagePack cannot hold this object: {error}") from None
    if encoder.arrays:
        return [_HEAD.pack(_MAGIC, len(packed)), packed, *encoder.arrays]
    if len(packed) <= limits.EAGER_LIMIT:  # its buffer never shrinks
        _idle.append(encoder)
    return packed


def _set_aside(arrays: list[Layout], obj: object) -> Any:
    if (kind := kind_of(obj)) is not None:
        arrays.append(layout_of(obj))
        return msgpack.ExtType._make((_DESCRIPTION, Description.of(kind, obj).encode()))
    if isinstance(obj, int):
        raise OverflowError("an integer needs more than 64 bits")
    advice = "numpy.from_dlpack" if hasattr(obj, "__dlpack__") else "lists, dicts or arrays"
    raise TypeError(f"cannot send a {type(obj).__name__} in an object; convert it with {advice}")


def decode(data: bytes | memoryview, into: object = None) -> Any:
    """With `into`, the arrays of the result are those that it has in the same places."""
    if into is None:
        try:
            return _unpackb(data, strict_map_key=False)
        except _FAULTS:
            pass  # it has arrays or a tuple as a key, or is damaged
    if data[: len(_MAGIC)] == _MAGIC and len(data) >= _HEAD.size:
        view = memoryview(data)
        end = _HEAD.size + _HEAD.unpack_from(view)[1]
        if end > len(view):
            raise ValueError("the message is a damaged object: it is cut short")
        packed, contents = view[_HEAD.size : end], view[end:]
        if into is None:
            return _unpack_arrays(packed, contents, Description.make)
        return _unpack_into(packed, contents, into)
    obj = _unpack(data, "not one MessagePack object", msgpack.ExtType)
    if into is not None:
        _pair({}, into)
    return obj


def _unpack(packed: bytes | memoryview, fault: str, extension: Callable[[int, bytes], Any]) -> Any:
    try:
        return msgpack.unpackb(
            packed, strict_map_key=False, object_pairs_hook=_dictionary, ext_hook=extension
        )
    except _FAULTS as error:
        raise ValueError(f"the message is {fault}: {str(error) or type(error).__name__}") from None


def _dictionary(pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
    return {_hashable(key): value for key, value in pairs}


def _hashable(key: Any) -> Any:
    """A tuple travels as a list, and has to become one again to serve as a key."""
    return tuple(map(_hashable, key)) if isinstance(key, list) else key


def _unpack_arrays(
    packed: memoryview, contents: memoryview, make: Callable[[Description, memoryview], Any]
) -> Any:
    """`make` gets only descriptions whose bytes are there, so they cost no more than those."""

    def extension(code: int, payload: bytes) -> Any:
        nonlocal contents
        if code != _DESCRIPTION:
            return msgpack.ExtType(code, payload)
        description = Description.decode(payload)
        if (size := description.size) > len(contents):
            raise ValueError("an array lacks its bytes")
        data, contents = contents[:size], contents[size:]
        return make(description, data)

    obj = _unpack(packed, "a damaged object", extension)
    if contents:
        raise ValueError("the message is a damaged object: some bytes belong to no array")
    return obj


class _Arrival:
    """An array of the message, and the one that is to hold it."""

    def __init__(self, description: Description, data: memoryview) -> None:
        self.description, self.data = description, data
        self.target: Any = None


def _unpack_into(packed: memoryview, contents: memoryview, into: object) -> Any:
    """Nothing is filled before all is known to fit."""
    arrivals: list[_Arrival] = []

    def note(description: Description, data: memoryview) -> Any:
        if description.kind == SCALAR:
            return description.make(data)
        arrivals.append(_Arrival(description, data))
        return arrivals[-1]

    sketch = _unpack_arrays(packed, contents, note)
    places = {place: each for place, each in _leaves(sketch) if type(each) is _Arrival}
    if len(places) != len(arrivals):
        raise ValueError("the message has an array as a key, which into= cannot take")
    position = 0
    for layout, data in _pair(places, into):
        layout.fill(data, 0, position)
        position += len(data)
    return _with_targets(sketch)


def _with_targets(sketch: Any) -> Any:
    root = [sketch]
    containers: list[Any] = [root]
    for container in containers:
        for key, value in container.items() if type(container) is dict else enumerate(container):
            if type(value) is _Arrival:
                container[key] = value.target
            elif type(value) in (dict, list):
                containers.append(value)
    return root[0]


def _pair(places: dict[Place, _Arrival], into: object) -> list[tuple[Layout, memoryview]]:
    """Finds each arrival its target. Gives what is to be filled, and with what."""
    fillings = []
    for place, target in _leaves(into):
        if (kind := kind_of(target)) is None or kind == SCALAR:
            continue
        try:
            layout, offered = layout_of(target), Description.of(kind, target)
            layout.check_writable()
        except (TypeError, ValueError) as error:
            raise type(error)(f"{_name(place)}: {error}") from None
        arrival = places.pop(place, None)
        if arrival is None or arrival.description != offered:
            has = "none there" if arrival is None else arrival.description
            raise ValueError(f"{_name(place)} is {offered}, and the message has {has}")
        arrival.target = target
        fillings.append((layout, arrival.data))
    for place, arrival in places.items():
        raise ValueError(
            f"{_name(place)} is missing or no array, and the message has {arrival.description}"
        )
    return fillings


def _leaves(obj: object) -> Iterator[tuple[Place, Any]]:
    """All that may be an array."""
    pending: list[tuple[Place, Any]] = [((), obj)]
    while pending:
        place, value = pending.pop()
        if not isinstance(value, Mapping | list | tuple):
            yield place, value
            continue
        if len(place) > limits.OBJECT_DEPTH:
            raise ValueError(
                f"into= takes objects that are nested at most {limits.OBJECT_DEPTH} deep"
            )
        items = value.items() if isinstance(value, Mapping) else enumerate(value)
        pending += reversed(
            [((*place, key), each) for key, each in items if type(each) not in _PLAIN]
        )


def _name(place: Place) -> str:
    return "into" + "".join(f"[{key!r}]" for key in place)
