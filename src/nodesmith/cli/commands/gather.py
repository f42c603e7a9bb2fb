from pathlib import Path

import click

from nodesmith.cli.options import target_options
from nodesmith.cli.target import Target

_FORMATS = ("json", "yaml")


@click.command("gather")
@click.option(
    "-o",
    "--output",
    "outputs",
    multiple=True,
    metavar="FILE|json|yaml",
    help="Write the archive to FILE instead of nodesmith-TIME.tar.gz, or print the result as "
    "JSON or YAML. Give it twice to do both.",
)
@target_options(all_namespaces=True)
async def command(outputs: tuple[str, ...], target: Target) -> None:
    """Write a redacted archive for a support case.

    The archive holds nodesmith's objects, the CDI and Cluster API objects behind them, events,
    logs, versions and a summary of what is wrong. It covers every namespace unless you give -n. No
    Secret is read.

    \b
    Examples:
      nodesmith gather --cluster --output case.tar.gz
      nodesmith why --archive case.tar.gz
    """
    import time

    from nodesmith.cli.answers import Diagnosis, place
    from nodesmith.cli.output import paragraphs, show, show_data, unseen_notes, warn_unseen
    from nodesmith.cli.read_only import require_namespace
    from nodesmith.durable import write_atomically
    from nodesmith.explain.archive import ArchiveStore, pack
    from nodesmith.explain.gather import gather
    from nodesmith.explain.limited_reader import ForgivingReader
    from nodesmith.formats.terminal import count, printable

    scope = target.given_namespace
    files = [value for value in outputs if value not in _FORMATS]
    path = Path(files[-1] if files else time.strftime("nodesmith-%Y%m%d-%H%M%S.tar.gz"))
    output = next((value for value in reversed(outputs) if value in _FORMATS), None)
    if path.is_dir():
        raise click.BadParameter(f"{path} is a directory; name a file", param_hint="--output")
    # The archive is renamed into place, so it would replace a name such as /dev/stdout.
    if files[-1:] == ["-"] or path.is_symlink() or (path.exists() and not path.is_file()):
        problem = f"{path} is a link, a pipe or a device; name a file"
        raise click.BadParameter(problem, param_hint="--output")
    if not path.parent.is_dir():
        raise click.BadParameter(f"{path.parent} is not a directory", param_hint="--output")

    home = target.home
    async with target.open() as store:
        await require_namespace(store, target)
        gathered, unseen = await gather(store, scope, home, target.install_namespace)
    # The summary is worked from the scrubbed objects, so it cannot say more than they do.
    reader = ForgivingReader(ArchiveStore(gathered), target.install_namespace, home=home)
    found = await Diagnosis.of(reader, scope)
    limits = [*filter(None, [found.caveat]), *unseen_notes(unseen)]
    summary = paragraphs([found.text(place(scope), None)], limits)
    gathered.texts["summary.txt"] = click.unstyle(summary)
    write_atomically(path, pack(gathered))
    objects, faults = len(gathered.objects), found.faults
    if output:
        data = {"file": str(path), "objects": objects, "faults": faults, "unseen": unseen}
        show_data(data, output)
    else:
        contents = f"{count(objects, 'object')}, {count(faults, 'fault')}"
        show(f"Wrote {printable(str(path))}: {contents}")
        warn_unseen(unseen)
