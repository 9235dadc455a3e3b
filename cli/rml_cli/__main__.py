"""The entry point. It is ready for Ctrl-C before the imports, which are most of a command."""

import signal
import sys
from typing import NoReturn

from rml_cli.loading import loading


def main() -> NoReturn:
    try:
        with loading():
            from rml_cli.commands import run
        run()
    except BaseException as error:
        # click wraps the interrupt, and so may an import.
        if not any(isinstance(each, KeyboardInterrupt) for each in (error, error.__context__)):
            raise
        sys.exit(128 + signal.SIGINT)


if __name__ == "__main__":
    main()
