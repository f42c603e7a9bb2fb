from typing import Any

import click

from nodesmith.cli.options import output_option, selection_options, target_options
from nodesmith.cli.signals import run_async
from nodesmith.cli.target import Target
from nodesmith.manifests.selection import FileSelection


@click.command("render")
@selection_options
@click.option("--pool", metavar="[NAMESPACE/]NAME", help="Print this pool's machine config.")
@click.option(
    "--host", metavar="NAME", help="With --pool, include the layers that apply only to this Host."
)
@click.option(
    "--format",
    "form",
    type=click.Choice(["config", "cloud-init"]),
    default="config",
    help="With --pool, print the config as it is, or as cloud-init user data for a Linux "
    "host's first boot.",
)
@click.option(
    "--os-family",
    type=click.Choice(["debian", "rhel"]),
    default="debian",
    show_default=True,
    help="Write cloud-init user data for this family of Linux.",
)
@click.option(
    "--cluster-api",
    type=click.Choice(["v1beta1", "v1beta2"]),
    help="Write objects for this version of Cluster API.  [default: the cluster's, or else "
    "v1beta1]",
)
@click.option(
    "--show-secrets",
    is_flag=True,
    help="Print secrets instead of masking them. You need this to apply the output.",
)
@output_option
@target_options()
def command(selection: FileSelection, target: Target, **options: Any) -> int:
    """Print the objects that the operator would create, or one pool's machine config.

    It works offline, from the files alone. If you choose a cluster, objects that the files refer to
    but do not contain are read from there.

    \b
    Examples:
      nodesmith render -f examples/quickstart --pool workers
      nodesmith render -f fleet/ --show-secrets --cluster | kubectl apply -f -
    """
    from nodesmith.cli.reading import for_looking, load_manifests
    from nodesmith.cli.rendered import Request, print_rendered

    request = Request(**options)
    if request.form == "cloud-init" and (not request.pool or request.output):
        raise click.UsageError("--format cloud-init needs --pool, and takes no -o.")
    if request.host and not request.pool:
        raise click.UsageError("--host needs --pool.")
    manifests = load_manifests(for_looking(selection), target.namespace)
    return run_async(print_rendered(manifests, request, target))
