"""The one rule for cloning a golden, which disks and Talos pools both follow."""

from dataclasses import dataclass, replace

from nodesmith.api.cdi import STORAGE_CLASS, StorageClass
from nodesmith.api.conditions import cause_of
from nodesmith.api.disk import Disk
from nodesmith.api.factory import FactoryImage
from nodesmith.api.golden import GoldenImage, GoldenImageSpec
from nodesmith.api.kinds import GOLDEN_IMAGE, GROUP, IMAGE_CATALOG, Key, envelope
from nodesmith.api.reasons import Fault, Reason
from nodesmith.api.sharing import split_reference
from nodesmith.formats.quantity import to_bytes
from nodesmith.images.drift import differences, replacement_name
from nodesmith.images.entries import listed_spec
from nodesmith.images.volumes import Volume
from nodesmith.store.reader import Reader

# What a controller that calls `use_golden` lists among its inputs.
GOLDEN_INPUTS = (IMAGE_CATALOG, GOLDEN_IMAGE, STORAGE_CLASS)
# On a StorageClass: its driver can clone into it from the driver's other classes.
CLONES_ACROSS_CLASSES = f"{GROUP}/clones-across-classes"


@dataclass(frozen=True)
class CloneSource:
    """The volume that a golden serves. After a refused edit, that is not what its spec says."""

    namespace: str
    name: str
    claim: str
    talos: FactoryImage | None
    size: str | None
    storage_class: str | None
    changing: bool = False  # an edit is on its way, and may put another volume in its place
    failing_change: Fault | None = None  # why the volume that should replace it has not come


class ImageFailing(Fault):
    """Passes on a stalled golden's cause. Its message also gives the golden's reason."""

    def __init__(self, reference: str, golden: Key, cause: Fault) -> None:
        super().__init__(
            Reason.IMAGE_FAILING, cause.seen, cause.fix, subject=golden, server=cause.server
        )
        self._message = f"image {reference} is failing ({cause.reason}): {cause.message}"

    @property
    def message(self) -> str:
        return self._message


async def use_golden(
    reader: Reader,
    reference: str,
    namespace: str,
    *,
    storage: str | None = None,
    storage_class: str | None = None,
    predict: bool = False,
) -> CloneSource:
    """What an object in `namespace` may clone, or a Fault that names the image and the cause.

    With `predict`, for `render` and `plan`, an import still to come counts as finished.
    """
    holder, name = split_reference(reference, namespace)
    golden = await reader.get(GoldenImage, holder, name)
    spec = await listed_spec(reader, holder, name) or (golden and golden.spec)
    if not spec:
        raise Fault(
            Reason.IMAGE_MISSING,
            f"image {reference} does not exist",
            f"add it to an ImageCatalog in namespace {holder}, or correct the name, which is "
            "[NAMESPACE/]CATALOG.IMAGE",
        )
    if holder != namespace and not spec.shares_with(namespace):
        raise Fault(
            Reason.IMAGE_NOT_SHARED,
            f"image {reference} is not shared with namespace {namespace}",
            "add that to sharedWith in the image's catalog",
        )

    fault = _why_not_ready(reference, golden, spec)
    source = _served(golden, fault) if golden else None
    if predict and (fault is None or fault.waiting):
        source = _predicted(holder, name, golden, spec) or source
    known = golden.status.size if golden and golden.spec == spec else None
    _require_room(reference, source.size if source else known, storage)
    if source is None:
        raise fault or _importing(reference)
    if golden and golden.status.claim_name:
        await _require_clonable_class(reader, reference, source.storage_class, storage_class)
    return source


async def source_of(reader: Reader, disk: Disk, *, predict: bool = False) -> CloneSource | None:
    """What the disk clones, or None for a blank disk."""
    spec = disk.spec
    if spec.image is None:
        return None
    return await use_golden(
        reader,
        spec.image,
        disk.namespace,
        storage=spec.storage,
        storage_class=spec.storage_class,
        predict=predict,
    )


def _importing(reference: str) -> Fault:
    return Fault(Reason.IMAGE_IMPORTING, f"waiting for image {reference} to import", waiting=True)


def _why_not_ready(
    reference: str, golden: GoldenImage | None, spec: GoldenImageSpec
) -> Fault | None:
    if golden is None or golden.spec != spec:
        return _importing(reference)
    cause = cause_of(golden.to_json())
    if cause and not cause.waiting:
        return ImageFailing(reference, golden.key, cause)
    return _importing(reference) if cause else None


def _served(golden: GoldenImage, fault: Fault | None) -> CloneSource | None:
    status = golden.status
    if not golden.available or status.volume_name is None:
        return None
    changing = bool(fault and fault.waiting)
    is_failing = not changing and status.outdated and golden.spec.on_change == "Replace"
    return CloneSource(
        golden.namespace,
        golden.name,
        status.volume_name,
        status.talos,
        status.size,
        status.storage_class,
        changing,
        fault if is_failing else None,
    )


def _predicted(
    namespace: str, name: str, live: GoldenImage | None, spec: GoldenImageSpec
) -> CloneSource | None:
    """The volume that an import would leave, or None if the one being served would stay."""
    wanted = GoldenImage.parse({**envelope(GOLDEN_IMAGE, namespace, name), "spec": spec.to_json()})
    wanted = wanted.resolved_as(live.resolved if live else None)
    source = CloneSource(
        namespace, name, wanted.base_name, spec.talos, spec.storage, spec.storage_class
    )
    if live is None or not live.available:
        lost = live.status.volume_name if live and live.spec == spec else None
        return replace(source, claim=lost or source.claim)
    served = Volume(
        live.key,
        namespace,
        live.status.volume_name or name,
        live.origin,
        filled=True,
        storage_class=live.status.storage_class,
        digests=(live.status.digest,) if live.status.digest else (),
    )
    if spec.on_change == "Refuse" or not (live.status.transfer or differences(wanted, served)):
        return None
    renamed = wanted.base_name != live.base_name
    return source if renamed else replace(source, claim=replacement_name(wanted))


def _require_room(reference: str, size: str | None, storage: str | None) -> None:
    if size and storage and to_bytes(storage) < to_bytes(size):
        raise Fault(
            Reason.VOLUME_TOO_SMALL,
            f"a disk of {storage} cannot hold image {reference}, which takes {size}",
            f"make it {size} or more",
        )


async def _require_clonable_class(
    reader: Reader, reference: str, have: str | None, wanted: str | None
) -> None:
    """Refuses a clone between two classes of one driver, which CDI may wait on for ever."""
    if not have or not wanted or have == wanted:
        return
    source, target = [await reader.get(StorageClass, "", name) for name in (have, wanted)]
    if target and target.metadata.annotations.get(CLONES_ACROSS_CLASSES) == "true":
        return
    if source and target and source.provisioner != target.provisioner:
        return
    if source and target:
        seen = f"both use the driver {source.provisioner}, and a clone between them can hang"
        also = f', or annotate {wanted} with {CLONES_ACROSS_CLASSES}="true" if the driver can do it'
    else:
        seen, also = f"StorageClass {have if target else wanted} does not exist", ""
    raise Fault(
        Reason.STORAGE_CLASS_MISMATCH,
        f"image {reference} is on class {have} and the disk asks for {wanted}: {seen}",
        f"set storageClass to {have}{also}",
    )
