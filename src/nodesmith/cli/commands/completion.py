import click
from click.shell_completion import get_completion_class

from nodesmith.cli.main import cli
from nodesmith.cli.output import show


@click.command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def command(shell: str) -> None:
    """Print the completion script for a shell.

    \b
    Example:
      source <(nodesmith completion bash)
    """
    completion = get_completion_class(shell)
    assert completion is not None
    show(completion(cli, {}, "nodesmith", "_NODESMITH_COMPLETE").source())
