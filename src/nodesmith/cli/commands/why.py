import click

from nodesmith.cli.main import NOT_READY
from nodesmith.cli.options import (
    all_namespaces_option,
    archive_option,
    namespace_option,
    output_option,
    parse_keys,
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

    It also takes a datavolume, machinedeployment or helmrelease, on a cluster with nothing of
    nodesmith installed. With no name, it looks at everything in the namespace.

    \b
    Example:
      nodesmith why nodepool/workers
      nodesmith why helmrelease/vm-default-images -n cozy-system --cluster
    """
    import asyncio

    from nodesmith.api.conditions import State
    from nodesmith.cli.causes import cause_lines
    from nodesmith.cli.output import mark, show, show_data, warn_unseen
    from nodesmith.explain.onlooker import Onlooker
    from nodesmith.explain.why import EXPLAINED_KINDS, Cause, Inquiry, grouped
    from nodesmith.store.protocol import NotFound

    if objects and all_namespaces:
        raise click.UsageError("A name needs one namespace; use -n instead of -A.")
    scope = target.namespace(namespace)
    keys = parse_keys(objects, scope, EXPLAINED_KINDS) if objects else []

    async def ask() -> tuple[list[Cause], list[str]]:
        async with target.open() as store:
            reader = Onlooker(store, target.install_namespace)
            inquiry = Inquiry(reader)
            findings = [] if keys else await inquiry.everything(None if all_namespaces else scope)
            for key in keys:
                if await reader.get_raw(key) is None:
                    raise NotFound(f"{key} does not exist in namespace {scope}; check -n")
                findings += await inquiry.about(key)
            return grouped(findings), reader.unseen

    causes, unseen = asyncio.run(ask())
    faulty = any(not cause.waiting for cause in causes)
    if output:
        found = [cause.to_json() for cause in causes]
        show_data({"ok": not faulty, "causes": found, "unseen": unseen}, output)
    else:
        where = ", ".join(map(str, keys)) or (
            "any namespace" if all_namespaces else f"namespace {scope}"
        )
        fine = f"{mark(State.READY)} no fault found in {where}"
        show("\n".join(cause_lines(causes, scope)) or fine)
        warn_unseen(unseen)
    return NOT_READY if faulty else 0
