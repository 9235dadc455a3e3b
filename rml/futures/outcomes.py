"""What a task returned or raised: pickled by a worker, loaded only by the executor that asked."""

import contextlib
import io
import pickle
import traceback
from concurrent.futures import Future
from typing import Any

import cloudpickle

from rml import errors, limits
from rml.futures.pickling import ATOMS

# A result's pickle; or an exception's, that of its parts, its class's name, its text and traceback.
Outcome = bytes | list[Any]


class RemoteTraceback(Exception):
    """The cause of a task's exception, so that Python prints where the worker raised it."""


def returned(result: object) -> bytes:
    pickled: bytes = (pickle.dumps if type(result) in ATOMS else cloudpickle.dumps)(result)
    return pickled


def raised(error: BaseException) -> list[Any]:
    text = _text_of(error)
    args = error.args if _attempt(error.args) else (text,)
    attributes = {name: value for name, value in vars(error).items() if _attempt(value)}
    parts = _attempt((type(error), args, attributes))
    return [_attempt(error), parts, type(error).__name__, text, traceback_of(error)]


def traceback_of(error: BaseException) -> str:
    return _sendable("".join(traceback.format_exception(error))[-limits.REMOTE_TEXT :])


def _text_of(error: BaseException) -> str:
    try:
        return _sendable(str(error)[: limits.REMOTE_TEXT])
    except Exception:
        return "<exception str() failed>"  # as Python says it


def _sendable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def _attempt(obj: object) -> bytes:
    """Empty if it cannot be pickled."""
    try:
        return returned(obj)
    except BaseException:
        return b""


class _Unpickler(pickle.Unpickler):
    """cloudpickle would overwrite a class that comes back with the worker's copy of it."""

    def __init__(self, data: bytes) -> None:
        super().__init__(io.BytesIO(data))
        self._ours: set[int] = set()

    def find_class(self, module: str, name: str) -> Any:
        found, ours = super().find_class(module, name), self._ours

        def skeleton(*args: Any) -> Any:
            known = cloudpickle.cloudpickle._DYNAMIC_CLASS_TRACKER_BY_ID.get(args[-2])
            if known is None:
                return found(*args)
            ours.add(id(known))
            return known

        if module.startswith("cloudpickle") and name.startswith("_make_skeleton_"):
            return skeleton
        if module.startswith("cloudpickle") and name == "_class_setstate":
            return lambda kind, state: kind if id(kind) in ours else found(kind, state)
        return found


def _loads(data: bytes) -> Any:
    return _Unpickler(data).load() if b"_class_setstate" in data else pickle.loads(data)


def settle(future: Future[Any], outcome: Outcome, worker: str) -> None:
    if not isinstance(outcome, bytes):
        whole, parts, kind, text, trace = outcome
        error = _rebuilt(whole, parts) if whole or parts else None
        if error is None:
            error = errors.RemoteError(text, kind, trace)
            error.add_note(f"This stands for a {kind}, whose class could not be unpickled here.")
        # Not by assignment, which a frozen dataclass refuses.
        BaseException.__setattr__(error, "__cause__", remote_traceback(trace, worker))
        future.set_exception(error)
        return
    try:
        result = _loads(outcome)
    except BaseException as failure:
        failure.add_note(f"The task has run in {worker}, but its result could not be unpickled.")
        future.set_exception(failure)
    else:
        future.set_result(result)


def remote_traceback(trace: str, worker: str) -> RemoteTraceback:
    return RemoteTraceback(f"in the worker {worker}\n{trace.rstrip()}")


def _rebuilt(whole: bytes, parts: bytes) -> BaseException | None:
    """Many exceptions do not survive pickle, as their `__init__` does not take their `args`."""
    with contextlib.suppress(BaseException):
        if isinstance(error := _loads(whole), BaseException):
            return error
    with contextlib.suppress(BaseException):
        kind, args, attributes = _loads(parts)
        made: BaseException = kind.__new__(kind, *args)
        vars(made).update(attributes)
        BaseException.__setattr__(made, "args", args)
        return made
    return None
