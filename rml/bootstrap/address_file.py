"""An address file, and telling whether the daemon at that address is still the one that wrote it.

Scripts read the file, so it holds only HOST:PORT. A hidden note beside it names the writer's life.
A joiner offers that name as the TLS protocol, and only the writer accepts it. A file that has been
written by other means has no such note, and whoever answers will do.
"""

import contextlib
import os
import tempfile

from rml import limits
from rml.stdio import is_stream

OUT_OF_DATE = "another process has the port now, so the address file is out of date"


def life_name(ident: bytes) -> str:
    return f"rml-{ident.hex()}"


def write(path: str, address: str, life: str) -> None:
    if is_stream(path):
        with open(os.open(path, os.O_WRONLY | os.O_APPEND | os.O_NONBLOCK), "w") as stream:
            print(address, file=stream)
        return
    path = os.path.realpath(path)
    _replace(path, address)
    _replace(_note(path), f"{_stamp(path)} {life}")


def writer(path: str) -> str | None:
    """Its life's name. Ask before reading the address, which may be replaced meanwhile."""
    path = os.path.realpath(path)
    with contextlib.suppress(OSError):
        flags = os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW
        with open(os.open(_note(path), flags), "rb", buffering=0) as file:
            owner = os.fstat(file.fileno()).st_uid
            text = (file.read(limits.NAME_LENGTH) or b"").decode("ascii", "ignore")
        stamp, _, life = text.strip().rpartition(" ")
        if stamp == _stamp(path) and owner == os.stat(path).st_uid:
            return life
    return None


def remove(path: str) -> None:
    path = os.path.realpath(path)
    os.unlink(path)
    os.unlink(_note(path))


def _note(path: str) -> str:
    folder, name = os.path.split(path)
    return os.path.join(folder, f".{name}.writer")


def _stamp(path: str) -> str:
    """Opening makes NFS look again."""
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        status = os.fstat(file.fileno())
    return f"{status.st_ino} {status.st_mtime_ns}"


def _replace(path: str, line: str) -> None:
    """So that a reader sees all of the line or nothing."""
    descriptor, draft = tempfile.mkstemp(dir=os.path.dirname(path), prefix=".rml-")
    try:
        with os.fdopen(descriptor, "w") as file:
            os.fchmod(descriptor, 0o644)
            print(line, file=file)
        os.replace(draft, path)
    except OSError:
        os.unlink(draft)
        raise
