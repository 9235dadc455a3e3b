import os
import sys

import click

import rml
from rml.address import split
from rml.files.input import NOT_SENT, Input
from rml.files.waiting import TICK, finish
from rml.ipc._native import exit_on_bus_error
from rml_cli import options
from rml_cli.mail.progress import ProgressBar
from rml_cli.output import complain, print_json

_CUT_SHORT = f"rml-cli: the file was cut short or became unreadable, {NOT_SENT}".encode()
_LEAVE_BAR = b"\n\x1b[?25h"  # a new line, and the cursor that the progress bar hides


@click.command()
@click.argument("address")
@click.argument("text", required=False)
@click.option("--tag", type=options.TAG, default=0)
@click.option("--file", "path", type=click.Path(readable=False), help="Send this file's bytes.")
@click.option("--name", help="Send under this name. Default: a generated one.")
@options.provider
@click.option(
    "--timeout", type=options.SECONDS, help="Give up when nothing has moved for this long."
)
@options.socket
@options.json
def send(
    address: str,
    text: str | None,
    tag: int,
    path: str | None,
    name: str | None,
    provider: str | None,
    timeout: float | None,
    as_json: bool,
) -> None:
    """Send one message: TEXT, a file, or standard input.

    ADDRESS is node/name, or a bare name on this node. The command ends when the message is on
    that node. One that is larger than the mailbox waits for its receiver. A file arrives as it
    was when the command read it, or not at all.
    """
    if text is not None and path is not None:
        raise click.UsageError("Give TEXT or --file, not both.")
    split(address, here="")  # refuse a bad address before any input is used up
    with rml.connect(name) as client:
        if "/" not in address and address.lower() in (node.name for node in client.nodes()):
            elsewhere = f"for one on the node {address}, write {address}/NAME"
            complain(f"note: this goes to a mailbox here; {elsewhere}")
        route = client if provider is None else client.conduit(provider=provider)
        exit_on_bus_error(_LEAVE_BAR + _CUT_SHORT if sys.stderr.isatty() else _CUT_SHORT)
        source = os.fsencode(text) if text is not None else _open(path, client.message_limit)
        size = len(source if isinstance(source, bytes) else source.data)
        with ProgressBar(path or address, size) as progress:
            if isinstance(source, bytes):
                finish(route.isend(address, tag, source), progress, timeout)
            else:
                source.send(route, address, tag, progress, timeout)
            try:
                client.flush(timeout=None if timeout is None else max(timeout, TICK))
            except rml.Timeout:
                raise rml.Timeout(
                    f"the message has not reached {address} after {timeout:g} s; this node's "
                    "daemon holds it and goes on trying, so do not send it again"
                ) from None
        if as_json:
            print_json({"source": client.address, "address": address, "tag": tag, "size": size})


def _open(path: str | None, limit: int) -> Input:
    if path is None or path == "-":
        if sys.__stdin__ is None:
            raise click.UsageError("Standard input is closed: give TEXT or --file.")
        return Input(sys.stdin.fileno(), limit)
    try:
        return Input(os.open(path, os.O_RDONLY), limit)  # open until the command ends
    except OSError as error:
        error.filename = error.filename or path
        raise
