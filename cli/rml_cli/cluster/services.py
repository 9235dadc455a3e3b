import json

import click

from rml_cli import looking, options
from rml_cli.output import as_json_value, print_json, print_table


@click.command()
@options.answer_timeout
@options.socket
@options.json
def services(timeout: float, as_json: bool) -> None:
    """List who offers which service."""
    with looking.connect(timeout) as client:
        offers = [
            {"service": service, "address": address, "info": as_json_value(info)}
            for service, found in client.services(timeout=timeout).items()
            for address, info in found.items()
        ]
    if as_json:
        print_json(offers)
    elif not offers:
        print("nobody offers a service")
    else:
        rows = [
            (o["service"], o["address"], json.dumps(o["info"], ensure_ascii=False)) for o in offers
        ]
        print_table(("service", "address", "info"), rows)
