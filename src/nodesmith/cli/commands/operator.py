import re
import sys
from pathlib import Path

import click

from nodesmith.cli.options import cluster_options, install_namespace_option, log_level_option


def _address(text: str) -> tuple[str, int]:
    match = re.fullmatch(r"([\w.-]*|\[[0-9a-fA-F:]+\]):([0-9]{1,5})", text)
    if not match or int(match[2]) > 65535:
        raise click.BadParameter(f"{text!r} is not an address; write HOST:PORT or :PORT")
    return match[1].strip("[]"), int(match[2])


@click.command("operator")
@cluster_options
@install_namespace_option(
    "-n",
    "--install-namespace",
    "--namespace",
    "namespace",
    help="Use this namespace for the Lease, the Hosts and the pools of hosts.",
)
@click.option(
    "--listen",
    metavar="[HOST]:PORT",
    type=_address,
    help="Serve /healthz, /readyz and /metrics at this address.",
)
@click.option(
    "--lease-seconds",
    type=click.IntRange(2, 3600),
    default=15,
    show_default=True,
    help="Take over from a leader that has not renewed the Lease for this many seconds.",
)
@log_level_option
@click.option(
    "--log-format",
    type=click.Choice(["json", "text"]),
    help="Write logs in this format.  [default: text on a terminal, otherwise json]",
)
def command(
    cluster: bool,
    context: str | None,
    kubeconfig: Path | None,
    namespace: str,
    listen: tuple[str, int] | None,
    lease_seconds: int,
    log_level: str,
    log_format: str | None,
) -> None:
    """Run nodesmith's controllers against a cluster, until stopped.

    You can run several copies. The one that holds the Lease does the work, and the others stand by
    to take over.

    \b
    Example:
      nodesmith operator --context staging --listen 127.0.0.1:8080
    """
    from nodesmith.processes.logs import log_to_stderr
    from nodesmith.processes.operator import Operator
    from nodesmith.processes.signals import run_until_stopped
    from nodesmith.store.kube.connect import open_cluster
    from nodesmith.store.kube.kubeconfig import find_connection

    log_to_stderr(
        log_level, as_json=log_format == "json" if log_format else not sys.stderr.isatty()
    )

    async def operate() -> None:
        async with open_cluster(find_connection(kubeconfig, context)) as store:
            await Operator(store, namespace, lease_seconds).run(listen)

    run_until_stopped(operate())
