import json

import pytest

from nodesmith.api.kinds import HOST, Key
from nodesmith.explain.limited_reader import LimitedReader
from nodesmith.explain.trace import trace
from nodesmith.explain.trace_advice import advise
from nodesmith.explain.trace_probe import Probe
from nodesmith.formats.yaml import dump_all
from nodesmith.store.sqlite.store import SqliteStore
from nodesmith.trust.endpoint import Endpoint
from tests.harness import nodesmith, resource
from tests.lab import disks
from tests.lab.imageserver import ImageServer
from tests.lab.pki import make_ca


@pytest.fixture(scope="module")
def server():
    with ImageServer() as server:
        server.address = f"localhost:{server.port}"
        yield server


@pytest.fixture(autouse=True)
def in_scratch_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def bundle(name, ca):
    return resource("TrustBundle", name, {"sources": [{"inline": ca.pem}]})


def pool(name, hosts=1, **layer):
    labels = {"pool": name}
    return [
        resource("NodePool", name, {"hosts": {"selector": {"matchLabels": labels}}}),
        resource("MachineConfig", name, {"pools": [name], **layer}),
        *(
            resource("Host", f"{name}{n}", {"root": f"{name}{n}"}, labels=labels)
            for n in range(hosts)
        ),
    ]


def apply(*objects):
    nodesmith("apply", "-f", "-", input=dump_all(objects))


def traced(server, *flags, expect):
    data = json.loads(nodesmith("trace", server.address, "-ojson", *flags, expect=expect).stdout)
    rows = {
        (row["path"], row["name"]): (row["bundles"], row["covers"], row["evidence"], row["total"])
        for row in data["paths"]
    }
    return rows, data


def test_each_path_shows_its_bundle_and_evidence_and_the_advice_closes_the_gaps(server, tmp_path):
    disks.filesystem(tmp_path / "disk.raw", size_mib=8, programs_mib=1)
    image = {"name": "a", "url": server.add("/disk.raw", tmp_path / "disk.raw")}
    apply(
        bundle("corp", server.ca),
        bundle("other", make_ca("Image Server Root CA")),
        resource("ImageCatalog", "base", {"trustBundle": "corp", "images": [image]}),
        *pool("sys", 2, trust={"system": ["other", "corp"]}),
        *pool("reg", trust={"registries": {server.address: "corp"}}),
        *pool("wrong", trust={"system": ["other"]}),
        *pool("mirror", mirrors={"docker.io": [server.url]}),
    )
    rows, data = traced(server, expect=1)
    assert rows == {
        ("import", "base"): (["corp"], True, {"Verified": 1}, 1),
        ("system", "sys"): (["corp"], True, {"Delivered": 2}, 2),
        ("registry", "sys"): (["corp"], True, {"Delivered": 2}, 2),
        ("system", "reg"): ([], False, {}, 1),
        ("registry", "reg"): (["corp"], True, {"Delivered": 1}, 1),
        ("system", "wrong"): (["other"], False, {}, 1),
        ("registry", "wrong"): ([], False, {}, 1),
        ("system", "mirror"): ([], False, {}, 1),
        ("registry", "mirror"): ([], False, {}, 1),
    }
    shown = nodesmith("trace", server.address, expect=1).stdout
    assert "and verifies with trustbundle/corp" in shown
    assert "Delivered 2/2 nodes" in shown

    nodesmith("apply", "-f", "-", input="---\n".join(one["yaml"] for one in data["advice"]))
    rows, data = traced(server, expect=0)
    assert (
        rows["system", "wrong"]
        == rows["registry", "mirror"]
        == (["corp"], True, {"Delivered": 1}, 1)
    )
    assert data["advice"] == []


def test_it_never_advises_trusting_a_distrusted_root_again(server):
    apply(bundle("retired", server.ca), *pool("p", trust={"distrust": ["retired"]}))
    _, data = traced(server, expect=1)
    assert data["advice"] == []
    assert data["message"].endswith(
        "which is distrusted by nodepool/p. Reissue its certificate from another CA."
    )


def test_a_cross_signed_server_is_trusted_through_the_root_that_is_not_distrusted():
    old = make_ca("Old")
    new = old.intermediate("New")
    with ImageServer(new.leaf().server_context()) as server:
        server.address = f"localhost:{server.port}"
        apply(bundle("a-old", old), bundle("new", new), *pool("p", trust={"distrust": ["a-old"]}))
        _, data = traced(server, expect=1)
        (step,) = data["advice"]
        nodesmith("apply", "-f", "-", input=step["yaml"])
        rows, data = traced(server, expect=0)
    assert rows["system", "p"][:2] == (["new"], True)
    assert data["message"].endswith("CN=Old, and verifies with trustbundle/a-old, trustbundle/new.")


def test_it_asks_for_the_ca_that_signed_whatever_else_the_server_sends():
    policy = make_ca("Root").intermediate("Policy")
    issuing = policy.intermediate("Issuing")
    leaf = issuing.leaf()
    apply(*pool("p"))
    for sent in ((policy, issuing), (issuing, policy, make_ca("Unrelated"))):
        chain = "".join(one.pem for one in (leaf, *sent))
        with ImageServer(leaf.server_context(chain=chain)) as server:
            server.address = f"localhost:{server.port}"
            _, data = traced(server, expect=1)
        assert "is signed by CN=Root," in data["message"]
        assert data["advice"][0]["action"].startswith("Get the certificate of CN=Root ")


def test_it_says_that_a_server_leaves_out_its_intermediate():
    root = make_ca()
    leaf = root.intermediate("Issuing").leaf()
    apply(bundle("corp", root), *pool("p", trust={"system": ["corp"]}))
    chain = leaf.pem + root.intermediate("Issuing").pem
    with ImageServer(leaf.server_context(chain=chain)) as server:
        server.address = f"localhost:{server.port}"
        _, data = traced(server, expect=1)
    assert "have the server send" in data["message"]


def test_a_distrusted_root_is_a_gap_even_if_only_this_machine_still_has_it(
    server, tmp_path, monkeypatch
):
    apply(bundle("retired", server.ca), *pool("p", trust={"distrust": ["retired"]}), *pool("q"))
    (tmp_path / "roots.pem").write_text(server.ca.pem)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "roots.pem"))
    rows, data = traced(server, expect=1)
    assert (rows["system", "p"][1], rows["system", "q"][1]) == (False, None)
    assert data["advice"] == []


async def look(store, address, *, offline=False):
    probe = await Probe.of(Endpoint.parse(address), offline=offline)
    return await trace(LimitedReader(store), probe, None)


async def test_a_handshake_on_a_node_counts_offline_unless_its_agent_is_silent(server, tmp_path):
    apply(bundle("corp", server.ca), *pool("p", 3, trust={"registries": {server.address: "corp"}}))
    with SqliteStore(tmp_path / ".nodesmith") as store:
        before = (await look(store, server.address, offline=True)).rows[1]
        for name, ready in (("p0", "True"), ("p1", "Unknown")):
            host = await store.get(key := Key(HOST, "default", name))
            host["status"]["evidence"][-1]["level"] = "Verified"
            host["status"]["conditions"][0]["status"] = ready
            await store.write_status(key, host["status"], uid=host["metadata"]["uid"])
        after = (await look(store, server.address, offline=True)).rows[1]
    assert (before.covers, before.evidence) == (None, {"Delivered": 3})
    assert (after.covers, after.evidence) == (True, {"Verified": 1, "Delivered": 1})


async def test_a_bundle_that_has_not_rolled_out_has_no_evidence(server, local_store):
    objects = [bundle("corp", server.ca), *pool("p", trust={"system": ["corp"]})]
    await local_store.apply_all(objects, manager="test")
    system = (await look(local_store, server.address)).rows[0]
    assert (system.covers, system.evidence, system.total) == (True, {}, 1)


async def test_without_any_bundle_the_advice_asks_for_the_ca_and_names_the_field(
    server, local_store
):
    images = [{"name": "a", "url": f"{server.url}/a"}]
    await local_store.apply(resource("ImageCatalog", "base", {"images": images}), manager="test")
    new, setting = advise(await look(local_store, server.address))
    assert "CN=Image Server Root CA" in new.action
    name = new.lines["metadata"]["name"]
    assert setting.lines == {"spec": {"images": [{"name": "a", "trustBundle": name}]}}


async def test_a_talos_pool_counts_the_machines_of_its_revision(server, local_store):
    talos = {
        "cluster": "demo",
        "kubernetesVersion": "v1.34.3",
        "osImage": {"factory": {"imageFactoryURL": server.url, "version": "v1.13.6"}},
        "machine": {"cpu": 2, "memory": "4Gi"},
        "join": {"generate": {}},
    }
    revision = {"pool": "md0", "config": {"trust": {"system": server.ca.pem}}}
    objects = [
        bundle("corp", server.ca),
        resource("MachineConfig", "a", {"pools": ["md0"], "trust": {"system": ["corp"]}}),
        resource("RenderedConfig", "rendered-md0-1", revision),
        resource("NodePool", "md0", {"talos": talos}),
    ]
    live = (await local_store.apply_all(objects, manager="test"))[-1]
    status = {"revision": "rendered-md0-1", "wanted": 3, "updated": 2, "evidence": "Loaded"}
    await local_store.write_status(Key.of(live), status, uid=live["metadata"]["uid"])
    found = await look(local_store, server.address)
    imports, system, _ = found.rows
    assert (imports.path, imports.covers) == ("import", False)
    assert (system.covers, system.evidence, system.total) == (True, {"Loaded": 2}, 3)
    [advice] = advise(found)
    assert advice.lines == {"spec": {"talos": {"osImage": {"factory": {"trustBundle": "corp"}}}}}


async def test_no_ca_is_advised_for_an_expired_certificate(local_store):
    await local_store.apply_all(pool("p"), manager="test")
    with ImageServer(make_ca().leaf(expired=True).server_context()) as server:
        found = await look(local_store, server.url)
    assert (found.probe.obstacle.reason, advise(found)) == ("CertificateExpired", [])


def test_a_reader_who_may_not_see_a_secret_is_told_unknown_rather_than_no(
    server, cluster, namespace
):
    images = [{"name": "a", "url": f"{server.url}/a"}]
    rbac = {
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "metadata": {"name": "v", "namespace": namespace},
    }
    rule = {"apiGroups": ["nodesmith.dev"], "resources": ["*"], "verbs": ["get", "list"]}
    cluster.apply(
        resource(
            "TrustBundle", "corp", {"sources": [{"secret": {"name": "ca"}}]}, namespace=namespace
        ),
        resource(
            "ImageCatalog", "base", {"trustBundle": "corp", "images": images}, namespace=namespace
        ),
        {**rbac, "kind": "Role", "rules": [rule]},
        {
            **rbac,
            "kind": "RoleBinding",
            "roleRef": {"kind": "Role", "name": "v"},
            "subjects": [{"kind": "ServiceAccount", "name": "default", "namespace": namespace}],
        },
    )
    kubeconfig = cluster.kubeconfig_for_service_account(namespace, "default")
    rows, data = traced(server, "--kubeconfig", kubeconfig, expect=0)
    assert rows == {("import", "base"): (["corp"], None, {}, 1)}
    assert f"secrets in namespace {namespace}" in data["unseen"]
    assert cluster.writes(f"system:serviceaccount:{namespace}:default") == []


def test_hosts_that_differ_by_their_own_layers_are_judged_apart(server):
    def own(name, host, **spec):
        return resource("MachineConfig", name, {"pools": ["p"], "hosts": [host], **spec})

    def system_rows(data):
        rows = (row for row in data["paths"] if row["path"] == "system")
        return [(row.get("hosts"), row["covers"], row["evidence"]) for row in rows]

    apply(
        bundle("corp", server.ca),
        *pool("p", 3, trust={"system": ["corp"]}),
        own("q-file", "p1", files=[{"path": "/etc/motd", "content": "hello"}]),
        own("q-without", "p2", remove={"system": ["corp"]}),
    )
    _, data = traced(server, expect=1)
    assert system_rows(data) == [(["p0", "p1"], True, {"Delivered": 2}), (["p2"], False, {})]
    assert "pool p (p2)" in nodesmith("trace", server.address, expect=1).stdout

    apply(
        own(
            "q-without",
            "p2",
            trust={"registries": {server.address: "corp"}},
            remove={"system": ["corp"]},
        )
    )
    traced(server, expect=0)
    apply(own("q-without", "p2"))
    assert system_rows(traced(server, expect=0)[1]) == [(None, True, {"Delivered": 3})]
