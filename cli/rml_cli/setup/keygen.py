import click

from rml.daemon.config import keyfile


@click.command()
@click.argument("path", type=click.Path(readable=False))
def keygen(path: str) -> None:
    """Write a new cluster key file.

    Daemons that hold the same file form a cluster. An existing file is never overwritten.
    """
    keyfile.generate(path)
