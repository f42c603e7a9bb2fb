"""Images from a real registry, imported on one machine."""

import json
from pathlib import Path

import pytest

from nodesmith.api.reasons import Reason
from tests.explain.commands import data, run, write
from tests.images.manifests import (
    available,
    bundle,
    catalog,
    golden,
    image,
    message,
    secret,
    sha256,
)
from tests.lab import disks
from tests.lab.diskregistry import LOGIN, DiskRegistry
from tests.lab.imageserver import ImageServer

BASE = {"etc/os-release": b"ID=base\n", "diskette": b"not the disk"}


@pytest.fixture(scope="module")
def raws(contents):
    return [raw for raw, _ in contents]


@pytest.fixture(scope="module")
def registry(tmp_path_factory, raws):
    with DiskRegistry(tmp_path_factory.mktemp("registry")) as registry:
        registry.digest = registry.push("disks/a:1", {"disk/a.img": raws[0]})
        yield registry


def site(registry, *images, **settings):
    return bundle(registry.ca), catalog(*images, trustBundle="corp", **settings)


def holds(obj, raw):
    return disks.same_bytes(obj["status"]["path"], raw)


def docker_config(name, auths):
    return secret(name, **{".dockerconfigjson": json.dumps({"auths": auths})})


async def test_each_way_of_publishing_a_disk_gives_that_disk(world, registry, raws, contents):
    a, b = ({"./disk/disk.qcow2": disks.qcow2(raw)} for raw in raws)
    notes = raws[0].with_name("README.md")
    notes.write_text("A disk.\n")
    registry.push("docker:1", BASE, a, BASE, flags=["--format=v2s2"])
    registry.push("zstd:1", b, a, flags=["--dest-compress-format=zstd"])
    index = registry.push("index:1", arm64=[b], amd64=[a])
    registry.push_artifact("artifact:1", contents[0][1])
    registry.push_artifact("with-notes:1", notes, disks.qcow2(raws[0]))
    names = ["disks/a:1", "docker:1", "zstd:1", "index:1", "artifact:1", "with-notes:1"]
    names += [f"index@{index}", f"disks/a:moved-on@{registry.digest}"]
    images = [image(f"n{n}", registry=f"{registry.host}/{name}") for n, name in enumerate(names)]
    arm = image("arm", registry=f"docker://{registry.host}/index:1", arch="arm64")
    await world.apply(*site(registry, *images, arm))
    for entry in images:
        found = await world.ready(golden(entry["name"]))
        assert holds(found, raws[0]), entry
        assert found["status"]["verified"] and "its digest is verified" in message(found)
    found = await world.ready(golden("arm"))
    assert holds(found, raws[1]) and found["status"]["resolved"]["digest"] == index


async def test_what_holds_no_single_disk_is_refused_by_name(world, registry, raws, contents):
    disk = {"disk/a.img": raws[0]}
    registry.push("program:1", BASE)
    registry.push("two:1", disk | {"disk/b.img": raws[1]})
    registry.push("link:1", {"disk/a.img": "/etc/passwd"})
    registry.push("packed:1", {"disk/a.img": contents[0][1]})
    registry.push("deleted:1", disk, {"disk/.wh.a.img": b""})
    registry.push("arm:1", arm64=[disk])
    registry.push_artifact("pair:1", *raws)
    cases = {
        "program": (Reason.NOT_A_DISK_IMAGE, "no file in /disk"),
        "two": (Reason.NOT_A_DISK_IMAGE, "/disk/a.img and /disk/b.img"),
        "link": (Reason.NOT_A_DISK_IMAGE, "a link or directory"),
        "packed": (Reason.NOT_A_DISK_IMAGE, "compressed with xz"),
        "deleted": (Reason.NOT_A_DISK_IMAGE, "deleted by a later layer"),
        "pair": (Reason.NOT_A_DISK_IMAGE, "2 disks: it holds a.raw, b.raw"),
        "arm": (Reason.NOT_FOUND, "no image for amd64, but for arm64"),
        "absent": (Reason.NOT_FOUND, "absent:1 answers 404 Not Found; check the image's name"),
    }
    images = [image(name, registry=f"{registry.host}/{name}:1") for name in cases]
    images += [
        image("untrusted", registry=f"{registry.host}/disks/a:1", trustBundle=""),
        image("other-arch", registry=f"{registry.host}/disks/a:1", arch="arm64"),
    ]
    cases["untrusted"] = Reason.UNKNOWN_AUTHORITY, "spec.trustBundle of imagecatalog/base"
    cases["other-arch"] = Reason.NOT_FOUND, "no image for arm64, but for amd64"
    await world.apply(*site(registry, *images))
    for name, (reason, seen) in cases.items():
        assert seen in message(await world.stalled(golden(name), reason))


@pytest.mark.parametrize("method", ["password", "token"])
async def test_a_login_reaches_the_registry_and_never_its_blob_store(world, registry, raws, method):
    with ImageServer(ca=registry.ca) as service, ImageServer(ca=registry.ca) as store:
        redirects = registry.redirecting_to(store)
        if method == "token":
            host = registry.with_tokens(service, "disks/a", **redirects)
        else:
            host = registry.with_password(**redirects)
        for route in store.routes.values():
            route.cut_at = 500_000
        login = dict(zip(("username", "password"), LOGIN, strict=True))
        wrong = login | {"password": "wrong"}
        secrets = [
            secret("plain", **login),
            secret("wrong", **wrong),
            docker_config("docker", {host: wrong, f"https://{host}/disks": login}),
            docker_config("elsewhere", {"localhost:1": login}),
        ]
        name = f"{host}/disks/a:1"
        names = [each["metadata"]["name"] for each in secrets]
        images = [image(each, registry=name, credentials={"secret": each}) for each in names]
        await world.apply(*secrets, *site(registry, *images, image("none", registry=name)))

        for each in ("plain", "docker"):
            assert holds(await world.ready(golden(each)), raws[0])
        for each, reason, seen in (
            ("wrong", Reason.UNAUTHORIZED, "it refused the login"),
            ("none", Reason.UNAUTHORIZED, "set the image's credentials"),
            ("elsewhere", Reason.INPUT_MISSING, f"no login for {host}, but for localhost:1"),
        ):
            assert seen in message(await world.stalled(golden(each), reason))
        assert any("Range" in request.headers for request in store.requests)
        assert not any("Authorization" in request.headers for request in store.requests)

        await world.apply(secret("wrong", **login))
        await world.ready(golden("wrong"))


async def test_a_fault_behind_a_good_name_is_not_blamed_on_the_name(world, registry):
    with ImageServer(ca=registry.ca) as gone, ImageServer(ca=registry.ca) as closed:
        images = []
        for store, status in (gone, 404), (closed, 403):
            host = registry.serve(**registry.redirecting_to(store))
            for route in store.routes.values():
                route.status = status
            images.append(image(f"n{status}", registry=f"{host}/disks/a:1"))
        await world.apply(*site(registry, *images))
        assert "nodesmith pin" in message(await world.stalled(golden("n404"), Reason.NOT_FOUND))
        assert "that storage" in message(await world.stalled(golden("n403"), Reason.UNAUTHORIZED))


async def test_a_layer_that_is_not_what_its_digest_says_is_refused(world, registry, raws):
    disk = disks.filesystem(raws[0].with_name("rotting.raw"), size_mib=2, programs_mib=0)
    registry.push_artifact("rotten:1", disk)
    with registry.blob(sha256(disk.read_bytes())).open("r+b") as blob:
        blob.write(b"rot")
    await world.apply(*site(registry, image("a", registry=f"{registry.host}/rotten:1")))
    assert "a layer of" in message(await world.stalled(golden("a"), Reason.CHECKSUM_MISMATCH))


async def test_an_edit_that_cannot_be_resolved_leaves_the_golden_usable(world, registry, raws):
    await world.apply(*site(registry, image("a", registry=f"{registry.host}/disks/a:1")))
    await world.ready(golden("a"))
    await world.apply(*site(registry, image("a", registry=f"{registry.host}/disks/a:typo")))
    found = await world.stalled(golden("a"), Reason.NOT_FOUND)
    assert available(found) and holds(found, raws[0])

    mirror = registry.serve()
    await world.apply(*site(registry, image("a", registry=f"{mirror}/disks/a:1")))
    assert (await world.ready(golden("a")))["status"]["path"] == found["status"]["path"]


def test_a_moved_tag_changes_nothing_until_it_is_pinned(tmp_path, monkeypatch, registry, raws):
    monkeypatch.chdir(tmp_path)
    entry = image("a", registry=f"{registry.host}/moving:1")
    files = write(Path("site"), *site(registry, entry))

    def imported():
        return data("get", "goldenimage/base.a")

    registry.push("moving:1", BASE)
    assert "no file in /disk" in run("plan", "-f", files, expect=1).out
    run("apply", "-f", files, expect=1)
    first = registry.push("moving:1", {"disk/a.img": raws[0]})
    run("apply", "-f", files)  # nothing was imported, so the tag is read again
    assert "catalog" in run("trace", registry.host).out.lower()

    second = registry.push("moving:1", {"disk/a.img": raws[1]})
    planned = run("plan", "-f", files)
    assert f"moved from {first} to {second}" in " ".join((planned.out + planned.err).split())
    Path(imported()["status"]["path"]).unlink()
    run("apply", "-f", files)
    assert holds(imported(), raws[0])
    run("delete", "imagecatalog/base")
    run("apply", "-f", files)
    assert holds(old := imported(), raws[0])

    assert data("pin", "-f", files)["items"][0]["checksum"] == second
    assert "ImmutableField" in run("plan", "-f", files, "-o", "json", expect=1).out
    run("apply", "-f", files, expect=1)
    assert available(imported()) and holds(imported(), raws[0])

    pinned = image("a", registry=f"{entry['registry']}@{second}")
    run("apply", "-f", write(Path("site"), *site(registry, pinned, onChange="Replace")))
    assert holds(imported(), raws[1]) and holds(old, raws[0])
    registry.push("moving:1", {"disk/a.img": raws[0]})
    assert data("pin", "-f", files)["items"][0]["result"] == "kept"
    assert data("pin", "-f", files, "--refresh")["items"][0]["checksum"] == first
    run("apply", "-f", files)
    assert imported()["status"]["path"] == old["status"]["path"]


def test_pinning_what_is_imported_is_no_change(tmp_path, monkeypatch, registry):
    monkeypatch.chdir(tmp_path)
    files = write(Path("site"), *site(registry, image("a", registry=f"{registry.host}/disks/a:1")))
    run("apply", "-f", files)
    run("pin", "-f", files)
    assert data("plan", "-f", files, "--offline")["volumes"] == []
    run("apply", "-f", files)


def test_a_new_tag_in_front_of_the_old_digest_is_a_warning(tmp_path, monkeypatch, registry):
    def tagged(tag):
        entry = image("a", registry=f"{registry.host}/disks/a:{tag}@{registry.digest}")
        return write(Path("site"), *site(registry, entry))

    monkeypatch.chdir(tmp_path)
    run("apply", "-f", tagged(1))
    assert data("plan", "-f", tagged(1), "--offline")["warnings"] == []
    [warning] = data("plan", "-f", tagged(2), "--offline")["warnings"]
    assert "from 1 to 2" in warning["message"] and "--refresh" in warning["message"]
