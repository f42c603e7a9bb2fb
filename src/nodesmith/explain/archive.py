"""The archive that `gather` writes, and a read-only store over it."""

import asyncio
import builtins
import io
import json
import tarfile
from collections import defaultdict
from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import NoReturn

from nodesmith.api.conditions import cause_json, full_name
from nodesmith.api.kinds import DEFAULT_NAMESPACE, SECRET, Json, Key, Kind
from nodesmith.api.reasons import Fault
from nodesmith.formats.duration import format_time
from nodesmith.store.protocol import Event, Forbidden, Listed, Rejected, Selection, Unavailable
from nodesmith.store.table import name_of

FORMAT = 1
_ROOT = "nodesmith-gather"
INDEX = f"{_ROOT}/index.json"


@dataclass
class Gathered:
    """What an archive holds. All of it is already redacted."""

    target: str
    moment: float
    namespace: str | None = None  # the only one that was asked for
    home: str = DEFAULT_NAMESPACE  # of the context that it was gathered with
    last_renewed: float | None = None  # set if no controller was running
    versions: dict[str, str] = field(default_factory=dict)
    served: dict[Kind, str] = field(default_factory=dict)
    objects: dict[Key, Json] = field(default_factory=dict)
    refused: set[tuple[Kind, str | None]] = field(default_factory=set)
    evidence: Json = field(default_factory=dict)  # who vouched for it, as `status` gives that
    failed: dict[tuple[Kind, str | None], str] = field(default_factory=dict)  # the server's errors
    outdated: dict[Key, Fault] = field(default_factory=dict)  # in place of these objects' statuses
    texts: dict[str, str] = field(default_factory=dict)  # by path in the archive


def _label(kind: Kind) -> str:
    return f"{kind.name}.{kind.group or 'core'}"


def pack(gathered: Gathered) -> bytes:
    by_kind: dict[Kind, list[Json]] = {}
    for key in sorted(gathered.objects):
        by_kind.setdefault(key.kind, []).append(gathered.objects[key])
    index = {
        "format": FORMAT,
        "target": gathered.target,
        "gatheredAt": format_time(gathered.moment),
        "namespace": gathered.namespace,
        "contextNamespace": gathered.home,
        "evidenceFrom": gathered.last_renewed and format_time(gathered.last_renewed),
        "evidence": gathered.evidence,
        "versions": gathered.versions,
        "served": {_label(kind): version for kind, version in gathered.served.items()},
        "notAllowed": sorted([_label(kind), scope or ""] for kind, scope in gathered.refused),
        "failed": [
            [_label(kind), scope or "", seen] for (kind, scope), seen in gathered.failed.items()
        ],
        "outdated": {
            full_name(key): cause_json(fault, key) | {"waiting": fault.waiting}
            for key, fault in gathered.outdated.items()
        },
    }
    files = {"index.json": json.dumps(index, indent=2), **gathered.texts}
    for kind, objects in by_kind.items():
        listing = {"apiVersion": "v1", "kind": "List", "items": objects}
        files[f"objects/{_label(kind)}.json"] = json.dumps(listing, indent=1)
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=6) as archive:
        for name, text in files.items():
            data = f"{text}\n".encode(errors="replace")
            member = tarfile.TarInfo(f"{_ROOT}/{name}")
            member.size, member.mtime, member.mode = len(data), int(gathered.moment), 0o600
            archive.addfile(member, io.BytesIO(data))
    return packed.getvalue()


class ArchiveStore:
    """Refuses the reads that failed for `gather`, so that answers say the same offline."""

    def __init__(self, gathered: Gathered) -> None:
        self.description = f"an archive of {gathered.target}"
        self.gathered = gathered
        self._by_scope: dict[tuple[Kind, str | None], list[Json]] = defaultdict(list)
        for key, obj in gathered.objects.items():
            for scope in (None, key.namespace):
                self._by_scope[key.kind, scope].append(obj)

    async def served_version(self, kind: Kind) -> str | None:
        return self.gathered.served.get(kind) if kind.group else kind.versions[0]

    async def get(self, key: Key) -> Json | None:
        if key not in self.gathered.objects:
            self._check(key.kind, key.namespace)
        return self.gathered.objects.get(key)

    async def list(self, selection: Selection) -> builtins.list[Json]:
        self._check(selection.kind, selection.namespace)
        found = self._by_scope[selection.kind, selection.namespace]
        return sorted(filter(selection.matches, found), key=name_of)

    async def watch(self, selection: Selection) -> AsyncGenerator[Event]:
        yield Listed(await self.list(selection), await self.served_version(selection.kind))
        await asyncio.Event().wait()

    async def was_applied(self, live: Json, path: Sequence[str]) -> bool:
        """An archive does not keep who set a field."""
        return True

    async def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise Rejected("an archive cannot be changed")

    apply = apply_all = patch = write_status = delete = _refuse

    def _check(self, kind: Kind, namespace: str | None) -> None:
        if kind == SECRET:
            raise Forbidden("an archive holds no Secrets", "look where it was gathered")
        if (kind, namespace or None) in self.gathered.refused:
            raise Forbidden(f"whoever gathered this was not allowed to read {kind.name} objects")
        if seen := self.gathered.failed.get((kind, namespace or None)):
            raise Unavailable(seen, code=HTTPStatus.INTERNAL_SERVER_ERROR)
