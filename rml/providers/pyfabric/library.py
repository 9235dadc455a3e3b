"""Loads libfabric, and turns its return codes into exceptions."""

import atexit
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rml.errors import Error, SetupError

_NO_HANDLERS = "IPATH_NO_BACKTRACE", "HFI_NO_BACKTRACE"
# Their destructors look again, and would then let an ignored signal kill the process.
atexit.register(os.environ.update, dict.fromkeys(_NO_HANDLERS, "1"))


@contextmanager
def signals_spared() -> Iterator[None]:
    """Libraries that libfabric pulls in would take over SIGINT, SIGTERM and SIGSEGV at load."""
    added = [name for name in _NO_HANDLERS if name not in os.environ]
    os.environ.update(dict.fromkeys(added, "1"))
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)


try:
    with signals_spared():
        from rml.providers.pyfabric._fabric import ffi as ffi
        from rml.providers.pyfabric._fabric import lib as lib
except ImportError as error:
    raise SetupError(
        f"cannot load libfabric ({error}): install libfabric 1.17 or later, or add its folder "
        "to LD_LIBRARY_PATH, and reinstall rml-ofi if that does not help"
    ) from None

CData = Any

# Never newer than the headers: the library would expect larger structs than ours.
API_VERSION: int = min(lib.fi_version(), lib.FI_MAJOR_VERSION << 16 | lib.FI_MINOR_VERSION)
AGAIN: int = -lib.FI_EAGAIN
KEY_IN_USE: int = lib.FI_ENOKEY


class FabricError(Error):
    """A libfabric call failed. `code` is the positive error number."""

    def __init__(self, call: str, provider: str, code: int, advice: str = "") -> None:
        self.call, self.code = call, abs(code)
        super().__init__(describe_failure(call, provider, code) + (advice and f": {advice}"))


def describe_failure(call: str, provider: str, code: int) -> str:
    return f"{call} on {provider}: {text(lib.fi_strerror(abs(code)))} (-{abs(code)})"


def check(result: int, call: str, provider: str) -> int:
    if result < 0:
        raise FabricError(call, provider, result)
    return result


def text(pointer: CData) -> str:
    return str(ffi.string(pointer), errors="replace") if pointer else ""


def version() -> str:
    major, minor = divmod(lib.fi_version(), 1 << 16)
    return f"{major}.{minor}"


def path() -> str | None:
    """The file that the dynamic linker chose."""
    lines = Path("/proc/self/maps").read_text(errors="replace").splitlines()
    return next((line[line.index("/") :] for line in lines if "/libfabric.so" in line), None)
