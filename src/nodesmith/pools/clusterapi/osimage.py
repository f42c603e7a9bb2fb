"""Where a pool's machines get their system disk: a golden's claim, or an Image Factory."""

from dataclasses import dataclass, field

from pydantic import Field, ValidationError

from nodesmith.api.base import Model
from nodesmith.api.cdi import CA_KEY, DataVolume
from nodesmith.api.clusterapi import DEPLOYMENT_LABEL, KubevirtMachine, MachineDeployment, claims_of
from nodesmith.api.factory import FactoryImage, TalosImage
from nodesmith.api.golden import GoldenImage
from nodesmith.api.kinds import CONFIG_MAP, GROUP, Json
from nodesmith.api.reasons import Fault, Reason
from nodesmith.api.sharing import split_reference
from nodesmith.api.talos import BuiltinImage, ImportedImage
from nodesmith.formats.digest import canonical_json
from nodesmith.formats.redact import redact_url
from nodesmith.images.entries import listed_entry, listed_spec
from nodesmith.images.use import CloneSource, use_golden
from nodesmith.pools.clusterapi.deployment import ClusterApiPool
from nodesmith.pools.clusterapi.layout import DiskLayout
from nodesmith.store.reader import Reader
from nodesmith.trust.bundles import resolve_bundle

# On the MachineDeployment: what the pool needs of its golden, should that go away.
_GOLDEN = f"{GROUP}/golden"
# The KubeVirt provider hands over the config on a config drive, which only this build reads.
_PLATFORM = "openstack"


@dataclass(frozen=True)
class OsDisk:
    source: Json  # of a DataVolume
    talos_version: str
    installer: str | None
    storage_class: str | None
    trust: Json | None = None  # the ConfigMap that `source` names
    annotations: dict[str, str] = field(default_factory=dict)
    changing: bool = False  # the golden is being replaced
    golden_size: str | None = None
    arch: str = "amd64"
    layout: DiskLayout = field(default_factory=DiskLayout)


class _Golden(Model):
    namespace: str
    name: str
    claim: str
    talos: FactoryImage | None = None
    storage_class: str | None = None
    layout: DiskLayout | None = None  # where it is not the default
    size: str | None = Field(default=None, exclude=True)


def trust_name(pool: ClusterApiPool) -> str:
    """Names the CA's ConfigMap. The name is stable, so that a rotated CA rolls nothing."""
    return f"{pool.name}-factory-ca"


def golden_annotation(deployment: MachineDeployment) -> dict[str, str]:
    return {key: text for key, text in deployment.metadata.annotations.items() if key == _GOLDEN}


async def resolve_os_image(reader: Reader, pool: ClusterApiPool, *, predict: bool) -> OsDisk:
    image = pool.spec.os_image
    if image.builtin:
        return await _cloned(reader, pool, image.builtin, predict)
    assert image.factory
    return await _imported(reader, pool, image.factory)


async def _imported(reader: Reader, pool: ClusterApiPool, wanted: ImportedImage) -> OsDisk:
    image = wanted.at(wanted.image_factory_url)
    _require_platform(image)
    if redact_url(image.factory) != image.factory:
        raise _invalid(
            "every reader of the template would see the login in imageFactoryURL",
            "use a catalog with `credentials`, and osImage.builtin",
        )
    http, trust = {"url": image.disk_url}, None
    if wanted.trust_bundle:
        bundle = await resolve_bundle(reader, pool.namespace, wanted.trust_bundle)
        http["certConfigMap"] = trust_name(pool)
        trust = pool.head(CONFIG_MAP, trust_name(pool)) | {"data": {CA_KEY: bundle.pem}}
    return OsDisk(
        {"http": http},
        image.version,
        _installer(pool, image),
        pool.spec.machine.storage_class,
        trust,
        arch=image.arch,
        layout=DiskLayout.of(wanted),
    )


async def _cloned(
    reader: Reader, pool: ClusterApiPool, wanted: BuiltinImage, predict: bool
) -> OsDisk:
    try:
        golden, changing = await _usable(reader, pool, wanted.image, predict)
    except Fault as fault:
        gone = fault.reason in (Reason.IMAGE_MISSING, Reason.IMAGE_FAILING)
        if not gone or not (earlier := await _already_cloned(reader, pool, wanted.image)):
            raise
        golden, changing = earlier, False
    version, installer = _identify(pool, wanted, golden.talos)
    return OsDisk(
        # The claim and not its DataSource, so that a replaced golden renames the template.
        {"pvc": {"namespace": golden.namespace, "name": golden.claim}},
        version,
        installer,
        pool.spec.machine.storage_class or golden.storage_class,
        annotations={_GOLDEN: canonical_json(golden.to_json())},
        changing=changing,
        golden_size=golden.size,
        arch=golden.talos.arch if golden.talos else "amd64",
        layout=golden.layout or DiskLayout(),
    )


async def _usable(
    reader: Reader, pool: ClusterApiPool, reference: str, predict: bool
) -> tuple[_Golden, bool]:
    machine = pool.spec.machine
    source = await use_golden(
        reader,
        reference,
        pool.namespace,
        storage=machine.disk,
        storage_class=machine.storage_class,
        predict=predict,
    )
    # A class that only the cluster chose stays out of the template, as it must when offline.
    live = await reader.get(GoldenImage, source.namespace, source.name)
    declared = await listed_spec(reader, source.namespace, source.name) or (live and live.spec)
    golden = _Golden(
        namespace=source.namespace,
        name=source.name,
        claim=source.claim,
        talos=source.talos,
        storage_class=source.storage_class if declared and declared.storage_class else None,
        layout=await _layout(reader, pool, source),
        size=source.size,
    )
    return golden, source.changing


async def _layout(reader: Reader, pool: ClusterApiPool, source: CloneSource) -> DiskLayout | None:
    """Reads the catalog's schematic, or what the deployment noted of one that has left it."""
    if source.talos is None:
        return None
    listed = await listed_entry(reader, source.namespace, source.name)
    image = listed[1].talos if listed else None
    if image and image.id == source.talos.schematic_id:
        return layout if (layout := DiskLayout.of(image)).canonical() else None
    noted = await _noted_golden(reader, pool)
    return noted.layout if noted and noted.talos == source.talos else None


async def _noted_golden(reader: Reader, pool: ClusterApiPool) -> _Golden | None:
    deployment = await reader.get(MachineDeployment, pool.namespace, pool.name)
    try:
        return _Golden.model_validate_json(
            deployment.metadata.annotations.get(_GOLDEN, "") if deployment else ""
        )
    except ValidationError:
        return None


async def _already_cloned(reader: Reader, pool: ClusterApiPool, reference: str) -> _Golden | None:
    golden = await _noted_golden(reader, pool)
    if not golden or (golden.namespace, golden.name) != split_reference(reference, pool.namespace):
        return None
    claim, labels = (golden.namespace, golden.claim), {DEPLOYMENT_LABEL: pool.name}
    for vm in await reader.list(KubevirtMachine, pool.namespace, labels):
        if vm.ready and claim in claims_of(vm.content, vm.namespace):
            return golden
    for volume in await reader.list(DataVolume, pool.namespace, labels):
        if volume.finished and volume.cloned_claim == claim:
            return golden
    return None


def _identify(
    pool: ClusterApiPool, wanted: BuiltinImage, known: FactoryImage | None
) -> tuple[str, str | None]:
    """The Talos version, and the installer where the schematic is known."""
    if known is None:
        if wanted.version is None:
            raise _invalid(f"image {wanted.image} comes from a URL", "add its Talos `version`")
        stated = TalosImage(version=wanted.version, schematic_id=wanted.schematic_id).at(None)
        told = wanted.schematic_id or pool.spec.os_image.installer_repository
        return wanted.version, _installer(pool, stated) if told else None
    _require_platform(known)
    for name, stated_value, value in (
        ("version", wanted.version, known.version),
        ("schematicID", wanted.schematic_id, known.schematic_id),
    ):
        if stated_value not in (None, value):
            raise _invalid(
                f"image {wanted.image} has the {name} {value}",
                f"remove `{name}` from spec.talos.osImage.builtin",
            )
    return known.version, _installer(pool, known)


def _installer(pool: ClusterApiPool, image: FactoryImage) -> str:
    repository = pool.spec.os_image.installer_repository
    return f"{repository}/{image.schematic_id}:{image.version}" if repository else image.installer


def _require_platform(image: FactoryImage) -> None:
    if image.platform != _PLATFORM:
        raise _invalid(
            f"a {image.platform} image would never find its config", f"use platform {_PLATFORM}"
        )


def _invalid(seen: str, fix: str) -> Fault:
    return Fault(Reason.INVALID_CONFIG, f"spec.talos.osImage: {seen}", fix)
