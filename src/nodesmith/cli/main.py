"""The command table, and how errors become messages and exit codes."""

import atexit
import gc
import os
import signal
import sys
from collections import UserDict
from importlib import import_module
from typing import Any, NoReturn

import click

from nodesmith import __version__
from nodesmith.cli.signals import ending_in_order

# Listed here, and not taken from each command, so that `--help` imports none of them.
_SECTIONS = {
    "Change": {
        "apply": "Store manifests and wait until each object is Ready or Stalled",
        "delete": "Delete objects",
        "prune": "Remove golden images and revisions that nothing uses",
        "resolve": "Keep or undo an edit to a Talos machine, or retry its change",
        "rollout": "List, undo, pause or resume a pool's rollouts",
        "wait": "Wait until objects are Ready or Stalled",
    },
    "Look, and change nothing": {
        "status": "Show the state of every object, as a tree",
        "why": "Explain why an object is not Ready, and how to fix it",
        "plan": "Show what a change would do, and what it disrupts",
        "get": "List objects",
        "check": "Say whether a Go client would trust an endpoint",
        "trace": "Show which nodes and imports trust an endpoint or a CA",
        "health": "Check the control plane on this node",
        "gather": "Write a redacted archive for a support case",
    },
    "Work with files": {
        "render": "Print what a cluster would get, or one pool's config",
        "dependencies": "List the servers that imports and machines will contact",
        "pin": "Write each catalog image's checksum into its manifest",
        "import": "Make manifests from talhelper, talm or Cozystack",
        "manifests": "Print the install manifests",
        "schema": "Print the JSON Schema for editors",
        "completion": "Print the completion script for a shell",
    },
    "Run": {
        "operator": "Run the controllers on a cluster",
        "agent": "Run the agent that configures this node",
    },
}
_SUMMARIES = {name: text for section in _SECTIONS.values() for name, text in section.items()}

NOT_READY, BAD_INPUT, CHANGES_FOUND, INTERRUPTED = 1, 2, 3, 130


class _LazyCommands(UserDict[str, Any]):
    """Holds each command's summary, and imports the command when it is looked up."""

    def __getitem__(self, name: str) -> click.Command:
        summary, module = self.data[name], "import_" if name == "import" else name
        command: click.Command = import_module(f"nodesmith.cli.commands.{module}").command
        command.short_help = summary
        return command


class _SectionedGroup(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:  # kubectl takes its flags anywhere
            said = f"{error.format_message()} A command's flags go after it."
            raise click.UsageError(said, ctx) from None

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_SUMMARIES)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, commands in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(10), text) for name, text in commands.items()])


@click.group(
    cls=_SectionedGroup,
    commands=_LazyCommands(_SUMMARIES),
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, message="nodesmith %(version)s")
def cli() -> None:
    """Make disk images, machine config and CA trust really reach Kubernetes nodes.

    Commands keep objects in a store. That is the directory ./.nodesmith, unless you choose a
    cluster with --cluster, --context or --kubeconfig.

    \b
    The help of each command uses these words:
      pool          a NodePool, a group of machines that are configured together
      layer         a MachineConfig, one part of the config of some pools
      revision      one version of a pool's config, merged from all its layers
      golden image  a disk image that is imported once and cloned for each disk
      Stalled       not Ready, and in need of a person; waiting will not help

    \b
    Examples:
      nodesmith apply -f examples/quickstart
      nodesmith status --cluster
      nodesmith why --help
    """


def main() -> None:
    _mend_what_was_inherited()
    _speed_up_start_and_exit()
    as_plugin = os.path.basename(sys.argv[0]).startswith("kubectl-")  # noqa: PTH119
    try:
        with ending_in_order():
            code = cli.main(
                prog_name="kubectl nodesmith" if as_plugin else "nodesmith",
                standalone_mode=False,
                obj={"as_plugin": as_plugin},
            )
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except click.Abort:
        sys.exit(INTERRUPTED)
    except Exception as error:
        _exit_with_error(error)
    sys.exit(code if isinstance(code, int) else 0)


def _mend_what_was_inherited() -> None:
    if signal.getsignal(signal.SIGCHLD) is signal.SIG_IGN:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # or every program would seem to succeed
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: PTH123, SIM115


def _speed_up_start_and_exit() -> None:
    gc.set_threshold(200_000)  # models and manifests make many objects, and few cycles
    atexit.register(gc.freeze)  # or Python takes them all apart, for a fifth of an `apply`
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # they would be shown secrets, too


def _exit_with_error(error: Exception) -> NoReturn:
    from nodesmith.api.reasons import Fault
    from nodesmith.cli.output import complain
    from nodesmith.manifests.problems import ManifestError
    from nodesmith.store.protocol import BadTarget, StoreError

    if isinstance(error, OSError):
        complain(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    elif isinstance(error, MemoryError):
        complain("there is not enough memory; allow more, or work on a part of the input")
    elif isinstance(error, ManifestError):
        for problem in error.problems:
            complain(str(problem))
    elif isinstance(error, Fault | StoreError):
        complain(str(error))
    else:
        raise error
    sys.exit(BAD_INPUT if isinstance(error, ManifestError | BadTarget) else NOT_READY)
