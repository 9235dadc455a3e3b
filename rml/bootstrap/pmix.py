"""A client of PMIx, which has no wire protocol to speak: it takes the site's libpmix."""

import contextlib
import ctypes
import itertools
import os
import sys
import threading
from collections.abc import Iterator, Mapping

from rml import limits
from rml.bootstrap import patience
from rml.bootstrap.ranks import Place, timed_out
from rml.errors import SetupError

_LIBRARY = "libpmix.so.2"
# The numbers and layouts of the PMIx Standard's ABI.
_BOOL, _STRING, _UINT32 = 1, 3, 14
_GLOBAL = 3
_WHOLE_JOB = 2**32 - 2  # as a rank


class _Proc(ctypes.Structure):
    _fields_ = (("nspace", ctypes.c_char * 256), ("rank", ctypes.c_uint32))


class _Data(ctypes.Union):
    _fields_ = (
        ("flag", ctypes.c_bool),
        ("string", ctypes.c_char_p),
        ("uint32", ctypes.c_uint32),
        ("widest", ctypes.c_void_p * 3),
    )


class _Value(ctypes.Structure):
    _fields_ = (("type", ctypes.c_uint16), ("data", _Data))


class _Info(ctypes.Structure):
    _fields_ = (("key", ctypes.c_char * 512), ("flags", ctypes.c_uint32), ("value", _Value))


_NO_INFO = None, ctypes.c_size_t(0)


class UnreachableError(SetupError):
    """The launcher's PMIx has heard nothing from this rank."""


class PmixStore:
    longest = limits.PMI_LINE

    def __init__(self, env: Mapping[str, str], timeout: float) -> None:
        """The library reads the launcher's variables itself, so os.environ must still have them."""
        if "PMIX_RANK" not in env or "PMIX_NAMESPACE" not in env:
            raise UnreachableError(
                "PMIx needs PMIX_RANK and PMIX_NAMESPACE",
                "start this with prterun, Open MPI's mpirun or srun --mpi=pmix",
            )
        self._timeout = timeout
        self._library = _load()
        self._me = _Proc()
        status = self._call("Init", ctypes.byref(self._me), *_NO_INFO)
        # With no server to be found, some versions make up a job of one.
        if status or os.fsdecode(self._me.nspace) != env["PMIX_NAMESPACE"]:
            raise UnreachableError(
                f"{self._library._name} cannot reach the launcher ({self._explain(status)})",
                "put the launcher's own libpmix on LD_LIBRARY_PATH, or use --bootstrap dir:PATH; "
                "to run without the other ranks, give --bootstrap alone",
            )
        self.place = Place(
            self._me.rank, self._get(_WHOLE_JOB, "pmix.job.size", _UINT32).uint32, ""
        )
        # A rank's script may start one job after another, and a key keeps its first value.
        self._prefix = next(f"{n}-" for n in itertools.count() if not self._has_put(f"{n}-rml"))
        self.put("rml", "here")

    def put(self, key: str, value: str) -> None:
        text = _Value(_STRING, _Data(string=value.encode()))
        self._must(
            "Put", ctypes.c_uint8(_GLOBAL), (self._prefix + key).encode(), ctypes.byref(text)
        )
        self._must("Commit")

    def barrier(self, key: str) -> None:
        everyone = _Proc(self._me.nspace, _WHOLE_JOB)
        self._must("Fence", ctypes.byref(everyone), ctypes.c_size_t(1), *_flag(b"pmix.collect"))

    def get(self, rank: int, key: str) -> str:
        return str(self._get(rank, self._prefix + key, _STRING).string.decode(errors="replace"))

    def close(self, *, complete: bool) -> None:
        """A launcher ends the whole job once a rank exits without finalizing."""
        if complete:
            self._timeout = limits.PMI_PARTING
            with contextlib.suppress(SetupError):
                self._call("Finalize", *_NO_INFO)

    def _has_put(self, key: str) -> bool:
        me, found = ctypes.byref(self._me), ctypes.byref(ctypes.POINTER(_Value)())
        return self._call("Get", me, key.encode(), *_flag(b"pmix.immediate"), found) == 0

    def _get(self, rank: int, key: str, kind: int) -> _Data:
        """The few values of one start are not freed: before PMIx 4.2, only a macro could."""
        found, owner = ctypes.POINTER(_Value)(), _Proc(self._me.nspace, rank)
        self._must("Get", ctypes.byref(owner), key.encode(), *_NO_INFO, ctypes.byref(found))
        if not found or found.contents.type != kind:
            raise SetupError(f"PMIx has a strange value for {key}", "use --bootstrap dir:PATH")
        data: _Data = found.contents.data
        return data

    def _must(self, name: str, *arguments: object) -> None:
        if status := self._call(name, *arguments):
            raise SetupError(
                f"PMIx_{name} failed ({self._explain(status)})",
                "see the other ranks' output and the launcher's, or use --bootstrap dir:PATH",
            )

    def _call(self, name: str, *arguments: object) -> int:
        """In a thread, as the library's waits heed neither a signal nor a time limit."""
        function, statuses = self._library[f"PMIx_{name}"], list[int]()
        thread = threading.Thread(target=lambda: statuses.append(function(*arguments)), daemon=True)
        thread.start()
        for seconds in patience.waits(self._timeout):
            thread.join(seconds)
            if statuses:
                return statuses[0]
        if name == "Fence":
            raise timed_out(self._timeout, self.place, [])
        raise SetupError(
            f"the launcher did not answer PMIx_{name} in {self._timeout:g} s",
            "see its own messages, or raise --join-timeout",
        )

    def _explain(self, status: int) -> str:
        self._library.PMIx_Error_string.restype = ctypes.c_char_p
        return str(self._library.PMIx_Error_string(status).decode()) if status else "no server"


def _flag(name: bytes) -> tuple[object, object]:
    """A call's directives and their number."""
    return ctypes.byref(_Info(name, 0, _Value(_BOOL, _Data(flag=True)))), ctypes.c_size_t(1)


def _load() -> ctypes.CDLL:
    for path in _libraries():
        with contextlib.suppress(OSError):
            # Older versions have plug-ins that look for its symbols.
            return ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
    raise UnreachableError(
        f"the launcher speaks PMIx, and there is no {_LIBRARY} to answer with",
        "put its folder on LD_LIBRARY_PATH; to run without the other ranks, give --bootstrap alone",
    )


def _libraries() -> Iterator[str]:
    """First the launcher's own, which is sure to fit, and is seldom on the loader's path."""
    import psutil  # a megabyte, which most daemons never need

    for ancestor in psutil.Process().parents():
        with contextlib.suppress(psutil.Error, OSError):
            paths = [each.path for each in ancestor.memory_maps()]
            yield from (path for path in paths if os.path.basename(path).startswith(_LIBRARY))
    yield _LIBRARY
    yield os.path.join(sys.prefix, "lib", _LIBRARY)
