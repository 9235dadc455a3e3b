"""rml-cli providers"""

from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from rml.stdio import printable
from rml_cli.output import console, json_option, print_json, print_table

if TYPE_CHECKING:
    from rml.providers.inventory import Entry


@click.command()
@click.option("-v", "--verbose", is_flag=True, help="Show capabilities and limits too.")
@json_option
def providers(verbose: bool, as_json: bool) -> None:
    """List libfabric's providers, and why any is not usable. Needs no daemon."""
    from rml.providers.inventory import survey  # loads libfabric, which `--help` should not

    entries = survey()
    if as_json:
        print_json([asdict(entry) for entry in entries])
        return
    print_table(
        ["provider", "domain", "addresses", "usable", "remark"],
        [
            [e.provider, e.domain, " ".join(e.addresses) or None, e.usable, e.reason or e.note]
            for e in entries
        ],
    )
    if verbose:
        for entry in entries:
            if entry.details:
                _print_details(entry)


def _print_details(entry: Entry) -> None:
    console().print()
    console().print(
        printable(" on ".join(filter(None, [entry.provider, entry.domain]))), style="bold"
    )
    for name, value in entry.details.items():
        shown = (" ".join(value) or "none") if isinstance(value, list) else str(value)
        console().print(f"  {name.replace('_', ' '):21}{printable(shown)}")
