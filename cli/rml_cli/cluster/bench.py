import contextlib
import re
from functools import partial

import click

import rml
from rml.measure import driver, partner
from rml_cli import options
from rml_cli.output import format_bytes, format_seconds, print_json, print_table

_SIZE = re.compile(r"([0-9]+) *(?:([kmg])i?)?b?")
_SHIFTS = {None: 0, "k": 10, "m": 20, "g": 30}


def _numbers(_: click.Context, __: click.Parameter, text: str) -> list[int]:
    matches = [_SIZE.fullmatch(item.strip().lower()) for item in text.split(",")]
    numbers = [int(match[1]) << _SHIFTS[match[2]] for match in matches if match]
    if len(numbers) < len(matches):
        raise click.BadParameter(f"{text!r} is not a list such as 8,64 or 4KiB,1MiB.")
    return numbers


_list = partial(click.option, metavar="LIST", callback=_numbers)


@click.command()
@click.argument("node", required=False, shell_complete=options.complete_node)
@click.option("--serve", is_flag=True, help="Be the partner for other nodes, until stopped.")
@click.option(
    "--only",
    "operations",
    multiple=True,
    type=click.Choice(driver.OPERATIONS, case_sensitive=False),
    help="Measure only this. May be repeated.",
)
@_list("--size", "sizes", default="64,4KiB,64KiB,1MiB", help="Sizes in bytes, KiB, MiB or GiB.")
@_list("--in-flight", "depths", default="1,16", help="Requests outstanding at a time.")
@click.option("--seconds", type=options.SECONDS, default=0.2, help="For each row.")
@options.socket
@options.json
def bench(
    node: str | None,
    serve: bool,
    operations: tuple[str, ...],
    sizes: list[int],
    depths: list[int],
    seconds: float,
    as_json: bool,
) -> None:
    """Measure messages, puts and gets.

    With no NODE, the partner is a second process on this node. Otherwise start
    `rml-cli bench --serve` on NODE first.
    """
    if serve:
        if node is not None:
            raise click.UsageError("Give NODE or --serve, not both.")
        with (
            contextlib.suppress(KeyboardInterrupt),
            rml.connect(partner.NAME, keep=False) as client,
        ):
            click.echo(f"serving; on another node run: rml-cli bench {client.node}", err=True)
            partner.serve(client)
        return

    trials = driver.plan(operations or driver.OPERATIONS, sizes, depths)
    with rml.connect() as client, driver.find_partner(client, node) as address:
        results = [driver.measure(client, address, trial, seconds) for trial in trials]
    if as_json:
        print_json([result._asdict() for result in results])
    else:
        columns = ("operation", "size", "in flight", "median", "99%", "a second", "GB/s")
        print_table(columns, map(_row, results))


def _row(result: driver.Result) -> tuple[object, ...]:
    times = (value and format_seconds(value) for value in (result.median, result.p99))
    rates = f"{result.per_second:,.0f}", f"{result.bytes_per_second / 1e9:.3f}"
    return result.operation, format_bytes(result.size), result.in_flight, *times, *rates
