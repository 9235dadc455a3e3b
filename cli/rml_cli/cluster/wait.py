import click

from rml import cluster_status
from rml_cli import options
from rml_cli.output import print_json


@click.command()
@options.number("--nodes", "Wait until N nodes are up, this one included.", default=1)
@options.node("names", multiple=True, help="Wait until this node is up. May be repeated.")
@click.option("--timeout", type=options.SECONDS, default=60.0, help="When to give up.")
@options.socket
@options.json
def wait(nodes: int, names: tuple[str, ...], timeout: float, as_json: bool) -> None:
    """Wait until the daemon, and other nodes, are up.

    The daemon need not have started yet.
    """
    up = cluster_status.wait_until_up(nodes, names, timeout)
    if as_json:
        print_json({"up": up})
