"""Reads an image's manifests from its registry, down to the layers that may hold a disk."""

import hashlib
import re
from dataclasses import dataclass
from typing import Annotated, TypeVar

from pydantic import Field, ValidationError

from nodesmith.api.base import Observed
from nodesmith.api.reasons import Fault, Reason
from nodesmith.formats.oci import DIGEST
from nodesmith.formats.terminal import one_line, some
from nodesmith.images.importer.request import fetch_document
from nodesmith.images.importer.source import RegistryImage

M = TypeVar("M", bound=Observed)

MAX_MANIFEST_SIZE = 4 << 20
MAX_LAYERS = 128

_ACCEPTED = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)
_IMAGE_CONFIGS = (
    "application/vnd.oci.image.config.v1+json",
    "application/vnd.docker.container.image.v1+json",
)
_GO_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
_DISK_FILE = re.compile(r"\.(qcow2|raw|img|iso)(\.(xz|zst|gz))?$")


class ImagePlatform(Observed):
    architecture: str = ""

    @property
    def arch(self) -> str:
        return _GO_ARCHITECTURES.get(self.architecture, self.architecture)


class _Annotations(Observed):
    title: str = Field(default="", alias="org.opencontainers.image.title")


class Descriptor(Observed):
    digest: Annotated[str, Field(pattern=f"^({DIGEST})$")]
    media_type: str = ""
    platform: ImagePlatform = Field(default_factory=ImagePlatform)
    annotations: _Annotations | None = None

    @property
    def file_name(self) -> str:
        return self.annotations.title if self.annotations else ""


class ImageManifest(Observed):
    """The manifest of one image, or an index of several."""

    schema_version: Annotated[int, Field(ge=2, le=2)]
    manifests: list[Descriptor] | None = Field(default=None, fail_fast=True)
    config: Descriptor | None = None
    layers: list[Descriptor] = Field(default=[], max_length=MAX_LAYERS, fail_fast=True)

    @property
    def is_container(self) -> bool:
        """An artifact's layers are files. ORAS labels even those as tar, so the config decides."""
        runnable = self.config is not None and self.config.media_type in _IMAGE_CONFIGS
        return runnable and all(".tar" in layer.media_type for layer in self.layers)


@dataclass(frozen=True)
class PublishedImage:
    digest: str  # of what its name leads to, which may be an index
    manifest_digest: str  # for its architecture
    manifest: ImageManifest


def look_up(image: RegistryImage) -> PublishedImage:
    """Shows that an image can be pulled, or raises the Fault that a pull would meet. It blocks."""
    digest, manifest = _manifest(image, image.address.digest)
    if manifest.manifests is not None:
        return PublishedImage(digest, *_manifest(image, _for_arch(image, manifest.manifests)))
    # Many disks bear the label of the machine that packed them, so only a stated arch is checked.
    if image.arch and manifest.config and manifest.is_container:
        remote = image.remote("blobs", manifest.config.digest)
        found = _parsed(ImagePlatform, fetch_document(remote, MAX_MANIFEST_SIZE), image).arch
        if found != image.arch:
            raise _other_arch(image, [found])
    return PublishedImage(digest, digest, manifest)


def disk_layers(image: RegistryImage, manifest: ImageManifest) -> list[str]:
    """The digest of an artifact's disk, or those of a container's layers from the top down."""
    layers = manifest.layers
    if manifest.is_container:
        return [layer.digest for layer in reversed(layers)]
    disks = [layer for layer in layers if len(layers) == 1 or _DISK_FILE.search(layer.file_name)]
    if len(disks) != 1:
        names = some([layer.file_name or layer.media_type for layer in layers]) or "no file"
        raise Fault(
            Reason.NOT_A_DISK_IMAGE,
            f"{image} is an artifact with {len(disks)} disks: it holds {one_line(names)}",
            "push it with one file that ends in .qcow2, .raw, .img or .iso",
        )
    return [disks[0].digest]


def _manifest(image: RegistryImage, digest: str | None) -> tuple[str, ImageManifest]:
    remote = image.remote("manifests", digest or str(image.address.tag))
    data = fetch_document(remote, MAX_MANIFEST_SIZE, {"Accept": ", ".join(_ACCEPTED)})
    algorithm = (digest or "sha256").partition(":")[0]
    found = f"{algorithm}:{hashlib.new(algorithm, data).hexdigest()}"
    if digest not in (None, found):
        raise Fault(
            Reason.CHECKSUM_MISMATCH,
            f"the registry of {image} answers for {digest} with a manifest that has {found}",
            "check the registry, and any proxy on the way",
        )
    return found, _parsed(ImageManifest, data, image)


def _parsed(model: type[M], data: bytes, image: RegistryImage) -> M:
    try:
        return model.model_validate_json(data)
    except ValidationError:
        raise Fault(
            Reason.NOT_A_DISK_IMAGE,
            f"{image} is not an OCI or Docker v2 image of at most {MAX_LAYERS} layers",
            "check that no login page or proxy answers for the registry, or push the image again",
        ) from None


def _for_arch(image: RegistryImage, entries: list[Descriptor]) -> str:
    wanted = [each for each in entries if each.platform.arch == image.wanted_arch]
    digests = sorted(
        {each.digest for each in wanted or entries if wanted or not each.platform.arch}
    )
    if not digests:
        raise _other_arch(image, [each.platform.arch for each in entries])
    if len(digests) > 1:
        seen = f"{image} has {len(digests)} images for {image.wanted_arch}"
        raise Fault(Reason.INVALID_CONFIG, seen, f"name one by its digest: {some(digests)}")
    return digests[0]


def _other_arch(image: RegistryImage, found: list[str]) -> Fault:
    others = some(sorted(set(found) - {"unknown", ""})) or "none"  # attestations are `unknown`
    seen = f"{image} has no image for {image.wanted_arch}, but for {one_line(others)}"
    return Fault(Reason.NOT_FOUND, seen, "set arch to one that it has, or publish this one")
