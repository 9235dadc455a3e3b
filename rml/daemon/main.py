"""rmld: from the command line to an exit status."""

import errno
import sys

from rml import stdio
from rml.daemon import signals
from rml.errors import Error

_REMEDIES = {
    errno.EMFILE: "raise the limit with ulimit -n",
    errno.ENOMEM: "free some, or give it fewer or smaller buffers",
}


def main() -> None:
    try:
        signals.exit_at_once()
        stdio.plug_closed_streams()
        sys.exit(_run())
    finally:
        signals.ignore()


def _run() -> int:
    # Imported late, so that a signal is handled, and --help answered, as soon as can be.
    from rml.daemon import command
    from rml.daemon.observe import logs

    settings = command.parse(sys.argv[1:])
    status = 0
    try:
        logs.start(settings)
        from rml.daemon.startup import serve

        serve(settings)
    except* (Error, OSError, MemoryError) as group:
        logs.last_words(settings, _explain(group))
        status = 1
    return status


def _explain(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, Error):
        return str(error)
    if isinstance(error, OSError):
        return f"{error}; {_REMEDIES.get(error.errno or 0, '`rml-cli doctor` checks the set-up')}"
    return f"out of memory; {_REMEDIES[errno.ENOMEM]}"
