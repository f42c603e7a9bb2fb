import base64
import io
import json
import os
from pathlib import Path

import pytest

from nodesmith.api.kinds import Key
from nodesmith.manifests import read as reader
from nodesmith.manifests.problems import MAX_PROBLEMS, ManifestError
from nodesmith.manifests.read import read_manifests
from tests.lab.pki import make_ca

CA = make_ca()


def manifest(kind, body, name="a"):
    version = "v1" if kind in ("Secret", "ConfigMap") else "nodesmith.dev/v1alpha1"
    return f"apiVersion: {version}\nkind: {kind}\nmetadata: {{name: {name}}}\n{body}\n"


def layer(*lines, name="a"):
    return manifest("MachineConfig", "\n  ".join(["spec:", "pools: [workers]", *lines]), name)


@pytest.fixture(autouse=True)
def in_scratch_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(text, name="m.yaml"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(text.encode() if isinstance(text, str) else text)
    return read_manifests([name], namespace="default").objects


def problems(text):
    with pytest.raises(ManifestError) as raised:
        read(text)
    return str(raised.value).splitlines()


def test_an_object_gets_the_namespace_and_no_defaults():
    Path("m.yaml").write_text(layer("searchDomains: [Corp.Example.]"))
    manifests = read_manifests(["m.yaml"], namespace="team")
    [obj] = manifests.objects
    assert obj["metadata"] == {"name": "a", "namespace": "team"}
    assert obj["spec"] == {"pools": ["workers"], "searchDomains": ["corp.example"]}
    assert manifests.sources == {Key.of(obj): "m.yaml"}


def test_every_problem_is_reported_at_once_with_its_place_and_a_suggestion():
    documents = [
        layer("searchDomain: [a.test]", "nameservers: [dns]", "files: [{path: /a, file: gone}]"),
        "kind: [\n",
        manifest("Nodepool", ""),
        layer("sysctls: {a.b: 1, a.b: 2}", "config: {}", name="b"),
        layer(name="b"),
        manifest("TrustBundle", "spec: {source: []}"),
    ]
    assert problems("---\n".join(documents).replace("kind: [", "a: b: c")) == [
        "m.yaml:6: machineconfig/a: spec.searchDomain: unknown field; did you mean searchDomains?",
        "m.yaml:7: machineconfig/a: spec.nameservers[0]:"
        " 'dns' is not an IP address, such as 192.0.2.53",
        f"m.yaml:8: machineconfig/a: spec.files[0].file: {Path.cwd()}/gone does not exist",
        "m.yaml:10: not valid YAML: mapping values are not allowed in this context;"
        " check the indentation, and quote a value that holds ': '",
        "m.yaml:13: kind: unknown kind Nodepool; did you mean NodePool?",
        "m.yaml:22: duplicate key 'a.b', first set on line 22; keep one",
        "m.yaml:23: machineconfig/b: spec.config:"
        " unknown field; did you mean spec.kubelet.config? Check the indentation",
        "m.yaml:25: machineconfig/b: is already defined at m.yaml:17; remove or rename one",
        "m.yaml:34: trustbundle/a: spec.source: unknown field; did you mean sources?",
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no objects"),
        ("just words", "expected an object"),
        ("a: 1", "kind: is required"),
        ("apiVersion: apps/v1\nkind: Deployment", "apply it with kubectl"),
        ("apiVersion: machineconfiguration.openshift.io/v1\nkind: MachineConfig", "must be nodes"),
        (layer().replace("v1alpha1", "v1"), "apiVersion: must be nodesmith.dev/v1alpha1"),
        (manifest("GoldenImage", ""), "only nodesmith writes"),
        (manifest("MachineConfig", "spec:"), "spec: is required"),
        (layer("\u00a0sysctls: {}"), "no-break space"),
        (layer("talosPatches: ['[{op: add}]']"), "spec.talosPatches[0]: the patch"),
        (manifest("Secret", "data: {a: REDACTED}"), "--show-secrets"),
        (layer("search_domains: []"), "did you mean searchDomains"),
        (layer("nameservers: 192.0.2.1"), "expected a list, but found text"),
        (layer("nameservers: [null]"), "expected text, but found nothing"),
        (layer("units: [{name: a, enabled: 'true'}]"), "use no quotes"),
        (layer("files: [{path: /a, file: /dev/zero}]"), "not a regular file"),
        (layer('files: [{path: /a, file: "a\\0"}]'), "is not a path"),
        (layer(f"files: [{{path: /a, file: {'a' * 300}}}]"), "name too long"),
        (manifest("Host", "spec: {root: ''}"), "spec.root"),
        (layer('"\\e[2J": 1'), "spec.\\x1b[2J: unknown field"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_fault_gets_one_clear_line(text, message):
    [problem] = problems(text)
    assert message in problem


@pytest.mark.parametrize("mode", ["644", "0644", "0o644", "'644'"])
def test_a_mode_is_octal_however_it_is_typed(mode):
    [obj] = read(layer(f"files: [{{path: /a, content: x, mode: {mode}}}]"))
    assert obj["spec"]["files"][0]["mode"] == "0644"


def test_where_text_is_wanted_a_scalar_is_read_as_typed():
    [obj] = read(
        layer(
            "nodeLabels: {v: 1.30, gpu: on, zip: 01234, hash: 12e345, bare: }",
            "kubelet: {config: {maxPods: 200, serializeImagePulls: no}}",
            "sysctls:",
            name=10,
        )
    )
    assert obj["metadata"]["name"] == "10"
    assert obj["spec"] == {
        "pools": ["workers"],
        "nodeLabels": {"v": "1.30", "gpu": "on", "zip": "01234", "hash": "12e345", "bare": ""},
        "kubelet": {"config": {"maxPods": 200, "serializeImagePulls": False}},
    }


def test_files_as_people_save_them_give_the_same_objects():
    text = layer("files:", "- path: /a", "  content: |", "    é", "    b")
    clean = read(text)
    for variant in (
        text.encode("utf-8-sig"),
        text.replace("\n", "\r\n").encode("utf-16"),
        f"---\n# note\n---\n{text}---\n...\n",
        json.dumps(clean, indent="\t"),
        json.dumps({"items": clean}),
        json.dumps({"apiVersion": "v1", "kind": "List", "items": clean, "metadata": {}}),
    ):
        assert read(variant) == clean


def test_what_kubectl_get_prints_reads_as_what_was_applied():
    [clean] = read(manifest("Host", "spec: {root: /srv/a}"))
    served = {
        "uid": "1",
        "resourceVersion": "7",
        "generation": 2,
        "creationTimestamp": "2026-01-01T00:00:00Z",
        "finalizers": ["nodesmith.dev/cleanup"],
        "managedFields": [{"manager": "kubectl"}],
        "annotations": {"kubectl.kubernetes.io/last-applied-configuration": "{}"},
    }
    host = clean | {
        "metadata": clean["metadata"] | served,
        "spec": clean["spec"] | {"desiredRevision": "rendered-a-1"},
        "status": {"revision": "rendered-a-1"},
    }
    assert read(json.dumps({"items": [host, host | {"kind": "RenderedConfig"}]})) == [clean]


def test_the_items_of_a_typed_list_are_of_its_kind():
    clean = read(manifest("ConfigMap", "data: {a: b}"))
    served = {"apiVersion": "v1", "items": [{"metadata": {"name": "a"}, "data": {"a": "b"}}]}
    assert read(json.dumps(served | {"kind": "ConfigMapList"})) == clean
    assert "kind: is required" in problems(json.dumps(served | {"kind": "List"}))[0]


def test_a_directory_gives_its_manifests_once_without_backups_or_subdirectories():
    names = ["a.yaml", "b\n.YML", "a.yaml~", "a.yaml.bak", ".#a.yaml", "._a.yaml", "a.schema.json"]
    for index, name in enumerate([*names, "kustomization.yaml", "sub/c.json", ".git/d.yaml"]):
        read(layer(name=f"n{index}"), name)

    def names_read(**options):
        found = read_manifests([".", "a.yaml"], namespace=None, **options).objects
        return [obj["metadata"]["name"] for obj in found]

    assert names_read() == ["n0", "n1"]
    assert names_read(recursive=True) == ["n0", "n1", "n8"]


def test_a_link_to_a_directory_that_stays_unread_is_named():
    for name in ("prod/v1", "shared"):
        Path(name).mkdir(parents=True)
        read(layer(name=Path(name).name), f"{name}/a.yaml")
    Path("prod/current").symlink_to("v1")
    Path("prod/common").symlink_to("../shared")

    def warnings(*paths):
        return read_manifests(paths, namespace=None, recursive=True).warnings

    [warning] = warnings("prod")
    assert warning.startswith("prod/common: is a link") and "-f" in warning
    assert warnings("prod", "prod/common") == warnings("shared", "prod") == []


def test_missing_and_empty_paths_are_problems():
    Path("empty").mkdir()
    with pytest.raises(ManifestError, match=r"gone: does not exist\nempty: holds no \.yaml"):
        read_manifests(["gone", "empty"], namespace=None)


def test_paths_in_standard_input_are_relative_to_the_working_directory(monkeypatch):
    text = manifest("Host", "spec: {root: nodes/a}")
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(text.encode("utf-16"))))
    [host] = read_manifests(["-"], namespace=None).objects
    assert host["spec"]["root"] == str(Path.cwd() / "nodes/a")


def test_files_are_found_beside_their_manifest_and_inputs_come_first():
    Path("site").mkdir()
    Path("site/ca.der").write_bytes(CA.der)
    Path("site/motd").write_bytes(b"hi\r\n")
    Path("site/blob").write_bytes(b"\xff\0")
    documents = [
        manifest("Host", "spec: {root: ../nodes/a}"),
        layer("files: [{path: /a, file: motd}, {path: /b, file: blob}]"),
        manifest("ImageCatalog", "spec: {images: [{name: a, file: disk.raw}]}"),
        manifest("TrustBundle", "spec: {sources: [{file: ca.der}]}"),
    ]
    bundle, catalog, config, host = (o["spec"] for o in read("---\n".join(documents), "site/m.yml"))
    assert bundle == {"sources": [{"inline": CA.pem}]}
    assert catalog["images"][0]["file"] == str(Path.cwd() / "site/disk.raw")
    assert config["files"] == [
        {"path": "/a", "content": "hi\r\n"},
        {"path": "/b", "contentBase64": "/wA="},
    ]
    assert host == {"root": str(Path.cwd() / "nodes/a")}


@pytest.mark.parametrize(
    "text",
    [
        manifest("TrustBundle", "spec: {sources: [{file: both.pem}]}"),
        manifest("TrustBundle", f"spec: {{sources: [{{inline: {json.dumps(CA.key_pem)}}}]}}"),
        layer("files: [{path: /a, file: both.pem}]"),
    ],
    ids=["file", "inline", "content"],
)
def test_a_private_key_is_refused_before_it_is_stored(text):
    Path("both.pem").write_text(CA.pem + CA.key_pem)
    [problem] = problems(text)
    assert "holds a private key" in problem
    assert CA.key_pem.splitlines()[2] not in problem


def test_a_key_pasted_where_a_path_belongs_is_not_echoed():
    text = manifest("TrustBundle", f"spec: {{sources: [{{file: {json.dumps(CA.key_pem)}}}]}}")
    assert CA.key_pem.splitlines()[2] not in "".join(problems(text))


def test_string_data_is_folded_into_data():
    [secret] = read(manifest("Secret", "data: {a: eA==, b: eA==}\nstringData: {b: 0123}"))
    assert "stringData" not in secret
    assert secret["data"] == {"a": "eA==", "b": base64.b64encode(b"0123").decode()}


@pytest.mark.parametrize(
    "body",
    [
        "data: {password: hunter2!}",
        "data: hunter2",
        "stringData: {password: [hunter2]}",
        "stringData: {password:hunter2}",
        "data: {password:hunter2}",
        "stringdata: {password: hunter2}",
        "stringData: {password: *hunter2}",
    ],
)
def test_no_problem_quotes_a_secret(body):
    assert "hunter2" not in "".join(problems(manifest("Secret", body)))


def test_sizes_are_limited(monkeypatch):
    Path("big").write_text("x" * 900_000)
    two_files = layer("files: [{path: /a, file: big}, {path: /b, file: big}]")
    assert "limit of 1.5 MiB" in problems(two_files)[0]
    os.truncate("big", 2**30)
    assert "limit of 1 MiB" in problems(two_files)[0]
    with pytest.raises(ManifestError, match="big: is larger than the limit of 64 MiB"):
        read_manifests(["big"], namespace=None)
    assert "limit of 1 MiB" in problems(manifest("ConfigMap", f"data: {{a: {'x' * 2**20}y}}"))[0]
    assert len(problems("a: 1\n" * 5000)) == len(problems("- 1\n" * 5000)) == MAX_PROBLEMS + 1
    assert "50,000 values" in problems(layer(f"nameservers: [{'x,' * 50_000}]"))[0]
    monkeypatch.setattr(reader, "MAX_OBJECTS", 1)
    assert "in parts" in problems(layer() + "---\n" + layer(name="b"))[0]


def test_an_object_far_past_the_limit_is_refused_before_its_end_is_parsed():
    unclosed = layer(f"nameservers: [{'x,' * 310_000}")
    (problem,) = problems(unclosed)
    assert problem.endswith(
        ":1: this MachineConfig is past the limit of 1.5 MiB or 50,000 values; split it"
    )


def test_a_list_may_be_larger_than_an_object(monkeypatch):
    monkeypatch.setattr("nodesmith.formats.yaml.LARGE_DOCUMENT_VALUES", 5)
    item = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}"
    for text in (f"apiVersion: v1\nkind: List\nitems: [{item}]", f"[{item}]"):
        Path("list.yaml").write_text(text)
        assert len(read_manifests(["list.yaml"], namespace=None).objects) == 1


@pytest.mark.parametrize(
    ("kind", "spec", "field"),
    [
        (
            "NodePool",
            "hosts: {selector: {}}, rollout: {progressDeadline: TIME}",
            "rollout.progress",
        ),
        ("ImageCatalog", "stallTimeout: TIME, images: [{name: a, url: 'http://a'}]", "stall"),
        ("ImageCatalog", "images: [{name: a, url: 'http://a', stallTimeout: TIME}]", "images[0]."),
        ("Disk", "storage: 1Gi, stallTimeout: TIME", "stallTimeout"),
        ("MachineConfig", "pools: [a], controlPlane: {readyDeadline: TIME}", "controlPlane.ready"),
    ],
)
def test_a_deadline_that_leaves_no_time_is_kept_with_a_warning(kind, spec, field):
    def text(time):
        return manifest(kind, f"spec: {{{spec.replace('TIME', time)}}}")

    for time, is_warned in [("0s", True), ("0h0m", True), ("5ms", True), ("1s", False)]:
        Path("m.yaml").write_text(text(time))
        manifests = read_manifests(["m.yaml"], namespace="default")
        assert f"'{time}'" in str(manifests.objects) and len(manifests.warnings) == is_warned
        for warning in manifests.warnings:
            assert f"spec.{field}" in warning and f"{time} leaves no time" in warning
    [problem] = problems(text("soon"))
    assert "is not a duration" in problem
