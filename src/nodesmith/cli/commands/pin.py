import asyncio
import math
import sys
import threading
from collections import defaultdict
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

import click

from nodesmith.api.conditions import State
from nodesmith.api.kinds import Json
from nodesmith.api.reasons import Fault
from nodesmith.cli.options import file_options, output_option, target_options
from nodesmith.cli.output import bar, is_fancy, mark, note, show_data, show_wrapped
from nodesmith.cli.screen import live_region
from nodesmith.cli.signals import run_async
from nodesmith.cli.target import Target
from nodesmith.formats.duration import to_seconds
from nodesmith.formats.quantity import format_size
from nodesmith.formats.redact import redact
from nodesmith.threads import in_thread

if TYPE_CHECKING:
    from nodesmith.api.golden import GoldenImageSpec
    from nodesmith.images.importer.source import Source
    from nodesmith.manifests.pinning import CatalogEntry
    from nodesmith.store.reader import Reader

_AT_ONCE = 3


@click.command("pin")
@file_options()
@click.option("--refresh", is_flag=True, help="Also replace the checksums that are already there.")
@output_option
@target_options()
def command(
    files: tuple[str, ...], recursive: bool, refresh: bool, output: str | None, target: Target
) -> int:
    """Write the checksum of each image in an ImageCatalog into its manifest.

    Each image that has no checksum yet is downloaded once. Two kinds need no download: an image in
    a registry gets the digest that its tag has now, and an image with checksumURL gets the checksum
    from that list.

    The files keep their comments and layout. A CA or a login that is not in the files is read from
    the store, which is not changed.

    \b
    Example:
      nodesmith pin -f catalog.yaml
    """
    from nodesmith.manifests.pinning import find_entries, write_checksums
    from nodesmith.manifests.read import read_manifests
    from nodesmith.store.reader import LiveReader, Overlay

    for name, path in zip(files, map(Path, files), strict=True):
        if name == "-" or (path.exists() and not (path.is_file() or path.is_dir())):
            raise click.UsageError("pin edits manifests in place, so give it files, not a pipe.")
    manifests = read_manifests(files, namespace=target.namespace, recursive=recursive)
    entries = find_entries(manifests)
    wanted = [entry for entry in entries if refresh or not entry.checksum]

    async def download() -> dict["CatalogEntry", str | Fault]:
        async with target.open(may_be_empty=True) as store:
            with live_region(sys.stderr) if is_fancy(sys.stderr) else nullcontext() as draw:
                reader = Overlay(manifests.objects, LiveReader(store))
                return await _Downloads(reader, draw).of(wanted)

    found = run_async(download()) if wanted else {}
    unwritten = write_checksums(
        {e: r for e, r in found.items() if isinstance(r, str) and r != e.checksum}
    )
    items = [_item(entry, found.get(entry), unwritten.get(entry)) for entry in entries]
    if output:
        show_data({"items": items}, output)
    else:
        _show(items)
    return int(any(item["result"] == "failed" for item in items))


class _Downloads:
    """Fetches each source once, however many entries name it."""

    def __init__(self, reader: "Reader", draw: Callable[[list[str]], None] | None) -> None:
        self._reader = reader
        self._draw = draw
        self._tasks: dict[Source, asyncio.Task[list[str]]] = {}
        # The entries by their URL and file. One download has to do for all of them.
        self._alike: dict[tuple[str | None, str | None], list[GoldenImageSpec]] = defaultdict(list)
        self._lines: dict[str, str] = {}
        self._slots = asyncio.Semaphore(_AT_ONCE)
        self._cancel = threading.Event()

    async def of(self, entries: list["CatalogEntry"]) -> dict["CatalogEntry", str | Fault]:
        for spec in (entry.golden.spec for entry in entries):
            self._alike[spec.url, spec.file].append(spec)
        try:
            return dict(
                zip(entries, await asyncio.gather(*map(self._checksum, entries)), strict=True)
            )
        finally:
            self._cancel.set()

    async def _checksum(self, entry: "CatalogEntry") -> str | Fault:
        from nodesmith.images.access import resolve_access
        from nodesmith.images.lookup import ask

        try:
            golden = entry.unpinned()
            access = await resolve_access(self._reader, golden)
            if golden.spec.is_indirect:
                async with self._slots:
                    return (await in_thread(ask, golden, access)).digest
            source = access.source(golden)
            if source not in self._tasks:
                self._tasks[source] = asyncio.create_task(self._download(entry, source))
            found = await self._tasks[source]
            # The same bytes keep their checksum. On a cluster, any other would be a new image.
            return entry.checksum if entry.checksum in found else found[0]
        except Fault as fault:
            return fault

    async def _download(self, entry: "CatalogEntry", source: "Source") -> list[str]:
        from nodesmith.images.importer.importing import ImageFetch
        from nodesmith.images.importer.job import Job

        name, loop = entry.key.name, asyncio.get_running_loop()

        def report(done: int, total: int | None) -> None:
            loop.call_soon_threadsafe(self._advance, name, done, total)

        spec, job = entry.golden.spec, Job(report, self._cancel)
        alike = self._alike[spec.url, spec.file]
        limit = max((each.size_limit for each in alike), key=lambda size: size or math.inf)
        algorithms = [each.checksum.partition(":")[0] for each in alike if each.checksum]
        fetch = ImageFetch(source, None, limit, to_seconds(spec.stall_timeout), job)
        async with self._slots:
            if self._draw is None:
                note(f"Downloading {name}")
            try:
                return await in_thread(fetch.checksums, algorithms, cancel=self._cancel)
            finally:
                self._lines.pop(name, None)

    def _advance(self, name: str, done: int, total: int | None) -> None:
        if self._draw:
            self._lines[name] = f"{name}  {bar(100 * done / total) if total else format_size(done)}"
            self._draw(list(self._lines.values()))


def _item(entry: "CatalogEntry", found: str | Fault | None, unwritten: str | None) -> Json:
    item = {"namespace": entry.key.namespace, "name": entry.key.name, "file": entry.file.name}
    before = entry.checksum
    if isinstance(found, Fault):
        message = redact(found.message)
        return {**item, "result": "failed", "reason": found.reason, "message": message}
    if unwritten:
        message = f"{unwritten}; its checksum is {found}"
        return {**item, "result": "failed", "checksum": found, "message": message}
    result = "kept" if found in (None, before) else "replaced" if before else "pinned"
    return {**item, "result": result, "checksum": found or before}


def _show(items: list[Json]) -> None:
    for item in items:
        failed = item["result"] == "failed"
        text = item["message"] if failed else f"{item['result']} {item['checksum']}"
        lead = f"{mark(State.STALLED if failed else State.READY)} "
        show_wrapped(f"{item['name']}: {text}", first=lead)
    if not items:
        note("These files hold no catalog image to pin.")
