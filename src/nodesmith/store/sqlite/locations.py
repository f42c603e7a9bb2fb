"""Where a local store has been, so that a project is known again after a move or a copy."""

import os
from contextlib import suppress
from pathlib import Path

from nodesmith.api.hints import hint
from nodesmith.api.reasons import Fault, Reason
from nodesmith.store.sqlite.database import FILE_NAME

_FILE_NAME = "locations"  # one directory on each line


def remember_location(state: Path) -> None:
    """Notes the directory that holds the state directory, which is taken for the project's."""
    here = state.resolve().parent
    if here not in _locations(state):
        # If the directory cannot be written, the store's own write says so.
        with suppress(OSError), (state / _FILE_NAME).open("ab") as file:
            file.write(bytes(here) + b"\n")


def former_paths(state: Path, path: Path) -> list[Path]:
    """What an absolute path was called, where that name is gone or belongs to another store."""
    relative = os.path.relpath(path, state.resolve().parent)
    earlier = {place: Path(os.path.normpath(place / relative)) for place in _locations(state)}
    return [
        old
        for project, old in earlier.items()
        if old != path and (not os.path.lexists(old) or _has_original(project, state))
    ]


def has_relocated(state: Path) -> bool:
    return bool({*_locations(state)} - {state.resolve().parent})


def left_root(state: Path, root: str) -> Fault | None:
    """The fault of a Host whose root stayed behind when the store was moved or copied."""
    directory = os.path.realpath(root)
    if directory == "/" or not (project := _former_project(state, Path(directory))):
        return None
    seen = f"its root is in {project}, and the store has moved or been copied from there"
    instead = "remove the store there" if project.exists() else "create that directory"
    fix = f"apply its manifest again from where it is now, or {instead}"
    return Fault(Reason.OWNED_ELSEWHERE, seen, fix)


def left_volume(state: Path, file: Path) -> Fault | None:
    """The fault of a status that still names a golden's or a disk's file in the former store."""
    for directory in file.parents:
        with suppress(OSError):
            if directory.samefile(state):
                return None
    seen = f"its status is about {file}, and the store has moved or been copied from there"
    return Fault(Reason.NOT_RECONCILED, seen, hint("run {}", "nodesmith", "wait"))


def _former_project(state: Path, path: Path) -> Path | None:
    """The directory that the store was moved or copied from, if an absolute path belongs to it."""
    around = filter(path.is_relative_to, [state.resolve().parent, *_locations(state)])
    project = max(around, key=lambda place: len(place.parts), default=None)
    is_left = project and (not os.path.lexists(project) or _has_original(project, state))
    return project if is_left else None


def _has_original(project: Path, state: Path) -> bool:
    """Whether a former directory still has the store of which this one is a copy."""
    try:
        return not (project / state.resolve().name / FILE_NAME).samefile(state / FILE_NAME)
    except OSError:
        return False


def _locations(state: Path) -> list[Path]:
    try:
        lines = (state / _FILE_NAME).read_bytes().splitlines()
    except OSError:  # without it, a move only looks like an edit
        return []
    return [Path(os.fsdecode(line)) for line in lines if line.startswith(b"/")]
