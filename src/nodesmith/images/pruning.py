"""Finds goldens that no catalog lists and volumes that were replaced, once nothing uses them."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from nodesmith.api.conditions import State, health
from nodesmith.api.golden import GoldenImage
from nodesmith.api.kinds import FINALIZER, GOLDEN_IMAGE, Key
from nodesmith.api.reasons import Fault
from nodesmith.images.backend import Backend
from nodesmith.images.entries import is_listed, listed_spec
from nodesmith.images.users import users_of, users_of_volume
from nodesmith.images.volumes import Volume
from nodesmith.runtime.controller import MANAGER
from nodesmith.store.protocol import NotFound, Store
from nodesmith.store.reader import Reader


@dataclass(frozen=True)
class Unused:
    golden: Key
    volumes: tuple[Volume, ...]
    why: str
    judged: GoldenImage | None  # the object as it was then, if there was one
    retired: bool = False  # that object goes with the volumes

    def __str__(self) -> str:
        if self.retired:
            return f"{self.golden} ({self.why})"
        names = ", ".join(volume.name for volume in self.volumes)
        return f"volume {names} of {self.golden} ({self.why})"


async def find_unused(
    reader: Reader, backend: Backend, namespace: str | None, skipped: dict[Key, Fault] | None = None
) -> list[Unused]:
    """Lists what prune may remove: only volumes that nodesmith made, and never a Disk's.

    A golden that cannot be judged goes into `skipped` with its fault. Without that, it is raised.
    """

    @contextmanager
    def judging(key: Key) -> Iterator[None]:
        try:
            yield
        except Fault as fault:
            if skipped is None:
                raise
            skipped[key] = fault

    # Volumes are read before goldens, or one that is imported meanwhile would seem to be replaced.
    volumes: dict[Key, list[Volume]] = {}
    for key in sorted(await backend.goldens.owners(reader, namespace)):
        with judging(key):
            volumes[key] = await backend.goldens.owned(reader, key)
    keys = {*volumes, *map(Key.of, await reader.list_raw(GOLDEN_IMAGE, namespace))}
    unused: list[Unused] = []
    for key in sorted(keys.difference(skipped or ())):
        with judging(key):
            unused += await _unused_of(reader, key, volumes.get(key, []))
    return unused


async def _unused_of(reader: Reader, key: Key, own: list[Volume]) -> list[Unused]:
    golden = await reader.get(GoldenImage, key.namespace, key.name)
    names = {volume.name for volume in own}
    if golden and golden.status.volume_name:
        names.add(golden.status.volume_name)
    sharing = golden.spec.shared_with if golden else None
    if await is_listed(reader, key) or await users_of(reader, key, sharing, sorted(names)):
        return await _superseded(reader, golden, own) if golden else []
    return [Unused(key, tuple(own), "no catalog lists it", golden, retired=bool(golden))]


async def remove_unused(store: Store, backend: Backend, unused: Unused) -> bool:
    """Says whether it went. It stays if its golden was edited or made since it was judged."""
    async with backend.goldens.pruning(unused.golden.namespace):
        if await _has_changed(store, unused):
            return False
        # The golden goes before its volumes, or its controller would import them again.
        if unused.judged and unused.retired:
            await _delete(store, unused.judged)
        for volume in unused.volumes:
            await backend.goldens.remove(store, volume)
    return True


async def make_room(store: Store, backend: Backend, found: Iterable[Unused]) -> None:
    """Removes only the volumes, since a full store cannot even record that a golden is deleted."""
    for unused in found:
        with suppress(Fault):  # it is told when that golden's turn comes
            await remove_unused(store, backend, replace(unused, retired=False))


async def _has_changed(store: Store, unused: Unused) -> bool:
    live = await store.get(unused.golden)
    if live is None or unused.judged is None:
        return live is not None
    now, then = live["metadata"], unused.judged.metadata
    return (now["uid"], now["generation"]) != (then.uid, then.generation)


async def _delete(store: Store, golden: GoldenImage) -> None:
    held = await store.delete(golden.key, uid=golden.metadata.uid)
    # Its controller may not be running, and the volumes are removed here in any case.
    if held and FINALIZER in (finalizers := held["metadata"].get("finalizers", ())):
        rest = [name for name in finalizers if name != FINALIZER] or None
        with suppress(NotFound):
            await store.patch(golden.key, {"metadata": {"finalizers": rest}}, manager=MANAGER)


async def _superseded(reader: Reader, golden: GoldenImage, own: list[Volume]) -> list[Unused]:
    """The replaced volumes of a Ready golden. Until it is Ready, it may still end on any."""
    listed = await listed_spec(reader, golden.namespace, golden.name)
    if health(golden.to_json()).state is not State.READY or listed not in (None, golden.spec):
        return []
    current = golden.status.volume_name
    return [
        Unused(golden.key, (volume,), f"replaced by {current}", golden)
        for volume in own
        if volume.name != current
        and not await users_of_volume(reader, golden.key, golden.spec.shared_with, volume.name)
    ]
