import os

import click

from rml.bootstrap.hostlist import batch_hosts, read_hostfile
from rml_cli import options
from rml_cli.output import print_json, print_table


@click.command()
@click.argument("file", required=False, type=click.Path(readable=False))
@options.json
def hosts(file: str | None, as_json: bool) -> None:
    """Show a host list as it was understood.

    With no FILE, show the hosts that Slurm, PBS, LSF or Grid Engine gave this job.
    """
    if file is None:
        found = batch_hosts(os.environ)
    else:
        found = read_hostfile("/dev/stdin" if file == "-" else file)
    if as_json:
        print_json([host._asdict() for host in found])
    else:
        print_table(["host", "slots"], found)
