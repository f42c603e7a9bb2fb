"""Keeps a GoldenImage for each entry of a catalog, and sums up their health."""

from nodesmith.api.catalog import ImageCatalog, ImageCatalogStatus, ImageSummary
from nodesmith.api.conditions import cause_of, health
from nodesmith.api.deletion import Deleted
from nodesmith.api.kinds import CATALOG_LABEL, GOLDEN_IMAGE, Json, Key
from nodesmith.api.reasons import Fault, Reason
from nodesmith.formats.terminal import some
from nodesmith.images.entries import OWN_SHARING, golden_object
from nodesmith.runtime.controller import FinalizingController, Pass
from nodesmith.runtime.outcome import Outcome, ready, waiting

_NAMES_SHOWN = 5


class CatalogController(FinalizingController[ImageCatalog]):
    subject = ImageCatalog
    outputs = (GOLDEN_IMAGE,)

    async def reconcile(self, subject: ImageCatalog, run: Pass) -> Outcome | None:
        await run.set_finalizer(subject, present=subject.spec.deletion_policy == "Delete")

        listed = [await run.apply(golden_object(subject, entry)) for entry in subject.spec.images]
        keys = set(map(Key.of, listed))
        retired = [golden for golden in await _goldens(subject, run) if Key.of(golden) not in keys]
        for golden in retired:
            await _pass_on_policies(subject, golden, run)
        return _summary(listed, len(retired))

    async def finalize(self, subject: Deleted, run: Pass) -> Outcome | None:
        held: list[Json] = []
        for golden in await _goldens(subject, run):
            await _pass_on_policies(subject, golden, run)
            if not await run.delete(Key.of(golden)):
                held.append(golden)
        if not held:
            await run.set_finalizer(subject, present=False)
            return None
        deleting = [golden for golden in held if "deletionTimestamp" in golden["metadata"]]
        for cause in _causes(deleting).values():
            if not cause.waiting:
                return Outcome.of(cause)
        return waiting(Reason.DELETING, f"deleting the volumes of {len(held)} images")


async def _goldens(catalog: ImageCatalog | Deleted, run: Pass) -> list[Json]:
    return await run.list_raw(GOLDEN_IMAGE, catalog.namespace, {CATALOG_LABEL: catalog.name})


async def _pass_on_policies(catalog: ImageCatalog | Deleted, golden: Json, run: Pass) -> None:
    """Gives a golden that has no entry the catalog's present sharing and deletion policy."""
    spec: Json = {"deletionPolicy": catalog.spec.deletion_policy}
    if OWN_SHARING not in (golden["metadata"].get("annotations") or {}):
        spec["sharedWith"] = catalog.spec.shared_with or []
    await run.patch(Key.of(golden), {"spec": spec})


def _causes(goldens: list[Json]) -> dict[str, Fault]:
    """The fault of each golden that is not Ready, by name, with that golden as its subject."""
    causes = {Key.of(golden): cause_of(golden) for golden in goldens}
    return {key.name: cause.about(key) for key, cause in causes.items() if cause}


def _summary(listed: list[Json], retired: int) -> Outcome:
    causes, images = _causes(listed), []
    for golden in listed:
        name = Key.of(golden).name
        images.append(
            ImageSummary(name=name, ready=name not in causes, reason=health(golden).reason)
        )
    done = len(listed) - len(causes)
    status = ImageCatalogStatus(images=images, ready_images=f"{done}/{len(listed)}")
    count = f"{done} of {len(listed)} images ready"
    if failing := [name for name, cause in causes.items() if not cause.waiting]:
        also = f" (also stalled: {some(failing[1:], _NAMES_SHOWN)})" if failing[1:] else ""
        return Outcome.of(causes[failing[0]], status, context=count + also)
    if causes:
        busy = some(list(causes), _NAMES_SHOWN)
        return waiting(Reason.IMPORTING, f"{count}, waiting for {busy}", status)
    unlisted = (
        f", and {retired} no longer listed, which the prune command removes once unused"
        if retired
        else ""
    )
    return ready(Reason.IMPORTED, count + unlisted, status)
