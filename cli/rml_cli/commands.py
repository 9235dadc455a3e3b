"""Finds the subcommand, and turns errors into one line and an exit status."""

import importlib
import sys
from typing import NoReturn

import click

from rml import release
from rml.errors import Error
from rml.ipc import shortage
from rml.stdio import drop_unwritable_output, plug_closed_streams
from rml_cli import options
from rml_cli.loading import loading
from rml_cli.output import complain

# Each command has the name of its module, in one of these packages.
COMMANDS = {
    **dict.fromkeys(("providers", "doctor", "keygen", "hosts", "run", "worker"), "setup"),
    **dict.fromkeys(("wait", "status", "top", "waits", "services", "ping"), "cluster"),
    **dict.fromkeys(("send", "recv", "peek", "purge", "call"), "mail"),
    **dict.fromkeys(("jobs", "bench", "selftest"), "cluster"),
    "completion": "setup",
}

_FOR_EVERY_COMMAND = {
    "help_option_names": ["-h", "--help"],
    "max_content_width": 100,
    "show_default": True,
}

FAILED = 1
WRONG_USAGE = 2


class LazyGroup(click.Group):
    """Imports only the command that is asked for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        with loading():
            module = importlib.import_module(f"rml_cli.{COMMANDS[cmd_name]}.{cmd_name}")
        command: click.Command = getattr(module, cmd_name)
        return command


@click.group(
    cls=LazyGroup,
    invoke_without_command=True,
    subcommand_metavar="COMMAND [ARGS]...",
    context_settings=_FOR_EVERY_COMMAND,
)
@options.socket
@click.version_option(release.VERSION, message="rml-cli %(version)s")
@click.pass_context
def cli(context: click.Context) -> None:
    """Look at, talk through and launch rml daemons."""
    if context.invoked_subcommand is None:
        click.echo(context.get_help(), err=True)
        context.exit(WRONG_USAGE)


def run() -> NoReturn:
    plug_closed_streams()
    try:
        with shortage.explained():
            status = cli.main(prog_name="rml-cli", standalone_mode=False)
        sys.stdout.flush()
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "rml-cli"
        _fail(f"{error.format_message()} See '{command} --help'.", WRONG_USAGE)
    except click.ClickException as error:
        _fail(error.format_message(), error.exit_code)
    except Error as error:
        _fail(str(error), FAILED)
    except OSError as error:
        drop_unwritable_output()
        cause = error.strerror or str(error)
        _fail(f"{error.filename}: {cause}" if error.filename else cause, FAILED)
    except ValueError as error:
        _fail(str(error), WRONG_USAGE)
    sys.exit(status if isinstance(status, int) else 0)


def _fail(text: str, status: int) -> NoReturn:
    complain(text)
    sys.exit(status)
