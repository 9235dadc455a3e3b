import click

import rml
from rml import cluster_status
from rml_cli.options import answer_timeout_option, complete_node, socket_option
from rml_cli.output import console, json_option, print_json


@click.command()
@click.option("--all", "everyone", is_flag=True, help="Ask every node of the cluster.")
@click.option("--node", metavar="NAME", shell_complete=complete_node, help="Ask another node.")
@answer_timeout_option
@socket_option
@json_option
def status(
    everyone: bool, node: str | None, timeout: float, socket: str | None, as_json: bool
) -> None:
    """Show a daemon's providers, peers and mailboxes."""
    if everyone and node is not None:
        raise click.UsageError("Give --all or --node, not both.")
    with rml.connect(socket=socket, timeout=timeout) as client:
        if everyone:
            _show_cluster(*cluster_status.gather(client, timeout), as_json)
        else:
            _show_node(cluster_status.look(client, node, timeout), as_json)


def _show_node(answer: cluster_status.Status, as_json: bool) -> None:
    if as_json:
        print_json(answer)
    else:
        from rml_cli.cluster.status_view import node_view

        console().print(node_view(answer))


def _show_cluster(
    answers: list[cluster_status.Status], unanswered: list[cluster_status.Unanswered], as_json: bool
) -> None:
    if as_json:
        print_json({"nodes": answers, "unanswered": [node._asdict() for node in unanswered]})
    else:
        from rml_cli.cluster.status_view import cluster_view

        console().print(cluster_view(answers, unanswered))
