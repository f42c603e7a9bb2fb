from typing import TYPE_CHECKING

import click

from nodesmith.cli.main import BAD_INPUT, NOT_READY
from nodesmith.cli.options import selection_options, target_options
from nodesmith.cli.output import complain, show_data, show_document, show_table, warn
from nodesmith.cli.signals import run_async
from nodesmith.cli.target import Target
from nodesmith.formats.terminal import some
from nodesmith.manifests.selection import FileSelection

if TYPE_CHECKING:
    from nodesmith.explain.dependencies import Dependencies


@click.command("dependencies")
@selection_options
@click.option(
    "--allow",
    "allowed",
    multiple=True,
    metavar="HOST",
    help="Allow this HOST, HOST:PORT or pattern, and exit 1 if any other would be contacted. "
    "Can be repeated.",
)
@click.option(
    "-o",
    "--output",
    type=click.Choice(["json", "yaml", "images"]),
    help="Print JSON or YAML, or only the container images, one on each line.",
)
@target_options()
def command(
    selection: FileSelection, allowed: tuple[str, ...], output: str | None, target: Target
) -> int:
    """List every server that the image imports and machines in these files will contact.

    The list includes defaults that the files do not mention. A container image is listed under its
    own name, once for each mirror that it is pulled from. None of the servers is contacted.

    With --cluster, objects that the files refer to but do not contain, such as a join config, are
    read from the cluster.

    \b
    Examples:
      nodesmith dependencies -f fleet/ --allow '*.corp.example'
      nodesmith dependencies -f fleet/ -o images
    """
    from nodesmith.cli.reading import for_looking, load_manifests
    from nodesmith.cli.rendered import files_over_cluster
    from nodesmith.explain.dependencies import find_dependencies, is_allowed

    if any(mark in pattern for pattern in allowed for mark in "/, "):
        raise click.BadParameter(
            "give one HOST or HOST:PORT, and repeat the option for more", param_hint="--allow"
        )
    manifests = load_manifests(for_looking(selection), target.namespace)

    async def find() -> "Dependencies":
        async with files_over_cluster(manifests, target) as (reader, keys):
            return await find_dependencies(reader, keys)

    found = run_async(find())
    _show(found, output)
    for warning in found.warnings:
        warn(warning)
    for key, fault in found.unknown.items():
        complain(f"cannot tell which servers {key} contacts: {fault.message}")
    outside = [d for d in sorted(found.needed_by) if allowed and not is_allowed(d, allowed)]
    for one in outside:
        what = "" if one.reference == one.host else f" for {one.reference}"
        who = some(sorted(found.needed_by[one]))
        complain(f"{who} would contact {one.host}{what}; set {one.field}, or allow that host")
    return BAD_INPUT if found.unknown else NOT_READY if outside else 0


def _show(found: "Dependencies", output: str | None) -> None:
    listed = [(one, sorted(users)) for one, users in sorted(found.needed_by.items())]
    if output == "images":
        images = sorted({one.reference for one, _ in listed if one.purpose == "image"})
        show_document("".join(f"{image}\n" for image in images))
    elif output:
        items = [
            {"type": one.purpose, "host": one.host, "reference": one.reference}
            | {"neededBy": users, "field": one.field}
            for one, users in listed
        ]
        show_data({"items": items}, output)
    else:
        rows = [(one.purpose, one.host, one.reference, some(users, 2)) for one, users in listed]
        show_table(["TYPE", "HOST", "REFERENCE", "NEEDED BY"], rows)
