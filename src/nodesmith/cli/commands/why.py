import click

from nodesmith.cli.options import (
    all_namespaces_option,
    archive_option,
    namespace_option,
    output_option,
    target_options,
)
from nodesmith.cli.target import Target


@click.command("why")
@click.argument("objects", nargs=-1, metavar="[KIND/NAME]...")
@namespace_option
@all_namespaces_option
@output_option
@archive_option
@target_options
def command(
    objects: tuple[str, ...],
    namespace: str | None,
    all_namespaces: bool,
    output: str | None,
    target: Target,
) -> int:
    """Follow objects to their root causes, and say the fix. Exits 1 if it finds a fault.

    It also takes a datavolume, machinedeployment, machine or helmrelease, on a cluster with
    nothing of nodesmith installed. With no name and no -n, it looks at all that you may read.

    \b
    Example:
      nodesmith why --cluster
      nodesmith why nodepool/workers
      nodesmith why helmrelease/vm-default-images -n cozy-system --cluster
    """
    import asyncio

    from nodesmith.cli.answers import answer_why

    if objects and all_namespaces:
        raise click.UsageError("A name needs one namespace; use -n instead of -A.")
    return asyncio.run(answer_why(target, objects, None if all_namespaces else namespace, output))
