"""Checks of what callers pass, made before anything is sent."""

import math
import operator
import re
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer, WriteableBuffer

    Readable: TypeAlias = ReadableBuffer
    Writable: TypeAlias = WriteableBuffer
else:
    Readable = Writable = Any

Data: TypeAlias = "Readable | Sequence[Readable]"
Seconds = float | None

_DLPACK_HOST_DEVICES = (1, 3)  # plain and pinned memory
# In a buffer's format: objects, C strings, pointers and functions. `Zd` is a complex number.
_POINTERS = re.compile(r"[OPz&X]|Z(?![fdg])")


def seconds(timeout: Any) -> float:
    if timeout is None:
        return math.inf
    numbers = sys.modules.get("numbers")  # it is loaded if there are other kinds of them
    if not isinstance(timeout, numbers.Real if numbers else (int, float)) or type(timeout) is bool:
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
    """The bytes of a buffer, without a copy. Refuses one that is more than its bytes."""
    if not isinstance(buffer, bytes | bytearray | memoryview):
        _check_kind(buffer)
    try:
        view = memoryview(buffer)
    except (TypeError, ValueError, BufferError) as error:
        raise _no_buffer(buffer, error) from None
    if not view.c_contiguous:
        raise ValueError(
            "the buffer is not contiguous in C order; go through an array that is "
            "(numpy.ascontiguousarray makes one)"
        )
    if view.format != "B" and _POINTERS.search("".join(view.format.split(":")[::2])):
        raise TypeError(
            "this buffer holds pointers, such as those to an array's Python objects, which mean "
            "nothing in another process; use send_obj"
        )
    return view.cast("B") if view.nbytes else memoryview(bytearray())


def _check_kind(given: object) -> None:
    """Whatever is refused here is refused for its type alone, so the fast path can go by that."""
    if isinstance(given, str):  # NumPy's strings have a buffer, in UTF-32
        raise TypeError(
            f"expected a buffer, not {type(given).__name__} (encode it, or use send_obj)"
        )
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(given, numpy.ndarray) and hasattr(type(given), "mask"):
        raise TypeError(
            "a masked array would lose its mask; use array.filled(value), or array.data and "
            "numpy.ma.getmaskarray(array) as two buffers"
        )


def _no_buffer(given: Any, error: Exception) -> Exception:
    kind = type(given).__name__
    device = given.__dlpack_device__()[0] if hasattr(given, "__dlpack_device__") else 1
    if device not in _DLPACK_HOST_DEVICES or hasattr(given, "__cuda_array_interface__"):
        return TypeError(f"this {kind} is in GPU memory, which rml cannot use; copy it to the host")
    if isinstance(error, TypeError):
        return TypeError(f"expected a buffer, not {kind} (such as bytes or an array)")
    return ValueError(f"this {kind} gives no buffer: {error}")


def writable(buffer: Any) -> memoryview:
    view = flat(buffer)
    if view.readonly:
        raise TypeError("the buffer is read-only; use a bytearray or an array")
    return view


def parts(data: Any) -> list[memoryview]:
    """The buffers of one message."""
    return [flat(part) for part in data] if isinstance(data, list | tuple) else [flat(data)]
