import click

import rml
from rml_cli import options
from rml_cli.output import plural, print_json


@click.command()
@click.argument("name", shell_complete=options.complete_mailbox)
@options.tag_filter
@options.source_filter
@options.answer_timeout
@options.socket
@options.json
def purge(name: str, tag: int | None, source: str | None, timeout: float, as_json: bool) -> None:
    """Drop the mail that waits in a mailbox of this node."""
    with rml.connect() as client:
        count = client.purge(name, tag, source, timeout=timeout)
    if as_json:
        print_json({"name": name, "purged": count})
    else:
        print(f"dropped {plural(count, 'message')} from {name}")
