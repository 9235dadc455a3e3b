"""Which of the shell's limits lies behind a refusal by the system."""

import contextlib
import errno
import os
import resource
from collections.abc import Iterator

from rml.errors import SetupError

_REMEDIES = {
    errno.EMFILE: "raise the limit with ulimit -n",
    errno.ETOOMANYREFS: "raise the limit with ulimit -n",
    errno.EFBIG: "raise the limit with ulimit -f",  # it also holds for files in memory
}
_MEMORY_LIMITS = {resource.RLIMIT_AS: "-v", resource.RLIMIT_DATA: "-d"}


def remedy(number: int | None) -> str | None:
    """For an errno, if a limit can be its cause."""
    if number == errno.ENOMEM and (flags := _memory_limits()):
        return f"raise the limit with ulimit {' or '.join(flags)}"
    return _REMEDIES.get(number or 0)


def reason(error: OSError) -> str:
    """The system's words, and any remedy."""
    advice = remedy(error.errno)
    return f"{error.strerror}; {advice}" if advice else f"{error.strerror}"


def of(number: int) -> OSError:
    return OSError(number, os.strerror(number))


def explain(error: BaseException) -> str | None:
    """One line, if it is a limit that has stopped a process that starts threads and children."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, RuntimeError) and str(error) == "can't start new thread":
        flags = " or ".join(["-u", *_memory_limits()])  # it needs a stack, too
        return f"cannot start a thread; raise the limit with ulimit {flags}"
    if isinstance(error, BlockingIOError) and not hasattr(error, "characters_written"):
        return "cannot start a process; raise the limit with ulimit -u"
    if isinstance(error, MemoryError):
        return str(error) or reason(of(errno.ENOMEM))
    if isinstance(error, OSError) and remedy(error.errno):
        return reason(error)
    return None


@contextlib.contextmanager
def explained() -> Iterator[None]:
    """Turns what `explain` knows into a SetupError."""
    try:
        yield
    except Exception as error:
        if text := explain(error):
            raise SetupError(text) from None
        raise


def _memory_limits() -> list[str]:
    return [
        flag
        for kind, flag in _MEMORY_LIMITS.items()
        if resource.getrlimit(kind)[0] != resource.RLIM_INFINITY
    ]
