"""The answer to a call that has failed. No object begins as it does."""

import traceback

import msgpack

from rml import errors, limits

MAGIC = b"\xc1err"


def encode(error: BaseException) -> bytes:
    told = traceback.TracebackException.from_exception(error)  # even if its __str__ raises
    trace = "".join(told.format())
    texts = type(error).__name__, str(told)[: limits.REMOTE_TEXT], trace[-limits.REMOTE_TEXT :]
    packed: bytes = msgpack.packb(texts, unicode_errors="backslashreplace")
    return MAGIC + packed


def decode(answer: bytes, source: str) -> errors.RemoteError:
    kind, text, trace = msgpack.unpackb(answer[len(MAGIC) :])
    error = errors.RemoteError(text, kind, trace)
    error.add_note(f"In {source}:\n{trace.rstrip()}")
    return error
