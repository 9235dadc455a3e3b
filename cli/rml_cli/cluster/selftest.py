from typing import Any

import click

from rml.daemon.config.flags import add_flags, given
from rml.daemon.config.settings import OPTIONS
from rml.errors import SetupError
from rml.limits import SELFTEST_TIMEOUT
from rml_cli import options
from rml_cli.loading import loading

_OF_OTHER_CLUSTERS = ("join", "hostfile", "address_file")


@click.command()
@click.option("--timeout", type=options.SECONDS, default=SELFTEST_TIMEOUT, help="For each step.")
@options.json
@click.option("--config", type=click.Path(), metavar="FILE", help="rmld's settings file.")
def selftest(timeout: float, as_json: bool, config: str | None, **flags: Any) -> int:
    """Check and measure each provider and card between a job's nodes.

    Have a launcher start it once on each node. By itself it tests two daemons on this machine.
    The exit status is 0 if something has passed and nothing has failed. The options after
    --config are rmld's: --provider, --fabric-interface and --fabric-domain choose what is tested.
    """
    with loading():  # slow to import, and `rml-cli --help` loads this
        from rml.launch.plan import job_settings
        from rml.selftest import session
        from rml_cli.cluster.selftest_view import Json, Text

    try:
        settings = job_settings(given(dict.fromkeys(OPTIONS) | flags), config)
    except SetupError as error:
        raise ValueError(str(error)) from None
    return session.run(settings, timeout, Json() if as_json else Text())


add_flags(selftest)
selftest.params = [each for each in selftest.params if each.name not in _OF_OTHER_CLUSTERS]
