"""`nodesmith resolve` on a local store, where nothing runs between two commands."""

import subprocess

import yaml

from tests.harness import nodesmith


def test_it_finds_an_edit_itself_and_leaves_no_machine_half_changed(idle_site, tmp_path):
    site, talos = idle_site, idle_site.talos
    talos.add("cp", "controlplane")
    first, second = talos.add("a", install_exit_code=1), talos.add("b")
    project = tmp_path / "project"
    subprocess.run(["git", "init", "-q", project], check=True)

    def run(*arguments, expect=0):
        done = nodesmith(*arguments, cwd=project, expect=expect)
        return " ".join((done.stdout + done.stderr).split())

    def apply(expect=0, **versions):
        objects = [site.talosconfig(), site.host("a"), site.host("b"), site.pool(**versions)]
        (tmp_path / "site.yaml").write_text(yaml.safe_dump_all(objects))
        return run("apply", "-f", tmp_path / "site.yaml", expect=expect)

    apply()
    assert subprocess.check_output(["git", "-C", project, "status", "--short"]) == b""
    first.edit(lambda text: text.replace("machine:\n", "machine:\n    sysfs: {a.b: '1'}\n", 1))
    assert "so give --keep or --overwrite" in run("resolve", "host/a", "--retry", expect=2)
    run("resolve", "host/a", "--keep")

    assert "nodesmith resolve host/a" in apply(expect=1, version="v1.13.9")
    first.install_exit_code = 0
    run("resolve", "host/a", "--retry")
    assert (first.version, second.version, site.cordoned()) == ("v1.13.9", "v1.13.9", [])
    assert "a.b" in first.active
