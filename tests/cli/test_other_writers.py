"""Commands on a real cluster that has other writers, other tenants and limited users."""

import uuid

import pytest

from nodesmith.formats.yaml import dump
from tests.explain.commands import by_reason, data, run, write
from tests.explain.sites import Viewer, lab
from tests.harness import resource


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with lab(tmp_path_factory.mktemp("shared")) as cluster:
        yield cluster


def new_namespace(site):
    return site.create_namespace(f"team-{uuid.uuid4().hex[:6]}")


@pytest.fixture
def there(site):
    """The flags for a new namespace."""
    return f"--kubeconfig={site.kubeconfig}", "-n", new_namespace(site)


def unplaced(kind, name, spec=None, **fields):
    obj = resource(kind, name, spec, **fields)
    obj["metadata"].pop("namespace", None)
    return obj


@pytest.mark.parametrize("how", [(), ("--server-side",)], ids=["client-side", "server-side"])
def test_apply_names_what_kubectl_set_and_it_cannot_remove(site, there, tmp_path, how):
    def objects(**more):
        return (
            unplaced("Disk", "db", {"storage": "1Gi", **more.get("disk", {})}),
            unplaced("Secret", "login", data={"user": "YQ==", **more.get("secret", {})}),
            unplaced("MachineConfig", "same", {"pools": ["a"], "sysctls": {"vm.a": "1"}}),
            unplaced("Disk", "same", {"storage": "1Gi"}),
        )

    for obj in objects(disk={"deletionPolicy": "Delete"}, secret={"old": "Yg=="}):
        site.kubectl("apply", *how, "-n", there[-1], "-f", "-", input=dump(obj))

    said = " ".join(
        run("apply", "-f", write(tmp_path, *objects()), "--no-wait", *there).err.split()
    )

    assert (
        "disk/db keeps spec.deletionPolicy, which is not in the files but was set by kube" in said
    )
    assert "secret/login keeps data.old," in said and "same keeps" not in said


def test_prune_spares_what_the_same_files_put_into_another_namespace(site, there, tmp_path):
    def names(namespace):
        found = (one["metadata"]["name"] for one in site.list("ConfigMap", namespace))
        return sorted(set(found) & {"stays", "goes"})

    other = *there[:-1], new_namespace(site)
    files = write(tmp_path, unplaced("ConfigMap", "stays"), unplaced("ConfigMap", "goes"))
    for flags in (there, other):
        run("apply", "-f", files, "--prune", *flags)
    assert data("plan", "-f", files, *there)["notInFiles"] == []

    run("apply", "-f", write(tmp_path, unplaced("ConfigMap", "new")), "--prune", *there)

    assert (names(there[-1]), names(other[-1])) == ([], ["goes", "stays"])


def test_prune_follows_a_manifest_whose_own_namespace_is_edited(site, there, tmp_path):
    old, new = there[-1], new_namespace(site)
    for namespace in (old, new):
        obj = unplaced("ConfigMap", "moved")
        obj["metadata"]["namespace"] = namespace
        said = run("apply", "-f", write(tmp_path, obj), "--prune", there[0]).err
    assert f"configmap/moved pruned in {old}" in said
    assert site.get("ConfigMap", "moved", old) is None


def test_prune_says_which_kinds_it_may_not_list_and_plans_the_rest(site, there, tmp_path):
    layers = [unplaced("MachineConfig", name, {"pools": ["a"]}) for name in "ab"]
    run("apply", "-f", write(tmp_path, *layers), "--no-wait", *there)
    viewer = Viewer(site, "pruner", only_in=there[-1])

    plan = data("plan", "-f", write(tmp_path, layers[0]), "--prune", viewer.flag, *there[1:])

    assert [(one["name"], one["action"]) for one in plan["objects"]] == [("b", "delete")]
    assert f"secrets in namespace {there[-1]}" in plan["unseen"]


def test_an_object_that_a_foreign_finalizer_holds_is_never_ready(site, there, tmp_path):
    layer = unplaced("MachineConfig", "held", {"pools": ["a"]})
    files = write(tmp_path, layer)
    layer["metadata"] |= {"namespace": there[-1], "finalizers": ["backup.example/hold"]}
    site.apply(layer)
    site.kubectl("delete", "machineconfig/held", "--wait=false", *there[1:])

    applied = run("apply", "-f", files, *there, expect=1)

    assert "is being deleted" in applied.err and "backup.example/hold" in applied.out
    assert data("status", *there, expect=1)["items"][0]["reason"] == "Deleting"
    cause = by_reason(data("why", "machineconfig/held", *there, expect=1))["Deleting"]
    assert "backup.example/hold" in cause["cause"]


@pytest.mark.parametrize(
    "command",
    [("trace", "r.test", "--offline"), ("wait",), ("wait", "nodepool/a"), ("why",), ("status",)],
    ids=" ".join,
)
def test_a_refused_token_is_not_taken_for_a_lack_of_rights(site, command):
    config = site.kubeconfig_with({"token": "wrong"})
    said = " ".join(run(*command, f"--kubeconfig={config}", expect=1).err.split())
    assert "the credentials were refused; sign in again" in said


@pytest.mark.parametrize(
    ("kind", "before", "after", "refused"),
    [
        ("Secret", {}, {"type": "example.com/token"}, "type"),
        ("Secret", {"type": "example.com/token"}, {}, "type"),
        ("Secret", {"immutable": True}, {"immutable": True, "data": {"a": "Yg=="}}, "data.a"),
        ("ConfigMap", {"immutable": True}, {"immutable": True, "data": {}}, "data.a"),
        ("ConfigMap", {"immutable": True}, {}, "immutable"),
        ("Secret", {"immutable": True}, {"immutable": True, "type": "Opaque"}, None),
        ("ConfigMap", {}, {"immutable": True, "data": {"a": "b"}}, None),
    ],
)
def test_plan_blocks_the_edits_of_secrets_and_config_maps_that_the_server_refuses(
    there, tmp_path, kind, before, after, refused
):
    def files(fields):
        return "-f", write(tmp_path, unplaced(kind, "a", **{"data": {"a": "YQ=="}} | fields))

    run("apply", *files(before), "--no-wait", *there)

    blocks = data("plan", *files(after), *there, expect=int(bool(refused)))["blocks"]
    run("apply", *files(after), "--no-wait", *there, expect=int(bool(refused)))

    assert [one["message"].split()[0] for one in blocks] == ([refused] if refused else [])


@pytest.mark.parametrize("how", [(), ("--server-side",)], ids=["client-side", "server-side"])
def test_plan_knows_that_apply_leaves_the_frozen_fields_of_others(site, there, tmp_path, how):
    theirs = (
        unplaced("Secret", "typed", type="example.com/token", data={"a": "YQ=="}),
        unplaced("ConfigMap", "frozen", immutable=True, data={"a": "1"}),
    )
    site.kubectl("apply", *how, "-n", there[-1], "-f", str(write(tmp_path, *theirs)))
    ours = unplaced("Secret", "typed", data={"a": "YQ=="}), unplaced("ConfigMap", "frozen")
    files = "-f", write(tmp_path, *ours)

    planned = data("plan", *files, *there)
    run("apply", *files, "--no-wait", *there)

    assert not planned["blocks"] and "typed" not in str(planned["objects"])


def test_plan_blocks_objects_for_a_namespace_that_nothing_makes(site, tmp_path):
    nowhere, ours = (f"--kubeconfig={site.kubeconfig}", "-n", "nowhere"), unplaced("ConfigMap", "a")
    files = "-f", write(tmp_path, ours)

    (block,) = data("plan", *files, *nowhere, expect=1)["blocks"]
    run("apply", *files, "--no-wait", *nowhere, expect=1)
    assert "has no namespace nowhere" in block["message"]

    theirs = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "nowhere"}}
    run("plan", "-f", write(tmp_path, ours, theirs), "--strict", *nowhere)
