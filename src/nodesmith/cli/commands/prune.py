import click

from nodesmith.api.kinds import Key
from nodesmith.api.reasons import Fault, Reason
from nodesmith.cli.main import NOT_READY
from nodesmith.cli.options import output_option, target_options
from nodesmith.cli.target import Target


@click.command("prune")
@click.option("--dry-run", is_flag=True, help="Only say what would be removed.")
@output_option
@target_options(all_namespaces=True)
async def command(dry_run: bool, output: str | None, target: Target) -> int:
    """Remove the golden images and revisions that nothing uses any more.

    It removes golden images that no ImageCatalog lists, volumes that a newer import replaced, and
    the revisions of deleted pools. It never removes a Disk, or a volume that nodesmith did not
    make.

    If it cannot read or remove something, it reports that, goes on with the rest, and exits 1.

    \b
    Example:
      nodesmith prune --dry-run -A
    """
    from nodesmith.cli.output import complain, note, show, show_data, show_wrapped
    from nodesmith.explain.backends import backend_of
    from nodesmith.formats.redact import redact
    from nodesmith.formats.terminal import printable
    from nodesmith.images.pruning import find_unused, make_room, remove_unused
    from nodesmith.pools.unused import prune_orphaned_revisions
    from nodesmith.store.protocol import Rejected, StoreFull
    from nodesmith.store.reader import LiveReader

    pruned = []
    skipped: dict[Key, Fault] = {}

    def tell(key: Key, what: str) -> None:
        pruned.append({**key.to_json(), "detail": what})
        if not output:
            show_wrapped(f"{what} {'would be pruned' if dry_run else 'pruned'}")

    async with target.open() as store:
        note(f"{'Looking in' if dry_run else 'Pruning'} {printable(store.description)}")
        reader, backend = LiveReader(store, target.install_namespace), backend_of(store)
        found = await find_unused(reader, backend, target.scope, skipped)
        for unused in found:
            try:
                try:
                    gone = dry_run or await remove_unused(store, backend, unused)
                except StoreFull:
                    await make_room(store, backend, found)
                    gone = await remove_unused(store, backend, unused)
                if gone:
                    tell(unused.golden, str(unused))
            except Fault as fault:
                skipped[unused.golden] = fault
            except Rejected as refusal:
                skipped[unused.golden] = Fault(Reason.REJECTED, refusal.seen, refusal.fix)
        async for key in prune_orphaned_revisions(store, target.scope, skipped, dry_run=dry_run):
            tell(key, str(key))
    for key, cause in skipped.items():
        complain(f"skipped {key} -n {key.namespace}: {cause}")
    if output:
        left = [{**key.to_json(), "detail": redact(str(cause))} for key, cause in skipped.items()]
        show_data({"items": pruned, "skipped": left, "dryRun": dry_run}, output)
    elif not pruned and not skipped:
        show("Nothing to prune.")
    return NOT_READY if skipped else 0
