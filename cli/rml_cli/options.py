"""Options and argument types that several commands share."""

import math
from typing import Any

import click

import rml
from rml.address import check_tag
from rml_cli.output import Command

LONGEST_WAIT = 1e9  # seconds; `inf` is taken for this
COMPLETION_TIMEOUT = 0.5


class Seconds(click.ParamType):
    name = "seconds"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            seconds = float(value)
        except ValueError:
            seconds = math.nan
        if not seconds >= 0:
            self.fail(f"{value!r} is not a number of seconds, 0 or more.", param, ctx)
        return min(seconds, LONGEST_WAIT)


class Tag(click.ParamType):
    name = "n"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        text = str(value).strip().lower()
        try:
            return check_tag(int(text, 16 if text.startswith("0x") else 10))
        except ValueError:
            self.fail(f"{value!r} is not a tag: use an integer from 0 to 2**64 - 1.", param, ctx)


SECONDS = Seconds()
TAG = Tag()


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
