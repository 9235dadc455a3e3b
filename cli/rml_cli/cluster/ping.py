import statistics
import time

import click

import rml
from rml.stdio import printable
from rml_cli.options import SECONDS, answer_timeout_option, complete_node, socket_option
from rml_cli.output import format_seconds, json_option, print_json


@click.command()
@click.argument("node", shell_complete=complete_node)
@click.option(
    "--count",
    type=click.IntRange(min=1),
    default=4,
    metavar="N",
    show_default=True,
    help="How many round trips.",
)
@click.option("--provider", metavar="NAME", help="Use this provider, not the best shared one.")
@click.option(
    "--interval", type=SECONDS, default=0.0, show_default=True, help="Pause between round trips."
)
@answer_timeout_option
@socket_option
@json_option
def ping(
    node: str,
    count: int,
    provider: str | None,
    interval: float,
    timeout: float,
    socket: str | None,
    as_json: bool,
) -> None:
    """Time round trips to NODE over the fabric, and show their path."""
    node = node.lower()
    seconds = []
    with rml.connect(socket=socket) as client:
        for number in range(count):
            if number:
                time.sleep(interval)
            trip = client.trace(node, provider, timeout=timeout)
            seconds.append(trip.seconds)
            if not as_json:
                print(f"{node}: {format_seconds(trip.seconds)} {_path(trip)}", flush=True)
    summary = {"min": min(seconds), "median": statistics.median(seconds), "max": max(seconds)}
    if as_json:
        route = {"node": node, "provider": trip.provider, "via": trip.via}
        print_json({**route, "seconds": seconds, **summary})
    elif count > 1:
        print(", ".join(f"{name} {format_seconds(value)}" for name, value in summary.items()))


def _path(trip: rml.RoundTrip) -> str:
    if trip.provider is None:
        return "within this node"
    return printable(f"over {trip.provider}, {f'relayed by {trip.via}' if trip.via else 'direct'}")
