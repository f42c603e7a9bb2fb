import ssl
from hashlib import sha256

import pytest

from nodesmith.cli.certificate_trace import parse_sought
from nodesmith.explain.limited_reader import LimitedReader
from nodesmith.explain.trace_certificate import trace_certificate
from nodesmith.explain.trace_hosts import host_holdings
from nodesmith.formats.yaml import dump_all
from nodesmith.trust.keys import identify, pack
from tests.agent.hosts import lay_out
from tests.explain.commands import data, run
from tests.harness import nodesmith, resource
from tests.lab.pki import make_ca
from tests.pools.clusterapi import samples

OLD, NEW = make_ca("Old Root"), make_ca("New Root")
REISSUED = make_ca("Old Root", key=OLD.key)
DROPPED = "/etc/docker/certs.d/r.example/ca.crt"


@pytest.fixture(autouse=True)
def in_scratch_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "old.pem").write_text(OLD.pem)


def bundle(name, *roots):
    return resource("TrustBundle", name, {"sources": [{"inline": ca.pem} for ca in roots]})


def apply(*objects, expect=0, **trust):
    fleet = [
        resource("NodePool", "p", {"hosts": {"selector": {}}}),
        resource("MachineConfig", "corp", {"pools": ["p"], "trust": trust}),
        *(resource("Host", name, {"root": name}) for name in "ab"),
    ]
    nodesmith("apply", "-f", "-", input=dump_all([*fleet, *objects]), expect=expect)


def traced(what="old.pem", *, expect):
    answer = data("trace", "--certificate", what, expect=expect)
    assert answer["ok"] == (expect == 0)
    return {(one["type"], one["name"]): one["files"] or one["unseen"] for one in answer["items"]}


def test_each_holder_is_listed_with_its_file_until_the_root_is_distrusted(tmp_path):
    lay_out(tmp_path / "b", {DROPPED: REISSUED.pem})
    apply(bundle("corp", NEW, OLD), system=["corp"])
    revision = data("get", "nodepool/p")["status"]["revision"]
    anchor = f"/usr/local/share/ca-certificates/nodesmith-{OLD.sha256}.crt"
    holders = {
        ("bundle", "corp"): ["spec.sources[1].inline"],
        ("pool", "p"): [f"trust.system of {revision}"],
        ("host", "a"): [anchor],
        ("host", "b"): [anchor, DROPPED],
    }
    as_openssl_prints = ":".join(OLD.sha256.upper()[at : at + 2] for at in range(0, 64, 2))
    assert traced(expect=1) == traced(f"SHA256:{as_openssl_prints}", expect=1) == holders
    text = run("trace", "--certificate", "old.pem", expect=1).out
    assert "is still trusted by 1 bundle, 1 pool and 2 hosts." in text and DROPPED in text

    apply(bundle("corp", NEW), system=["corp"])
    assert traced(expect=1) == {("host", "b"): [DROPPED]}
    apply(bundle("retired", OLD), system=["corp"], distrust=["retired"])
    assert traced(expect=0) == {}
    lay_out(tmp_path / "a", {DROPPED: OLD.pem})
    assert traced(expect=1) == {("host", "a"): [DROPPED]}, "a directory is read as it is now"


def test_a_pool_whose_layers_fail_counts_by_its_revision_or_as_not_seen():
    apply(bundle("corp", OLD), registries={"r.example": "corp"})
    apply(system=["gone"], expect=1)
    assert traced(expect=1)["pool", "p"][0].startswith("trust.registries[r.example] of rendered-")
    assert (
        "trustbundle/gone does not exist" in traced(f"sha256:{NEW.sha256}", expect=1)["pool", "p"]
    )


def test_an_anchor_in_der_is_found_on_red_hat_until_it_is_distrusted(tmp_path):
    anchor = "/etc/pki/ca-trust/source/anchors/corp.der"
    lay_out(tmp_path / "a", {"/etc/os-release": "ID=rhel\n", anchor: ""})
    (tmp_path / f"a{anchor}").write_bytes(OLD.der)
    apply()
    assert traced(expect=1) == {("host", "a"): [anchor]}
    apply(bundle("retired", OLD), distrust=["retired"])
    assert traced(expect=0) == {}


def test_a_fingerprint_is_read_as_other_tools_print_it():
    pairs = bytes.fromhex(OLD.sha256).hex(":").upper()
    spellings = (
        OLD.sha256,
        f"sha256 Fingerprint={pairs}",
        f" SHA256: {pairs}",
        pairs.replace(":", " "),
    )
    assert {parse_sought(text)[0].id.sha256 for text in spellings} == {OLD.sha256}


def test_a_search_for_the_wrong_thing_or_in_the_wrong_place_is_no_plain_all_clear(tmp_path):
    apply(bundle("corp", OLD), system=["corp"])
    nowhere = run("trace", "--certificate", "old.pem", "-n", "defualt", expect=1).out
    assert "no bundle, import, pool or host to search in namespace defualt" in nowhere

    (tmp_path / "leaf.pem").write_text(OLD.leaf().pem)
    assert "wherever its issuer CN=Old Root" in run("trace", "--certificate", "leaf.pem").err
    (warning,) = data("trace", "--certificate", sha256(OLD.pem.encode()).hexdigest())["warnings"]
    assert "is not its fingerprint" in warning
    assert data("trace", "--certificate", OLD.sha256, expect=1)["warnings"] == []


def test_an_intermediate_that_outlives_its_root_in_a_bundle_is_named():
    issuing, both = (
        OLD.intermediate("Old Issuing CA"),
        {"system": ["corp"], "distrust": ["retired"]},
    )
    apply(bundle("corp", NEW, NEW.intermediate(), issuing), bundle("retired", OLD), **both)
    (warning,) = data("trace", "--certificate", "old.pem")["warnings"]
    assert "it issued: CN=Old Issuing CA in trustbundle/corp;" in warning

    apply(bundle("corp", NEW), bundle("retired", OLD, issuing), **both)
    assert data("trace", "--certificate", "old.pem")["warnings"] == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "give either"),
        (("r.example", "--certificate", "old.pem"), "give either"),
        (("--certificate", "sha256:abcd"), "all 64 hex digits"),
        (("--certificate", OLD.sha256[:12]), "all 64 hex digits"),
        (("old.pem",), "names a file, not a server"),
        (("--certificate", "none.pem"), "none.pem: No such file"),
        (("--certificate", "."), "Is a directory"),
        (("--certificate", __file__), "holds no certificate"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    assert message in run("trace", *arguments, expect=2).err


def reporting(ready="True", generation=1, **status):
    host = resource("Host", "a", {})
    host["metadata"]["generation"] = generation
    conditions = [{"type": "Ready", "status": ready, "reason": "AgentSilent"}]
    return host | {"status": {"observedGeneration": 1, "conditions": conditions, **status}}


def holding(packed):
    return {"files": [{"path": "/ca", "scope": "system", "certificates": packed}]}


CLEAN = holding(pack([identify(NEW.der)]))


@pytest.mark.parametrize(
    ("host", "stale", "why"),
    [
        (reporting(trusted=CLEAN), None, ""),
        (reporting("Unknown", trusted=CLEAN), None, "it is not Ready (AgentSilent)"),
        (reporting(generation=2, trusted=CLEAN), None, "it is not Ready (NotReconciled)"),
        (reporting(), None, "its agent is too old to report what it trusts; upgrade it"),
        (reporting(trusted=CLEAN), "nothing renews it", "nothing renews it"),
        (reporting(trusted={"unread": ["/ca: denied"]}), None, "it could not search /ca: denied"),
        (reporting(trusted=holding("AAAA")), None, "its status.trusted cannot be read"),
    ],
)
def test_only_a_whole_and_current_report_makes_a_host_clean(host, stale, why):
    assert host_holdings(host, stale, local=False).unseen == why


async def holders(store, root):
    found = await trace_certificate(LimitedReader(store), [identify(root.der)], None)
    return {(one.type, one.key.name): one.through or one.unseen for one in found.holders}


async def test_imports_and_a_talos_config_are_searched(local_store, tmp_path, monkeypatch):
    patch = {"apiVersion": "v1alpha1", "kind": "TrustedRootsConfig", "name": "own"}
    tls = {"r.example": {"tls": {"ca": samples.encoded(REISSUED.pem)}}}
    factory = {"imageFactoryURL": samples.FACTORY, "version": "v1.12.6", "trustBundle": "corp"}
    images = [{"name": "os", "url": "https://images.example/os.raw"}]
    objects = [
        bundle("corp", OLD),
        resource("ImageCatalog", "base", {"trustBundle": "corp", "images": images}),
        samples.join_secret(samples.worker_config(registries={"config": tls})),
        samples.layer(talosPatches=[dump_all([patch | {"certificates": OLD.pem}])]),
        samples.pool(osImage={"factory": factory}),
    ]
    await local_store.apply_all(objects, manager="test")
    found = await holders(local_store, OLD)
    assert found["import", "base.os"] == ("trustBundle: corp",)
    assert found["pool", "md0"] == (
        "talos.osImage.factory.trustBundle: corp",
        "machine.registries.config.r.example.tls.ca of its machine config",
        "TrustedRootsConfig.certificates of its machine config",
    )
    assert await holders(local_store, NEW) == {
        ("pool", "md0"): "some of its machines may run an earlier config"
    }
    (tmp_path / "public.pem").write_text(NEW.pem)
    monkeypatch.setenv(ssl.get_default_verify_paths().openssl_cafile_env, "public.pem")
    assert "the importer's system roots" in (await holders(local_store, NEW))["import", "base.os"]


@pytest.mark.parametrize(
    ("spec", "setting"),
    [
        ({"hosts": ["a"], "trust": {"system": ["corp"]}}, "trust.system"),
        ({"hosts": ["joins-later"], "trust": {"system": ["corp"]}}, "trust.system"),
        ({"files": [{"path": DROPPED, "content": OLD.pem}]}, f"files[{DROPPED}]"),
    ],
)
async def test_a_pool_is_not_clean_while_any_layer_has_yet_to_give_the_root(
    local_store, spec, setting
):
    objects = [
        bundle("corp", OLD),
        resource("NodePool", "p", {"hosts": {"selector": {}}}),
        resource("MachineConfig", "own", {"pools": ["p"], **spec}),
        resource("Host", "a", {"root": "a"}),
    ]
    await local_store.apply_all(objects, manager="test")
    found = await trace_certificate(LimitedReader(local_store), [identify(OLD.der)], None)
    assert [one.through for one in found.holders if one.type == "pool"] == [
        (f"{setting} of its layers",)
    ]
