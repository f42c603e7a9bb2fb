import hashlib
import json
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness import eventually, nodesmith
from tests.lab import disks
from tests.lab.imageserver import ImageServer

MANIFEST = """\
# The fleet's images
apiVersion: nodesmith.dev/v1alpha1
kind: TrustBundle
metadata: {{name: corp}}
spec: {{sources: [{{file: ca.pem}}]}}
---
apiVersion: nodesmith.dev/v1alpha1
kind: ImageCatalog
metadata: {{name: base}}
spec:
  trustBundle: corp   # private CA
  imageFactoryURL: {url}
  images:
    - name: debian
      url: {url}/disk.xz  # nightly{sum}

      storage: 1Gi
    - name: again
      url: {url}/disk.xz{sum}
    - name: talos{sum}
      talos: {{version: v1.13.6, schematicID: {schematic}}}
"""
SCHEMATIC = "ab" * 32


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    raw = tmp_path_factory.mktemp("image") / "disk.raw"
    disks.filesystem(raw, size_mib=8, programs_mib=1)
    return disks.compress(raw, "xz").read_bytes()


@pytest.fixture
def server(image, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with ImageServer() as server:
        server.add("/disk.xz", image)
        server.add(f"/image/{SCHEMATIC}/v1.13.6/openstack-amd64.raw.xz", image)
        (tmp_path / "ca.pem").write_text(server.ca.pem)
        (tmp_path / "m.yaml").write_text(manifest(server))
        yield server


def manifest(server, digest=None):
    line = f"\n      checksum: sha256:{digest}" if digest else ""
    return MANIFEST.format(url=server.url, schematic=SCHEMATIC, sum=line)


def results(*flags, expect=0):
    done = nodesmith("pin", "-f", ".", "-o", "json", *flags, expect=expect)
    return json.loads(done.stdout)["items"]


def test_each_source_is_downloaded_once_and_only_checksums_are_added(server, image, tmp_path):
    (tmp_path / "m.yaml").chmod(0o640)
    assert [item["result"] for item in results()] == ["pinned"] * 3
    assert [item["result"] for item in results()] == ["kept"] * 3
    assert (tmp_path / "m.yaml").read_text() == manifest(server, hashlib.sha256(image).hexdigest())
    assert (tmp_path / "m.yaml").stat().st_mode & 0o777 == 0o640
    assert len(server.requests) == 2
    assert sorted(path.name for path in tmp_path.iterdir()) == ["ca.pem", "m.yaml"]


@pytest.mark.parametrize(("other", "reason"), [("4Mi", "VolumeTooSmall"), ("1Gi", None)])
def test_a_download_stops_past_the_largest_storage_that_names_it(server, tmp_path, other, reason):
    text = manifest(server).replace("storage: 1Gi", "storage: 2Mi")
    (tmp_path / "m.yaml").write_text(text.replace("again\n", f"again\n      storage: {other}\n"))

    items = results(expect=1 if reason else 0)

    assert [item.get("reason") for item in items] == [reason, reason, None]


def test_refresh_replaces_checksums_but_never_with_that_of_a_login_page(server, image, tmp_path):
    (tmp_path / "m.yaml").write_text(manifest(server, "a" * 64))
    server.add("/disk.xz", b"<!DOCTYPE html><html>Sign in</html>" * 99)
    debian, _, talos = results("--refresh", expect=1)
    assert (debian["reason"], talos["result"]) == ("NotADiskImage", "replaced")
    text = (tmp_path / "m.yaml").read_text()
    assert (text.count("a" * 64), text.count(hashlib.sha256(image).hexdigest())) == (2, 1)


@pytest.mark.parametrize("form", ["vmdk", "vdi", "vhdx", "vpc", "vpc -o subformat=fixed"])
def test_a_format_that_only_cdi_imports_is_pinned_unless_it_is_a_local_file(server, tmp_path, form):
    made = tmp_path / "disk"
    subprocess.run(
        [disks.program("qemu-img"), "create", "-qf", *form.split(), made, "1M"], check=True
    )
    server.add("/disk.xz", made)
    text = manifest(server).replace(f"url: {server.url}/disk.xz  #", "file: disk  #")
    (tmp_path / "m.yaml").write_text(text)

    local, served, _ = results(expect=1)

    assert local["reason"] == "NotADiskImage"
    assert served["checksum"] == f"sha256:{hashlib.sha256(made.read_bytes()).hexdigest()}"


def test_refresh_keeps_a_checksum_of_another_algorithm_that_still_fits(server, image, tmp_path):
    text = manifest(server, "SUM")
    for algorithm, content in ("sha512", image), ("md5", b"older"), ("md5", image):
        checksum = f"{algorithm}:{hashlib.new(algorithm, content).hexdigest()}"
        text = text.replace("sha256:SUM", checksum, 1)
    (tmp_path / "m.yaml").write_text(text)

    items = results("--refresh")

    assert [item["result"] for item in items] == ["kept", "replaced", "kept"]
    assert items[1]["checksum"].startswith("sha256:") and len(server.requests) == 2


async def test_a_file_edited_during_the_download_is_left_alone(server, image, tmp_path):
    gate = threading.Event()
    server.add("/disk.xz", image, gate=gate)
    with ThreadPoolExecutor() as pool:
        pinning = pool.submit(nodesmith, "pin", "-f", "m.yaml", expect=1)
        await eventually(lambda: bool(server.requests))
        (tmp_path / "m.yaml").write_text("# mine\n")
        gate.set()
    assert hashlib.sha256(image).hexdigest() in pinning.result().stdout
    assert (tmp_path / "m.yaml").read_text() == "# mine\n"
