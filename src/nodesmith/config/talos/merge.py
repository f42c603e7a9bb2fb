"""Talos's strategic merge: what `talosctl machineconfig patch` does, without starting it."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from nodesmith.api.kinds import Json
from nodesmith.config.errors import ConfigError
from nodesmith.config.talos import schema
from nodesmith.config.talos.documents import (
    DIRECTIVE,
    Body,
    Config,
    Identity,
    Place,
    parse_documents,
)
from nodesmith.config.talos.draft import Draft
from nodesmith.config.talos.schema import Shape

_DURATION_FIELD = re.compile(r"([Tt]imeout|[Ii]nterval|Lifetime)$")
_TYPE_NAMES = {dict: "a mapping", list: "a list", str: "text", bool: "a boolean", int: "an integer"}


@dataclass(frozen=True)
class Deletion:
    place: Place
    item: tuple[str, str] | None = None  # the field and value that pick an item of a list


@dataclass(frozen=True)
class _Step:
    identity: Identity
    deletions: tuple[Deletion, ...]
    additions: Body | None


@dataclass(frozen=True)
class Patch:
    source: str
    documents: tuple[Body, ...]  # with their directives, for a bootstrap provider to apply
    steps: tuple[_Step, ...]


def deletions_of(patches: Iterable[Patch]) -> list[Deletion]:
    return [each for patch in patches for step in patch.steps for each in step.deletions]


@lru_cache(maxsize=1024)
def parse_patch(text: str, source: str) -> Patch:
    documents = list(parse_documents(text, source, directives=True))
    try:
        steps = tuple(_step(identity, body) for identity, body in documents)
    except ConfigError as error:
        raise error.within(source) from None
    return Patch(source, tuple(body for _, body in documents), steps)


def _step(identity: Identity, body: Body) -> _Step:
    deletions: list[Deletion] = []
    additions = _take_deletions(body, Place(identity), deletions)
    if deletions and additions == identity.header:
        additions = None
    return _Step(identity, tuple(deletions), additions)


def _take_deletions(value: Any, place: Place, found: list[Deletion]) -> Any:
    """The value without its directives. None if they were all that it held."""
    if isinstance(value, dict) and DIRECTIVE in value:
        found.append(Deletion(place))
        return None
    before = len(found)
    rest: Any = value
    if isinstance(value, dict):
        rest = {
            key: inner
            for key, item in value.items()
            if (inner := _take_deletions(item, place / key, found)) is not None or item is None
        }
    elif isinstance(value, list):
        rest = list(_kept_items(value, place, found))
    return None if len(found) > before and not rest else rest


def _kept_items(items: list[Any], place: Place, found: list[Deletion]) -> Iterator[Any]:
    for item in items:
        if isinstance(item, dict) and DIRECTIVE in item:
            found.append(Deletion(place, next(iter(item.items()))))
            continue
        nested: list[Deletion] = []
        _take_deletions(item, place, nested)
        if nested:
            raise ConfigError(
                f"{place}: Talos cannot delete inside an item of a list",
                "delete the item and add it again",
            )
        yield item


def apply_patches(
    config: Config, patches: Iterable[Patch], minor: int, *, partial: bool = False
) -> Config:
    """The patched config. A `partial` one may lack what a patch deletes."""
    draft = Draft(config)
    for patch in patches:
        try:
            _apply(draft, patch, minor, partial)
        except ConfigError as error:
            raise error.within(patch.source) from None
    return draft.finished()


def _apply(draft: Draft, patch: Patch, minor: int, partial: bool) -> None:
    added = Counter(step.identity for step in patch.steps if step.additions is not None)
    if minor < 14 and (twice := [identity for identity in added if added[identity] > 1]):
        raise ConfigError(f"{twice[0]} appears twice", "put each in a patch of its own")
    for step in patch.steps:
        for deletion in step.deletions:
            _delete(draft, deletion, partial)
        if step.additions is not None:
            draft.config[step.identity] = _Merger(draft, step.identity.kind, minor).merge(
                draft.config.get(step.identity, {}), step.additions, Shape.FIELDS, ""
            )
    # The rest was checked before, but a link's name may now be taken twice.
    links = (Identity(kind, name) for _, name in added for kind in sorted(schema.LINK_KINDS))
    touched = [*(link for link in links if link not in added), *added]
    check_documents(filter(draft.config.__contains__, touched), minor)


def check_documents(documents: Iterable[Identity], minor: int) -> None:
    """Refuses a document that Talos cannot take, since it would then load none of the config."""
    links: dict[str, str] = {}
    for kind, name in documents:
        if kind and kind not in schema.FIRST_MINOR:
            raise ConfigError(f"Talos 1.{minor} has no kind {kind}", "check its spelling")
        if schema.FIRST_MINOR.get(kind, 0) > minor:
            first = schema.FIRST_MINOR[kind]
            raise ConfigError(
                f"{kind} needs Talos 1.{first}, and this config is for 1.{minor}",
                "remove it, or use a newer Talos",
            )
        if kind in schema.LINK_KINDS and links.setdefault(name, kind) != kind:
            raise ConfigError(f"{links[name]} and {kind} both declare the link {name}", "keep one")


def _delete(draft: Draft, deletion: Deletion, partial: bool) -> None:
    place = deletion.place
    if place.document not in draft.config:
        return
    if not place.path:
        del draft.config[place.document]
    elif deletion.item is None:
        parent = Place(place.document, place.path[:-1])
        siblings = parent.read(draft.config)
        if isinstance(siblings, dict) and place.path[-1] in siblings:
            del draft.holder(place)[place.path[-1]]
        elif not partial and (siblings is None or _shape_at(parent) is not Shape.FIELDS):
            raise ConfigError(
                f"cannot delete {place}, which is not set", "remove that from the patch"
            )
    elif not _delete_item(draft, place, *deletion.item) and not partial:
        raise ConfigError(
            f"cannot delete from {place}: no item has that {deletion.item[0]}",
            "remove that from the patch",
        )


def _delete_item(draft: Draft, place: Place, key: str, wanted: str) -> bool:
    if not isinstance(items := place.read(draft.config), list):
        return False
    draft.write(place, items := draft.editable(items))
    if (position := draft.index(items).first(key, wanted)) is not None:
        draft.index(items).delete(position)
    return position is not None


def _shape_at(place: Place) -> Shape:
    shape = Shape.FIELDS
    for depth, key in enumerate(place.path):
        shape = schema.shape_of(key, shape, ".".join(place.path[:depth]), place.document.kind)
    return shape


@dataclass(frozen=True)
class _Merger:
    draft: Draft
    kind: str
    minor: int

    def merge(self, left: Any, right: Any, shape: Shape, path: str) -> Any:
        if (self.kind, path) in schema.REPLACED:
            return right
        if shape is Shape.ARGUMENTS and isinstance(right, dict):
            return self._arguments(left or {}, right, path)
        if left is None and not isinstance(right, dict | list):
            return right
        left = type(right)() if left is None else left
        self._check_types(left, right, shape, path)
        if isinstance(right, dict):
            return self._mappings(left, right, shape, path)
        if isinstance(right, list):
            return self._lists(left, right, path)
        return left if _is_zero(right, shape, path.rpartition(".")[2]) else right

    def _mappings(self, left: Json, right: Body, shape: Shape, path: str) -> Body:
        merged = self.draft.editable(left)
        for key, value in right.items():
            inner = schema.shape_of(key, shape, path, self.kind)
            merged[key] = self.merge(left.get(key), value, inner, f"{path}.{key}" if path else key)
        return merged

    def _arguments(self, left: Json, right: Body, path: str) -> Body:
        if self.minor >= 13:
            merged = self.draft.editable(left)
            merged.update(right)
            return merged
        for key, value in right.items():
            if isinstance(value, list):
                raise ConfigError(
                    f"{path}.{key}: a list of values needs Talos 1.13", "give one value"
                )
        return self._mappings(left, right, Shape.TEXT, path)

    def _lists(self, left: list[Any], right: list[Any], path: str) -> list[Any]:
        keys = schema.ITEM_KEYS.get((self.kind, path))
        merged = self.draft.editable(left)
        if keys is None:
            merged += right
            return merged
        index = self.draft.index(merged)
        for item in right:
            key = next((key for key in keys if isinstance(item, dict) and item.get(key)), None)
            if key is None or (position := index.first(key, item[key])) is None:
                merged.append(item)
                continue
            if (self.kind, path) in schema.ITEMS_REPLACED:
                merged[position] = item
            else:
                merged[position] = self._mappings(merged[position], item, Shape.FIELDS, path)
            index.note(position, item)
        return merged

    def _check_types(self, left: Any, right: Any, shape: Shape, path: str) -> None:
        if type(left) is type(right):
            return
        if right is None:
            raise ConfigError(f"{path}: null cannot unset a value", "use `$patch: delete`")
        if shape is Shape.FREE or isinstance(left, dict | list) or isinstance(right, dict | list):
            was, given = (_TYPE_NAMES.get(type(side), "a fraction") for side in (left, right))
            raise ConfigError(
                f"{path} is {was}, and Talos cannot merge {given} into it", f"give {was}"
            )


def _is_zero(value: Any, shape: Shape, field: str) -> bool:
    if isinstance(value, bool) or (shape is Shape.FIELDS and field in schema.OPTIONAL_NUMBERS):
        return False
    return not value or (
        shape is Shape.FIELDS and value == "0s" and bool(_DURATION_FIELD.search(field))
    )
