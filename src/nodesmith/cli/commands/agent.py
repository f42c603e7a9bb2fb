import re
import socket
from contextlib import suppress
from pathlib import Path

import click
from click.core import ParameterSource

from nodesmith.api.agents import AGENT_STATE
from nodesmith.api.kinds import HOST, Key
from nodesmith.cli.options import log_level_option, target_options
from nodesmith.cli.output import note, show, warn
from nodesmith.cli.signals import run_async
from nodesmith.cli.target import Target
from nodesmith.formats.terminal import printable


def _host_root(_: click.Context, __: click.Parameter, path: Path) -> Path:
    # Commands run in the namespaces of process 1, so any other directory would get the files
    # while this machine got the restarts.
    with suppress(OSError):
        if path.samefile("/") or path.samefile("/proc/1/root"):
            return path.resolve()
    raise click.BadParameter(
        f"{path} is not the root of process 1; mount the host's / there, and run privileged "
        "with hostPID. To configure a directory, give a Host that directory as spec.root"
    )


def _node(name: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([-a-z0-9.]{0,245}[a-z0-9])?", name):
        raise click.BadParameter(f"{name!r} is not a Node's name; use a-z, 0-9, '-' and '.'")
    return name


@click.command("agent")
@click.option(
    "--node",
    type=_node,
    metavar="NAME",
    help="Act for the cluster's Node of this name.  [default: the hostname]",
)
@click.option(
    "--host-root",
    type=click.Path(file_okay=False, path_type=Path),
    default="/",
    callback=_host_root,
    help="When run in a container, find the host's / at this mount point.",
)
@click.option("--uninstall", is_flag=True, help="Restore the host's original files, and exit.")
@log_level_option
@click.option(
    "--log-format",
    type=click.Choice(["text", "json"]),
    default="text",
    show_default=True,
    help="Write logs in this format.",
)
@target_options(namespace=False, state=str(AGENT_STATE))
def command(
    node: str | None,
    host_root: Path,
    uninstall: bool,
    log_level: str,
    log_format: str,
    target: Target,
) -> None:
    """Run the agent, which configures this node and reports what took effect.

    With a cluster, it applies the revision that the operator assigns to this node's Host object.
    Without one, it carries out whatever you apply to its local store.

    In both cases it keeps its state in /var/lib/nodesmith. Only a Host in that store can configure
    the machine itself, with `root: /`. In any other store, a Host is a directory.

    \b
    Examples:
      nodesmith agent --kubeconfig /etc/nodesmith/kubeconfig
      nodesmith agent --uninstall
    """
    from nodesmith.processes import agent
    from nodesmith.processes.logs import log_to_stderr
    from nodesmith.processes.signals import run_until_stopped

    own = host_root / AGENT_STATE.relative_to("/")
    given = click.get_current_context().get_parameter_source("state") != ParameterSource.DEFAULT
    state = target.state if given and not target.is_cluster else own
    machine = host_root if state.resolve() == own.resolve() else None
    log_to_stderr(log_level, as_json=log_format == "json")
    if uninstall:
        if machine is None:
            raise click.UsageError(f"--uninstall restores this machine, whose store is {own}.")
        note(f"Restoring this machine from {printable(str(state))}")
        restored = run_async(agent.uninstall(state, machine))
        show("\n".join(f"restored {printable(path)}" for path in restored) or "nothing to restore")
    elif target.is_cluster:
        host = Key(HOST, target.install_namespace, node or socket.gethostname().lower())
        run_until_stopped(_join(state, host_root, target, host))
    elif node:
        raise click.UsageError("--node names a Node, so add --cluster or --kubeconfig.")
    else:
        if machine is None:
            warn(
                f"the store is not {own}, so the agent configures only Hosts that are "
                "directories, and not this machine"
            )
        run_until_stopped(agent.run_alone(state, machine, target.install_namespace))


async def _join(state: Path, machine: Path, target: Target, host: Key) -> None:
    from nodesmith.processes.agent import run_joined
    from nodesmith.store.kube.connect import open_cluster

    async with open_cluster(target.connection) as cluster:
        await run_joined(state, machine, cluster, host, cluster.client.connection)
