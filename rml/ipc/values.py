"""A large value of a topic: a file in memory that is written once, and then shared by all."""

import fcntl
import os

from rml.ipc import _native, segment

_ADD_SEALS, _GET_SEALS, _ALL_SEALS = 1033, 1034, 15  # the kernel's; not every Python names them


def create() -> int:
    return _native.memory_file("rml:value")


def freeze(descriptor: int) -> None:
    """From now on nobody can change it, so that no subscriber has to trust another."""
    fcntl.fcntl(descriptor, _ADD_SEALS, _ALL_SEALS)


def view(descriptor: int, size: int) -> memoryview:
    if ~fcntl.fcntl(descriptor, _GET_SEALS) & _ALL_SEALS or os.fstat(descriptor).st_size != size:
        raise ValueError("a value is not sealed, or not of its size")
    return segment.view_of(_native.Mapping(descriptor, size, True))
