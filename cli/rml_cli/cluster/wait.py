import click

from rml import cluster_status
from rml_cli.options import SECONDS, complete_node, socket_option
from rml_cli.output import json_option, print_json


@click.command()
@click.option(
    "--nodes",
    "count",
    type=click.IntRange(min=1),
    default=1,
    metavar="N",
    help="Wait until N nodes are up, this one included.",
)
@click.option(
    "--node",
    "names",
    multiple=True,
    metavar="NAME",
    shell_complete=complete_node,
    help="Wait until this node is up. May be repeated.",
)
@click.option("--timeout", type=SECONDS, default=60.0, show_default=True, help="When to give up.")
@socket_option
@json_option
def wait(
    count: int, names: tuple[str, ...], timeout: float, socket: str | None, as_json: bool
) -> None:
    """Wait until the daemon, and other nodes, are up.

    The daemon need not have started yet.
    """
    up = cluster_status.wait_until_up(socket, count, names, timeout)
    if as_json:
        print_json({"up": up})
