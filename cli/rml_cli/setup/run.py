from typing import Any

import click

from rml.daemon.config.flags import add_flags, given
from rml.errors import SetupError
from rml.limits import COPIES_PER_NODE, LOCAL_DAEMONS
from rml_cli import options


@click.command(context_settings={"allow_interspersed_args": False})
@options.number(
    "--per-node", "Copies of the command for each daemon.", 1, COPIES_PER_NODE, default=1
)
@options.number(
    "--local-daemons", "Daemons to start on this machine.", 1, LOCAL_DAEMONS, default=1, metavar="K"
)
@click.option("--config", type=click.Path(), metavar="FILE", help="rmld's settings file.")
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def run(
    per_node: int, local_daemons: int, config: str | None, command: tuple[str, ...], **flags: Any
) -> int:
    """Run daemons and copies of COMMAND as one job.

    Under srun, mpiexec, mpirun or flux run, the ranks form one cluster. In a copy,
    rml.connect().world() is the group of all copies. When one fails, the rest are stopped and
    its status is returned. The options after --config are rmld's.
    """
    from rml.launch import job, plan  # slow to import, and `rml-cli --help` loads this module

    try:
        settings = plan.job_settings(given(flags), config)
    except SetupError as error:
        raise ValueError(str(error)) from None
    return job.run(command, settings, per_node=per_node, local_daemons=local_daemons)


add_flags(run)
