"""What one watch has seen of a kind, and the events that bring it up to date."""

from nodesmith.api.kinds import Json
from nodesmith.store.protocol import Changed, Event, Removed, Selection
from nodesmith.store.sqlite.objects import ObjectRows, Tally
from nodesmith.store.table import Name, name_of


class KnownRows:
    def __init__(self, selection: Selection) -> None:
        self.tally: Tally = 0, 0
        self._selection = selection
        self._objects: dict[Name, Json] = {}  # all of the kind, selected or not
        self._newest = 0

    def selected(self) -> list[Json]:
        return [obj for obj in self._objects.values() if self._selection.matches(obj)]

    def catch_up(self, rows: ObjectRows) -> list[Event] | None:
        """Returns what has changed, or None if the database has gone back to an older copy."""
        kind, matches, known = self._selection.kind, self._selection.matches, self._objects
        changed, tally = rows.since(kind, self._newest), rows.tally(kind)
        events: list[Event] = []
        if tally != self._tally_with(changed):  # only then is every row looked at
            present = rows.revisions(kind)
            older = ((name, at) for name, at in present.items() if at <= self._newest)
            if any(_revision(known.get(name)) != at for name, at in older):
                return None
            gone = [known.pop(name) for name in known.keys() - present]
            events += [Removed(obj) for obj in gone if matches(obj)]
            self._newest = max(map(_revision, known.values()), default=0)
        for obj in changed:
            old, known[name_of(obj)] = known.get(name_of(obj)), obj
            if matches(obj):
                events.append(Changed(obj))
            elif old and matches(old):
                events.append(Removed(old))
        self.tally, self._newest = tally, max([self._newest, *map(_revision, changed)])
        return events

    def _tally_with(self, changed: list[Json]) -> Tally:
        count, total = self.tally
        for obj in changed:
            old = self._objects.get(name_of(obj))
            count, total = count + (old is None), total + _revision(obj) - _revision(old)
        return count, total


def _revision(obj: Json | None) -> int:
    return int(obj["metadata"]["resourceVersion"]) if obj else 0
