import shlex

import click

from rml.launch import listing
from rml_cli import options
from rml_cli.output import format_seconds, print_json, print_table


@click.command()
@options.json
def jobs(as_json: bool) -> None:
    """List your running jobs on this host, with their sockets."""
    found = listing.running()
    if as_json:
        print_json([job._asdict() for job in found])
    elif not found:
        print("no job of yours runs on this host")
    else:
        rows = [
            (job.pid, format_seconds(job.seconds), socket, shlex.join(job.command))
            for job in found
            for socket in job.sockets
        ]
        print_table(("pid", "age", "socket", "command"), rows)
