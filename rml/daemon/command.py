"""rmld's command line."""

import contextlib
import itertools
import os
import sys
from collections.abc import Iterator
from typing import Any

import click

from rml import release
from rml.bootstrap.hostlist import read_hostfile
from rml.daemon.config import interface, sources
from rml.daemon.config.flags import add_flags, given
from rml.daemon.config.settings import OPTIONS, Settings
from rml.daemon.sessions.listener import find_group
from rml.errors import SetupError
from rml.stdio import drop_unwritable_output, is_stream, printable


@click.command(
    context_settings={"help_option_names": ["-h", "--help"], "allow_extra_args": True},
    epilog="A setting such as --peer-timeout is also the variable RML_PEER_TIMEOUT and the key "
    "peer_timeout. A flag overrides a variable, and a variable overrides the file.",
)
@click.version_option(release.VERSION, message="rmld %(version)s")
@click.option("--config", metavar="FILE", help="A TOML file of settings (RML_CONFIG).")
@click.option("--check", is_flag=True, help="Print each setting with its origin, and exit.")
def rmld(config: str | None, check: bool, **flags: Any) -> Settings:
    """The rml daemon: one for each node. It runs in the foreground, logs to standard error, and
    stops cleanly on SIGTERM or SIGINT."""
    loaded = sources.load(given(flags), os.environ, config)
    if check:
        check_what_they_name(loaded.settings)
        _check_hosts(loaded.settings)
        _print_origins(loaded)
        raise SystemExit(0)
    return loaded.settings


add_flags(rmld, Settings())


def parse(argv: list[str]) -> Settings:
    """The settings to run with. Exits after --help, --version, --check or a mistake."""
    try:
        _refuse_flags_as_values(argv)
        with _printing():
            context = rmld.make_context("rmld", list(argv))
        if context.args:
            raise SetupError(f"unknown argument {context.args[0]!r:.80}", "see rmld --help")
        settings: Settings = rmld.invoke(context)
        return settings
    except click.exceptions.Exit:
        raise SystemExit(0) from None
    except click.NoSuchOption as error:
        close = sources.nearest(error.option_name, (each.opts[0] for each in rmld.params))
        text = f"unknown argument {error.option_name!r:.80}: the nearest option is {close}"
    except click.UsageError as error:
        text = f"{error.format_message().removesuffix('.')}; see rmld --help"
    except SetupError as error:
        text = str(error)
    print(f"rmld: {printable(text)}", file=sys.stderr)
    raise SystemExit(2)


def _refuse_flags_as_values(argv: list[str]) -> None:
    """click would start a daemon named --check for `--node $UNSET --check`."""
    valued = {each.opts[0] for each in rmld.params if each.metavar}
    for flag, value in itertools.pairwise(argv):
        if flag in valued and value.startswith("-") and value[1:2] not in "0123456789.":
            raise click.UsageError(f"Option {flag!r} requires an argument")


def check_what_they_name(settings: Settings) -> None:
    """Refuses files, groups and providers that are not there, without starting anything."""
    if settings.hostfile:
        read_hostfile(settings.hostfile)
    if settings.socket_group:
        find_group(settings.socket_group)
    if settings.key_file:
        from rml.daemon.config import keyfile  # slow to import

        keyfile.load(settings.key_file)
    if settings.metrics:
        from rml.daemon.observe import metrics  # slow to import

        metrics.require()
    if settings.address_file and not is_stream(settings.address_file):
        folder = os.path.dirname(settings.address_file) or "."
        if not (os.path.isdir(folder) and os.access(folder, os.W_OK | os.X_OK)):
            raise SetupError(f"cannot write in {folder}", "give --address-file another path")
    if settings.fabric_interface:
        settings.fabric_request("").source_addresses()
    if settings.providers or settings.trusted_providers or settings.fabric_domain:
        from rml.providers import discovery  # this loads libfabric

        discovery.check_choice(
            settings.providers, settings.trusted_providers, settings.fabric_domain
        )


def _check_hosts(settings: Settings) -> None:
    """Not those to join, whose names may come to be known later."""
    for host, _ in filter(None, (settings.listen, settings.metrics)):
        interface.resolve_listen_host(host)
    if settings.advertise:
        interface.check_advertised(settings.advertise)


def _print_origins(loaded: sources.Loaded) -> None:
    rows = [
        (key, ", ".join(option.show(getattr(loaded.settings, key))) or "(unset)")
        for key, option in OPTIONS.items()
    ]
    key_width, value_width = (max(map(len, column)) for column in zip(*rows, strict=True))
    with _printing():
        for key, value in rows:
            click.echo(
                printable(f"{key:{key_width}}  {value:{value_width}}  {loaded.origins[key]}")
            )


@contextlib.contextmanager
def _printing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        drop_unwritable_output()
        if isinstance(error, BrokenPipeError):
            raise SystemExit(0) from None
        raise SetupError(f"cannot write standard output: {error.strerror}") from None
