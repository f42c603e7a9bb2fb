"""render, from files alone. test_faulty_cluster.py compares it with the operator."""

import base64
import re
import subprocess
import sys

import pytest
import yaml

from tests.explain.commands import data, run, write
from tests.harness import DEADLINE, resource
from tests.images.manifests import catalog, image, secret
from tests.pools.clusterapi import samples

WARNING = "must not be applied"
TALOS = samples.pool(), samples.join_secret()
HOSTS = (
    resource("NodePool", "workers", {"hosts": {"selector": {}}}),
    secret("token", value=samples.MACHINE_TOKEN),
    samples.layer(files=[{"path": "/etc/token", "secret": {"name": "token", "key": "value"}}]),
)
SIGNED = image("a", f"https://images.corp.example/a.raw?sig={samples.MACHINE_TOKEN}")


def holds_secret(text):
    for encoded in re.findall(r"(?:[A-Za-z0-9+/]{4}){8,}", text):
        text += base64.b64decode(encoded).decode("latin-1")
    if any(one in text or samples.encoded(one) in text for one in samples.SECRETS):
        return True
    return samples.encoded(samples.worker_config())[:60] in text


@pytest.mark.parametrize(
    ("objects", "flags"),
    [
        (TALOS, []),
        (TALOS, ["-o", "json"]),
        (TALOS, ["--pool", "md0"]),
        (TALOS, ["--pool", "md0", "-o", "json"]),
        (HOSTS, []),
        (HOSTS, ["--pool", "workers"]),
        (HOSTS, ["--pool", "workers", "--format", "cloud-init"]),
        ([catalog(SIGNED, storage="1Gi")], []),
    ],
)
def test_masked_output_says_in_itself_that_it_must_not_be_applied(tmp_path, objects, flags):
    command = "render", "-f", write(tmp_path, *objects), *flags
    masked, whole = run(*command), run(*command, "--show-secrets")
    assert WARNING in masked.out and WARNING in masked.err and not holds_secret(masked.out)
    assert WARNING not in whole.out + whole.err and holds_secret(whole.out)
    assert list(yaml.safe_load_all(masked.out))
    assert masked.out.startswith("#cloud-config\n") == ("cloud-init" in flags)


def test_a_refusal_names_its_object_once(tmp_path):
    files = write(tmp_path, resource("Disk", "db", {"image": "no.such"}))
    assert run("render", "-f", files, expect=2).err.count("disk/db") == 1


def test_output_with_no_secret_in_it_has_no_warning(tmp_path):
    plain = catalog(image("a", "https://images.corp.example/a.raw"), storage="1Gi")
    answer = run("render", "-f", write(tmp_path, plain))
    assert "kind: DataVolume" in answer.out and WARNING not in answer.out and not answer.err


def test_names_follow_the_inputs_and_not_the_masking(tmp_path):
    def names(*objects, flags=()):
        items = data("render", "-f", write(tmp_path, *objects), *flags)["items"]
        return {obj["kind"]: obj["metadata"]["name"] for obj in items}

    first = names(*TALOS)
    assert names(*reversed(TALOS), flags=["--show-secrets"]) == first
    other = names(TALOS[0], samples.join_secret(samples.worker_config(token="abcdef.0123456789ab")))
    assert other["TalosConfigTemplate"] != first["TalosConfigTemplate"]
    assert other["KubevirtMachineTemplate"] == first["KubevirtMachineTemplate"]


@pytest.mark.parametrize("flags", [[], ["--pool", "md0"]])
def test_a_missing_input_is_exit_2_and_prints_nothing(tmp_path, flags):
    answer = run("render", "-f", write(tmp_path, samples.pool()), *flags, expect=2)
    assert answer.out == "" and "secret/demo-worker does not exist" in answer.err


def test_a_wrong_pool_or_a_layer_alone_gets_a_hint(tmp_path):
    wrong = run("render", "-f", write(tmp_path, *TALOS), "--pool", "md1", expect=2)
    assert "use one of default/md0" in wrong.err
    assert "use --pool" in run("render", "-f", write(tmp_path, samples.layer())).err


def test_without_talosctl_it_says_what_went_unchecked_and_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    answer = run("render", "-f", write(tmp_path, *TALOS), "--pool", "md0")
    assert "install talosctl 1.12 or later" in " ".join(answer.err.split())


def test_the_patches_of_talos_hosts_lose_only_their_secrets_and_comments(tmp_path):
    spec = {"hosts": {"selector": {}, "talos": {"talosconfig": {"file": "talosconfig"}}}}
    plain = "machine: {nodeAnnotations: {site: north}}"
    patches = [
        plain,
        "machine: {env: {A: planted-1}, nodeAnnotations: {b: planted-3}}",
        "machine: {nodeAnnotations: {c: d}} # planted-2",
        {"secret": {"name": "patch", "key": "value"}},
    ]
    private = secret("patch", value="machine: {nodeAnnotations: {e: planted-3}}")
    objects = resource("NodePool", "a", spec), private, samples.layer(talosPatches=patches)

    shown = data("render", "-f", write(tmp_path, *objects), "--pool", "a")["talosPatches"]

    assert shown[0] == plain and "A: REDACTED" in shown[1] and "c: d" in shown[2]
    assert "planted" not in str(shown)


def test_one_hosts_config_has_its_own_layers_and_no_others(tmp_path):
    hosts = (resource("Host", name, {"root": name}, labels={"disk": name}) for name in "ab")
    own = samples.layer("50-a", hostSelector={"matchLabels": {"disk": "a"}}, sysctls={"vm.a": "1"})
    command = "render", "-f", write(tmp_path, *HOSTS, *hosts, own), "--pool", "workers"

    assert data(*command, "--host", "a")["sysctls"] == {"vm.a": "1"}
    assert "sysctls" not in data(*command, "--host", "b")
    user_data = run(*command, "--host", "a", "--format", "cloud-init")
    assert "vm.a" in user_data.out and not holds_secret(user_data.out)
    assert "leaves out" not in user_data.err and "without --host" in run(*command).err
    assert "use one of a, b" in run(*command, "--host", "c", expect=2).err
    run(*command[:3], "--host", "a", expect=2)


@pytest.mark.parametrize("flags", [[], ["-o", "json"], ["--show-secrets"]])
def test_a_fleet_renders_the_same_on_several_cores_as_on_one(tmp_path, flags):
    write(tmp_path, samples.join_secret(), *(samples.pool(f"md{n}") for n in range(7)))
    alone, forked = (render_on(cores, tmp_path, *flags) for cores in (1, 3))
    assert forked.returncode == 0 and forked.stdout.count("TalosConfigTemplate") >= 7
    assert (forked.stdout, forked.stderr) == (alone.stdout, alone.stderr)


def test_a_refusal_on_another_core_is_told_and_nothing_is_printed(tmp_path):
    write(tmp_path, samples.join_secret(), *(samples.pool(name) for name in ("a", "b", "c.d")))
    done = render_on(3, tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert "nodepool/c.d" in done.stderr and "without dots" in done.stderr


def render_on(cores, directory, *flags):
    program = f"""if True:
        from nodesmith.cli import main, rendered
        rendered.usable_processors, rendered._WORTH_A_PROCESS = lambda: {cores}, 1
        main.main()"""
    command = [sys.executable, "-c", program, "render", "-f", directory, *flags]
    return subprocess.run(command, capture_output=True, text=True, timeout=DEADLINE)
