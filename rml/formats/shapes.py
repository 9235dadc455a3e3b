"""Checks that what MessagePack has decoded fits a type annotation."""

from collections.abc import Callable
from operator import call
from types import UnionType
from typing import Any, Literal, get_args, get_origin

Check = Callable[[Any], bool]


def checker(shape: Any) -> Check:
    """An `int` may not be negative, and a `tuple` arrives as a list."""
    kind, parts = get_origin(shape), get_args(shape)
    if shape is int:
        return lambda value: isinstance(value, int) and value >= 0
    if kind is None:
        wanted = type(None) if shape is None else shape
        return lambda value: isinstance(value, wanted)
    if kind is Literal:
        return lambda value: value in parts
    checks = [checker(part) for part in parts]
    if kind is UnionType:
        return lambda value: any(check(value) for check in checks)
    if kind is tuple:
        return lambda value: (
            type(value) is list and len(value) == len(checks) and all(map(call, checks, value))
        )
    if kind is list:
        return lambda value: type(value) is list and all(map(checks[0], value))
    if kind is dict:
        return lambda value: (
            type(value) is dict
            and all(map(checks[0], value))
            and all(map(checks[1], value.values()))
        )
    raise TypeError(f"{shape} cannot be checked")
