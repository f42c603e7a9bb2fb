import click

from nodesmith.api.kinds import READY_KINDS
from nodesmith.cli.options import (
    complete_kind,
    namespace_option,
    output_option,
    parse_keys,
    target_options,
    timeout_option,
)
from nodesmith.cli.target import Target


@click.command("wait")
@click.argument(
    "objects", nargs=-1, required=True, metavar="KIND/NAME...", shell_complete=complete_kind
)
@timeout_option
@namespace_option
@output_option
@target_options
def command(
    objects: tuple[str, ...],
    timeout: float,
    namespace: str | None,
    output: str | None,
    target: Target,
) -> int:
    """Wait until objects are Ready (exit 0) or Stalled (exit 1).

    A Ready that predates the last edit of a layer, bundle or Secret does not count.

    \b
    Example:
      nodesmith wait nodepool/workers --timeout 30m --cluster
    """
    import asyncio

    from nodesmith.cli.waiting import wait_and_report

    keys = parse_keys(objects, target.namespace(namespace), READY_KINDS)

    async def wait() -> int:
        async with target.open() as store:
            return await wait_and_report(store, target, keys, timeout, output)

    return asyncio.run(wait())
