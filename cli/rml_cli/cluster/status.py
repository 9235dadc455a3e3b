import click

from rml import cluster_status
from rml_cli import looking, options
from rml_cli.output import console, print_json


@click.command()
@click.option("--all", "everyone", is_flag=True, help="Ask every node of the cluster.")
@options.node(help="Ask another node.")
@options.answer_timeout
@options.socket
@options.json
def status(everyone: bool, node: str | None, timeout: float, as_json: bool) -> None:
    """Show a daemon's providers, peers and mailboxes."""
    if everyone and node is not None:
        raise click.UsageError("Give --all or --node, not both.")
    with looking.connect(timeout) as client:
        if everyone:
            answers, unanswered = cluster_status.gather(client, timeout)
            report = {"nodes": answers, "unanswered": [each._asdict() for each in unanswered]}
        else:
            report = cluster_status.look(client, node, timeout)
    if as_json:
        print_json(report)
    else:
        from rml_cli.cluster.status_view import cluster_view, node_view  # slow to import

        console().print(cluster_view(answers, unanswered) if everyone else node_view(report))
