"""Images whose checksum comes from a published list."""

from pathlib import Path

from nodesmith.api.reasons import Reason
from tests.explain.commands import data, run, write
from tests.images.manifests import available, catalog, golden, image, message, secret, sha256
from tests.lab import disks
from tests.lab.imageserver import ImageServer


def publish(server, packed, listed=None, **habits):
    """Serves an image and a list beside it, and returns the catalog's entry."""
    line = f"{sha256((listed or packed).read_bytes())[7:]} *os.img.xz\n"
    url = server.add("/current/os.img.xz", packed, **habits)
    return image("os", url, checksumURL=server.add("/current/SUMS", line.encode(), **habits))


async def test_the_list_is_read_once_and_its_signature_is_said_to_be_unchecked(
    world, server, contents
):
    entry = publish(server, contents[0][1], login=("a", "b")) | {"credentials": {"secret": "login"}}
    await world.apply(secret("login", username="a", password="b"), catalog(entry))
    found = await world.ready(golden("os"))
    assert found["status"]["verified"] and "signature is not checked" in message(found)
    assert found["status"]["resolved"]["digest"] == sha256(contents[0][1].read_bytes())
    assert [request.path for request in server.requests].count("/current/SUMS") == 1


async def test_a_list_on_another_server_gets_no_login(world, server, contents):
    with ImageServer(tls=False) as other:
        entry = publish(server, contents[0][1]) | {"credentials": {"secret": "login"}}
        entry["checksumURL"] = publish(other, contents[0][1])["checksumURL"]
        await world.apply(secret("login", username="a", password="b"), catalog(entry))
        await world.ready(golden("os"))
        assert [request.headers.get("Authorization") for request in other.requests] == [None]


async def test_a_refusal_that_no_login_would_cure_says_what_would(world, server):
    with ImageServer(tls=False) as other:
        listed = {"checksumURL": other.add("/SUMS", status=401), "credentials": {"secret": "login"}}
        expired = image("expired", server.add("/signed", status=403) + "?Signature=s3cret")
        entries = catalog(image("listed", server.a, **listed), expired)
        await world.apply(secret("login", username="a", password="b"), entries)
        for name, fix in ("listed", "serve the list there"), ("expired", "may have expired"):
            assert fix in message(await world.stalled(golden(name), Reason.UNAUTHORIZED))


async def test_a_list_that_cannot_be_used_stalls_with_its_cause(world, server):
    cases = {
        "absent": ({"status": 404}, Reason.NOT_FOUND, "check the image's checksumURL"),
        "page": ({"content": b"<html>"}, Reason.INVALID_CONFIG, "holds no checksum"),
        "signature": ({"content": b"\x89\x02\x33\x04"}, Reason.INVALID_CONFIG, "is not text"),
        "other": ({"content": b"0" * 64 + b"  c"}, Reason.INVALID_CONFIG, "not list a, but c"),
        "huge": ({"content": bytes(5 << 20)}, Reason.IMPORT_FAILED, "more than 4"),
        "cut": ({"content": b"0" * 64 + b"  ab", "cut_at": 67}, Reason.CONNECTION_FAILED, "cut"),
        "wrong": ({"content": b"0" * 64 + b"  a"}, Reason.CHECKSUM_MISMATCH, "same release"),
        "down": ({"status": 503}, Reason.SERVER_ERROR, "503"),
    }
    images = [
        image(name, server.a, checksumURL=server.add(f"/{name}", **habits) + "?key=s3cret")
        for name, (habits, _, _) in cases.items()
    ]
    await world.apply(catalog(*images))
    for name, (_, reason, seen) in cases.items():
        found = await world.stalled(golden(name), reason)
        assert seen in message(found) and "s3cret" not in str(found["status"])


async def test_a_silent_server_is_given_up_on_and_holds_up_no_other(world, server, monkeypatch):
    monkeypatch.setattr("nodesmith.images.importer.request.DOCUMENT_TIMEOUT", 0.6)
    silent = image("silent", server.a, checksumURL=server.add("/SUMS", bytes(99), hang_at=9))
    await world.apply(catalog(silent, image("b", server.b)))
    await world.ready(golden("b"))
    assert "no whole answer" in message(await world.stalled(golden("silent")))


async def test_a_list_that_is_added_later_checks_what_was_imported(world, server, contents):
    entry = publish(server, contents[0][1], listed=contents[1][1])
    await world.apply(catalog(image("os", entry["url"])))
    await world.ready(golden("os"))
    await world.apply(catalog(entry))
    assert available(await world.stalled(golden("os"), Reason.IMMUTABLE_FIELD))
    right = server.add("/os.sha256", sha256(contents[0][1].read_bytes())[7:].encode())
    await world.apply(catalog(entry | {"checksumURL": right}))
    assert (await world.ready(golden("os")))["status"]["verified"]


def test_a_new_release_is_taken_by_pinning_it(tmp_path, monkeypatch, server, contents):
    monkeypatch.chdir(tmp_path)
    (old, old_packed), (new, new_packed) = contents
    entry = publish(server, old_packed)
    files = write(Path("site"), catalog(entry, onChange="Replace", storage="1Gi"))
    assert "nodesmith pin" in " ".join(run("render", "-f", files, expect=2).err.split())
    run("apply", "-f", files)

    publish(server, new_packed)
    assert "SourceMoved" in run("plan", "-f", files, "-o", "json").out
    run("apply", "-f", files)
    assert disks.same_bytes(data("get", "goldenimage/base.os")["status"]["path"], old)

    server.requests.clear()
    run("pin", "-f", files)
    assert [request.path for request in server.requests] == ["/current/SUMS"]
    assert sha256(new_packed.read_bytes()) in run("render", "-f", files).out
    run("apply", "-f", files)
    assert disks.same_bytes(data("get", "goldenimage/base.os")["status"]["path"], new)
