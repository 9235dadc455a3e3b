"""Options and argument types that several commands share."""

import contextlib
import os
from collections.abc import Callable
from functools import partial
from typing import Any

import click

import rml
from rml import limits
from rml.address import check_tag


def seconds(text: str) -> float:
    with contextlib.suppress(ValueError):
        if float(text) >= 0:
            return min(float(text), limits.LONGEST_WAIT)
    raise click.BadParameter(f"{text!r} is not a number of seconds, 0 or more.")


def integer(given: str | int) -> int:
    text = str(given).strip().lower()
    with contextlib.suppress(ValueError):
        return check_tag(int(text, 16 if text.startswith("0x") else 10))
    raise click.BadParameter(f"{given!r} is not a tag: use an integer from 0 to 2**64 - 1.")


# click takes a function as a type, and shows its name in the help.
SECONDS = seconds
TAG = integer


def _complete(section: str, key: str, _: click.Context, __: object, start: str) -> list[str]:
    try:
        with rml.connect(timeout=limits.COMPLETION_TIMEOUT) as client:
            entries = client.status(timeout=limits.COMPLETION_TIMEOUT)[section]
            names = {entry[key] for entry in entries} - {client.name}
    except rml.Error:
        return []  # an error message would land in the middle of the user's command line
    return sorted(name for name in names if name.startswith(start))


complete_node = partial(_complete, "peers", "node")
complete_mailbox = partial(_complete, "mailboxes", "name")


def _use_socket(_: click.Context, __: object, path: str | None) -> None:
    if path:
        os.environ["RML_SOCKET"] = path  # where every command, and its children, look


def number(
    flag: str, about: str, least: int = 1, most: int | None = None, **more: Any
) -> Callable[..., Any]:
    more.setdefault("metavar", "N")
    return click.option(flag, type=click.IntRange(least, most), help=about, **more)


socket = click.option(
    "--socket",
    type=click.Path(),
    callback=_use_socket,
    expose_value=False,
    help="The daemon's socket. Default: $RML_SOCKET, else a per-user path.",
)
answer_timeout = click.option(
    "--timeout", type=SECONDS, default=10.0, help="How long to wait for each answer."
)
json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
node = partial(click.option, "--node", metavar="NAME", shell_complete=complete_node)
provider = click.option(
    "--provider", metavar="NAME", help="Use this provider, not the best shared one."
)
tag_filter = click.option("--tag", type=TAG, help="Only mail with this tag.")
source_filter = click.option(
    "--source", metavar="ADDRESS", help="Only mail from here; * matches either part."
)
