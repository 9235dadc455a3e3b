import contextlib
import itertools
import json
import os
import select
import sys
import termios
import time
import tty
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator

import click
from rich.console import Console, RenderableType
from rich.live import Live

from rml import cluster_status, limits
from rml_cli import looking, options
from rml_cli.cluster.status_view import live_view
from rml_cli.output import console

Pause = Callable[[float], None]

FIRST_INTERVAL = 0.25  # rates take two looks, and nobody likes an empty screen


@click.command()
@click.option("--interval", type=options.SECONDS, default=1.0, help="Between updates.")
@options.number(
    "--count", "Stop after N updates; 0 never stops. Default: 0 on a terminal, else 1.", least=0
)
@options.node(help="Watch another node.")
@options.answer_timeout
@options.socket
@options.json
def top(
    interval: float, count: int | None, node: str | None, timeout: float, as_json: bool
) -> None:
    """Show the status live, with rates. Press q to leave."""
    watched = sys.stdout.isatty() and not as_json
    on_screen = watched and not console().is_dumb_terminal
    if count is None:
        count = 0 if watched else 1
    interval = max(interval, limits.SHORTEST_TOP_INTERVAL)

    with looking.connect(timeout) as client:

        def updates(pause: Pause) -> Iterator[cluster_status.Status]:
            before = cluster_status.look(client, node, timeout)
            for number in itertools.islice(itertools.count(), count or None):
                pause(min(interval, FIRST_INTERVAL) if on_screen and not number else interval)
                after = cluster_status.look(client, node, timeout)
                yield cluster_status.with_rates(before, after)
                before = after

        if on_screen:
            with contextlib.suppress(KeyboardInterrupt), _keyboard() as pause:
                _draw(updates(pause), full_screen=not count)
        else:
            for update in updates(time.sleep):
                if as_json:
                    print(json.dumps(update), flush=True)
                else:
                    console().print(live_view(update, None), "")


def _draw(updates: Iterable[cluster_status.Status], full_screen: bool) -> None:
    screen = console()
    with Live(console=screen, screen=full_screen, auto_refresh=False) as live:
        for update in updates:
            live.update(fitted(update, screen), refresh=True)


def fitted(status: cluster_status.Status, screen: Console) -> RenderableType:
    """With as many rows as there is room for. Long names make rows wrap."""

    def overflows(rows: int) -> bool:
        return len(screen.render_lines(live_view(status, rows))) > screen.height

    return live_view(status, max(bisect_left(range(1, screen.height), True, key=overflows), 1))


@contextlib.contextmanager
def _keyboard() -> Iterator[Pause]:
    """Gives a pause that the key q ends as Ctrl-C would."""
    if not os.isatty(0):
        yield time.sleep
        return

    def pause(seconds: float) -> None:
        if select.select([0], [], [], seconds)[0] and os.read(0, 1) in (b"q", b""):
            raise KeyboardInterrupt

    saved = termios.tcgetattr(0)
    tty.setcbreak(0)
    try:
        yield pause
    finally:
        termios.tcsetattr(0, termios.TCSADRAIN, saved)
