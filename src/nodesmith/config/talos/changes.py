"""Where two Talos configs differ. An empty mapping counts as absent, and a list as one value."""

from collections.abc import Iterable, Iterator
from typing import Any

from nodesmith.config.talos.documents import Config, Place
from nodesmith.config.talos.draft import Draft
from nodesmith.formats.digest import short_digest


def changed_places(old: Config, new: Config) -> list[Place]:
    """Lists each value that differs. A document that comes or goes is one place."""
    if old == new:
        return []
    whole = [Place(name) for name in old.keys() ^ new.keys() if name.kind]
    before, after = _values(old), _values(new)
    return sorted(
        whole
        + [
            place
            for place in before.keys() | after.keys()
            if before.get(place) != after.get(place) and Place(place.document) not in whole
        ]
    )


def config_digest(config: Config) -> str:
    """Is the same for two configs exactly when no place differs."""
    return short_digest(sorted(_values(config).items(), key=lambda item: item[0]))


def change_digests(old: Config, new: Config) -> dict[str, Place]:
    """Each place that differs, under a digest that knows its new value again."""
    return {short_digest([place, place.read(new)]): place for place in changed_places(old, new)}


def with_values_from(config: Config, source: Config, places: Iterable[Place]) -> Config:
    """Returns the config with the source's values at these places."""
    draft = Draft(config)
    # Removals go first, as a mapping may give way to a value in the same place.
    for place in sorted(places, key=lambda place: place.read(source) is not None):
        value = place.read(source)
        if place.path:
            draft.write(place, value)
        elif value is None:
            draft.config.pop(place.document, None)
        else:
            draft.config[place.document] = value
    return draft.finished()


def _values(config: Config) -> dict[Place, Any]:
    return dict(pair for name, body in config.items() for pair in _leaves(body, Place(name)))


def _leaves(value: Any, place: Place) -> Iterator[tuple[Place, Any]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(item, place / key)
    elif value is not None:
        yield place, value
