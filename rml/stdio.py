"""Standard streams, and paths that stand for streams."""

import fcntl
import os
import re
import select
import sys

_DESCRIPTOR_PATH = re.compile(r"(?:/dev|/proc/self)/fd/([0-9]{1,9})")
_STANDARD_STREAMS = {"/dev/stdin": 0, "/dev/stdout": 1, "/dev/stderr": 2}


def printable(text: str | bytes) -> str:
    """`text` on one line, with whatever a terminal could act on written as an escape."""
    if not isinstance(text, str):
        text = text.decode("utf-8", "backslashreplace")
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def encodable(text: str) -> str:
    """For UTF-8: a path's bytes that are none become escapes."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")


def write_some(fd: int, data: bytes | memoryview) -> int:
    """os.write, which waits even if whoever shares the descriptor has made it non-blocking."""
    while True:
        try:
            return os.write(fd, data)
        except BlockingIOError:
            select.select([], [fd], [])


def descriptor_named(path: str) -> int | None:
    match = _DESCRIPTOR_PATH.fullmatch(path)
    return int(match[1]) if match else _STANDARD_STREAMS.get(path)


def is_stream(path: str) -> bool:
    """A pipe, a device or an open descriptor: something to write to, and never to replace."""
    special = os.path.exists(path) and not os.path.isfile(path)
    return special or descriptor_named(path) is not None


def plug_closed_streams() -> None:
    """Keeps sockets off the numbers of closed ones. Reading input or writing output still fails."""
    for name, fd, flags, mode in (
        ("stdin", 0, os.O_WRONLY, "r"),
        ("stdout", 1, os.O_RDONLY, "w"),
        ("stderr", 2, os.O_WRONLY, "w"),
    ):
        if getattr(sys, name) is None:
            os.dup2(os.open(os.devnull, flags), fd)
            os.set_inheritable(fd, True)
            setattr(sys, name, os.fdopen(fd, mode, closefd=False))


def hold_closed_descriptors() -> None:
    """Likewise in a process that is not ours. They go on failing, and children find them closed."""
    for fd in range(3):
        try:
            fcntl.fcntl(fd, fcntl.F_GETFD)
        except OSError:
            os.open(os.devnull, os.O_PATH)  # takes the lowest free number


def drop_unwritable_output() -> None:
    """Python flushes standard output at exit, and would report a full disk a second time."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
