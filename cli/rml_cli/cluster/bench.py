import contextlib
import re
from typing import Any

import click

import rml
from rml.measure import driver, partner
from rml_cli.options import SECONDS, complete_node, socket_option
from rml_cli.output import console, format_bytes, format_seconds, json_option, print_json, table

_SIZE = re.compile(r"([0-9]+) *(?:([kmg])i?)?b?")
_SHIFTS = {None: 0, "k": 10, "m": 20, "g": 30}


def _numbers(_: click.Context, __: click.Parameter, text: str) -> list[int]:
    matches = [_SIZE.fullmatch(item.strip().lower()) for item in text.split(",")]
    numbers = [int(match[1]) << _SHIFTS[match[2]] for match in matches if match]
    if len(numbers) < len(matches):
        raise click.BadParameter(f"{text!r} is not a list such as 8,64 or 4KiB,1MiB.")
    return numbers


@click.command()
@click.argument("node", required=False, shell_complete=complete_node)
@click.option("--serve", is_flag=True, help="Be the partner for other nodes, until stopped.")
@click.option(
    "--only",
    "operations",
    multiple=True,
    type=click.Choice(driver.OPERATIONS, case_sensitive=False),
    help="Measure only this. May be repeated.",
)
@click.option(
    "--size",
    "sizes",
    default="64,4KiB,64KiB,1MiB",
    metavar="LIST",
    callback=_numbers,
    show_default=True,
    help="Sizes in bytes, KiB, MiB or GiB.",
)
@click.option(
    "--in-flight",
    "depths",
    default="1,16",
    metavar="LIST",
    callback=_numbers,
    show_default=True,
    help="Requests outstanding at a time.",
)
@click.option("--seconds", type=SECONDS, default=0.2, show_default=True, help="For each row.")
@socket_option
@json_option
def bench(
    node: str | None,
    serve: bool,
    operations: tuple[str, ...],
    sizes: list[int],
    depths: list[int],
    seconds: float,
    socket: str | None,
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
            rml.connect(partner.NAME, socket=socket, keep=False) as client,
        ):
            click.echo(f"serving; on another node run: rml-cli bench {client.node}", err=True)
            partner.serve(client)
        return

    trials = driver.plan(operations or driver.OPERATIONS, sizes, depths)
    with rml.connect(socket=socket) as client, driver.find_partner(client, node, socket) as address:
        results = [driver.measure(client, address, trial, seconds) for trial in trials]
    if as_json:
        print_json([result._asdict() for result in results])
    else:
        columns = ("operation", "size", "in flight", "median", "99%", "a second", "GB/s")
        console().print(table(columns, map(_row, results)))


def _row(result: driver.Result) -> tuple[Any, ...]:
    return (
        result.operation,
        format_bytes(result.size),
        result.in_flight,
        *(
            None if value is None else format_seconds(value)
            for value in (result.median, result.p99)
        ),
        f"{result.per_second:,.0f}",
        f"{result.bytes_per_second / 1e9:.3f}",
    )
