"""Talos patches from files, Secrets and ConfigMaps."""

import json

import pytest

from nodesmith.api.nodepool import NodePool
from nodesmith.api.reasons import Fault, Reason
from nodesmith.formats.yaml import dump_all
from nodesmith.manifests.problems import ManifestError
from nodesmith.manifests.read import read_manifests
from nodesmith.pools.clusterapi.render import render_pool
from nodesmith.store.reader import Overlay
from tests.explain.commands import run, write
from tests.harness import resource
from tests.pools.clusterapi import samples

PATCH = "machine:\n  udev:\n    rules: [größe]\n"
KEY = {"name": "patches", "key": "udev.yaml"}
IN_SECRET = samples.secret("patches", {"udev.yaml": PATCH})
IN_CONFIG_MAP = resource("ConfigMap", "patches", data={"udev.yaml": PATCH})


def rendered(patches, *objects):
    pool, layer = samples.pool(), samples.layer(talosPatches=patches)
    return render_pool(
        Overlay([pool, samples.join_secret(), layer, *objects]), NodePool.parse(pool)
    )


def render_command(directory, *patches, expect=0):
    layer = samples.layer(talosPatches=list(patches))
    files = write(directory, samples.pool(), samples.join_secret(), layer)
    return run("render", "-f", files, "--pool", "md0", expect=expect)


async def test_moving_a_patch_out_of_its_layer_replaces_no_machine():
    inline = await rendered([PATCH])
    public = await rendered([{"configMap": KEY}], IN_CONFIG_MAP)
    secret = await rendered([{"secret": KEY}], IN_SECRET)
    assert inline.blueprint == public.blueprint == secret.blueprint
    assert inline.revision.name == public.revision.name
    assert "größe" in public.masked().config.text and "größe" in secret.config.text
    assert "größe" not in secret.masked().config.text
    assert "udev" not in json.dumps(secret.revision.rendered)


async def test_patches_apply_in_order_whatever_their_source():
    first, last = (PATCH.replace("größe", name) for name in ("first", "last"))
    config = (await rendered([first, {"secret": KEY}, last], IN_SECRET)).config
    assert config.documents[0]["machine"]["udev"]["rules"] == ["first", "größe", "last"]


@pytest.mark.parametrize(
    ("patch", "content", "reason", "seen"),
    [
        ({"configMap": KEY}, "", Reason.INPUT_MISSING, "configmap/patches, which does not exist"),
        ({"secret": KEY | {"key": "a"}}, "", Reason.INPUT_MISSING, "has no key 'a'"),
        ({"secret": KEY}, "machine:\n  udv: {}", Reason.INVALID_CONFIG, "key udev.yaml:2: machine"),
        ({"secret": KEY}, b"machine: \xff", Reason.INVALID_CONFIG, "udev.yaml: line 1: not valid"),
        ({"secret": KEY}, "machine: {files: [{path: /hidden}]}", Reason.INVALID_CONFIG, "REDACTED"),
        ({"file": "a.yaml"}, "", Reason.INVALID_CONFIG, "only the command line can read"),
    ],
)
async def test_a_patch_that_cannot_be_used_is_named(patch, content, reason, seen):
    with pytest.raises(Fault) as caught:
        await rendered([patch], samples.secret("patches", {"udev.yaml": content}))
    assert caught.value.reason is reason and seen in caught.value.seen


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_renders_as_its_text_does_however_it_was_saved(tmp_path, encoding):
    (tmp_path / "udev.yaml").write_bytes(PATCH.replace("\n", "\r\n").encode(encoding))
    from_file = render_command(tmp_path / "site", {"file": "../udev.yaml"})
    assert from_file.out == render_command(tmp_path / "site", PATCH).out


@pytest.mark.parametrize(
    ("patch", "message"),
    [
        ({"file": "../bad.yaml"}, "talosPatches[0].file: ../bad.yaml:2: machine.udv"),
        ({"file": "../none.yaml"}, "none.yaml"),
        ({"machine": {}}, "start the item with `- |`"),
        ({"configmap": KEY}, "did you mean configMap?"),
        ({"file": "a", "secret": KEY}, "exclude each other"),
    ],
)
def test_a_mistake_in_a_manifest_names_its_place(tmp_path, patch, message):
    (tmp_path / "bad.yaml").write_text("machine:\n  udv: {}\n")
    assert message in render_command(tmp_path / "site", patch, expect=2).err


def test_a_patch_file_beside_the_manifests_is_skipped_as_other_programs_files_are(tmp_path):
    (tmp_path / "link.yaml").write_text("{apiVersion: v1alpha1, kind: LinkConfig, name: eth0}")
    layer = samples.layer(talosPatches=[{"file": "link.yaml"}])
    (tmp_path / "all.yaml").write_text(dump_all([samples.pool(), samples.join_secret(), layer]))
    assert "kind: LinkConfig" in run("render", "-f", tmp_path, "--pool", "md0").out
    with pytest.raises(ManifestError, match="a LinkConfig belongs in a layer's talosPatches"):
        read_manifests([tmp_path], namespace=None)


@pytest.mark.parametrize(
    "head", ["machine: {}", "apiVersion: v1alpha1\nkind: RegistryAuthConfig\nname: a.example"]
)
def test_a_patch_that_sops_encrypted_is_sent_to_a_secret(tmp_path, head):
    (tmp_path / "login.patch").write_text(f"{head}\nsops: {{version: 3.9.0}}\n")
    said = render_command(tmp_path, {"file": str(tmp_path / "login.patch")}, expect=2).err
    assert "is encrypted by sops; put its plain text in a Secret" in said
