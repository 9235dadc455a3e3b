"""A large value of a topic: a file in memory that is written once, and then shared by all."""

import fcntl
import os
from functools import partial

from rml.ipc import _native, segment

# The kernel's; not every Python names them. Those seals forbid shrinking, growing and writing.
_ADD_SEALS, _GET_SEALS, _SEALS = 1033, 1034, 14

create = partial(_native.memory_file, "rml:value")  # a client must run no bytecode here


def freeze(descriptor: int) -> None:
    """From now on nobody can change it, so that no subscriber has to trust another."""
    fcntl.fcntl(descriptor, _ADD_SEALS, _SEALS)


def view(descriptor: int, size: int) -> memoryview:
    if ~fcntl.fcntl(descriptor, _GET_SEALS) & _SEALS or os.fstat(descriptor).st_size != size:
        raise ValueError("a value is not sealed, or not of its size")
    return segment.view_of(_native.Mapping(descriptor, size, True))
