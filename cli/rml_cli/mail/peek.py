import click

from rml import limits
from rml_cli import looking, options
from rml_cli.output import format_bytes, format_seconds, print_json, print_table


@click.command()
@click.argument("name", shell_complete=options.complete_mailbox)
@options.answer_timeout
@options.socket
@options.json
def peek(name: str, timeout: float, as_json: bool) -> None:
    """List the mail that waits in a mailbox, and leave it there."""
    with looking.connect(timeout) as client:
        mail = client.peek(name, timeout=timeout)
    if as_json:
        print_json(mail)
    elif not mail:
        print(f"nothing waits in {name}")
    else:
        rows = [
            (
                m["source"],
                m["tag"],
                format_bytes(m["size"]),
                format_seconds(m["seconds"]),
                m["kind"],
            )
            for m in mail
        ]
        print_table(("source", "tag", "size", "age", "kind"), rows)
        if len(mail) == limits.LISTED_MAIL:
            print(f"only the oldest {len(mail):,} are listed; `rml-cli status` counts them all")
