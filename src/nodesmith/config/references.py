"""Turns the merged items of a field into a revision's value, reading what they refer to.

This follows the merge, so a Secret or bundle that a later layer replaces need not exist.
"""

import base64
from typing import Any, NamedTuple

from nodesmith.api.core import ConfigMap, KeyValues, Secret
from nodesmith.api.kinds import Json, Key
from nodesmith.api.machineconfig import File, MachineConfig, PatchSource
from nodesmith.api.reasons import Fault, Reason
from nodesmith.api.revision import NodeFile, SensitivePatch
from nodesmith.config.errors import ConfigError
from nodesmith.formats.text import TextError, decode_text
from nodesmith.store.reader import Reader
from nodesmith.trust.bundles import resolve_bundle
from nodesmith.trust.certificates import Bundle, merge_bundles


class LayerItem(NamedTuple):
    layer: MachineConfig  # references are to objects in its namespace
    value: Any


Items = dict[str, LayerItem]


async def as_written(_: Reader, items: Items) -> list[Any]:
    return [item.value for item in items.values()]


async def one_pem(reader: Reader, items: Items) -> str:
    bundles = [await _bundle(reader, item) for item in items.values()]
    return merge_bundles(bundles).pem if bundles else ""


async def pem_by_name(reader: Reader, items: Items) -> dict[str, str]:
    return {name: (await _bundle(reader, item)).pem for name, item in items.items()}


async def files(reader: Reader, items: Items) -> list[NodeFile]:
    return [await _file(reader, layer, File.model_validate(file)) for layer, file in items.values()]


async def in_order(_: Reader, items: list[LayerItem]) -> list[Any]:
    return [item.value for item in items]


async def patches(reader: Reader, items: list[LayerItem]) -> list[str | SensitivePatch]:
    return [await _patch(reader, layer, patch) for layer, patch in items]


async def _bundle(reader: Reader, item: LayerItem) -> Bundle:
    try:
        return await resolve_bundle(reader, item.layer.namespace, item.value)
    except Fault as fault:
        raise fault.about(item.layer.key) from None


async def _file(reader: Reader, layer: MachineConfig, file: File) -> NodeFile:
    on_change = file.on_change if file.on_change and file.on_change.canonical() else None
    if file.absent:
        return NodeFile(path=file.path, absent=True, on_change=on_change)
    data = await _content(reader, layer, file)
    try:
        text, encoded = data.decode(), None
    except UnicodeDecodeError:
        text, encoded = None, base64.b64encode(data).decode()
    return NodeFile(
        path=file.path,
        content=text,
        content_base64=encoded,
        mode=file.mode or ("0600" if file.secret else "0644"),
        owner=file.owner,
        group=file.group,
        on_change=on_change,
        sensitive=file.secret is not None,
    )


async def _content(reader: Reader, layer: MachineConfig, file: File) -> bytes:
    if file.content is None and file.content_base64 is None:
        return await _referenced(reader, layer, file.path, file)
    return file.data


async def _patch(reader: Reader, layer: MachineConfig, patch: str | Json) -> str | SensitivePatch:
    if isinstance(patch, str):
        return patch
    source = PatchSource.model_validate(patch)
    data = await _referenced(reader, layer, "a Talos patch", source)
    try:
        text = decode_text(data)
    except TextError as error:
        raise ConfigError(error.seen, error.fix).within(patch_name(layer, source)) from None
    return SensitivePatch(content=text) if source.secret else text


def patch_name(layer: MachineConfig, patch: str | PatchSource) -> str:
    """Where to find a patch, for an error about it."""
    name = f"{layer.key}, talosPatches[{layer.spec.talos_patches.index(patch)}]"
    if isinstance(patch, PatchSource) and (key := patch.secret or patch.config_map):
        return f"{name}, {'secret' if patch.secret else 'configmap'}/{key.name}, key {key.key}"
    return name


async def _referenced(
    reader: Reader, layer: MachineConfig, what: str, source: File | PatchSource
) -> bytes:
    key = source.secret or source.config_map
    if key is None:
        raise ConfigError(
            f"{layer.key} takes {what} from a file, which only the command line can read",
            "store the layer with nodesmith's apply command, or write content instead",
        )
    model: type[KeyValues] = Secret if source.secret else ConfigMap
    holder = await reader.input(model, layer.namespace, key.name)
    if holder is None:
        raise Fault(
            Reason.INPUT_MISSING,
            f"{layer.key} takes {what} from {Key(model.KIND, layer.namespace, key.name)}, which "
            "does not exist",
            f"create it in namespace {layer.namespace}",
        )
    try:
        return holder.value(key.key)
    except Fault as fault:
        raise fault.about(layer.key) from None
