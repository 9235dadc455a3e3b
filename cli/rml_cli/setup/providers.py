from dataclasses import asdict

import click

from rml.stdio import printable
from rml_cli import options
from rml_cli.loading import loading
from rml_cli.output import console, print_json, print_table


@click.command()
@click.option("-v", "--verbose", is_flag=True, help="Show capabilities and limits too.")
@options.json
def providers(verbose: bool, as_json: bool) -> None:
    """List libfabric's providers, and why any is not usable. Needs no daemon.

    The line below the table says which libfabric was loaded.
    """
    with loading():  # loads libfabric, which `--help` should not
        from rml.providers.inventory import survey
        from rml.providers.pyfabric.library import LOADED

    entries = survey()
    if as_json:
        print_json([asdict(entry) | {"libfabric": asdict(LOADED)} for entry in entries])
        return
    print_table(
        ["provider", "domain", "addresses", "usable", "remark"],
        [
            [e.provider, e.domain, " ".join(e.addresses) or None, e.usable, e.reason or e.note]
            for e in entries
        ],
    )
    console().print("\n" + printable(f"libfabric: {LOADED}"))
    for entry in entries:
        if verbose and entry.details:
            title = " on ".join(filter(None, [entry.provider, entry.domain]))
            console().print("\n" + printable(title), style="bold")
            for name, value in entry.details.items():
                shown = (" ".join(value) or "none") if isinstance(value, list) else str(value)
                console().print(f"  {name.replace('_', ' '):21}{printable(shown)}")
