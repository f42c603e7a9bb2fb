"""Readiness and diagnosis, over what the real Cluster API was recorded doing."""

import json

import pytest

from nodesmith.api.clusterapi import MachineDeployment
from nodesmith.api.reasons import Reason
from nodesmith.formats.duration import parse_time
from nodesmith.pools.clusterapi.diagnosis import diagnose_fleet
from nodesmith.pools.clusterapi.fleet import read_fleet
from nodesmith.pools.clusterapi.machines import DiagnosisOptions
from nodesmith.pools.clusterapi.readiness import assess
from nodesmith.store.protocol import Forbidden
from nodesmith.store.reader import Overlay
from tests.lab import upstream

pytestmark = pytest.mark.parametrize("version", ["v1.10", "v1.13"])


def snapshots(version):
    for path in sorted(upstream.require(f"traces/clusterapi/{version}").glob("*/[0-9]*.json")):
        recorded = json.loads(path.read_text())
        if "items" in recorded:
            yield path, recorded["items"]


def of_kind(objects, kind):
    return [obj for obj in objects if obj["kind"] == kind]


def has_old_machine(objects, deployment):
    """By each Machine's own MachineSet, which the code under test does not go by."""

    def references(group):
        spec = group["spec"]["template"]["spec"]
        return spec["bootstrap"]["configRef"]["name"], spec["infrastructureRef"]["name"]

    sets = {group["metadata"]["name"]: group for group in of_kind(objects, "MachineSet")}
    return any(
        references(sets[machine["metadata"]["ownerReferences"][0]["name"]])
        != references(deployment)
        for machine in of_kind(objects, "Machine")
        if machine["metadata"]["labels"]["cluster.x-k8s.io/deployment-name"]
        == deployment["metadata"]["name"]
    )


async def is_ready(objects, deployment):
    fleet = await read_fleet(Overlay(objects), MachineDeployment.parse(deployment))
    return assess(fleet, fleet.blueprint).complete


async def test_no_snapshot_is_ready_while_an_old_machine_exists(version):
    verdicts = {}
    for path, objects in snapshots(version):
        for deployment in of_kind(objects, "MachineDeployment")[:1]:
            ready = verdicts[f"{path.parent.name}/{path.name[:2]}"] = await is_ready(
                objects, deployment
            )
            assert not (ready and has_old_machine(objects, deployment)), path
    rollout = [name[-2:] for name, ready in verdicts.items() if ready and "rollout" in name]
    assert rollout == ["06", "11", "12", "13", "14", "15"]
    for name in (
        "delcur/01",
        "inplace/01",
        "missing/01",
        "preflight/01",
        "selector/01",
        "stuck/01",
    ):
        assert not verdicts[name], name


async def test_no_recorded_deployment_status_makes_old_machines_ready(version):
    """A watch holds only deployments, so each is paired with every snapshot's machines."""
    tried = 0
    for path, objects in snapshots(version):
        for event in json.loads((path.parent / "watch.json").read_text()):
            deployment = event["object"]
            if deployment["kind"] == "MachineDeployment" and has_old_machine(objects, deployment):
                tried += 1
                assert not await is_ready(objects, deployment), (path, event["t"])
    assert tried > 500


class KeptFromTokens(Overlay):
    async def entry(self, key, **options):
        if key.kind.name.startswith("TalosConfig"):
            raise Forbidden(f"may not read {key}")
        return await super().entry(key)


async def findings(version, scenario, *, later=0.0, reader=Overlay):
    objects = next(items for path, items in snapshots(version) if scenario in str(path))
    deployment = MachineDeployment.parse(of_kind(objects, "MachineDeployment")[0])
    now = parse_time(deployment.metadata.creation_timestamp) + later
    return await diagnose_fleet(
        reader(objects), await read_fleet(reader(objects), deployment), DiagnosisOptions(now)
    )


@pytest.mark.parametrize(
    ("scenario", "reason", "words"),
    [
        ("delcur/01", Reason.TEMPLATE_MISSING, "talosconfigtemplate/cfg-a does not exist"),
        ("missing/01", Reason.TEMPLATE_MISSING, "talosconfigtemplate/cfg-b does not exist"),
        ("inplace/01", Reason.MACHINES_OUTDATED, "had other content"),
        ("inplace/03", Reason.MACHINES_OUTDATED, "built from cfg-a, not cfg-b"),
        ("preflight/01", Reason.VERSION_SKEW, "higher than ControlPlane version"),
        ("selector/01", Reason.MACHINES_OUTDATED, "selector was changed"),
        ("stuck/01", Reason.NODE_NOT_READY, "no Node has joined"),
        ("rollout/16", Reason.NODE_NOT_READY, "Node.Ready: Condition is"),
    ],
)
async def test_each_recorded_fault_is_found(version, scenario, reason, words):
    first = (await findings(version, scenario, later=3600))[0]
    assert (first.reason, first.waiting) == (reason, False)
    assert words in first.seen
    assert first.fix
    assert str(first.chain[0].key) == "machinedeployment/pool"


async def test_a_steady_pool_has_no_findings_and_a_rolling_one_no_faults(version):
    assert await findings(version, "rollout/06", later=3600) == []
    assert {finding.waiting for finding in await findings(version, "rollout/08")} == {True}


async def test_a_template_that_may_not_be_read_is_not_called_missing(version):
    assert await findings(version, "rollout/06", reader=KeptFromTokens) == []
    found = await findings(version, "inplace/03", reader=KeptFromTokens)
    assert {finding.seen for finding in found} == {"this machine was built from cfg-a, not cfg-b"}
