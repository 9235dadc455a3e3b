"""Checks of what callers pass, made before anything is sent."""

import math
import numbers
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer, WriteableBuffer

    Readable: TypeAlias = ReadableBuffer
    Writable: TypeAlias = WriteableBuffer
else:
    Readable = Writable = Any

Data: TypeAlias = "Readable | Sequence[Readable]"

_DLPACK_HOST_DEVICES = (1, 3)  # plain and pinned memory


def seconds(timeout: object) -> float:
    if timeout is None:
        return math.inf
    if not isinstance(timeout, numbers.Real) or isinstance(timeout, bool):
        raise TypeError(f"the timeout must be seconds or None, not {type(timeout).__name__}")
    if not float(timeout) >= 0:
        raise ValueError(f"bad timeout {timeout}: use 0 or more seconds, or None to wait on")
    return float(timeout)


def integer(value: Any, what: str, least: int = 0, most: int = 2**64 - 1) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"the {what} must be an integer, not {type(value).__name__}")
    number = operator.index(value)
    if not least <= number <= most:
        raise ValueError(f"bad {what} {number}: use an integer from {least} to {most}")
    return number


def flat(buffer: Any) -> memoryview:
    """The bytes of a buffer, without a copy."""
    try:
        view = memoryview(buffer)
    except (TypeError, ValueError, BufferError) as error:
        raise _no_buffer(buffer, error) from None
    if not view.c_contiguous:
        raise ValueError(
            "the buffer is not contiguous in C order; go through an array that is "
            "(numpy.ascontiguousarray makes one)"
        )
    if view.format != "B" and "O" in "".join(view.format.split(":")[::2]):
        raise TypeError("an array of Python objects holds only pointers; use send_obj")
    return view.cast("B") if view.nbytes else memoryview(bytearray())


def _no_buffer(given: Any, error: Exception) -> Exception:
    kind = type(given).__name__
    device = given.__dlpack_device__()[0] if hasattr(given, "__dlpack_device__") else 1
    if device not in _DLPACK_HOST_DEVICES or hasattr(given, "__cuda_array_interface__"):
        return TypeError(f"this {kind} is in GPU memory, which rml cannot use; copy it to the host")
    if isinstance(error, TypeError):
        hint = (
            "encode it, or use send_obj" if isinstance(given, str) else "such as bytes or an array"
        )
        return TypeError(f"expected a buffer, not {kind} ({hint})")
    return ValueError(f"this {kind} gives no buffer: {error}")


def writable(buffer: Any) -> memoryview:
    view = flat(buffer)
    if view.readonly:
        raise TypeError("the buffer is read-only; use a bytearray or an array")
    return view


def parts(data: Any) -> list[memoryview]:
    """The buffers of one message."""
    return [flat(part) for part in data] if isinstance(data, list | tuple) else [flat(data)]
