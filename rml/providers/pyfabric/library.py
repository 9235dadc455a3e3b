"""Loads libfabric, and turns its return codes into exceptions."""

import atexit
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rml.errors import Error
from rml.providers.pyfabric import loading
from rml.providers.pyfabric._fabric import ffi as ffi
from rml.providers.pyfabric._fabric import lib as lib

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


with signals_spared():
    LOADED = loading.load()

CData = Any

# The oldest, so that rml behaves alike whichever headers built it, and no provider is too old.
API_VERSION = loading.OLDEST[0] << 16 | loading.OLDEST[1]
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
    return LOADED.version


def path() -> str:
    return LOADED.path
