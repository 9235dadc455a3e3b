"""rmld's command line."""

import argparse
import os
import sys
from typing import NoReturn

from rml.bootstrap.hostlist import read_hostfile
from rml.daemon.config import sources, values
from rml.daemon.config.settings import OPTIONS, Option, Settings
from rml.daemon.observe.logs import escape
from rml.daemon.sessions.listener import find_group
from rml.errors import SetupError
from rml.providers.request import FabricRequest
from rml.stdio import drop_unwritable_output, is_stream


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise SetupError(f"{message}; see rmld --help")


def parse(argv: list[str]) -> Settings:
    """The settings to run with. Exits after --help, --version, --check or a mistake."""
    try:
        return _parse(argv)
    except SetupError as error:
        print(f"rmld: {escape(str(error))}", file=sys.stderr)
        raise SystemExit(2) from None


def describe(option: Option) -> str:
    """An option's help, with its default."""
    default = ", ".join(option.show(getattr(Settings(), option.key)))
    if option.kind.many:
        return f"{option.about} May be repeated."
    return f"{option.about} Default: {default}." if default else option.about


def _parse(argv: list[str]) -> Settings:
    arguments, extra = _parser().parse_known_args(argv)
    if extra:
        flags = ["--config", "--check", "--version", *(each.flag for each in OPTIONS.values())]
        close = sources.nearest(extra[0].partition("=")[0], flags)
        hint = f"the nearest option is {close}" if extra[0].startswith("-") else "see rmld --help"
        raise SetupError(f"unknown argument {extra[0]!r:.80}: {hint}")
    if arguments.version:
        from importlib.metadata import version  # slow to import

        print(f"rmld {version('rml-ofi')}")
        raise SystemExit(0)
    given = {key: raw for key in OPTIONS if (raw := getattr(arguments, key)) is not None}
    loaded = sources.load(given, os.environ, arguments.config)
    if arguments.check:
        _check_what_they_name(loaded.settings)
        _print_origins(loaded)
        raise SystemExit(0)
    return loaded.settings


def _check_what_they_name(settings: Settings) -> None:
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
            raise SetupError(f"cannot write in {folder}: give --address-file another path")
    if settings.fabric_interface:
        FabricRequest("", interface=settings.fabric_interface).source_address()
    if settings.providers or settings.trusted_providers or settings.fabric_domain:
        from rml.providers import discovery  # this loads libfabric

        discovery.check_choice(
            settings.providers, settings.trusted_providers, settings.fabric_domain
        )


def _parser() -> _Parser:
    parser = _Parser(
        prog="rmld",
        usage="rmld [OPTION]...",
        description="The rml daemon: one for each node. It runs in the foreground, logs to "
        "standard error, and stops cleanly on SIGTERM or SIGINT.",
        epilog="A setting such as --peer-timeout is also the variable RML_PEER_TIMEOUT and the key "
        "peer_timeout. A flag overrides a variable, and a variable overrides the file.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="store_true", help="Print the version and exit.")
    parser.add_argument("--config", metavar="FILE", help="A TOML file of settings (RML_CONFIG).")
    parser.add_argument(
        "--check", action="store_true", help="Print each setting with its origin, and exit."
    )
    group = parser.add_argument_group("settings")
    for key, option in OPTIONS.items():
        about = describe(option).replace("%", "%%")
        if option.kind is values.SWITCH:
            group.add_argument(
                option.flag, dest=key, action=argparse.BooleanOptionalAction, help=about
            )
        else:
            action = "append" if option.kind.many else "store"
            group.add_argument(
                option.flag, dest=key, action=action, metavar=option.kind.metavar, help=about
            )
    return parser


def _print_origins(loaded: sources.Loaded) -> None:
    rows = [
        (key, ", ".join(option.show(getattr(loaded.settings, key))) or "(unset)")
        for key, option in OPTIONS.items()
    ]
    key_width, value_width = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = (
        f"{key:{key_width}}  {value:{value_width}}  {loaded.origins[key]}" for key, value in rows
    )
    try:
        print("\n".join(map(escape, lines)), flush=True)
    except OSError as error:
        drop_unwritable_output()
        if not isinstance(error, BrokenPipeError):
            raise SetupError(f"cannot write standard output: {error.strerror}") from None
