"""rml-cli doctor"""

from dataclasses import asdict

import click

from rml_cli.options import socket_option
from rml_cli.output import console, json_option, print_json, printable

_STYLES = {"ok": "green", "note": "dim", "warning": "yellow", "problem": "bold red"}


@click.command()
@click.option("--config", type=click.Path(), help="The settings file that rmld is given.")
@socket_option
@json_option
@click.pass_context
def doctor(context: click.Context, config: str | None, socket: str | None, as_json: bool) -> None:
    """Find faults in this machine's set-up, with remedies.

    It reads rmld's settings from RML_* variables and --config, and changes nothing. The exit
    status is 1 if there is a problem; warnings and notes leave it 0.
    """
    from rich.text import Text

    from rml.doctor import examine

    findings = []
    for finding in examine(config, socket):
        findings.append(finding)
        if not as_json:
            level = (f"{finding.level:9}", _STYLES[finding.level])
            console().print(Text.assemble(level, printable(f"{finding.subject}: {finding.text}")))
            if finding.remedy:
                console().print(printable(f"{'':9}remedy: {finding.remedy}"))
    if as_json:
        print_json([asdict(finding) for finding in findings])
    context.exit(1 if any(finding.level == "problem" for finding in findings) else 0)
