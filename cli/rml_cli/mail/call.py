import json

import click

import rml
from rml_cli import options
from rml_cli.output import as_json_value, print_json


@click.command(context_settings={"ignore_unknown_options": True})  # -1 is JSON too
@click.argument("address")
@click.argument("text", metavar="[JSON]", default="null")
@options.answer_timeout
@options.socket
def call(address: str, text: str, timeout: float) -> None:
    """Call the client at ADDRESS with an object, and print its answer as JSON."""
    try:
        obj = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise click.UsageError(
            f"{text[:200]!r} is not JSON ({error}); a string needs double quotes, as in '\"text\"'."
        ) from None
    with rml.connect() as client:
        try:
            print_json(as_json_value(client.call(address, obj, timeout=timeout)))
        except rml.RemoteError as error:
            raise click.ClickException(f"{address} failed: {error.type}: {error}") from None
