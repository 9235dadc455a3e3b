"""Imports that Ctrl-C ends at once. They might swallow an exception, and leave nothing to tidy."""

import importlib
import os
import signal
from types import ModuleType


def load(name: str) -> ModuleType:
    if signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        return importlib.import_module(name)
    signal.signal(signal.SIGINT, lambda number, _: os._exit(128 + number))
    try:
        return importlib.import_module(name)
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
