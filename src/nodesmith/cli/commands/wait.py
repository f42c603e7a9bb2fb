import click

from nodesmith.api.kinds import READY_KINDS, Key
from nodesmith.cli.options import (
    complete_kind,
    output_option,
    parse_keys,
    target_options,
    timeout_option,
)
from nodesmith.cli.output import warn_unseen
from nodesmith.cli.target import Target


@click.command("wait")
@click.argument("objects", nargs=-1, metavar="[KIND/NAME]...", shell_complete=complete_kind)
@timeout_option
@output_option
@target_options()
async def command(
    objects: tuple[str, ...], timeout: float, output: str | None, target: Target
) -> int:
    """Wait until objects are Ready or Stalled.

    The exit code is 0 if all are Ready, and 1 if one is Stalled or the time runs out. A Ready
    status counts only if it reflects the latest edit of each layer, TrustBundle and Secret that the
    object uses.

    With no name and no -n, it waits for every object that you may read.

    \b
    Example:
      nodesmith wait nodepool/workers --timeout 30m --cluster
    """
    from nodesmith.cli.waiting import wait_and_report
    from nodesmith.explain.limited_reader import LimitedReader
    from nodesmith.store.protocol import NotFound

    home = target.namespace
    named = parse_keys(objects, home, READY_KINDS) if objects else []

    async with target.open() as store:
        reader = LimitedReader(store, target.install_namespace, home=home)
        keys = named or [
            Key.of(obj)
            for kind in READY_KINDS
            for obj in await reader.visible(kind, target.given_namespace)
        ]
        warn_unseen(reader.unseen)
        if not keys:
            raise NotFound(
                f"found nothing to wait for in {store.description}",
                "check the namespace given with -n",
            )
        return await wait_and_report(store, target, keys, timeout, output)
