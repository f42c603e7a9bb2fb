"""Fuzzes the YAML and manifest readers: an error, or objects that read back. Needs atheris.

python -m tests.fuzz.fuzz_manifests -max_total_time=60
"""

import contextlib
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["nodesmith"]):
    from nodesmith.formats.yaml import YamlError, dump_all, load_all
    from nodesmith.manifests.problems import ManifestError
    from nodesmith.manifests.read import read_manifests

BODIES = {
    "MachineConfig": "spec:\n  pools: &p [a]\n  searchDomains: *p\n  sysctls: {<<: {a.b: 1}}\n"
    "  mirrors: {a..1: [https://b]}\n"
    "  files:\n  - path: /a\n    mode: 0644\n    content: |\n     x",
    "NodePool": "spec: {hosts: {selector: {matchLabels: {a: on}}}, rollout: {maxUnavailable: 5%}}",
    "ImageCatalog": "spec: {storage: 1e9, images: [{name: a, url: 'https://a/b'}]}",
    "TrustBundle": "spec: {sources: [{secret: {name: !!str 1}}]}",
    "Host": "spec: {root: ~/a}\nstatus: {}",
    "Secret": "data: {a: eA==}\nstringData: {b: !!binary eA==}",
}


def is_refused_or_stable(data):
    with contextlib.suppress(YamlError):
        values = load_all(data, "input")
        assert load_all(dump_all(values), "dumped") == values
    file = Path(scratch, "input.yaml")
    file.write_bytes(data)
    try:
        objects = read_manifests([file], namespace=None).objects
    except ManifestError as error:
        assert all(str(problem).isprintable() or not data.isascii() for problem in error.problems)
        return
    file.write_text(dump_all(objects))
    assert read_manifests([file], namespace=None).objects == objects


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as corpus, tempfile.TemporaryDirectory() as scratch:
        for kind, body in BODIES.items():
            version = "v1" if kind == "Secret" else "nodesmith.dev/v1alpha1"
            head = f"apiVersion: {version}\nkind: {kind}\nmetadata: {{name: a, uid: b}}\n"
            Path(corpus, kind).write_text(head + body)
        atheris.Setup([*sys.argv, corpus], is_refused_or_stable)
        atheris.Fuzz()
