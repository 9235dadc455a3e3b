"""Options and argument types that several commands share."""

import contextlib

import click

import rml
from rml.address import check_tag
from rml_cli.output import Command

LONGEST_WAIT = 1e9  # seconds; `inf` is taken for this
COMPLETION_TIMEOUT = 0.5


def seconds(text: str) -> float:
    with contextlib.suppress(ValueError):
        if float(text) >= 0:
            return min(float(text), LONGEST_WAIT)
    raise click.BadParameter(f"{text!r} is not a number of seconds, 0 or more.")


def integer(given: str | int) -> int:
    text = str(given).strip().lower()
    with contextlib.suppress(ValueError):
        return check_tag(int(text, 16 if text.startswith("0x") else 10))
    raise click.BadParameter(f"{given!r} is not a tag: use an integer from 0 to 2**64 - 1.")


# click takes a function as a type, and shows its name in the help.
SECONDS = seconds
TAG = integer


def socket_option(command: Command) -> Command:
    return click.option(
        "--socket",
        type=click.Path(),
        help="The daemon's socket. Default: $RML_SOCKET, else a per-user path.",
    )(command)


def answer_timeout_option(command: Command) -> Command:
    return click.option(
        "--timeout",
        type=SECONDS,
        default=10.0,
        show_default=True,
        help="How long to wait for each answer.",
    )(command)


def complete_node(context: click.Context, _: click.Parameter, start: str) -> list[str]:
    return _complete(context, "peers", "node", start)


def complete_mailbox(context: click.Context, _: click.Parameter, start: str) -> list[str]:
    return _complete(context, "mailboxes", "name", start)


def _complete(context: click.Context, section: str, key: str, start: str) -> list[str]:
    socket = context.params.get("socket") or context.find_root().params.get("socket")
    try:
        with rml.connect(socket=socket, timeout=COMPLETION_TIMEOUT) as client:
            entries = client.status(timeout=COMPLETION_TIMEOUT)[section]
            names = {entry[key] for entry in entries} - {client.name}
    except rml.Error:
        return []  # an error message would land in the middle of the user's command line
    return sorted(name for name in names if name.startswith(start))
