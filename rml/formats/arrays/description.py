"""What an array, a NumPy scalar or a tensor is, apart from its bytes."""

import importlib
import sys
from math import prod
from typing import Any, NamedTuple

import msgpack

from rml import limits
from rml.formats.arrays import dtypes
from rml.formats.arrays.cuda_array import CudaArray
from rml.formats.arrays.exporters import in_cuda_memory, layout_of

ARRAY, SCALAR, TENSOR = "array", "scalar", "tensor"


def kind_of(obj: object) -> str | None:
    """It loads no library: whoever has an array has done that."""
    if numpy := sys.modules.get("numpy"):
        if isinstance(obj, numpy.ndarray):
            return ARRAY
        if isinstance(obj, numpy.generic):
            return SCALAR
    torch = sys.modules.get("torch")
    if isinstance(obj, getattr(torch, "Tensor", ())):
        return TENSOR
    return ARRAY if in_cuda_memory(obj) else None


class Description(NamedTuple):
    kind: str
    dtype: Any  # NumPy's or torch's
    shape: tuple[int, ...]

    def __str__(self) -> str:
        return (
            f"{'an' if self.kind == ARRAY else 'a'} {self.kind} of {self.dtype}, shape {self.shape}"
        )

    @classmethod
    def of(cls, kind: str, array: Any) -> "Description":
        if kind == ARRAY:
            plain: Any = getattr(sys.modules.get("numpy"), "ndarray", ())
            if not isinstance(array, plain):
                array = CudaArray(array)
            elif type(array).__array_ufunc__ is not plain.__array_ufunc__:  # as one with units does
                raise TypeError(
                    f"a {type(array).__name__} is more than its numbers; "
                    "use numpy.asarray(it), and send the rest beside it"
                )
        return cls(kind, array.dtype, tuple(array.shape))

    @property
    def size(self) -> int:
        size: int = prod(self.shape) * self.dtype.itemsize
        return size

    def encode(self) -> bytes:
        """Refuses whatever `decode` would not give back."""
        if self.kind == TENSOR:
            dtype = str(self.dtype).removeprefix("torch.")
            dtypes.checked_shape(list(self.shape), self.dtype.itemsize, sys.maxsize)
        else:
            dtype = dtypes.describe(self.dtype)
            if self.dtype.isbuiltin != 1:
                _check_travels(self.dtype, dtype)
        packed: bytes = msgpack.packb([self.kind, dtype, self.shape])
        return packed

    @classmethod
    def decode(cls, packed: bytes) -> "Description":
        """Raises ValueError or TypeError unless an array can be made of it."""
        match msgpack.unpackb(packed, max_array_len=limits.DTYPE_FIELDS, max_map_len=0):
            case ["tensor" as kind, str(name), shape]:
                dtype = _torch_dtype(name)
            case ["array" as kind, described, shape] | ["scalar" as kind, described, [] as shape]:
                dtype = dtypes.build(_library("numpy"), described)
            case _:
                raise ValueError("an array's description is malformed")
        if kind == SCALAR and dtype.kind in "SU":  # those travel as bytes and str
            raise ValueError("a string is no scalar")
        return cls(kind, dtype, dtypes.checked_shape(shape, dtype.itemsize, sys.maxsize))

    def make(self, data: memoryview) -> Any:
        """With memory of its own, which is aligned and writable."""
        if self.kind == TENSOR:
            array = sys.modules["torch"].empty(self.shape, dtype=self.dtype, device="cpu")
        else:  # `empty` would widen a string of no length
            array = sys.modules["numpy"].ndarray(self.shape, self.dtype)
        layout_of(array).fill(data)
        return array[()] if self.kind == SCALAR else array


def _check_travels(dtype: Any, description: object) -> None:
    try:
        rebuilt = dtypes.build(sys.modules["numpy"], description)
    except (TypeError, ValueError) as error:
        reason = str(error)
    else:
        if rebuilt == dtype and rebuilt.kind == dtype.kind:
            return
        reason = "it is not one of NumPy's own"
    raise TypeError(f"this array's dtype cannot travel: {reason}; view the array as a plain one")


def _torch_dtype(name: str) -> Any:
    torch = _library("torch")
    dtype = vars(torch).get(name)  # getattr would import modules by that name
    if not isinstance(dtype, torch.dtype) or name.startswith("q"):  # quantized
        raise ValueError(f"torch {torch.__version__} has no plain dtype {name[:40]!r}")
    return dtype


def _library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name != name:
            raise
        text = f"the message holds arrays of {name}; install that to read it"
        raise ModuleNotFoundError(text, name=name) from None
