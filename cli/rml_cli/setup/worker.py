import click

from rml import limits
from rml.address import check_name
from rml_cli import options
from rml_cli.loading import loading
from rml_cli.output import complain


@click.command()
@click.argument("service")
@options.number("--count", "Worker processes.", 1, limits.COPIES_PER_NODE, default=1)
@click.option(
    "--grace",
    type=options.SECONDS,
    default=limits.STOP_GRACE,
    help="How long running tasks may go on after SIGTERM.",
)
@options.socket
def worker(service: str, count: int, grace: float) -> int:
    """Run the tasks of every rml.futures.Executor(service=SERVICE).

    Any client of the cluster can then run code as you. A worker that dies is replaced. SIGTERM lets
    running tasks finish, and Ctrl-C does not.
    """
    check_name(service, "service name")
    try:
        with loading():
            from rml.futures import supervisor
    except ModuleNotFoundError as error:
        raise click.ClickException(str(error)) from None
    return supervisor.serve(service, count, grace, complain)
