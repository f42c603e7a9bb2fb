"""Asks a server what a tag or a checksum list stands for."""

from dataclasses import replace

from nodesmith.api.golden import GoldenImage, Resolution
from nodesmith.api.reasons import Fault, Reason
from nodesmith.formats.checksums import MAX_LIST_SIZE, ChecksumListError, listed_checksum
from nodesmith.formats.text import TextError, decode_text
from nodesmith.images.access import Access
from nodesmith.images.importer.registry import disk_layers, look_up
from nodesmith.images.importer.request import fetch_document, takes_basic_login
from nodesmith.images.importer.source import (
    SET_CREDENTIALS,
    RegistryImage,
    Remote,
    server_of,
    signed_link_advice,
)


def ask(golden: GoldenImage, access: Access) -> Resolution:
    """What the server says now, whatever is recorded. It blocks."""
    source = access.source(golden.resolved_as(None))
    if isinstance(source, RegistryImage):
        return _in_registry(golden, source)
    assert isinstance(source, Remote)
    return Resolution(question=golden.spec.question, digest=_in_list(golden, source))


def _in_registry(golden: GoldenImage, image: RegistryImage) -> Resolution:
    found = look_up(image)
    layer = None if found.manifest.is_container else disk_layers(image, found.manifest)[0]
    return Resolution(
        question=golden.spec.question,
        digest=found.digest,
        arch=image.wanted_arch,
        manifest=found.manifest_digest,
        layer=layer,
        needs_token=not takes_basic_login(image.remote("blobs", layer)) if layer else None,
    )


def _in_list(golden: GoldenImage, image: Remote) -> str:
    url = str(golden.spec.checksum_url)
    login, fix = image.credentials, SET_CREDENTIALS
    if server_of(url) != server_of(image.url):
        login = None
        fix = "a login goes only to the image's own server: serve the list there, or set checksum"
    fix = signed_link_advice(url) + fix
    remote = replace(image, url=url, credentials=login, fields="checksumURL", login_fix=fix)
    try:
        return listed_checksum(decode_text(fetch_document(remote, MAX_LIST_SIZE)), url, image.url)
    except (ChecksumListError, TextError) as error:
        seen = f"{remote} {'is not text' if isinstance(error, TextError) else error}"
        fix = "set checksumURL to a checksum list that names the file as it is downloaded"
        raise Fault(Reason.INVALID_CONFIG, seen, fix) from None
