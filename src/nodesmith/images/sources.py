"""One row for each place that an image can come from. Only this module tells them apart."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NoReturn

from nodesmith.api.catalog import ImageEntry
from nodesmith.api.golden import GoldenImage, GoldenImageSpec
from nodesmith.api.kinds import Json
from nodesmith.api.reasons import Fault, Reason
from nodesmith.formats.oci import ImageAddress
from nodesmith.images.importer.source import RegistryImage, Remote, Source, signed_link_advice

# Gives an address the golden's CA and login.
Connect = Callable[[str], Remote]


@dataclass(frozen=True)
class ImageSource:
    """A backend that cannot import the source raises a Fault from `local` or `cdi`."""

    field: str  # the field of a catalog's entry that chooses it
    identity: str | None  # the field of a golden, and of its record, that says which image it is
    local: Callable[[GoldenImage, Connect], Source]  # what the importer reads
    cdi: Callable[[GoldenImage, Json], Json]  # a DataVolume's source, given its CA, login and sum
    # The golden's fields that follow from this one and the catalog's factory, if it is not copied.
    expand: Callable[[Any, str | None], Json] | None = None
    remote: bool = False  # it is fetched from a server, with a CA and a login
    not_found_note: str = ""

    def address(self, spec: GoldenImageSpec) -> str | None:
        return getattr(spec, self.identity) if self.identity else None


def _factory_image(talos: Any, factory: str | None) -> Json:
    image = talos.at(factory)
    return {"talos": image, "url": image.disk_url}


def _download(golden: GoldenImage, connect: Connect) -> Remote:
    remote = connect(str(golden.spec.url))
    return replace(remote, login_fix=signed_link_advice(remote.url) + remote.login_fix)


def _cdi_http(golden: GoldenImage, options: Json) -> Json:
    return {"http": {"url": golden.spec.url, **options}}


def _to_pull(golden: GoldenImage) -> ImageAddress:
    """The image for its architecture, by digest, once that is known."""
    address = ImageAddress.parse(str(golden.spec.registry))
    return replace(address, digest=golden.resolved.manifest) if golden.resolved else address


def _pull(golden: GoldenImage, connect: Connect) -> RegistryImage:
    address = _to_pull(golden)
    server = connect(address.server)
    arch = None if golden.resolved else golden.spec.arch
    return RegistryImage(address, arch, server.ca_pem, server.credentials, server.trust_field)


def _cdi_registry(golden: GoldenImage, options: Json) -> Json:
    """CDI pulls only containerDisks, so it gets an artifact's disk as a plain download."""
    address, resolved = _to_pull(golden), golden.resolved
    if resolved and resolved.needs_token:
        raise Fault(
            Reason.INVALID_CONFIG,
            f"{golden.spec.registry} is an OCI artifact, which CDI can take only from a registry "
            "that needs no bearer token",
            "publish the disk as a containerDisk, or serve it over HTTPS and set url",
        )
    if resolved and resolved.layer:
        return {"http": {"url": address.url("blobs", resolved.layer), **options}}
    if golden.spec.arch and not resolved:
        options = {**options, "platform": {"architecture": golden.spec.arch}}
    if address.digest:  # CDI refuses a name that has both
        address = replace(address, tag=None)
    return {"registry": {"url": f"docker://{address}", **options}}


def _local_file(golden: GoldenImage, _: Connect) -> Path:
    path = Path(str(golden.spec.file))
    if not path.is_absolute():
        seen = (
            f"file {golden.spec.file} is a relative path, which only the command line can resolve"
        )
        raise Fault(Reason.INVALID_CONFIG, seen, "store the catalog with nodesmith's apply command")
    return path


def _refuse_file(*_: object) -> NoReturn:
    fix = "serve the image over HTTPS, and set url"
    raise Fault(Reason.INVALID_CONFIG, "file works only in a local store, not on a cluster", fix)


def _refuse_missing_volume(golden: GoldenImage, _: object) -> NoReturn:
    seen = f"there is no volume {golden.base_name} in namespace {golden.namespace}"
    raise Fault(
        Reason.INPUT_MISSING,
        seen,
        "correct dataVolumeName, or set url, registry or talos to import it",
    )


UNPOSTED = " (a factory serves only the schematics posted to its /schematics)"

# A source that CDI downloads has the identity `url`, which is read back from its DataVolume.
# The first row whose field is set applies: a Talos golden has a url too, and any may name a volume.
SOURCES = (
    ImageSource(
        "talos", "url", _download, _cdi_http, _factory_image, remote=True, not_found_note=UNPOSTED
    ),
    ImageSource("url", "url", _download, _cdi_http, remote=True),
    ImageSource("registry", "registry", _pull, _cdi_registry, remote=True),
    ImageSource("file", "file", _local_file, _refuse_file),
    ImageSource("data_volume_name", None, _refuse_missing_volume, _refuse_missing_volume),
)
IDENTITY_FIELDS = tuple(dict.fromkeys(row.identity for row in SOURCES if row.identity))


def image_source(image: ImageEntry | GoldenImageSpec) -> ImageSource:
    return next((row for row in SOURCES if getattr(image, row.field)), SOURCES[-1])


def source_fields(entry: ImageEntry, factory: str | None) -> Json:
    """The fields of a golden's spec that say where the entry's image comes from."""
    row = image_source(entry)
    value = getattr(entry, row.field)
    return row.expand(value, factory) if row.expand else {row.field: value}


def is_imported(spec: GoldenImageSpec) -> bool:
    """False for a golden that only names a volume which something else has filled."""
    return image_source(spec).identity is not None


def dialled(spec: GoldenImageSpec) -> dict[str, str]:
    """The URLs that an import dials, by the golden's field. A server may redirect to others."""
    urls = {
        "url": spec.url,
        "registry": spec.registry and ImageAddress.parse(spec.registry).server,
        "checksumURL": None if spec.checksum else spec.checksum_url,
    }
    return {field: url for field, url in urls.items() if url}
