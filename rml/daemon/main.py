"""rmld: from the command line to a running daemon."""

import contextlib
import logging
import os
import resource
import signal
import sys
import tempfile
from collections.abc import Sequence
from functools import partial
from types import FrameType
from typing import NoReturn

from rml.bootstrap import default_node_name, open_launcher
from rml.bootstrap.hostlist import read_hostfile
from rml.daemon import interface, logs, options
from rml.daemon.listener import Door
from rml.daemon.placement import place
from rml.daemon.settings import Settings
from rml.errors import Error, SetupError

log = logging.getLogger("rml.daemon")

_SEEDS = 3  # hosts from the top of a host list that every node tries to join


def main() -> None:
    _exit_on_signals()
    settings = options.parse(sys.argv[1:])
    try:
        _serve(settings)
    except* Error as group:
        error: BaseException = group
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        print(f"rmld: {logs.escape(str(error))}", file=sys.stderr)
        status = 1
    else:
        status = 0
    sys.exit(status)


def _exit_on_signals() -> None:
    """Until the daemon runs, and once it has stopped, there is nothing to drain."""

    def stop(number: int, frame: FrameType | None) -> NoReturn:
        for each in (signal.SIGTERM, signal.SIGINT):
            signal.signal(each, signal.SIG_IGN)
        raise SystemExit(0)

    signal.signal(signal.SIGTERM, stop)
    signal.signal(signal.SIGINT, stop)


def _serve(settings: Settings) -> None:
    # Imported late, so that --help and a wrong setting are answered at once.
    import trio

    from rml.daemon import control, keyfile, metrics
    from rml.daemon.daemon import Daemon
    from rml.providers.discovery import FabricRequest, open_endpoints

    with contextlib.ExitStack() as stack:
        launcher = None
        if settings.bootstrap is not None:
            launcher = open_launcher(settings.bootstrap, settings.join_timeout)
            stack.callback(launcher.close)
            settings = place(settings, launcher)
        name = settings.node or default_node_name(os.environ)
        logs.configure(settings, name)
        _raise_descriptor_limit()
        door = Door(settings.socket, settings.socket_group)
        key = keyfile.load(settings.key_file)
        listed = (
            [each.host for each in read_hostfile(settings.hostfile)] if settings.hostfile else []
        )
        # With a host list and nothing else to go by, all nodes listen on the same port.
        usual = ("0.0.0.0", interface.DEFAULT_PORT) if listed and not settings.join else None
        listen = settings.listen or usual or ("127.0.0.1", 0)
        listener = stack.enter_context(control.listen(*listen))
        metrics_listener = None
        if settings.metrics is not None:
            metrics.require()
            metrics_listener = stack.enter_context(control.listen(*settings.metrics, "--metrics"))
        seeds = _seeds(listed, name, listen[1]) if not (settings.join or launcher) else []
        hints = [*settings.join, *seeds, *filter(None, [launcher and launcher.peer_hint])]
        host = interface.choose_address(listen[0], settings.advertise, hints)
        endpoints = open_endpoints(
            FabricRequest(
                host,
                settings.providers,
                settings.fabric_interface,
                settings.fabric_domain,
                settings.fabric_ports,
                settings.trusted_providers,
                settings.receive_buffers,
                settings.receive_buffer_size,
                settings.transmit_slots,
            )
        )
        for endpoint in endpoints:
            stack.enter_context(endpoint)
        _exit_on_signals()  # some providers install handlers of their own as they open
        daemon = Daemon(settings, name, key, (listener, host), endpoints)
        where = daemon.membership.me.where
        for target in [*settings.join, *seeds]:
            daemon.join(target, persistent=True)
        if launcher is not None:
            roster = launcher.exchange(name, where)
            for target in roster.join:
                daemon.join(target, persistent=False)
            daemon.expect(roster.nodes)
        daemon.expect(listed)
        trio.run(daemon.run, door, metrics_listener, partial(_write_address, settings, where))
        for each in (signal.SIGTERM, signal.SIGINT):
            signal.signal(each, signal.SIG_IGN)


def _seeds(listed: Sequence[str], name: str, port: int) -> list[str]:
    others = [host for host in listed[:_SEEDS] if host.lower() != name]
    return [interface.format_host_port(host, port) for host in others] if port else []


def _raise_descriptor_limit() -> None:
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def _write_address(settings: Settings, where: str) -> None:
    path = settings.address_file
    if path is None:
        return
    try:
        descriptor, temporary = tempfile.mkstemp(dir=os.path.dirname(path) or ".", prefix=".rml-")
        try:
            with os.fdopen(descriptor, "w") as file:
                os.fchmod(descriptor, 0o644)
                file.write(where + "\n")
            os.replace(temporary, path)
        except OSError:
            os.unlink(temporary)
            raise
    except OSError as error:
        raise SetupError(
            f"cannot write {path}: {error.strerror}; give --address-file another path"
        ) from None
