"""One TrustBundle for several namespaces."""

import json

import pytest

from nodesmith.api.golden import GoldenImage
from nodesmith.api.reasons import Fault
from nodesmith.images.access import resolve_access
from nodesmith.store.reader import Overlay
from nodesmith.trust.certificates import fingerprints
from tests.explain import sites
from tests.explain.commands import data, run, write
from tests.harness import resource
from tests.lab.clusterapi import ClusterApi
from tests.lab.operator import Operator
from tests.lab.pki import make_ca
from tests.pools.clusterapi import samples

OLD, NEW = make_ca("Old Root"), make_ca("New Root")


@pytest.fixture(autouse=True)
def in_scratch_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def corp(*shared_with, source=None):
    spec = {"sources": [source or {"inline": OLD.pem}], "sharedWith": list(shared_with)}
    return resource("TrustBundle", "corp", spec, namespace="platform")


def tenant(tmp_path, name, reference="platform/corp"):
    layer = {"pools": ["p"], "trust": {"system": [reference]}}
    return [
        resource("NodePool", "p", {"hosts": {"selector": {}}}, namespace=name),
        resource("MachineConfig", "corp", layer, namespace=name),
        resource("Host", "a", {"root": str(tmp_path / name)}, namespace=name),
    ]


def command(verb, tmp_path, *objects, expect=0):
    return data(verb, "-f", write(tmp_path / "files", *objects), expect=expect)


def trusted(tmp_path, name):
    return fingerprints("".join(path.read_text() for path in (tmp_path / name).rglob("*.crt")))


def status(name):
    return data("get", "nodepool/p", "-n", name, expect=None)["status"]


def test_an_edit_to_a_shared_source_is_planned_and_followed_into_each_namespace(tmp_path):
    def source(root):
        return resource("ConfigMap", "ca", namespace="platform", data={"ca": root.pem})

    shared = corp("team-*", source={"configMap": {"name": "ca"}})
    users = [*tenant(tmp_path, "team-a"), *tenant(tmp_path, "team-b")]
    command("apply", tmp_path, source(OLD), shared, *users)
    planned = command("plan", tmp_path, source(NEW))
    assert [pool["namespace"] for pool in planned["pools"]] == ["team-a", "team-b"]
    applied = command("apply", tmp_path, source(NEW))
    assert {one["namespace"] for one in applied["items"]} == {"platform", "team-a", "team-b"}
    assert trusted(tmp_path, "team-a") == trusted(tmp_path, "team-b") == {NEW.sha256}


def test_a_plan_shows_whom_a_bundle_is_newly_shared_with(tmp_path):
    command("apply", tmp_path, corp("team-a"))
    shown = run("plan", "-f", write(tmp_path / "files", corp("*", source={"inline": NEW.pem}))).out
    assert "spec.sharedWith: [team-a] → [*]" in shown and "sources" not in shown


def test_withdrawing_the_share_stalls_its_users_and_takes_nothing_from_their_hosts(tmp_path):
    command("apply", tmp_path, corp("team-a"), *tenant(tmp_path, "team-a"))
    assert "BundleNotShared" in json.dumps(command("plan", tmp_path, corp(), expect=1))
    assert "BundleNotShared" in json.dumps(command("apply", tmp_path, corp(), expect=1))
    assert status("team-a")["cause"]["subject"] == "MachineConfig/team-a/corp"
    assert trusted(tmp_path, "team-a") == {OLD.sha256}
    (user,) = data("get", "trustbundle/corp", "-n", "platform")["status"]["usedBy"]
    assert (user["current"], user["reason"]) == (False, "BundleNotShared")
    waited = run("wait", "nodepool/p", "-n", "team-a", "--timeout", "1m", expect=1)
    assert "not settled" not in waited.err

    applied = command("apply", tmp_path, corp("team-a"))
    assert {one["namespace"] for one in applied["items"]} == {"platform", "team-a"}


def test_a_refused_tenant_cannot_tell_whether_the_bundle_exists_changes_or_is_broken(tmp_path):
    command("apply", tmp_path, *tenant(tmp_path, "other"), expect=1)
    while_missing = status("other")
    assert while_missing["cause"]["reason"] == "BundleNotShared"
    for source in ({"inline": OLD.pem}, {"secret": {"name": "hidden"}}):
        command("apply", tmp_path, corp("team-*", source=source), expect=None)
        assert status("other") == while_missing


async def test_catalogs_and_talos_pools_follow_the_same_rule():
    spec = {"url": "https://images.example/os.raw", "trustBundle": "platform/corp"}
    golden = GoldenImage.parse(resource("GoldenImage", "base.os", spec))
    factory = {"imageFactoryURL": samples.FACTORY, "version": "v1.12.6"}
    pool = samples.pool(osImage={"factory": factory | {"trustBundle": "platform/corp"}})
    layer = samples.layer(trust={"registries": {"r.example": "platform/corp"}})

    assert (await resolve_access(Overlay([corp("default")]), golden)).ca_pem == OLD.pem
    rendered = await samples.render(pool, corp("def*"), layer)
    assert list(rendered.disk.trust["data"].values()) == [OLD.pem]
    assert rendered.merged.config.trust.registries == {"r.example": OLD.pem}
    for refused in (resolve_access(Overlay([corp()]), golden), samples.render(pool, corp("a"))):
        with pytest.raises(Fault, match="no TrustBundle platform/corp is shared with namespace"):
            await refused


async def test_a_namespace_may_spell_out_its_own_name():
    layer = samples.layer(trust={"system": ["default/corp"]})
    rendered = await samples.render(samples.pool(), layer)
    assert rendered.merged.config.trust.system == samples.ca_pem()


def test_on_a_cluster_a_tenant_uses_a_bundle_that_it_may_not_read(tmp_path):
    with sites.lab(tmp_path / "cluster") as site, Operator(site):
        site.create_namespace("platform")
        ClusterApi(site, "tenant").create_cluster("demo")
        layer = samples.layer(namespace="tenant", trust={"system": ["platform/corp"]})
        pool = samples.pool(namespace="tenant", replicas=0)
        site.apply(samples.join_secret(namespace="tenant"), layer, pool)
        sites.until(site, "NodePool", "md0", "tenant", "Stalled", "BundleNotShared")

        flags = "--kubeconfig", site.kubeconfig, "--yes"
        site.apply(corp("tenant"))
        site.wait_for(lambda: site.get("NodePool", "md0", "tenant")["status"].get("revision"))
        (revision,) = site.list("RenderedConfig", "tenant")
        assert revision["spec"]["config"]["trust"] == {"system": OLD.pem}
        viewer = sites.Viewer(site, "tenant", only_in="tenant")
        seen = data("trace", "--certificate", f"sha256:{OLD.sha256}", viewer.flag, expect=1)
        assert [one["name"] for one in seen["items"] if one["trusts"]] == ["md0"]

        withdrawn = run("apply", "-f", write(tmp_path / "files", corp()), *flags, expect=1)
        assert "BundleNotShared" in withdrawn.out
        assert site.list("RenderedConfig", "tenant") == [revision]
