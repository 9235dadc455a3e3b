"""What a reduction takes and gives: the arrays of NumPy, CuPy, torch and the standard library."""

import array
import importlib
import operator
import struct
import sys
from typing import Any

from rml.client.core import arguments
from rml.client.groups.collectives.arithmetic import Arithmetic
from rml.client.groups.collectives.calls import ELEMENTS, OPS, sign
from rml.formats.arrays.cuda_array import CudaArray
from rml.formats.arrays.exporters import in_cuda_memory

_OP_CODES = {op: code for code, op in enumerate(OPS)}
_BITWISE = ("and", "or", "xor")
_FIRST_REAL, _FIRST_WIDE = ELEMENTS.index("float16"), ELEMENTS.index("float32")
_BY_FORMAT = {"?": "bool", "e": "float16", "f": "float32", "d": "float64"} | {
    letter: f"{'u' * letter.isupper()}int{8 * struct.calcsize(letter)}" for letter in "bBhHiIlLqQnN"
}
_NATIVE_ORDERS = ("@", "=", "<" if sys.byteorder == "little" else ">")
_ADVICE = "reduce arrays of booleans, integers, or real or complex numbers, and convert others"


class Library:
    """The buffer protocol. Its results are memoryviews, or else `array.array`s."""

    latest: "Plan | None"

    def dtype(self, given: Any) -> Any:
        view = memoryview(given)
        if view.format[:-1] not in _NATIVE_ORDERS:
            return view.format
        letter = view.format[-1]  # ctypes says "<l" for a long of any size
        return {"l": "i", "L": "I"}.get(letter, letter) if view.itemsize == 4 else letter

    def shape(self, given: Any) -> tuple[int, ...]:
        return memoryview(given).shape or ()

    def name(self, dtype: Any) -> str:
        return _BY_FORMAT.get(dtype, f"the format {dtype!r}")

    def named(self, name: str) -> Any:
        return next(letter for letter in _BY_FORMAT if _BY_FORMAT[letter] == name)

    def is_native(self, dtype: Any) -> bool:
        return True

    def empty(self, like: Any, dtype: Any, shape: tuple[int, ...]) -> Any:
        memory = bytearray(count_of(shape) * struct.calcsize(dtype))
        if isinstance(like, array.array):
            return array.array(dtype, memory)
        return memoryview(memory).cast(dtype, shape) if memory else memoryview(memory).cast(dtype)

    def convert(self, given: Any, dtype: Any) -> Any:
        values = memoryview(arguments.joined(given)).cast(self.dtype(given))
        converted = self.empty(given, dtype, self.shape(given))
        arguments.fill(converted, array.array(dtype, values))
        return converted

    def result(self, like: Any, made: Any) -> Any:
        return made


class NumPy(Library):
    def __init__(self, numpy: Any) -> None:
        self._numpy = numpy

    def dtype(self, given: Any) -> Any:
        return given.dtype

    def shape(self, given: Any) -> Any:
        return given.shape

    def name(self, dtype: Any) -> str:
        return {"g": "longdouble", "G": "clongdouble"}.get(dtype.char) or str(dtype.name)

    def named(self, name: str) -> Any:
        return self._numpy.dtype(name)

    def is_native(self, dtype: Any) -> Any:
        return dtype.isnative

    def empty(self, like: Any, dtype: Any, shape: tuple[int, ...]) -> Any:
        return self._numpy.empty(shape, dtype)

    def convert(self, given: Any, dtype: Any) -> Any:
        return given.astype(dtype)

    def result(self, like: Any, made: Any) -> Any:
        return made[()] if isinstance(like, self._numpy.generic) else made


class CuPy(NumPy):
    def __init__(self, numpy: Any, cupy: Any) -> None:
        super().__init__(numpy)
        self._cupy = cupy

    def empty(self, like: Any, dtype: Any, shape: tuple[int, ...]) -> Any:
        with like.device:
            return self._cupy.empty(shape, dtype)

    def convert(self, given: Any, dtype: Any) -> Any:
        with given.device:
            return given.astype(dtype)


class Torch(Library):
    def __init__(self, torch: Any) -> None:
        self._torch = torch

    def dtype(self, given: Any) -> Any:
        return given.dtype

    def shape(self, given: Any) -> tuple[int, ...]:
        return tuple(given.shape)

    def name(self, dtype: Any) -> str:
        return str(dtype).removeprefix("torch.")

    def named(self, name: str) -> Any:
        return getattr(self._torch, name)

    def empty(self, like: Any, dtype: Any, shape: tuple[int, ...]) -> Any:
        if like.is_cuda:
            return like.new_empty(shape, dtype=dtype)
        return self._torch.empty(shape, dtype=dtype, device="cpu")

    def convert(self, given: Any, dtype: Any) -> Any:
        return given.detach().to(dtype)


_libraries: dict[type, Library] = {}
_plans: dict[tuple[Any, ...], "Plan"] = {}


def _is_cupy(given: object) -> bool:
    return isinstance(given, getattr(sys.modules.get("cupy"), "ndarray", ()))


def library_of(given: object) -> Library | None:
    """None for a number of Python's."""
    kind = type(given)
    if (library := _libraries.get(kind)) is not None:
        return library
    numpy, torch = sys.modules.get("numpy"), sys.modules.get("torch")
    if numpy is not None and isinstance(given, (numpy.ndarray, numpy.generic, CudaArray)):
        library = NumPy(numpy)
    elif _is_cupy(given):
        library = CuPy(numpy, sys.modules["cupy"])
    elif torch is not None and isinstance(given, torch.Tensor):
        library = Torch(torch)
    elif isinstance(given, (int, float, complex)):
        return None
    else:
        try:
            memoryview(given).release()  # type: ignore[arg-type]
        except TypeError:
            raise TypeError(f"expected an array or a number, not {kind.__name__}") from None
        library = Library()
    _libraries[kind] = library
    return library


def known(given: Any) -> Any:
    """An array of a library that only speaks DLPack becomes NumPy's view of it."""
    if type(given) in _libraries or not hasattr(given, "__dlpack__") or hasattr(given, "detach"):
        return given
    numpy = importlib.import_module("numpy")
    if isinstance(given, numpy.ndarray) or _is_cupy(given):
        return given
    return CudaArray(given) if in_cuda_memory(given) else numpy.from_dlpack(given)


def count_of(shape: tuple[int, ...]) -> int:
    count = 1
    for length in shape:
        count *= length
    return count


def check_op(op: Any) -> int:
    code = _OP_CODES.get(op) if isinstance(op, str) else None
    if code is None:
        raise ValueError(f"bad op {op!r}: use {', '.join(OPS[:-1])} or {OPS[-1]}")
    return code


class Plan:
    """How one dtype is reduced. A mean is worked out in one that holds it, as in NumPy."""

    def __init__(self, library: Library, dtype: Any, op: int) -> None:
        name = working = library.name(dtype)
        if name not in ELEMENTS:
            raise TypeError(f"cannot reduce {name}: {_ADVICE}")
        self.given = ELEMENTS.index(name)
        if OPS[op] in _BITWISE and self.given >= _FIRST_REAL:
            raise TypeError(f"{OPS[op]!r} takes integers or booleans, not {name}")
        if OPS[op] == "mean" and self.given < _FIRST_WIDE:
            working = "float64" if self.given < _FIRST_REAL else "float32"
        self.dtype, self.op, self.arithmetic = dtype, op, Arithmetic(ELEMENTS.index(working), op)
        self.converts = working != name or not library.is_native(dtype)
        self.working = library.named(working) if self.converts else dtype
        self.final = self.working if working != name and self.given < _FIRST_REAL else dtype
        self.converts_back = self.converts and self.final is dtype
        self.final_name = library.name(self.final), library.is_native(self.final)
        self._call, self._kind, self._place, self._count = b"", -1, 0, 0

    def call(self, kind: int, place: int, count: int) -> bytes:
        """Its signature, which a loop asks for again and again."""
        if kind != self._kind or place != self._place or count != self._count:
            self._call = sign(kind, self.op, self.given, place, count)
            self._kind, self._place, self._count = kind, place, count
        return self._call


def plan_for(library: Library, dtype: Any, op: int) -> Plan:
    plan = library.latest
    if plan is None or plan.dtype is not dtype or plan.op != op:
        key = library, dtype, op
        if (plan := _plans.get(key)) is None:
            plan = _plans[key] = Plan(library, dtype, op)
        library.latest = plan
    return plan


# Python's numbers keep Python's arithmetic: members may mix their kinds, and no integer overflows.

_REAL, _COMPLEX = struct.Struct("<cd"), struct.Struct("<cdd")
_OVERFLOWN = b"!"  # it travels as a result, so that every member raises


def pack_number(number: Any, op: int) -> bytes:
    if isinstance(number, int):
        size = number.bit_length() // 8 + 1
        kind = b"b" if type(number) is bool else b"i"
        return kind + number.to_bytes(size, "little", signed=True)
    if OPS[op] in _BITWISE:
        raise TypeError(f"{OPS[op]!r} takes integers or booleans, not {type(number).__name__}")
    if isinstance(number, float):
        return _REAL.pack(b"f", number if number == number else float("nan"))
    if OPS[op] in ("min", "max"):
        raise TypeError(f"{OPS[op]!r} takes no complex number")
    return _COMPLEX.pack(b"c", number.real, number.imag)


def unpack_number(data: bytes) -> Any:
    kind = data[:1]
    if kind == _OVERFLOWN:
        raise OverflowError("a member gave an integer that is too large to combine with a float")
    if kind == b"f":
        return _REAL.unpack(data)[1]
    if kind == b"c":
        return complex(*_COMPLEX.unpack(data)[1:])
    number = int.from_bytes(data[1:], "little", signed=True)
    return bool(number) if kind == b"b" else number


def _least(left: Any, right: Any) -> Any:
    return left if left <= right or left != left else right


def _most(left: Any, right: Any) -> Any:
    return left if left >= right or left != left else right


_ON_NUMBERS: tuple[Any, ...] = (  # as OPS
    *(operator.add, operator.mul, _least, _most, operator.add),
    *(operator.and_, operator.or_, operator.xor),
)


def combined_numbers(op: int, left: bytes, right: bytes) -> bytes:
    try:
        return pack_number(_ON_NUMBERS[op](unpack_number(left), unpack_number(right)), op)
    except OverflowError:
        return _OVERFLOWN
