from typing import Any

import click

from rml import cluster_waits
from rml_cli import looking, options
from rml_cli.output import complain, format_seconds, print_json, print_table

_COLUMNS = "address", "pid", "rank", "call", "for", "waits for", "unmatched"


@click.command()
@click.option("--all", "everyone", is_flag=True, help="Ask every node of the cluster.")
@options.answer_timeout
@options.socket
@options.json
def waits(everyone: bool, timeout: float, as_json: bool) -> None:
    """Show who waits for what, and what lies unmatched in their mailboxes."""
    with looking.connect(timeout) as client:
        found, unanswered = cluster_waits.gather(client, everyone, timeout)
    for each in unanswered:
        if each.state != "left":
            complain(f"node {each.node} ({each.state}) is missing here: {each.reason}")
    if as_json:
        print_json(found)
    elif not found:
        print("nobody waits")
    else:
        print_table(_COLUMNS, map(_row, found))
        if circling := dict.fromkeys(wait["address"] for wait in found if wait["cycle"]):
            print(f"\nin a cycle of waits, each for another of them: {', '.join(circling)}")


def _row(wait: dict[str, Any]) -> tuple[object, ...]:
    return (
        *(wait["address"], wait["pid"], wait["rank"], wait["call"]),
        format_seconds(wait["seconds"]),
        wait["what"] + " (cycle)" * wait["cycle"],
        ", ".join(map(_unmatched, wait["unmatched"])) or None,
    )


def _unmatched(mail: dict[str, Any]) -> str:
    what = "a call" if mail["kind"] == "call" else f"tag {mail['tag']}"
    where = " in a group" * (mail["kind"] == "group")
    times = f" ({mail['count']} times)" if mail["count"] > 1 else ""
    return f"{what} from {mail['source']}{where}{times}"
