"""The settings as flags: for rmld, and the commands that start or examine a daemon."""

from typing import Any

import click

from rml.daemon.config import values
from rml.daemon.config.settings import OPTIONS, Settings


def add_flags(command: click.Command, defaults: Settings | None = None) -> None:
    """The help shows `defaults`. click only collects the text: `sources.load` reads it."""
    for key, option in OPTIONS.items():
        about = option.about
        if option.kind.many:
            about += " May be repeated."
        elif defaults and (shown := option.show(getattr(defaults, key))):
            about += f" Default: {shown[0]}."
        if option.kind is values.SWITCH:
            both = f"{option.flag}/--no-{option.flag[2:]}"
            flag = click.Option([both, key], default=None, help=about)
        else:
            many, metavar = option.kind.many, option.kind.metavar
            flag = click.Option([option.flag, key], multiple=many, metavar=metavar, help=about)
        command.params.append(flag)


def given(flags: dict[str, Any]) -> dict[str, Any]:
    return {key: flags[key] for key in OPTIONS if flags[key] not in (None, ())}
