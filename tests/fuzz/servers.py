"""Fuzz checks of certificates, and of what servers send."""

import contextlib
import http.client
import io
import lzma
import os
import tempfile
from types import SimpleNamespace
from unittest.mock import patch

from nodesmith.agent.staticpods.podlist import static_pods
from nodesmith.api.reasons import Fault, Reason
from nodesmith.formats.oci import ImageAddress
from nodesmith.formats.tls import client_context
from nodesmith.formats.x509.certificate import Refusal
from nodesmith.formats.x509.verify import verify_server
from nodesmith.images.importer import qcow2, registry
from nodesmith.images.importer.containerdisk import NoDiskInLayer, disk_in
from nodesmith.images.importer.content import NotADisk, identify
from nodesmith.images.importer.job import Job
from nodesmith.images.importer.output import TooLarge
from nodesmith.images.importer.replies import FinalResponse, retry_after
from nodesmith.images.importer.source import RegistryImage, ServerBusy
from nodesmith.images.importer.stream import CutShort, Damaged, Stream
from nodesmith.images.importer.tokens import token_in, token_url
from nodesmith.talosapi.talosconfig import Talosconfig
from nodesmith.trust.certificates import fingerprints, parse_bundle
from tests.images.importer.test_compression import decoded

NEXT = b"\n--next--\n"


def bundle(data):
    try:
        parsed = parse_bundle(data, "input")
    except Fault:
        return False
    assert parse_bundle(parsed.pem, "canonical") == parsed
    assert fingerprints(parsed.pem) == {c.sha256 for c in parsed.certificates}
    assert all(warning.isprintable() for warning in parsed.warnings)
    roots = client_context(parsed.pem, system_roots=False).roots
    assert roots == [c.der for c in parsed.certificates]
    return True


def chain(data):
    """Signatures are taken as good, or no changed certificate would reach the later checks."""
    certificates = data.split(NEXT)
    with patch("nodesmith.formats.x509.algorithms.has_signed", lambda *_: True):
        try:
            path = verify_server(certificates, "a.example", certificates[-1:])
        except Refusal as refusal:
            assert str(refusal).isprintable()
            return False
    assert (path[0].der, path[-1].der) == (certificates[0], certificates[-1])
    return True


def talosconfig(data):
    try:
        parsed = Talosconfig.parse(data.decode(errors="replace"), "input")
        parsed.check_expiry()
    except Fault:
        return False
    return all(parsed.roles)


def disk_header(data):
    with contextlib.suppress(NotADisk, CutShort, Damaged), tempfile.TemporaryFile() as file:
        if identify(data).format == "qcow2":
            os.write(file.fileno(), data)
            qcow2.check_complete(file.fileno(), Job())
        return True


def _decoded_by_liblzma(data):
    content = b""
    while True:
        decoder = lzma.LZMADecompressor(lzma.FORMAT_XZ, memlimit=1025 << 20)
        try:
            content += decoder.decompress(data)
        except lzma.LZMAError:
            return None
        data = decoder.unused_data.lstrip(b"\0")
        if not decoder.eof or (len(decoder.unused_data) - len(data)) % 4:
            return None
        if not data:
            return content


def xz(data):
    with contextlib.suppress(TooLarge):
        ours = decoded(data, step=61)
        unknown_check = ours is None and len(data) > 7 and data[7] not in (0, 1, 4, 10)
        assert unknown_check or ours == _decoded_by_liblzma(data)  # xz -t fails such a file too
        return ours is not None


def layer(data):
    with contextlib.suppress(NotADisk, NoDiskInLayer, CutShort, Damaged):
        # A sparse disk may be of any size. The importer's own limit ends that.
        return any(disk_in(Stream([data])))


def image_manifest(data):
    image = RegistryImage(ImageAddress.parse("registry.example/a"))
    with patch.object(registry, "fetch_document", lambda *_: data):
        try:
            return bool(registry.disk_layers(image, registry.look_up(image).manifest))
        except Fault as fault:
            assert "\n" not in fault.message
    return False


def http_reply(data):
    response = FinalResponse(SimpleNamespace(makefile=lambda _: io.BytesIO(data)))
    try:
        response.begin()
    except http.client.HTTPException:
        return False
    assert ServerBusy(Fault(Reason.SERVER_ERROR, ""), retry_after(response)).seconds >= 0
    token_url(response.headers.get_all("WWW-Authenticate", []), "a")
    assert (token_in(data.rpartition(b"\n")[2]) or "").isprintable()
    return True


def pod_list(data):
    with contextlib.suppress(ValueError):
        return all("\n" not in (pod.message or "") for pod in static_pods(data))
