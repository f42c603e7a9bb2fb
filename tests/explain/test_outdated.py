"""A local store that nothing runs shows no status that an edit or a move has outdated."""

import shutil
from pathlib import Path

import pytest
import yaml

from tests.explain.commands import data, run
from tests.harness import resource


def layer(name, **file):
    return resource("MachineConfig", name, {"pools": ["*"], "files": [file]})


def holder(kind, text):
    values = {"stringData" if kind == "Secret" else "data": {"text": text}}
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": "held"}, **values}


def apply(*objects, flags=()):
    Path("site.yaml").write_text(yaml.safe_dump_all(objects))
    run("apply", "-f", "site.yaml", *flags)


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.delenv("NODESMITH_STATE", raising=False)
    held = {"name": "held", "key": "text"}
    apply(
        resource("Host", "a", {"root": "hosts/a"}),
        resource("NodePool", "workers", {"hosts": {"selector": {}}}),
        layer("motd", path="/etc/motd", content="old"),
        layer("token", path="/etc/token", secret=held),
        layer("issue", path="/etc/issue", configMap=held),
        holder("Secret", "old"),
        holder("ConfigMap", "old"),
    )


@pytest.mark.parametrize(
    ("edit", "name"),
    [
        (layer("motd", path="/etc/motd", content="new"), "machineconfig/motd"),
        (layer("added", path="/etc/added", content="new"), "machineconfig/added"),
        (holder("ConfigMap", "new"), "configmap/held"),
        (holder("Secret", "new"), "secret/held"),
    ],
)
def test_a_pool_is_not_ready_until_it_has_read_an_edit(edit, name):
    apply(edit, flags=["--no-wait"])

    unread = f"has not yet read the latest {name}"
    assert unread in run("status", expect=1).out
    assert unread in run("get", "pools").err
    (cause,) = data("why", "pool/workers", expect=1)["causes"]
    assert cause["cause"] == unread
    assert cause["fix"] == "run `nodesmith wait nodepool/workers -n default`"

    run("wait", "nodepool/workers", "-n", "default")
    run("why", "pool/workers")


def test_an_archive_tells_of_an_unread_edit_but_gather_reads_no_secret_for_that():
    apply(holder("Secret", "new"), flags=["--no-wait"])
    assert data("gather", "-o", "case.tar.gz")["faults"] == 0

    apply(holder("ConfigMap", "new"), flags=["--no-wait"])
    run("gather", "-o", "case.tar.gz")
    assert "the latest configmap/held" in run("why", "--archive", "case.tar.gz", expect=1).out


@pytest.mark.parametrize("command", ["status", "why"])
def test_the_archive_of_a_copied_store_says_that_its_evidence_is_about_the_original(
    tmp_path, monkeypatch, command
):
    monkeypatch.chdir(shutil.copytree(tmp_path / "project", tmp_path / "copy"))
    assert data("gather", "-o", "case.tar.gz")["faults"] == 1
    shown = run(command, "--archive", "case.tar.gz", expect=1).out
    assert "has moved or been copied from there" in " ".join(shown.split())
