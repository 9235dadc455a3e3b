import click
from click.shell_completion import BashComplete, FishComplete, ZshComplete

SHELLS = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}


@click.command()
@click.argument("shell", type=click.Choice(list(SHELLS), case_sensitive=False))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that gives a shell tab completion.

    \b
    bash:  eval "$(rml-cli completion bash)"
    zsh:   eval "$(rml-cli completion zsh)"
    fish:  rml-cli completion fish | source
    """
    print(SHELLS[shell](context.find_root().command, {}, "rml-cli", "_RML_CLI_COMPLETE").source())
