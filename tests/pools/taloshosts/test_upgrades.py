"""Upgrades of Talos and of Kubernetes. Their failures and waits are in tests/simulation."""

import pytest

from nodesmith.api.kinds import Kind
from nodesmith.api.reasons import Fault
from nodesmith.config.disruption import Disruption
from nodesmith.config.talos.documents import parse_config
from nodesmith.config.talos.versions import PROGRAMS
from nodesmith.pools.taloshosts.removals import REMOVED_APIS, refuse_removed
from tests.lab.talos import DEFAULT_SCHEMATIC

OWN_SCHEMATIC = "ab" * 32


def control_planes(site, version="v1.13.6", count=3):
    return [site.talos.add(f"cp-{n}", "controlplane", version) for n in range(1, count + 1)]


async def test_talos_is_upgraded_one_control_plane_at_a_time_with_its_extensions(site):
    old, new = "v1.12.6", "v1.13.6"
    control_planes(site, old)
    worker = site.talos.add("w", version=old, schematic=OWN_SCHEMATIC)
    wide = {"maxUnavailable": "100%"}
    # Two pools share the control planes, so that neither's budget keeps them apart.
    await site.apply(*site.objects(), site.host("cp-3", role="other"))
    await site.apply(site.pool(rollout=wide), site.pool("other", role="other"))
    await site.reaches("RolledOut"), await site.reaches("RolledOut", pool="other")
    site.start_pod("w")

    pools = site.pool(rollout=wide, version=new), site.pool("other", role="other", version=new)
    plan = await site.plan(*pools)
    assert plan.hosts(Disruption.REBOOT) == 4 and plan.pools[0].at_once == 1
    await site.roll_out(*pools)
    await site.reaches("RolledOut", pool="other")
    assert {machine.version for machine in site.talos.machines.values()} == {new}
    assert worker.schematic == OWN_SCHEMATIC and f"{OWN_SCHEMATIC}:{new}" in worker.saved
    assert site.talos.most_control_planes_down == 1 and len(site.talos.reboots) == 4
    assert not any(reboot.was_leader for reboot in site.talos.reboots)
    assert site.talos.undrained_reboots == [] and site.cordoned() == []

    site.talos.calls.clear()
    await site.roll_out(site.pool(rollout=wide))
    assert site.talos.changes == [], "without a version, the machines stay as they are"


UNSUPPORTED = [
    ({"version": "v1.14.0"}, "would skip a minor version"),
    ({"version": "v1.11.6"}, "may not be able to read"),
    ({"kubernetesVersion": "v1.35.0"}, "is not the same minor version or the next"),
    ({"kubernetesVersion": "v1.32.0"}, "is not the same minor version or the next"),
    ({"version": "v1.12.6", "kubernetesVersion": "v1.36.0"}, "runs Kubernetes 1.30 to 1.35"),
    (
        {"version": "v1.12.7", "installerImage": f"r.example/installer/{OWN_SCHEMATIC}"},
        "is of another schematic",
    ),
    ({"installerImage": f"r.example/installer/{OWN_SCHEMATIC}"}, "is of another schematic"),
    ({"kubernetesVersion": "v1.34.3"}, "the flag cloud-config, which Kubernetes 1.34 has removed"),
]


async def test_a_path_that_is_not_supported_is_refused_before_any_change(site):
    patch = "machine: {kubelet: {extraArgs: {cloud-config: /var/cloud}}}"
    site.talos.add("w", version="v1.12.6", patch=patch)
    await site.adopt()
    for talos, says in UNSUPPORTED:
        change = site.pool(**talos), site.layer(sysctls={"vm.swappiness": "1"})
        fault = (await site.plan(*change)).blocks[0].fault
        assert says in fault.seen
        await site.apply(*change)
        await site.reaches(fault.reason, says=fault.seen)
    assert site.talos.changes == []


@pytest.mark.parametrize(
    "text",
    [
        "cluster: {apiServer: {extraArgs: {feature-gates: 'A=true,LegacySidecarContainers=true'}}}",
        "machine: {kubelet: {extraConfig: {featureGates: {LegacySidecarContainers: true}}}}",
        "{apiVersion: v1alpha1, kind: KubeletConfig, "
        "config: {featureGates: {LegacySidecarContainers: true}}}",
    ],
)
def test_a_feature_gate_is_refused_only_by_the_version_that_removes_it(text):
    config = parse_config(text, "config")
    refuse_removed(config, dict.fromkeys(PROGRAMS, "v1.33.9"))
    with pytest.raises(Fault, match="the feature gate LegacySidecarContainers"):
        refuse_removed(config, dict.fromkeys(PROGRAMS, "v1.34.0"))


async def test_an_api_server_waits_while_objects_of_a_removed_api_are_stored(site, monkeypatch):
    control_planes(site, count=1)
    await site.adopt()
    stored = Kind("apps", "DaemonSet", "daemonsets", ("v1",))
    monkeypatch.setitem(REMOVED_APIS, 34, [*REMOVED_APIS[37], stored])
    pool = site.pool(kubernetesVersion="v1.34.3")
    await site.roll_out(pool, reason="VersionSkew", says="still has daemonsets")
    assert site.talos.changes == []


async def test_an_installer_that_cannot_be_pulled_stops_the_upgrade_before_the_drain(site):
    control_planes(site, count=1)
    await site.adopt()
    site.talos.missing_images = {"mirror.example"}
    pool = site.pool(version="v1.13.9", imageFactoryURL="https://mirror.example")
    image = f"mirror.example/metal-installer/{DEFAULT_SCHEMATIC}:v1.13.9"
    await site.roll_out(pool, reason="UpgradeFailed", says=f"cannot pull {image}")
    site.talos.refused_images = site.talos.missing_images
    await site.reaches("UpgradeFailed", says="connection refused")
    assert site.cordoned() == [] and site.talos.reboots == []
    site.talos.missing_images = site.talos.refused_images = set()
    await site.reaches("RolledOut")


async def test_kubernetes_is_upgraded_api_servers_first_and_stays_so(site):
    planes, worker = control_planes(site), site.talos.add("w")
    await site.adopt(site.pool(role="controlplane"), site.pool("workers", role="worker"))

    def minor(machine, program):
        return int(machine.effects[program]["image"].rpartition(":")[2].split(".")[1])

    def no_program_is_newer_than_an_api_server(_):
        oldest = min(minor(machine, "kube-apiserver") for machine in planes)
        assert minor(worker, "kubelet") <= oldest
        for program in ("kubelet", "kube-scheduler", "kube-controller-manager", "kube-proxy"):
            assert max(minor(machine, program) for machine in planes) <= oldest

    site.talos.after = no_program_is_newer_than_an_api_server
    workers = site.pool("workers", role="worker", kubernetesVersion="v1.34.3")
    await site.roll_out(workers, pool="workers", reason="VersionSkew", says="waits for API servers")
    pool = site.pool(role="controlplane", kubernetesVersion="v1.34.3")
    assert (await site.plan(pool)).hosts(Disruption.RESTART) >= 3
    await site.roll_out(pool)
    assert all("v1.33.4" not in machine.saved for machine in planes), "Ready came too early"
    await site.reaches("RolledOut", pool="workers")
    api = site.talos.kubernetes
    assert {n["status"]["nodeInfo"]["kubeletVersion"] for n in api.list("Node")} == {"v1.34.3"}
    proxy = api.get("DaemonSet", "kube-proxy", "kube-system")["spec"]["template"]["spec"]
    assert proxy["containers"][0]["image"].endswith(":v1.34.3") and site.talos.reboots == []

    site.talos.calls.clear()
    await site.roll_out(site.pool(role="controlplane"))
    assert site.talos.changes == []


async def test_an_api_server_waits_for_a_node_whose_talos_is_too_old_for_it(idle_site):
    site = idle_site
    site.talos.kubernetes_version = "1.34.3"
    control_planes(site, count=1)
    site.talos.add("old", version="v1.11.6")
    async with site.running():
        await site.adopt(site.pool(role="controlplane"))
        pool = site.pool(role="controlplane", kubernetesVersion="v1.35.0")
        await site.roll_out(pool, reason="VersionSkew", says="node/old has Talos 1.11")
    assert site.talos.changes == []
