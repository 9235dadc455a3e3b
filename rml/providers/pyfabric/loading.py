"""Which libfabric a process gets. Importing this loads none.

The site's comes first, as it knows the site's network. A wheel's own serves only where the site has
none: to fall back from a broken one would move a cluster's traffic to TCP unnoticed.
"""

import errno
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from rml.errors import SetupError
from rml.providers.pyfabric._fabric import ffi, lib

VARIABLE = "RML_LIBFABRIC"
OLDEST = 1, 17
SONAME = "libfabric.so.1"
# Under a name of its own, so that an MPI which is loaded later does not take it for the site's.
BUNDLED = Path(__file__).with_name("bundled") / "libfabric-rml.so.1"

Origin = Literal["site", "bundled", "named"]
_ORIGINS = {"site": "the site's", "bundled": "bundled with rml", "named": f"named by {VARIABLE}"}
_NEEDED = f"libfabric {OLDEST[0]}.{OLDEST[1]} or later"


@dataclass(frozen=True)
class Library:
    version: str
    path: str
    origin: Origin

    def __str__(self) -> str:
        return f"version {self.version}, {self.path} ({_ORIGINS[self.origin]})"


def load() -> Library:
    """Once in a process: the binding's calls go to the library that this opens."""
    choice = os.environ.get(VARIABLE, "").strip()
    if choice == "bundled":
        return _load_bundled()
    if choice not in ("", "site"):
        return _load_named(choice)
    if not (failure := _open(_name_of_the_site_s())):
        return _accept("site")
    # If a library that it needs is what is missing, the text begins with that one's name.
    if not (failure.startswith(f"{SONAME}: ") and failure.endswith(os.strerror(errno.ENOENT))):
        raise SetupError(
            f"this machine's libfabric does not load ({failure})", _or_another("mend it")
        )
    if not choice and BUNDLED.exists():
        return _load_bundled()
    raise SetupError(
        f"this machine has no {SONAME} where the dynamic linker looks",
        _or_another(f"install {_NEEDED}, add its folder to LD_LIBRARY_PATH"),
    )


def _load_bundled() -> Library:
    if not BUNDLED.exists():
        raise SetupError(
            f"{VARIABLE}=bundled, but this rml was built from source, and has no libfabric in it",
            "unset the variable, or install rml's wheel",
        )
    if failure := _open(str(BUNDLED)):
        raise SetupError(f"the bundled libfabric does not load ({failure})", "reinstall rml-ofi")
    return _accept("bundled")


def _load_named(choice: str) -> Library:
    """`choice` is the file, its folder, or the prefix under which it was installed."""
    given = Path(os.path.abspath(os.path.expanduser(choice)))
    places = [given, *(given / folder / SONAME for folder in ("", "lib64", "lib"))]
    places += sorted(given.glob(f"lib/{os.uname().machine}-*/{SONAME}"))
    remedy = f"set it to `site`, `bundled`, or the path of {SONAME} or of its prefix"
    if not (file := next(filter(os.path.isfile, places), None)):
        raise SetupError(f"{VARIABLE}={choice!r} leads to no libfabric", remedy)
    if failure := _open(str(file)):
        raise SetupError(f"{VARIABLE}={choice!r} does not load ({failure})", remedy)
    library = _accept("named")
    # Two would run as a mixture of both. The bundled one is linked so that it cannot.
    if rival := _text(lib.rml_rival_file()):
        raise SetupError(
            f"{VARIABLE} names {library.path}, but this process already uses {rival}",
            "name that one, or unset the variable",
        )
    return library


def _name_of_the_site_s() -> str:
    """Left to itself, the linker would pass over a dead link on LD_LIBRARY_PATH in silence, and
    under conda's Python would prefer that environment's library to the one of a site's module."""
    if lib.rml_is_loaded(SONAME.encode()):
        return SONAME
    folders = filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":"))
    files = (os.path.join(folder, SONAME) for folder in folders)
    return next(filter(os.path.lexists, files), SONAME)


def _accept(origin: Origin) -> Library:
    major, minor = divmod(lib.fi_version(), 1 << 16)
    library = Library(f"{major}.{minor}", os.path.realpath(_text(lib.rml_loaded_file())), origin)
    if (major, minor) < OLDEST:
        raise SetupError(f"libfabric is too old: {library}", _or_another(f"install {_NEEDED}"))
    return library


def _or_another(remedy: str) -> str:
    bundled = ", or to `bundled` for rml's own, which has only TCP" * BUNDLED.exists()
    return f"{remedy}, or set {VARIABLE} to the path of another{bundled}"


def _open(name: str) -> str:
    """What went wrong, if anything."""
    return _text(lib.rml_load(os.fsencode(name)))


def _text(pointer: object) -> str:
    return os.fsdecode(ffi.string(pointer)) if pointer else ""
