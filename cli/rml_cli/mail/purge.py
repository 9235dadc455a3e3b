import click

import rml
from rml_cli.options import TAG, answer_timeout_option, complete_mailbox, socket_option
from rml_cli.output import json_option, plural, print_json


@click.command()
@click.argument("name", shell_complete=complete_mailbox)
@click.option("--tag", type=TAG, help="Only mail with this tag.")
@click.option("--source", metavar="ADDRESS", help="Only mail from here; * matches either part.")
@answer_timeout_option
@socket_option
@json_option
def purge(
    name: str,
    tag: int | None,
    source: str | None,
    timeout: float,
    socket: str | None,
    as_json: bool,
) -> None:
    """Drop the mail that waits in a mailbox of this node."""
    with rml.connect(socket=socket) as client:
        count = client.purge(name, tag, source, timeout=timeout)
    if as_json:
        print_json({"name": name, "purged": count})
    else:
        print(f"dropped {plural(count, 'message')} from {name}")
