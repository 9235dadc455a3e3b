"""This release, and the Pythons that it runs on."""

import sys

VERSION = "0.1.0"


def check_python() -> None:
    """Before any extension is imported: a free-threaded Python would try them, and misread them."""
    if "t" in sys.abiflags:
        raise ImportError("rml does not run on free-threaded Python: use a Python that has the GIL")
