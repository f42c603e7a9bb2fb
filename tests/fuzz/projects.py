"""Fuzz checks of the readers of users' files."""

import contextlib
import json
import tempfile
from pathlib import Path

from nodesmith.formats.yaml import YamlError, dump_all, load_all
from nodesmith.formats.yaml_edit import Edit, edited
from nodesmith.manifests import variables
from nodesmith.manifests.cozystack.convert import convert as convert_releases
from nodesmith.manifests.cozystack.sources import releases_in_files
from nodesmith.manifests.files import SourceFile, split_documents
from nodesmith.manifests.problems import ManifestError
from nodesmith.manifests.read import read_manifests
from nodesmith.manifests.talhelper.read import read_talhelper
from nodesmith.manifests.talm.read import read_talm
from nodesmith.manifests.talosimport.convert import convert

TALCONFIG = b"""clusterName: a
endpoint: https://a:6443
talosVersion: v1.11.5
nodes: [{hostname: a, ipAddress: 192.0.2.1, controlPlane: true, patches: ["@patch.yaml"]}]
"""
PATCH = b"machine: {nodeAnnotations: {a: '${A}'}, kubelet: {extraConfig: {b: $B}}}"
TALENV = b"A: planted\nB: 4\n"


@contextlib.contextmanager
def directory_of(files):
    with tempfile.TemporaryDirectory() as scratch:
        for name, data in files.items():
            Path(scratch, name).parent.mkdir(exist_ok=True)
            Path(scratch, name).write_bytes(data)
        yield Path(scratch)


def objects_of(data):
    with directory_of({"input.yaml": data}) as directory:
        return read_manifests([directory], namespace=None).objects


def manifests(data):
    with contextlib.suppress(YamlError):
        values = load_all(data, "input")
        assert load_all(dump_all(values), "dumped") == values
    try:
        objects = objects_of(data)
    except ManifestError as error:
        assert all(str(problem).isprintable() or not data.isascii() for problem in error.problems)
        return False
    assert objects_of(dump_all(objects).encode()) == objects
    return True


def pin(data):
    """Any mapping with a name is edited, as `pin` edits an image."""
    try:
        documents = load_all(data, "input")
        images = documents[0]["images"]
        places = [n for n, image in enumerate(list.__iter__(images)) if dict.get(image, "name")]
    except (YamlError, LookupError, TypeError):
        return False
    edits = [Edit(0, ("images", n), "checksum", "sha256:ab", ("url", "name")) for n in places]
    try:
        result = edited(data, "input", edits)
    except YamlError:
        return False
    for n in places:
        images[n]["checksum"] = "sha256:ab"
    assert load_all(result, "result") == documents
    assert edited(result, "result", edits) == result
    return True


def placeholders(data):
    def filled(text):
        return variables.fill_in(SourceFile("input", None, text), {"A": "1", "B": ""}).data

    assert b"".join(split_documents(data)) == data
    text = SourceFile("input", None, data).as_utf8
    # Doubling single bytes may turn a broken UTF-16 file into a sound one.
    if b"disabled" not in text and json.detect_encoding(text) == "utf-8" and b"\0" not in text:
        assert filled(text.replace(b"$", b"$$")) == SourceFile("input", None, text).as_utf8
    file = SourceFile("input", None, filled(data))
    secret = {"kind": "Secret", "data": {"a": file.data.decode(errors="replace")}}
    assert variables.unfilled(secret, file) == []
    names = variables.unfilled(secret | {"kind": "ConfigMap"}, file)
    assert all(name.isidentifier() for name in names)
    return True


def _imported(convert, files):
    """Whatever an import prints must be accepted as manifests."""
    with directory_of(files) as directory:
        try:
            converted = convert(directory)
        except ManifestError as error:
            return "", str(error)
    text = dump_all(converted.objects)
    assert not converted.objects or objects_of(text.encode())
    return text, json.dumps(list(map(str, converted.not_carried)))


def talhelper(name, data):
    files = {"talconfig.yaml": TALCONFIG, "patch.yaml": PATCH, "talenv.yaml": TALENV, name: data}
    text, said = _imported(lambda at: convert(read_talhelper(at, {}), versions=True), files)
    assert "withheld" not in text + said or b"withheld" in data
    assert name == "talconfig.yaml" or "planted" not in text + said
    return bool(text)


def talm(data):
    files = {"Chart.yaml": b"name: a", "nodes/a.yaml": data, "values-secret.yaml": b"a: planted"}
    text, said = _imported(lambda at: convert(read_talm(at), versions=True), files)
    assert "withheld" not in text + said or b"withheld" in data
    return bool(text)


def cozystack(data):
    def convert(directory):
        releases = releases_in_files([str(directory)], "a", chart=None, name="a")
        return convert_releases(releases, pool_suffix="-next")

    return bool(_imported(convert, {"values.yaml": data})[0])
