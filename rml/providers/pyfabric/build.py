"""Builds the `_fabric` extension. Run as a script, it builds in place.

The headers come from $LIBFABRIC_PREFIX, else from pkg-config, else from the compiler's own paths.
The library is not linked: its folder is only recorded, as a place for `loading` to look.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from cffi import FFI

HERE = Path(__file__).resolve().parent

# The check is the compiler's, so that making an sdist needs no libfabric.
PREAMBLE = """
#if !__has_include(<rdma/fabric.h>)
#error "libfabric's headers are missing: install libfabric-dev (Debian, Ubuntu) or \
libfabric-devel (Fedora, RHEL, SUSE, conda), or set LIBFABRIC_PREFIX to its prefix"
#endif
#include <rdma/fabric.h>
#if FI_MAJOR_VERSION == 1 && FI_MINOR_VERSION < 17
#error "libfabric 1.17 or later is needed: install one and set LIBFABRIC_PREFIX to its prefix"
#endif
#include <rdma/fi_cm.h>
#include "loader.c"
#include "shim.c"
"""


def _pkg_config(variable: str) -> list[str]:
    if not shutil.which("pkg-config"):
        return []
    command = ["pkg-config", f"--variable={variable}", "libfabric"]
    return shlex.split(subprocess.run(command, capture_output=True, text=True).stdout)


def _locate() -> tuple[list[str], list[str]]:
    """The folders of libfabric's headers and of its library, where they need naming."""
    prefix = os.environ.get("LIBFABRIC_PREFIX")
    if not prefix:
        if _pkg_config("prefix") == ["/usr"]:
            return [], []
        return _pkg_config("includedir"), _pkg_config("libdir")
    root = Path(prefix).resolve()
    found = sorted([*root.glob("lib*/libfabric.so"), *root.glob("lib/*/libfabric.so")])
    if not found or not (root / "include/rdma/fabric.h").exists():
        raise SystemExit(
            f"LIBFABRIC_PREFIX={prefix} lacks include/rdma/fabric.h or lib/libfabric.so: "
            "install libfabric's development files there, or unset the variable"
        )
    return [str(root / "include")], [str(found[0].parent)]


def _make_builder() -> FFI:
    includes, libraries = _locate()
    builder = FFI()
    builder.cdef((HERE / "declarations.cdef").read_text())
    builder.cdef(re.sub(r"(?m)^#(include|pragma).*", "", (HERE / "shim.h").read_text()))
    builder.set_source(
        "rml.providers.pyfabric._fabric",
        PREAMBLE,
        include_dirs=[str(HERE), *includes],
        libraries=["dl"],
        runtime_library_dirs=libraries,
        define_macros=[("Py_LIMITED_API", "0x030B0000")],
        py_limited_api=True,
    )
    return builder


ffibuilder = _make_builder()

if __name__ == "__main__":
    from cffi import VerificationError

    with tempfile.TemporaryDirectory() as scratch:
        try:
            built = ffibuilder.compile(tmpdir=scratch)
        except VerificationError:
            sys.exit("building the libfabric binding failed: see the compiler's message above")
        # Renamed into place, because writing over a loaded library crashes whoever has it.
        os.replace(shutil.copy(built, HERE / "_fabric.new.so"), HERE / "_fabric.abi3.so")
