"""Kustomizations, other programs' kinds, Flux's placeholders and SOPS."""

import base64
from pathlib import Path

import pytest

from nodesmith.formats.yaml import dump
from nodesmith.manifests.read import read_selection, read_valid
from nodesmith.manifests.selection import FileSelection
from tests.explain.commands import data, run
from tests.harness import resource
from tests.pools.clusterapi import samples
from tests.pools.clusterapi.samples import layer

POOL = resource("NodePool", "workers", {"hosts": {"selector": {}}})
HOST = resource("Host", "node-a", {"root": "node-a"})
TOKEN = "t0ken-that-stays-secret"
FOREIGN = [
    {"apiVersion": version, "kind": kind, "metadata": {"name": "workers"}}
    for version, kind in [
        ("v1", "Namespace"),
        ("apps/v1", "Deployment"),
        ("karpenter.sh/v1", "NodePool"),
        ("machineconfiguration.openshift.io/v1", "MachineConfig"),
    ]
]


def from_secret(key="token"):
    return layer(files=[{"path": "/etc/token", "secret": {"name": "token", "key": key}}])


def token(value=TOKEN):
    return resource("Secret", "token", stringData={"token": value})


def names(plan):
    return [f"{one['namespace']}/{one['name']}" for one in plan["objects"]]


@pytest.mark.parametrize("builder", ["kustomize", "kubectl"])
def test_an_overlay_is_planned_rendered_applied_and_pruned(repository, on_path, builder):
    on_path(builder)
    repository.write("base/all.yaml", POOL, layer(sysctls={"vm.swappiness": "1"}), FOREIGN[1])
    repository.kustomization("base", resources=["all.yaml"])
    repository.kustomization("prod", resources=["../base"], namespace="prod")
    repository.commit()
    patch = {"target": {"kind": "MachineConfig"}, "path": "patch.yaml"}
    repository.write("prod/patch.yaml", layer(sysctls={"vm.swappiness": "2"}))
    repository.kustomization("prod", resources=["../base"], namespace="prod", patches=[patch])
    plan = data("plan", "-k", "prod", "--from", "HEAD")
    assert (names(plan), plan["skipped"]) == (["prod/10-corp"], {"Deployment": 1})
    assert "vm.swappiness: '2'" in run("render", "-k", "prod", "--pool", "workers").out.replace(
        '"', "'"
    )
    run("apply", "-k", "prod", "--no-wait")
    repository.write("base/all.yaml", POOL)
    assert "machineconfig/10-corp pruned" in run("apply", "-k", "prod", "--prune", "--no-wait").err


def test_reading_a_kustomizations_files_warns_only_if_it_would_change_them(repository):
    repository.write("prod/all.yaml", POOL)
    repository.kustomization("prod", kind="Kustomization", resources=["all.yaml"])
    assert "kustomization" not in run("plan", "-f", "prod").err
    repository.kustomization("prod", resources=["all.yaml"], namespace="prod", patches=[])
    said = "prod/kustomization.yaml: -f does not apply its namespace, patches; for that, use -k"
    assert said in run("plan", "-f", "prod").err
    Path("prod/kustomization.yaml").write_text("{")
    run("plan", "-f", "prod")


def test_a_kustomization_that_cannot_be_built_is_named(repository, on_path):
    repository.kustomization("prod", resources=["gone.yaml"])
    on_path()
    assert "neither kustomize nor kubectl" in run("plan", "-k", "prod", expect=2).err
    on_path("kustomize")
    assert "gone.yaml" in run("plan", "-k", "prod", expect=2).err
    assert "read its files with -f" in run("plan", "-k", ".", expect=2).err
    repository.write("prod/gone.yaml", layer(sysctl={}))
    said = run("plan", "-k", "prod", expect=2).err
    assert "prod: machineconfig/10-corp: spec.sysctl: unknown field" in said


def test_other_programs_objects_are_counted_and_apply_skips_them_only_when_told(repository):
    repository.write("fleet/all.yaml", POOL, *FOREIGN)
    repository.write("fleet/values.yaml", {"replicas": 2}, [{"op": "add", "path": "/a"}])
    answer = run("render", "-f", "fleet")
    assert "Skipped 6 documents for other programs: 2 other YAML, 1 Namespace" in answer.err
    assert names(data("plan", "-f", "fleet")) == ["default/workers"]
    assert "--skip-foreign" in run("apply", "-f", "fleet", expect=2).err
    assert "nodepool/workers created" in run("apply", "-f", "fleet", "--skip-foreign").err


def test_a_helm_chart_is_skipped_but_not_a_broken_secret(repository):
    repository.write("fleet/all.yaml", POOL)
    chart = repository.write("fleet/Chart.yaml", {"apiVersion": "v2", "name": "web"})
    chart.with_name("service.yaml").write_text("kind: Service\nmetadata:\n  name: {{ .Name }}\n")
    assert data("plan", "-f", "fleet")["skipped"] == {"other YAML": 2}
    assert "service.yaml:3" in run("plan", "-f", "fleet/service.yaml", expect=2).err
    chart.with_name("login.yaml").write_text("kind: Secret\ndata: {a: b\n")
    assert "login.yaml" in run("plan", "-f", "fleet", expect=2).err


@pytest.mark.parametrize(
    "slip",
    [
        {"kind": "NodPool"},
        {"kind": "Widget"},
        {"apiVersion": "nodesmith.io/v1alpha1"},
        {"apiVersion": "v1"},
        {"apiVersion": "v1", "kind": "Secrets"},
        {"apiVersion": None},
    ],
)
def test_a_slip_in_one_of_our_kinds_is_not_skipped(repository, slip):
    repository.write("fleet/all.yaml", layer(), POOL | slip)
    assert "fleet/all.yaml:" in run("plan", "-f", "fleet", expect=2).err


def test_placeholders_are_filled_in_or_named(repository, on_path):
    on_path("kustomize")
    script = {"path": "/etc/run.sh", "content": "echo $${HOME} ${SITE} ${ZONE:=a}"}
    repository.write("prod/all.yaml", POOL, layer(files=[script], nameservers=["${DNS}"]))
    repository.kustomization("prod", resources=["all.yaml"])
    assert "--var DNS=VALUE" in run("plan", "-k", "prod", expect=2).err
    dns = "-k", "prod", "--var", "DNS=192.0.2.53"
    assert "if Flux fills in ${SITE}, give" in run("plan", *dns, "--strict", expect=1).err
    filled = run("render", *dns, "--var", "SITE=ber", "--pool", "workers")
    assert "echo ${HOME} ber a" in filled.out and filled.err == ""
    assert "on one line" in run("plan", *dns, "--var", "SITE=a\nkind: b", expect=2).err


def test_placeholders_stay_text_without_flux_or_where_it_is_told_to_leave_them(repository):
    script = layer(files=[{"path": "/etc/run.sh", "content": "echo $$ ${SITE}"}])
    path = repository.write("all.yaml", POOL, script)
    plain = run("render", "-f", path, "--pool", "workers")
    script["metadata"]["annotations"] = {"kustomize.toolkit.fluxcd.io/substitute": "disabled"}
    repository.write("all.yaml", POOL, script)
    assert run("render", "-f", path, "--pool", "workers", "--var", "SITE=x") == plain
    assert "echo $$ ${SITE}" in plain.out and plain.err == ""


@pytest.mark.parametrize("reading", ["-f", "-k"])
def test_sops_decrypts_where_it_has_the_key_and_apply_refuses_otherwise(repository, keys, reading):
    repository.write("fleet/all.yaml", POOL, HOST, from_secret())
    keys.encrypt(repository.write("fleet/token.yaml", token()))
    repository.kustomization("fleet", resources=["all.yaml", "token.yaml"], namespace="default")
    keys.at_hand(False)
    assert "secret/token: is encrypted, and sops has no key" in (
        run("apply", reading, "fleet", expect=2).err
    )
    assert not (repository.top.parent / "state").exists()
    assert "secret/token is encrypted" in run("render", reading, "fleet", expect=1).err
    keys.at_hand()
    run("apply", reading, "fleet")
    assert Path("fleet/node-a/etc/token").read_text() == TOKEN
    assert not data("plan", reading, "fleet")["changes"]
    keys.at_hand(False)
    plan = data("plan", reading, "fleet", "--prune")
    assert plan["objects"] == [] and [one["reason"] for one in plan["warnings"]] == [
        "NotPredictable"
    ]


def test_without_the_key_only_an_edited_secret_is_a_warning(repository, keys):
    keys.encrypt(repository.write("fleet/token.yaml", token()))
    repository.commit(POOL, from_secret())
    keys.at_hand(False)
    same = repository.plan(POOL, from_secret())
    assert not same["changes"] and [one["name"] for one in same["unknown"]] == ["token"]
    keys.encrypt(repository.write("fleet/token.yaml", token("another")))
    edited = repository.plan(POOL, from_secret())
    assert names(edited) == ["default/token"] and edited["disruptive"]
    assert "would reach machineconfig/10-corp" in edited["warnings"][0]["message"]


@pytest.mark.parametrize("output", [[], ["-o", "json"], ["-o", "markdown"]])
def test_what_was_encrypted_stays_masked_in_a_plan(repository, keys, output):
    def write(secret):
        file = {"path": "/etc/motd", "content": f"{secret}\nline two\n"}
        keys.encrypt(repository.write("fleet/layer.yaml", layer("20", files=[file])), "^content$")
        keys.encrypt(repository.write("fleet/token.yaml", token(secret)))

    write(f"old-{TOKEN}")
    repository.commit(POOL, from_secret())
    write(f"new-{TOKEN}")
    said = run("plan", "-f", "fleet", "--from", "HEAD", *output).out
    assert "/etc/motd" in said and "/etc/token" in said and TOKEN not in said


def test_a_file_that_was_edited_after_sops_is_refused(repository, keys):
    keys.encrypt(path := repository.write("token.yaml", token()))
    path.write_text(path.read_text().replace("name: token", "name: other"))
    said = " ".join(run("plan", "-f", path, expect=2).err.split())
    assert "was edited without sops" in said and "use -k if kustomize built it" in said


def test_a_value_that_was_added_after_sops_is_not_repeated(repository, keys):
    secret = resource("Secret", "token", stringData={"token": "a"})
    keys.encrypt(path := repository.write("token.yaml", secret))
    path.write_text(path.read_text().replace("stringData:", f"stringData:\n    other: {TOKEN}"))
    said = run("plan", "-f", path, expect=2).err
    assert "was edited without sops" in said and TOKEN not in said


def test_an_encrypted_object_behind_a_plain_one_is_told_to_move(repository, keys):
    keys.encrypt(path := repository.write("token.yaml", token()))
    path.write_text(f"{dump(POOL)}---\n{path.read_text()}")
    assert "a file of its own" in run("plan", "-f", path, expect=2).err


def test_ciphertext_without_its_sops_block_reaches_no_host(repository, keys):
    secret = resource("Secret", "token", stringData={"token": TOKEN})
    keys.encrypt(path := repository.write("token.yaml", secret))
    path.write_text(path.read_text().partition("sops:")[0])
    said = run("apply", "-f", path, expect=2).err
    assert "stringData.token: is encrypted, but the object has no sops: block" in said


@pytest.mark.parametrize(
    "form",
    [(), ("-o", "json"), ("--format", "cloud-init")],
    ids=["yaml", "json", "cloud-init"],
)
def test_what_was_encrypted_stays_masked_in_a_render(repository, keys, form):
    file = {"path": "/etc/motd", "content": f"{TOKEN}\nline two\n"}
    keys.encrypt(repository.write("fleet/layer.yaml", layer(files=[file])), "^content$")
    repository.write("fleet/all.yaml", POOL)
    command = "render", "-f", "fleet", "--pool", "workers", *form
    masked, shown = run(*command), run(*command, "--show-secrets").out
    spellings = TOKEN, base64.b64encode(file["content"].encode()).decode().rstrip("=")
    assert any(one in shown for one in spellings)
    assert not any(one in masked.out for one in spellings)
    assert "must not be applied" in masked.err and "move them to a Secret" in masked.err
    assert TOKEN not in run("render", "-f", "fleet").out


def test_an_error_does_not_quote_what_was_encrypted(repository, keys):
    keys.encrypt(path := repository.write("a.yaml", layer(nameservers=[TOKEN])), "^nameservers$")
    said = run("plan", "-f", path, expect=2).err
    assert "is not an IP address" in said and TOKEN not in said


@pytest.mark.parametrize("program", ["kustomize", "kubectl"])
def test_an_error_of_kustomize_repeats_no_secret(repository, on_path, program):
    on_path(program)
    literals = [f"a:{TOKEN}", f"b={TOKEN}"]
    repository.kustomization("one", secretGenerator=[{"name": "a", "literals": literals}])
    repository.kustomization("two", resources=["a.yaml"])
    Path("two/a.yaml").write_text(f"{dump(resource('Secret', 'a'))}stringData:\n  a: *{TOKEN}\n")
    said = run("plan", "-k", "one", "-k", "two", expect=2).err
    assert "is not KEY=VALUE" in said and "quote it" in said and TOKEN not in said


@pytest.mark.parametrize(
    ("typed", "read"),
    [('"0500"', "0500"), ("644", "0644"), ("0500", None), ("0644", None), ("01777", None)],
)
def test_a_mode_that_kustomize_has_respelled_is_refused(repository, on_path, typed, read):
    on_path("kustomize")
    file = {"path": "/etc/a", "content": "a", "mode": "MODE"}
    Path("a.yaml").write_text(dump(layer(files=[file])).replace("MODE", typed))
    repository.kustomization(".", resources=["a.yaml"])
    manifests, problems = read_selection(FileSelection(kustomizations=(".",)), None)
    if read:
        assert manifests.objects[0]["spec"]["files"][0]["mode"] == read
    else:
        (problem,) = problems
        assert f"may have been {typed}; quote it" in problem.message


@pytest.mark.parametrize("hashed", [True, False])
def test_a_generated_name_that_no_layer_follows_is_a_warning(repository, on_path, hashed):
    on_path("kustomize")
    repository.write("all.yaml", from_secret())
    repository.kustomization(
        ".",
        resources=["all.yaml"],
        secretGenerator=[{"name": "token", "literals": ["token=a"]}],
        generatorOptions={"disableNameSuffixHash": not hashed},
    )
    assert ("disableNameSuffixHash" in run("render", "-k", ".").err) is hashed


@pytest.mark.parametrize(("typed", "warns"), [("#a", True), ("&a", True), ('""', False)])
def test_a_password_that_yaml_reads_as_nothing_is_a_warning(repository, typed, warns):
    Path("a.yaml").write_text(f"{dump(resource('Secret', 'a'))}stringData:\n  key: {typed}\n")
    warnings = read_valid(FileSelection(("a.yaml",)), None).warnings
    assert ["stringData.key: has no value" in one for one in warnings] == [True] * warns


def test_a_file_that_is_encrypted_whole_is_decrypted_or_left_out(repository, keys):
    keys.encrypt(repository.write("fleet/token.yaml", token()), only=None)
    repository.write("fleet/all.yaml", POOL)
    assert "default/token" in names(data("plan", "-f", "fleet"))
    keys.at_hand(False)
    assert "even its name is encrypted" in run("plan", "-f", "fleet").err


def test_a_generated_secret_gets_the_plain_text_of_an_encrypted_file(repository, keys):
    Path("worker.yaml").write_text(samples.worker_config())
    keys.encrypt("worker.yaml", only=None)
    generated = {"name": "join", "files": ["worker.yaml"]}
    options = {"disableNameSuffixHash": True}
    repository.kustomization(".", secretGenerator=[generated], generatorOptions=options)
    run("apply", "-k", ".", "--no-wait")
    stored = data("get", "secret/join", "--show-secrets")["data"]["worker.yaml"]
    assert samples.MACHINE_TOKEN in base64.b64decode(stored).decode()
    keys.at_hand(False)
    assert "is encrypted" in run("apply", "-k", ".", expect=2).err


@pytest.mark.parametrize(("encoding", "line_end"), [("utf-16", "\r\n"), ("utf-8-sig", "\r")])
def test_sops_and_placeholders_are_found_however_a_file_is_saved(
    repository, keys, encoding, line_end
):
    secret = resource("Secret", "token", stringData={"token": TOKEN})
    keys.encrypt(repository.write("fleet/secret.yaml", secret))
    repository.write("fleet/layer.yaml", layer(files=[{"path": "/etc/a", "content": "${SITE}"}]))
    selection = FileSelection(("fleet",), variables={"SITE": "north"})
    clean = read_valid(selection, None).objects
    for path in Path("fleet").iterdir():
        path.write_text(path.read_text(), encoding, newline=line_end)

    assert read_valid(selection, None).objects == clean
    assert clean[-1]["spec"]["files"][0]["content"] == "north"


def test_an_empty_document_stays_empty_through_sops(repository, keys):
    Path("token.yaml").write_text(f"{dump(token())}---\n# gone\n---\n")
    keys.encrypt("token.yaml")
    assert names(data("plan", "-f", "token.yaml")) == ["default/token"]
    keys.at_hand(False)
    assert "is left out" not in run("plan", "-f", "token.yaml").err


def test_an_encrypted_list_lacks_only_the_key(repository, keys):
    keys.encrypt(path := repository.write("all.yaml", {"kind": "List", "items": [token()]}))
    keys.at_hand(False)
    assert [one["name"] for one in data("plan", "-f", path)["unknown"]] == ["token"]
    assert "sops has no key" in run("apply", "-f", path, expect=2).err


def test_input_with_no_objects_says_what_was_left_out(repository, keys):
    keys.encrypt(path := repository.write("token.yaml", token()), only=None)
    keys.at_hand(False)
    assert "sops has no key" in run("plan", "-f", path, expect=2).err


def test_a_key_that_was_renamed_after_sops_is_named_as_the_cause(repository, keys):
    keys.encrypt(path := repository.write("token.yaml", token()))
    path.write_text(path.read_text().replace(" token: ENC", " other: ENC"))
    assert "a key was renamed without sops" in run("plan", "-f", path, expect=2).err


def test_a_mode_that_sops_has_respelled_is_refused(repository, keys):
    file = {"path": "/etc/a", "content": "a", "mode": "MODE"}
    Path("a.yaml").write_text(
        f"{dump(token())}---\n{dump(layer(files=[file]))}".replace("MODE", "0500")
    )
    keys.encrypt("a.yaml")
    said = run("plan", "-f", "a.yaml", expect=2).err
    assert "from sops as the number 320, which may have been 0500; quote it" in said


def test_a_layers_file_that_stays_encrypted_is_a_warning(repository, keys):
    Path("app.env").write_text(f"TOKEN={TOKEN}\n")
    keys.encrypt("app.env", only=None)
    path = repository.write("a.yaml", layer(files=[{"path": "/etc/app.env", "file": "app.env"}]))
    assert "spec.files[0].file: is encrypted by sops" in run("plan", "-f", path).err


def test_a_variable_that_was_given_is_not_asked_for_again(repository):
    path = repository.write("a.yaml", layer(searchDomains=["${SITE,,}.example"]))
    said = run("plan", "-f", path, "--var", "SITE=BER", expect=2).err
    assert "write plain ${SITE}" in said and "--var" not in said


def test_pin_leaves_an_encrypted_file_to_sops(repository, keys):
    Path("a.raw").write_bytes(bytes(4096))
    catalog = resource("ImageCatalog", "base", {"images": [{"name": "a", "file": "a.raw"}]})
    keys.encrypt(path := repository.write("a.yaml", token(), catalog))
    before = path.read_bytes()
    assert "so edit it with sops; its checksum is" in run("pin", "-f", path, expect=1).out
    assert path.read_bytes() == before
