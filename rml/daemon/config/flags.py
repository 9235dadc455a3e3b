"""rmld's flags, for the commands that start a daemon or examine what one would find."""

from typing import Any

import click

from rml.daemon.config import values
from rml.daemon.config.settings import OPTIONS, Option


def add_to(command: click.Command) -> None:
    command.params += map(_daemon_option, OPTIONS.values())


def given(flags: dict[str, Any]) -> dict[str, Any]:
    return {key: raw for key, raw in flags.items() if raw not in (None, ())}


def _daemon_option(option: Option) -> click.Option:
    if option.kind is values.SWITCH:
        flags = f"{option.flag}/--no-{option.flag[2:]}"
        return click.Option([flags, option.key], default=None, help=option.about)
    return click.Option(
        [option.flag, option.key],
        multiple=option.kind.many,
        metavar=option.kind.metavar,
        help=option.about,
    )
