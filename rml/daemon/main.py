"""rmld: from the command line to an exit status."""

import sys

from rml import stdio
from rml.daemon import signals
from rml.errors import Error
from rml.ipc import shortage


def main() -> None:
    try:
        signals.exit_at_once()
        stdio.plug_closed_streams()
        with signals.exit_upheld():
            sys.exit(_run())
    finally:
        signals.ignore()


def _run() -> int:
    # Imported late, so that a signal is handled, and --help answered, as soon as can be.
    from rml.daemon import command, ulimits
    from rml.daemon.observe import logs

    settings = command.parse(sys.argv[1:])
    status = 0
    try:
        with shortage.explained():
            ulimits.fit()
            logs.start(settings)
            with signals.exit_upheld():  # before any wait for a launcher
                from rml.daemon.startup import serve

            serve(settings)
    except* (Error, OSError) as group:
        logs.last_words(settings, _explain(group))
        status = 1
    return status


def _explain(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, Error):
        return str(error)
    return f"{error}; `rml-cli doctor` checks the set-up"
