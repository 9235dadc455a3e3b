"""A NumPy dtype as plain values. NumPy sees none from a peer before it has been checked here.

plain      its `str`, such as "<f4" or ">M8[ms]"
subarray   [dtype, shape]
record     [[[name, title, dtype, offset], ...], size, aligned]
"""

import re
from math import prod
from typing import Any

from rml import limits

_PLAIN = re.compile(r"[<>|](?:[biufcSUV]\d{1,10}|[mM]8(?:\[(?:[1-9]\d{0,8})?[a-zA-Z]{1,2}\])?)")
_LARGEST_ITEM = 2**31 - 1  # NumPy's limit


def describe(dtype: Any) -> Any:
    if dtype.subdtype is not None:
        return [describe(dtype.base), list(dtype.shape)]
    if dtype.names is None:
        return dtype.str
    fields = []
    for name in dtype.names:
        member, offset, *title = dtype.fields[name]
        fields.append([name, title[0] if title else None, describe(member), offset])
    return [fields, dtype.itemsize, dtype.isalignedstruct]


def build(numpy: Any, description: object, depth: int = 0) -> Any:
    """Raises ValueError or TypeError if there is no such dtype, or it would hold pointers."""
    if depth > limits.DTYPE_DEPTH:
        raise ValueError(f"a dtype may be nested {limits.DTYPE_DEPTH} deep")
    match description:
        case str() if _PLAIN.fullmatch(description):
            if (dtype := numpy.dtype(description)).str == description:
                return dtype
        case [member, shape] if depth:
            base = build(numpy, member, depth + 1)
            return numpy.dtype((base, checked_shape(shape, base.itemsize, _LARGEST_ITEM)))
        case [list(fields), int(size), bool(aligned)] if 0 <= size <= _LARGEST_ITEM:
            return _record(numpy, fields, size, aligned, depth)
    raise ValueError("its dtype is unknown")


def _record(numpy: Any, fields: list[Any], size: int, aligned: bool, depth: int) -> Any:
    if len(fields) > limits.DTYPE_FIELDS:
        raise ValueError(f"a record may have {limits.DTYPE_FIELDS} fields")
    columns: dict[str, list[Any]] = {"names": [], "titles": [], "formats": [], "offsets": []}
    for field in fields:
        match field:
            case [str(name), None | str() as title, member, int(offset)]:
                dtype = build(numpy, member, depth + 1)
            case _:
                raise ValueError("a field is malformed, or its title is no str")
        if not 0 <= offset <= size - dtype.itemsize:
            raise ValueError("a field lies outside its record")
        for column, value in zip(columns.values(), (name, title, dtype, offset), strict=True):
            column.append(value)
    return numpy.dtype({**columns, "itemsize": size}, align=aligned)


def checked_shape(shape: object, item_size: int, largest: int) -> tuple[int, ...]:
    """An empty array's strides have to fit too."""
    if not isinstance(shape, list) or not all(type(n) is int and n >= 0 for n in shape):
        raise ValueError("its shape is malformed")
    if len(shape) > limits.ARRAY_AXES:
        raise ValueError(f"an array may have {limits.ARRAY_AXES} axes")
    if prod(filter(None, shape)) * max(item_size, 1) > largest:
        raise ValueError("its shape is too large")
    return tuple(shape)
