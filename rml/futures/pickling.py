"""Functions and their arguments as bytes: made by an executor, and loaded only by a worker."""

import dis
import functools
import io
import operator
import pickle
import sys
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

Namespace = dict[str, Any]
Invocation = tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]
# A function that can be loaded once and used again, and its arguments; or b"", and all together.
Pickled = tuple[bytes, bytes]

ATOMS = frozenset([type(None), bool, int, float, str, bytes])  # cloudpickle only slows these down
_ANALYSED = 1024  # code objects that are remembered

_namespaces: ContextVar[dict[int, Namespace]] = ContextVar("namespaces")


class _SharedGlobals(Namespace):
    """Stands for the globals that one executor's functions have in common in a worker."""

    def __init__(self, key: int) -> None:
        self.key = key

    def __reduce__(self) -> tuple[Any, ...]:
        return _shared_globals, (self.key, dict(self))


def _shared_globals(key: int, initial: Namespace) -> Namespace:
    return _namespaces.get().setdefault(key, initial)


class Dumper:
    """cloudpickle gives a function that travels by value globals of its own at each load. So what
    an initializer sets would reach no task, if their globals were not made to be the same."""

    def __init__(self, initializer: Callable[..., Any] | None) -> None:
        modules = vars(sys.modules["__main__"]), getattr(initializer, "__globals__", None)
        self._shared = [id(each) for each in modules if each and initializer is not None]
        self._known: weakref.WeakKeyDictionary[FunctionType, tuple[list[object], bytes]]
        self._known = weakref.WeakKeyDictionary()

    def dump(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Pickled:
        if not (reusable := self._reusable(function)):
            return b"", self._dumps((function, args, kwargs))
        plain = not kwargs and ATOMS.issuperset(map(type, args))
        return reusable, (pickle.dumps if plain else self._dumps)((args, kwargs))

    def _dumps(self, obj: object) -> bytes:
        pickler = cloudpickle.Pickler(file := io.BytesIO())
        for key in self._shared:
            pickler.globals_ref[key] = _SharedGlobals(key)
        pickler.dump(obj)
        return file.getvalue()

    def _reusable(self, function: Any) -> bytes:
        """Its pickle, if it is made only of things that cannot change."""
        if type(function) is not FunctionType:
            return pickle.dumps(function) if _is_built_in(function) else b""
        names = _globals_read(function.__code__)
        if names is None or function.__closure__ or function.__kwdefaults__ or function.__dict__:
            return b""
        parts: list[object] = [function.__code__, *(function.__defaults__ or ())]
        for name in names:
            parts.append(function.__globals__.get(name, sys))  # any constant will do for "none"
        before, pickled = self._known.get(function) or ((), b"")
        if len(before) != len(parts) or not all(map(operator.is_, before, parts)):
            if not all(map(_is_constant, parts[1:])):
                return b""
            pickled = self._dumps(function)
            self._known[function] = parts, pickled
        return pickled


@functools.lru_cache(_ANALYSED)
def _globals_read(code: CodeType) -> tuple[str, ...] | None:
    """None if it may write any."""
    names = []
    for step in dis.get_instructions(code):
        if step.opname in ("STORE_GLOBAL", "DELETE_GLOBAL"):
            return None
        if step.opname == "LOAD_GLOBAL":
            names.append(step.argval)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            if (more := _globals_read(inner)) is None:
                return None
            names += more
    return None if "globals" in names else tuple(dict.fromkeys(names))


def _is_built_in(obj: object) -> bool:
    if type(obj) is BuiltinFunctionType:
        return isinstance(obj.__self__, ModuleType)  # not a method, whose object may change
    return type(obj) is type and obj in ATOMS


def _is_constant(obj: object) -> bool:
    if type(obj) is ModuleType:  # as long as only its name travels
        by_value = cloudpickle.list_registry_pickle_by_value()
        return sys.modules.get(obj.__name__) is obj and not by_value
    return type(obj) in ATOMS or _is_built_in(obj)


class Loader:
    """For what one executor sends."""

    def __init__(self) -> None:
        self._namespaces: dict[int, Namespace] = {}
        self._own: list[tuple[Namespace, list[str]]] = []  # the names that the initializer knew
        self._pickled = b""
        self._function: Any = None

    def initialize(self, function: bytes, rest: bytes) -> None:
        initializer, args, _ = self.load(function, rest)
        initializer(*args)
        self._own = [(namespace, list(namespace)) for namespace in self._namespaces.values()]

    def load(self, function: bytes, rest: bytes) -> Invocation:
        if not function:
            self._pickled = b""  # this may change the globals of the last function
            invocation: Invocation = self._loads(rest)
            return invocation
        if function != self._pickled:
            self._function, self._pickled = self._loads(function), function
        args, kwargs = self._loads(rest)
        return self._function, args, kwargs

    def _loads(self, data: bytes) -> Any:
        _namespaces.set(self._namespaces)
        if not self._own:
            return pickle.loads(data)
        kept = [(space, {n: space[n] for n in names if n in space}) for space, names in self._own]
        try:
            return pickle.loads(data)
        finally:
            for namespace, values in kept:
                namespace.update(values)
