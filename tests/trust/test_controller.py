import base64

import pytest

from nodesmith.api.conditions import full_name, health, input_hash
from nodesmith.api.kinds import Key
from nodesmith.trust.controller import MAX_LISTED, TrustBundleController
from tests.harness import eventually, resource, running
from tests.lab.pki import make_ca

OLD, NEW = make_ca("Old Root"), make_ca("New Root")


def bundle(*sources):
    return resource("TrustBundle", "corp", {"sources": list(sources)})


def secret(namespace="default", **data):
    encoded = {key: base64.b64encode(value).decode() for key, value in data.items()}
    return resource("Secret", "ca", namespace=namespace, data=encoded)


async def test_sources_add_up_and_a_second_pass_writes_nothing(local_store):
    leaf = NEW.leaf()
    corp = bundle(
        {"inline": OLD.pem}, {"configMap": {"name": "ca"}}, {"secret": {"name": "ca", "key": "crt"}}
    )
    async with running(local_store, [TrustBundleController()]) as world:
        await world.apply(
            resource("ConfigMap", "ca", data={"a": OLD.pem, "b": leaf.pem}),
            secret(crt=NEW.der, key=NEW.key_pem.encode()),
            corp,
        )
        status = (await world.ready(corp, "Valid"))["status"]
    assert [c["sha256"] for c in status["certificates"]] == sorted(
        one.sha256 for one in (OLD, NEW, leaf)
    )
    assert {
        "sha256": OLD.sha256,
        "subject": "CN=Old Root",
        "notAfter": OLD.certificate.not_valid_after_utc.isoformat().replace("+00:00", "Z"),
    } in status["certificates"]
    assert "is a leaf" in status["warnings"][0]
    async with running(local_store, [TrustBundleController()]) as world:
        await eventually(lambda: world.reports)
        await world.idle()
    assert world.writes == []


@pytest.mark.parametrize(
    ("source", "reason", "message"),
    [
        ({"secret": {"name": "ca"}}, "InvalidCertificate", "key key of secret/ca holds a private"),
        ({"secret": {"name": "ca"}}, "InvalidCertificate", "; set spec.sources[0].secret.key to"),
        ({"secret": {"name": "ca", "key": "x"}}, "InputMissing", "has no key 'x'"),
        ({"configMap": {"name": "ca"}}, "InputMissing", "configmap/ca does not exist"),
        ({"file": "/etc/hostname"}, "InvalidConfig", "only by the command line"),
    ],
)
async def test_a_bad_source_stalls_the_bundle_by_name(local_store, source, reason, message):
    async with running(local_store, [TrustBundleController()]) as world:
        await world.apply(secret(crt=NEW.der, key=NEW.key_pem.encode()), bundle(source))
        stalled = await world.stalled(bundle(), reason)
    assert message in health(stalled).message
    assert NEW.key_pem.splitlines()[1] not in str(stalled)


async def test_a_secret_counts_only_in_the_bundles_namespace_and_heals_it(local_store):
    async with running(local_store, [TrustBundleController()]) as world:
        await world.apply(secret("other", crt=NEW.der), bundle({"secret": {"name": "ca"}}))
        await world.stalled(bundle(), "InputMissing")
        await world.apply(secret(crt=NEW.der))
        await world.ready(bundle())


async def test_status_lists_the_users_that_lag_behind_a_changed_source(local_store):
    corp = bundle({"configMap": {"name": "ca"}})
    old, both = (resource("ConfigMap", "ca", data={"a": p}) for p in (OLD.pem, OLD.pem + NEW.pem))

    async def pool_reports(name, source):
        pool = resource("NodePool", name, {"hosts": {"selector": {}}})
        live = await local_store.apply(pool, manager="test")
        status = {
            "observedGeneration": live["metadata"]["generation"],
            "conditions": [{"type": "Ready", "status": "True", "reason": "RolledOut"}],
            "inputs": {full_name(Key.of(obj)): input_hash(obj) for obj in (corp, source)},
            "wanted": 3,
            "updated": 3,
        }
        await local_store.write_status(Key.of(pool), status, uid=live["metadata"]["uid"])

    async def status_with(current):
        status = (await local_store.get(Key.of(corp))).get("status", {})
        assert (status.get("users"), status.get("current")) == (26, current)
        return status

    async with running(local_store, [TrustBundleController()]) as world:
        await world.apply(both, corp)
        for number in range(25):
            await pool_reports(f"a{number}", both)
        await pool_reports("z", old)
        used_by = (await eventually(lambda: status_with(25)))["usedBy"]
        assert len(used_by) == MAX_LISTED
        assert [(u["name"], u["current"], u["machines"]) for u in used_by[:2]] == [
            ("z", False, "0/3"),
            ("a0", True, "3/3"),
        ]
        await pool_reports("z", both)
        await eventually(lambda: status_with(26))
