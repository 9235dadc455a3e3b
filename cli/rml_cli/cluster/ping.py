import statistics
import time

import click

import rml
from rml.stdio import printable
from rml_cli import looking, options
from rml_cli.output import format_seconds, print_json


@click.command()
@click.argument("node", shell_complete=options.complete_node)
@options.number("--count", "How many round trips.", default=4)
@options.provider
@click.option("--interval", type=options.SECONDS, default=0.0, help="Pause between round trips.")
@options.answer_timeout
@options.socket
@options.json
def ping(
    node: str, count: int, provider: str | None, interval: float, timeout: float, as_json: bool
) -> None:
    """Time round trips to NODE over the fabric, and show their path."""
    node = node.lower()
    seconds = []
    with looking.connect() as client:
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
