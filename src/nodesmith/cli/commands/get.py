import re
import sys
import time

import click

from nodesmith.api.conditions import State, condition, health
from nodesmith.api.kinds import READY_KINDS, SECRET, Json, Key, Kind
from nodesmith.cli.options import (
    complete_kind,
    output_option,
    parse_keys,
    parse_kind,
    target_options,
)
from nodesmith.cli.output import note, show_data, show_table, warn
from nodesmith.cli.read_only import reader_of
from nodesmith.cli.target import Target
from nodesmith.explain.limited_reader import LimitedReader
from nodesmith.formats.duration import format_age, parse_time
from nodesmith.store.protocol import Selection


@click.command("get")
@click.argument(
    "words", nargs=-1, required=True, metavar="KIND [NAME]...", shell_complete=complete_kind
)
@click.option("--show-secrets", is_flag=True, help="Print secrets instead of masking them.")
@output_option
@target_options(all_namespaces=True, archive=True)
async def command(
    words: tuple[str, ...], show_secrets: bool, output: str | None, target: Target
) -> None:
    """List the objects of a kind, or show some by name.

    The values of a Secret are masked. Secret values inside other objects, such as a proxy's
    password, are masked only on a terminal, so that piped output can be applied again.

    \b
    Examples:
      nodesmith get goldenimages
      nodesmith get disk db -o yaml
    """
    named = parse_keys(words, target.scope) if len(words) > 1 or "/" in words[0] else []
    kinds = list(dict.fromkeys(key.kind for key in named)) or [parse_kind(words[0])]
    if target.absence:  # scripts count on the exit code and the data of an empty store
        warn(str(target.absence))
    async with target.open(may_be_empty=True) as store:
        reader = reader_of(store, target)
        scope = target.scope and (target.given_namespace or reader.home)
        keys = [key._replace(namespace=scope or "") for key in named]
        found = await _read(reader, Selection(kinds[0], scope), keys)
        await _warn_if_outdated(reader, found)
    if output:
        objects = [_shown(obj, show_secrets) for obj in found]
        listing = {"apiVersion": "v1", "kind": "List", "items": objects}
        show_data(objects[0] if len(keys) == 1 else listing, output)
    elif not found:
        if not target.absence:
            note(f"No {kinds[0].plural} in {scope or 'any namespace'}.")
    else:
        for kind in kinds:
            _table(kind, [obj for obj in found if Kind.of(obj) == kind], target.all_namespaces)


async def _read(reader: LimitedReader, selection: Selection, keys: list[Key]) -> list[Json]:
    if keys:
        return [await reader.existing(key) for key in dict.fromkeys(keys)]
    await reader.require_served(selection.kind)
    return list(await reader.store.list(selection))


async def _warn_if_outdated(reader: LimitedReader, objects: list[Json]) -> None:
    """What is stored is shown as it is, even where a copy's paths lead to the original's files."""
    from nodesmith.explain.outdated import find_outdated

    outdated = await find_outdated(reader)
    for key in map(Key.of, objects):
        if key in outdated:
            warn(f"{key}: {outdated[key].message}")


def _shown(obj: Json, show_secrets: bool) -> Json:
    metadata = {name: value for name, value in obj["metadata"].items() if name != "managedFields"}
    whole = {**obj, "metadata": metadata}
    # Scripts back objects up and apply them again, so a pipe gets the spec as it is stored.
    if show_secrets or not (Kind.of(obj) == SECRET or sys.stdout.isatty()):
        return whole
    from nodesmith.explain.scrubbing import hide_manifest

    shown = hide_manifest(whole)
    if Kind.of(obj) == SECRET:
        shown["metadata"].pop("annotations", None)  # tools keep copies of the values there
    return shown


def _table(kind: Kind, objects: list[Json], with_namespace: bool) -> None:
    from nodesmith.api.models import MODELS, NODE_MODELS

    model = MODELS.get(kind) or NODE_MODELS.get(kind)
    columns = model.COLUMNS if model else {}
    rows = [_row(kind, obj, columns, with_namespace) for obj in objects]
    show_table([name.upper() for name in rows[0]], [list(row.values()) for row in rows])


def _row(kind: Kind, obj: Json, columns: dict[str, str], with_namespace: bool) -> dict[str, str]:
    metadata = obj["metadata"]
    row = {"Namespace": metadata["namespace"]} if with_namespace else {}
    row["Name"] = metadata["name"]
    if kind in READY_KINDS:
        state, reason, _ = health(obj)
        row |= {"Ready": str(state is State.READY), "Reason": reason}
    row |= {heading: _at(obj, path) for heading, path in columns.items()}
    return row | {"Age": format_age(time.time() - parse_time(metadata["creationTimestamp"]))}


def _at(obj: Json, path: str) -> str:
    if wanted := re.fullmatch(r'\.status\.conditions\[\?\(@\.type=="(\w+)"\)\]\.(\w+)', path):
        return str(condition(obj, wanted[1]).get(wanted[2], ""))
    value: object = obj
    for field in path.removeprefix(".").split("."):
        value = value.get(field) if isinstance(value, dict) else None
    return "" if value is None else str(value)
