import base64
import contextlib
import json
import os
import sys

import click

import rml
from rml import limits
from rml.files.output import FileOutput, StreamOutput, open_output
from rml.stdio import printable
from rml_cli import options
from rml_cli.mail.progress import ProgressBar
from rml_cli.output import complain, format_bytes, plural
from rml_cli.stop import Stop


@click.command()
@click.argument("name", shell_complete=options.complete_mailbox)
@options.tag_filter
@options.source_filter
@options.number("--count", "Take N messages, not one.")
@click.option("--follow", is_flag=True, help="Take messages until stopped, or until --timeout.")
@click.option(
    "--timeout", type=options.SECONDS, help="Give up when nothing has come for this long."
)
@click.option("--output", "path", type=click.Path(readable=False), help="Write to this file.")
@options.socket
@options.json
def recv(
    name: str,
    tag: int | None,
    source: str | None,
    count: int | None,
    follow: bool,
    timeout: float | None,
    path: str | None,
    as_json: bool,
) -> None:
    """Receive from the mailbox NAME.

    A pipe or file gets the exact bytes. A terminal gets each message's source and tag, and its
    bytes with control characters escaped. --json prints a line for each message.
    """
    if as_json and path is not None:
        raise click.UsageError("Give --json or --output, not both.")
    if count is None and not follow:
        count = 1
    stall = None if timeout is None else max(timeout, limits.SHORTEST_STALL)
    stop = Stop()

    with (
        contextlib.closing(_open(path, count, as_json)) as out,
        rml.connect(name) as client,
    ):
        taken = 0
        while taken != count:
            envelope = client.probe(tag, source, timeout=timeout)
            if envelope is None:
                if count is None:
                    return
                raise rml.Timeout(
                    f"timed out after {timeout:g} s with {taken} of {plural(count, 'message')} "
                    f"for {client.address}: {_advice(client)}"
                )
            if envelope.missed:  # first, as taking it may end the command
                lost = plural(envelope.missed, "message")
                complain(f"lost {lost} from {envelope.source} before this one")
            with stop.postponed():
                try:
                    # With no file there is no bar, which would run into the message.
                    with ProgressBar(path, envelope.size) as progress:
                        out.take(client, envelope, progress, stall)
                    taken += 1
                except rml.PeerLost as error:
                    if count == 1 or (source is not None and "*" not in source):
                        raise
                    complain(f"{error}; going on")


def _open(path: str | None, count: int | None, as_json: bool) -> FileOutput | StreamOutput:
    if path is not None and path != "-":
        return open_output(path, count)
    if sys.__stdout__ is None:
        raise click.UsageError("Standard output is closed: give --output.")
    fd, name = os.dup(sys.stdout.fileno()), "standard output"
    if as_json:
        return StreamOutput(fd, name, _as_json)
    if os.isatty(fd):
        return StreamOutput(fd, name, _for_terminal)
    return StreamOutput(fd, name)


def _for_terminal(envelope: rml.Envelope, data: memoryview) -> bytes:
    head = f"{envelope.source}, tag {envelope.tag}, {format_bytes(len(data))}"
    return f"{head}: {printable(bytes(data))}\n".encode(sys.stdout.encoding, "backslashreplace")


def _as_json(envelope: rml.Envelope, data: memoryview) -> bytes:
    try:
        text = str(data, "utf-8")
    except UnicodeDecodeError:
        text = None
    fields = {
        "source": envelope.source,
        "tag": envelope.tag,
        "size": len(data),
        **({"missed": envelope.missed} if envelope.missed else {}),
        "text": text,
        "base64": base64.b64encode(data).decode(),
    }
    return json.dumps(fields).encode() + b"\n"


def _advice(client: rml.Client) -> str:
    other = client.probe()
    if other is None:
        return "check the sender's address and tag"
    return f"mail from {other.source} with tag {other.tag} waits, but does not match"
