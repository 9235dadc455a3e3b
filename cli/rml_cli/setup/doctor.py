from dataclasses import asdict
from typing import Any

import click

from rml.daemon.config.flags import add_flags, given
from rml.stdio import printable
from rml_cli import options
from rml_cli.loading import loading
from rml_cli.output import console, print_json

_STYLES = {"ok": "green", "note": "dim", "warning": "yellow", "problem": "bold red"}


@click.command()
@click.option("--config", type=click.Path(), help="The settings file that rmld is given.")
@options.json
def doctor(config: str | None, as_json: bool, **flags: Any) -> int:
    """Find faults in this machine's set-up, with remedies.

    It reads settings as rmld does, and changes nothing. The exit status is 1 if there is a
    problem; warnings and notes leave it 0. The options after --json are rmld's.
    """
    with loading():
        from rich.text import Text

        from rml.doctor import examine

    findings = []
    for finding in examine(config, given(flags)):
        findings.append(finding)
        if not as_json:
            level = (f"{finding.level:9}", _STYLES[finding.level])
            console().print(Text.assemble(level, printable(f"{finding.subject}: {finding.text}")))
            if finding.remedy:
                console().print(printable(f"{'':9}remedy: {finding.remedy}"))
    if as_json:
        print_json([asdict(finding) for finding in findings])
    return 1 if any(finding.level == "problem" for finding in findings) else 0


add_flags(doctor)
