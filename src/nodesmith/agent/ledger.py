"""What the agent remembers, kept under the root that it describes."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, TypeVar

from pydantic import Field

from nodesmith.agent.root import Root, parents
from nodesmith.api.agents import HOST_STATE
from nodesmith.api.base import Observed
from nodesmith.api.reasons import Fault, Reason
from nodesmith.config.linux.cloud_init import FIRST_BOOT, MANIFEST, ORIGINALS
from nodesmith.config.linux.plan import ON_UNITS, Action, Entry, PlannedFile, PlannedLink
from nodesmith.config.linux.syntax import Syntax

VERSION = 1
LEDGER = f"{HOST_STATE}/ledger.json"
JOURNAL = f"{HOST_STATE}/journal.json"
_LOCK = f"{HOST_STATE}/lock"
_CONTENTS = f"{HOST_STATE}/contents"


class Snapshot(Observed):
    """A file by its hash, or a link."""

    sha256: Annotated[str, Field(pattern="^[0-9a-f]{64}$")] | None = None
    mode: int = 0
    owner: tuple[int, int] | None = None
    target: str | None = None

    @classmethod
    def of(cls, entry: Entry | None) -> "Snapshot | None":
        if isinstance(entry, PlannedFile):
            digest = hashlib.sha256(entry.content).hexdigest()
            return cls(sha256=digest, mode=entry.mode, owner=entry.owner)
        return cls(target=entry.target) if entry else None


class ManagedFile(Observed):
    written: Snapshot | None = None
    original: Snapshot | None = None  # None: there was nothing at this path
    syntax: Syntax | None = None
    actions: tuple[Action, ...] = ()


class ManagedSetting(Observed):
    wanted: str
    observed: str  # as the host spelt it back
    original: str


class FailedAttempt(Observed):
    attempt: str  # identifies what was tried
    times: int
    retry_at: float
    reason: Reason
    message: str
    # The message in its parts. Release 0.1.0 did not store them.
    seen: str | None = None
    fix: str = ""


class Ledger(Observed):
    version: int = VERSION
    serial: int = 0  # counts commits
    revision: str | None = None
    files: dict[str, ManagedFile] = {}
    directories: list[str] = []  # those that we made
    sysctls: dict[str, ManagedSetting] = {}
    units: dict[str, ManagedSetting] = {}
    modules: dict[str, ManagedSetting] = {}
    reboot_from: str | None = None  # the boot id that must pass before the revision counts
    failure: FailedAttempt | None = None
    command_lines: dict[str, list[str]] = {}
    corrections: list[str] = []  # those that the host has got, or did not need
    loaded: list[str] = []  # marks of the processes known to have read what we delivered


class Journal(Observed):
    """How to undo the transaction under way. It counts until the ledger's serial moves on."""

    version: int = VERSION
    serial: int
    attempt: str
    files: dict[str, Snapshot | None]
    directories: list[str]
    sysctls: dict[str, str] = {}
    units: dict[str, str] = {}
    modules: dict[str, str] = {}
    actions: tuple[Action, ...] = ()
    acting: bool = False  # every file is in place, so programs may have read them

    @property
    def disturbs(self) -> bool:
        touches_units = any(action.verb in ON_UNITS for action in self.actions)
        return bool(self.units) or (self.acting and touches_units)


class FirstBoot(Observed):
    """The paths that cloud-init wrote."""

    files: dict[str, ManagedFile]


Record = TypeVar("Record", Ledger, Journal, FirstBoot)
_PATHS: dict[type, str] = {Ledger: LEDGER, Journal: JOURNAL, FirstBoot: MANIFEST}


class Records:
    """The ledger, the journal, and the file contents that they refer to."""

    def __init__(self, root: Root) -> None:
        self._root = root

    @contextmanager
    def locked(self) -> Iterator[None]:
        contents, exists = self._root.locate(_CONTENTS)
        for path in () if exists else reversed([contents, *parents(contents)]):
            # Originals and rolled-back files may hold secrets.
            self._root.make_directory(path, 0o700 if "/nodesmith" in path else 0o755)
        with self._root.locked(_LOCK):
            yield

    def save(self, record: Ledger | Journal) -> None:
        text = json.dumps(record.to_json(), indent=1, sort_keys=True) + "\n"
        self._root.write(_PATHS[type(record)], PlannedFile(text.encode(), 0o600))

    def update(self, ledger: Ledger, **fields: object) -> Ledger:
        """Save these fields, if that changes anything."""
        updated = ledger.model_copy(update=fields)
        if updated != ledger:
            self.save(updated)
        return updated

    def drop_journal(self, ledger: Ledger) -> None:
        self._root.remove(JOURNAL)
        self.remove_unused(ledger)

    def keep(self, entry: Entry | None) -> Snapshot | None:
        snapshot = Snapshot.of(entry)
        if snapshot and isinstance(entry, PlannedFile):
            path = f"{_CONTENTS}/{snapshot.sha256}"
            if self._root.content(path) != entry.content:
                self._root.write(path, PlannedFile(entry.content, 0o600))
        return snapshot

    def entry(self, snapshot: Snapshot | None) -> Entry | None:
        if snapshot is None:
            return None
        if snapshot.target is not None:
            return PlannedLink(snapshot.target)
        path = f"{_CONTENTS}/{snapshot.sha256}"
        content = self._root.content(path)
        if content is None or hashlib.sha256(content).hexdigest() != snapshot.sha256:
            raise _damaged(path)
        return PlannedFile(content, snapshot.mode, snapshot.owner)

    def remove_unused(self, ledger: Ledger) -> None:
        """Remove contents that `ledger` does not need. Call it only with no journal."""
        files = ledger.files.values()
        needed = [file.original for file in files] + [f.written for f in files if f.syntax]
        hashes = {snapshot.sha256 for snapshot in needed if snapshot}
        for name in self._root.names(_CONTENTS) or ():
            if name not in hashes:
                self._root.remove(f"{_CONTENTS}/{name}")

    def erase(self) -> None:
        self._root.remove(LEDGER)
        self.remove_unused(Ledger())
        self._root.remove(_LOCK)
        self._root.remove_directory(_CONTENTS)
        self._root.remove_directory(HOST_STATE)

    def read(self, model: type[Record]) -> Record | None:
        path = _PATHS[model]
        content = self._root.content(path)
        if content is None:
            return None
        try:
            stored = json.loads(content)
            if stored["version"] > VERSION:
                raise Fault(
                    Reason.APPLY_FAILED,
                    f"{path} has format {stored['version']}, from a newer nodesmith, and this one "
                    f"reads up to {VERSION} and changed nothing",
                    "upgrade nodesmith on this host",
                    of_setup=True,
                )
            return model.model_validate(stored)
        except (ValueError, KeyError, TypeError):
            raise _damaged(path) from None


def adopt_first_boot(root: Root) -> Ledger:
    """Makes the first ledger, in which cloud-init's files can later leave like any others."""
    records, files = Records(root), {}
    manifest = records.read(FirstBoot)
    if manifest is None:
        return Ledger()
    for path, managed in manifest.files.items():
        found, original = root.read(path), root.read(ORIGINALS + path)
        if found != original:
            snapshots = {"written": records.keep(found), "original": records.keep(original)}
            files[root.canonical(path)] = managed.model_copy(update=snapshots)
    # The first-boot script mirrors each directory that was there before.
    made = {d for path in manifest.files for d in parents(path) if not root.stat(ORIGINALS + d)}
    ledger = Ledger(files=files, directories=sorted(map(root.resolve, made)))
    records.save(ledger)
    _remove_tree(root, FIRST_BOOT)
    return ledger


def _remove_tree(root: Root, path: str) -> None:
    names = root.names(path) if root.resolve(path) == root.canonical(path) else None
    if names is None:
        root.remove(path)
        return
    for name in names:
        _remove_tree(root, f"{path}/{name}")
    root.remove_directory(path)


def _damaged(path: str) -> Fault:
    return Fault(
        Reason.APPLY_FAILED,
        f"{path} is missing or damaged",
        f"restore it from a backup, or remove {HOST_STATE} under the Host's spec.root to "
        "start again with the present files as the originals",
        of_setup=True,
    )
