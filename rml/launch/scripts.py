"""Running a file as a shell would, and saying what is wrong with one that cannot be run."""

import contextlib
import errno
import os
import shutil
from collections.abc import Sequence

from rml.ipc import shortage

_FIRST_LINE = 256  # bytes, of which the kernel reads no more


def _beginning(program: str) -> tuple[str, bytes]:
    if path := shutil.which(program):
        with contextlib.suppress(OSError), open(path, "rb") as file:
            return path, file.readline(_FIRST_LINE)
    return program, b""


def for_the_shell(command: Sequence[str], error: OSError) -> list[str] | None:
    """A shell itself runs a text file that names no interpreter."""
    path, line = _beginning(command[0])
    is_script = error.errno == errno.ENOEXEC and b"\0" not in line and b"#!" not in line[:5]
    return ["/bin/sh", path, *command[1:]] if is_script else None


def fault_of_first_line(program: str) -> str | None:
    """What no interpreter would get past. With `#!/usr/bin/env`, only env would say so."""
    line = _beginning(program)[1]
    if line.startswith(b"\xef\xbb\xbf#!"):
        return "a byte order mark stands before its #!; save it as UTF-8 without one"
    if line.startswith(b"#!") and line.endswith(b"\r\n"):
        words = line[2:-2].split()
        if len(words) == 1 or (len(words) == 2 and words[0].endswith(b"/env")):
            return "its #! line ends in CRLF; save it with Unix line ends, as dos2unix does"
    return None


def explain(program: str, error: OSError) -> str:
    line = _beginning(program)[1]
    if isinstance(error, FileNotFoundError) and line:
        if line.startswith(b"#!") and (words := line[2:].split()):
            return f"its #! line names the interpreter {os.fsdecode(words[0])}, which is not there"
        return "the dynamic loader that it was linked for is not there"
    return shortage.explain(error) or error.strerror or str(error)
