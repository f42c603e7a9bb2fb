from dataclasses import replace

import click

from nodesmith.cli.options import output_option, selection_options, target_options, timeout_option
from nodesmith.cli.signals import run_async
from nodesmith.cli.target import Target
from nodesmith.manifests.selection import FileSelection


@click.command("apply")
@selection_options
@click.option(
    "--skip-foreign",
    is_flag=True,
    help="Skip objects of kinds that nodesmith does not use, such as Deployments. -k implies this.",
)
@timeout_option
@click.option("--no-wait", is_flag=True, help="Store the objects and exit without waiting.")
@click.option(
    "--prune",
    is_flag=True,
    help="Delete what has left the files since an apply of the same absolute path, except Disks. "
    "With -n, other namespaces count only if the files name them.",
)
@click.option(
    "-y", "--yes", is_flag=True, help="Do not ask before replacing machines or draining nodes."
)
@output_option
@target_options()
def command(
    selection: FileSelection,
    skip_foreign: bool,
    timeout: float,
    no_wait: bool,
    prune: bool,
    yes: bool,
    output: str | None,
    target: Target,
) -> int:
    """Validate manifests, store them, and wait until each object is Ready or Stalled.

    The exit code is 0 when every object is Ready, and 1 when one is not. For bad input it is 2, and
    nothing is stored.

    \b
    Examples:
      nodesmith apply -f examples/quickstart
      nodesmith apply -f fleet/ --prune --context prod
    """
    from nodesmith.cli.output import show_data
    from nodesmith.cli.reading import start_loading

    async def apply() -> int:
        from nodesmith.cli.applying import open_for_change, store_change

        async with open_for_change(target, pending) as (store, listings):
            manifests = await pending.wait()
            stored, applied = await store_change(
                store, target, manifests, selection, listings, prune=prune, ask=not yes
            )
            if no_wait:
                if output:
                    show_data({"items": stored}, output)
                return 0
            from nodesmith.cli.waiting import wait_and_report

            keys = list(manifests.sources)
            return await wait_and_report(store, target, keys, timeout, output, applied)

    selection = replace(selection, skip_foreign=skip_foreign or bool(selection.kustomizations))
    # With a local store, both processes would load the same modules.
    with start_loading(selection, target.namespace, prune=prune, fork=target.is_cluster) as pending:
        return run_async(apply())
