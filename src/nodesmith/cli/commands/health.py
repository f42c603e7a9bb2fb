from pathlib import Path
from typing import TYPE_CHECKING

import click

from nodesmith.api.conditions import State
from nodesmith.cli.options import output_option, timeout_option
from nodesmith.cli.output import mark, note, paint, show, show_data, wrapped
from nodesmith.cli.signals import run_async

if TYPE_CHECKING:
    from nodesmith.agent.health.run import Result

_RETRY_SECONDS = 2
_Directory = click.Path(file_okay=False, path_type=Path)


@click.command("health")
@click.option(
    "--wait", is_flag=True, help="Repeat the checks until all pass together, or --timeout is over."
)
@timeout_option
@click.option(
    "--state",
    type=_Directory,
    default="/var/lib/nodesmith",
    show_default=True,
    help="Read the agent's store from this directory, if the node has one.",
)
@click.option(
    "--host-root",
    type=_Directory,
    default="/",
    help="When run in a pod, find the host's / at this mount point.",
)
@output_option
def command(wait: bool, timeout: float, state: Path, host_root: Path, output: str | None) -> int:
    """Check this node's kubelet and control plane, and explain the first failure.

    It checks the kubelet, the control-plane pods, etcd, the API server, the nodes and certificate
    expiry, in that order. It needs root, changes nothing, and also works on a node that kubeadm set
    up. The exit code is 1 if a check fails.

    \b
    Example:
      sudo nodesmith health --wait --timeout 5m
    """
    import time
    from dataclasses import asdict

    from nodesmith.agent.health.run import run_checks
    from nodesmith.agent.root import Root

    shown: dict[str, Result] = {}

    async def one_round() -> list["Result"]:
        results = []
        async for result in run_checks(Root(host_root), state):
            results.append(result)
            if not (wait or output):  # the only round is the result
                show(_line(result))
            elif result.status != "skipped" and shown.get(result.name) != result:
                shown[result.name] = result
                note(_line(result))
        return results

    deadline = time.monotonic() + (timeout if wait else 0)
    while True:
        results = run_async(one_round())
        ok = all(result.status != "failed" for result in results)
        if ok or time.monotonic() >= deadline:
            break
        time.sleep(_RETRY_SECONDS)

    if output:
        checks = [{key: str(value) for key, value in asdict(r).items() if value} for r in results]
        show_data({"ok": ok, "checks": checks}, output)
    elif wait:
        show("\n".join(map(_line, results)))
    return 0 if ok else 1


def _line(result: "Result") -> str:
    marks = {"passed": mark(State.READY), "failed": mark(State.STALLED)}
    lead, indent = f"{marks.get(result.status, paint('-', dim=True))} {result.name:<13}", " " * 15
    warning = wrapped(f"warning: {result.warning}", indent) if result.warning else []
    return "\n".join([*wrapped(result.message, indent, lead), *warning])
