from typing import Any

import click

from rml.daemon.config.flags import add_flags, given
from rml.errors import SetupError
from rml.limits import COPIES_PER_NODE, GROUP_SIZE, LOCAL_DAEMONS, RESTARTS, STOP_GRACE
from rml_cli import options
from rml_cli.loading import loading


@click.command(context_settings={"allow_interspersed_args": False})
@options.number("-n", "Copies of the command in all, spread over the daemons.", 1, GROUP_SIZE)
@options.number("--per-node", "Or copies for each daemon. Default: 1.", 1, COPIES_PER_NODE)
@options.number(
    "--local-daemons", "Daemons to start on this machine.", 1, LOCAL_DAEMONS, default=1, metavar="K"
)
@click.option(
    "--keep-going", is_flag=True, help="A copy that fails stops no other. Its status is returned."
)
@options.number(
    "--restart", "Start each copy again when it fails, up to N times.", 0, RESTARTS, default=0
)
@click.option(
    "--grace", type=options.SECONDS, default=STOP_GRACE, help="The time from SIGTERM to SIGKILL."
)
@click.option("--label", is_flag=True, help="Begin each line of output with its copy's rank.")
@click.option(
    "--output-dir",
    type=click.Path(file_okay=False, readable=False),
    metavar="DIR",
    help="Write each copy's output to DIR/rank-N.out and DIR/rank-N.err.",
)
@click.option("--config", type=click.Path(), metavar="FILE", help="rmld's settings file.")
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def run(
    n: int | None,
    per_node: int | None,
    local_daemons: int,
    keep_going: bool,
    restart: int,
    grace: float,
    label: bool,
    output_dir: str | None,
    config: str | None,
    command: tuple[str, ...],
    **flags: Any,
) -> int:
    """Run daemons and copies of COMMAND as one job.

    Under srun, mpiexec, mpirun or flux run, the ranks form one cluster. In a copy,
    rml.connect().world() is the group of all copies. When one fails, the rest are stopped and
    its status is returned, unless --restart or --keep-going says otherwise. The options after
    --config are rmld's.
    """
    with loading():  # slow to import, and `rml-cli --help` loads this module
        from rml.launch import job, plan
        from rml.launch.copies import Program
        from rml.launch.layout import Layout

    if n and per_node:
        raise click.UsageError("-n and --per-node both set the number of copies: give only one.")
    try:
        settings = plan.job_settings(given(flags), config)
    except SetupError as error:
        raise ValueError(str(error)) from None
    return job.run(
        Program(command, restart, keep_going, grace, label, output_dir),
        settings,
        Layout(local_daemons, per_node or 1, n or 0),
    )


add_flags(run)
