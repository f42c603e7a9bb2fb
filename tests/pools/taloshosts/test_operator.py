"""The real operator, with its own permissions, manages the cluster that it runs in."""

import asyncio
import time

import pytest
import yaml

from nodesmith.api.kinds import INSTALL_NAMESPACE, NODE
from nodesmith.api.reasons import Fault, Reason
from nodesmith.api.revision import NodeConfig
from nodesmith.pools.taloshosts.access import AddressedHost, address_of
from nodesmith.pools.taloshosts.converging import visit_machine
from nodesmith.pools.taloshosts.record import MachineProgress, MachineRecord, TalosOs, record_key
from nodesmith.pools.taloshosts.visit import MachineGoal, VisitContext
from nodesmith.pools.taloshosts.work import remaining_work
from nodesmith.store.reader import Overlay
from nodesmith.talosapi.talosconfig import Talosconfig
from tests.harness import eventually, nodesmith, open_store, resource
from tests.lab.operator import Operator, install
from tests.lab.talos import TalosCluster
from tests.pools.taloshosts.site import QUICK, Site

OPERATOR_POD = {
    "apiVersion": "v1",
    "kind": "Pod",
    "metadata": {
        "name": "operator",
        "namespace": INSTALL_NAMESPACE,
        "labels": {
            "app.kubernetes.io/name": "nodesmith",
            "app.kubernetes.io/component": "operator",
        },
    },
    "spec": {
        "nodeName": "cp",
        "serviceAccountName": "nodesmith-operator",
        "containers": [{"name": "operator", "image": "nodesmith"}],
    },
}


async def test_the_operator_upgrades_its_own_node_and_goes_on_after_the_reboot(make_cluster):
    cluster = make_cluster()
    install(cluster)
    cluster.patch(
        "Namespace",
        INSTALL_NAMESPACE,
        None,
        {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": None}}},
    )
    with TalosCluster(cluster) as talos, Operator(cluster) as operator:
        machine = talos.add("cp", "controlplane")
        cluster.apply(OPERATOR_POD)
        async with open_store(cluster.kubeconfig) as store:
            site = Site(store, talos, INSTALL_NAMESPACE)
            from_file = site.pool()
            from_file["spec"]["hosts"]["talos"]["talosconfig"] = {"file": "/etc/passwd"}
            await site.apply(*site.objects(), from_file)
            await site.reaches(Reason.INVALID_CONFIG, says="names a file")
            await site.adopt()
            site.start_pod("cp")

            async def dies_with_its_node(call):
                if call.method == "Reboot":
                    await asyncio.to_thread(operator.kill)

            talos.after = dies_with_its_node
            await site.apply(site.pool(version="v1.13.9"))
            await eventually(lambda: machine.up and machine.version == "v1.13.9")
            assert site.cordoned() == ["cp"]
            await asyncio.to_thread(operator.start)
            await site.reaches("RolledOut")

        (reboot,) = talos.reboots
        assert reboot.cordoned and reboot.pods == [f"{INSTALL_NAMESPACE}/operator"]
        assert site.cordoned() == [] and operator.refusals() == set()
        assert not [r for r in cluster.list("Role", INSTALL_NAMESPACE) if "rendered" in str(r)]
        target = "--kubeconfig", cluster.kubeconfig, "-n", INSTALL_NAMESPACE
        shown = nodesmith("get", "host/cp", "-o", "yaml", *target).stdout + str(operator.log())
        assert "v1.13.9" in shown and talos.secrets["certs"]["os"]["key"] not in shown


def test_the_operator_may_return_to_a_node_that_it_cordoned():
    objects = yaml.safe_load_all(nodesmith("manifests").stdout)
    (deployment,) = (obj for obj in objects if obj["kind"] == "Deployment")
    (toleration,) = deployment["spec"]["template"]["spec"]["tolerations"]
    assert toleration == {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}


async def test_a_host_that_stands_for_a_node_may_not_be_renamed(idle_site):
    machine = idle_site.talos.add("w")
    progress = MachineProgress(adopted_on=13, os=TalosOs(version=machine.version))
    record = MachineRecord(machine.active, machine.active, progress)
    settings = NodeConfig(talos_patches=["machine: {kubelet: {registerWithFQDN: true}}"])
    assert remaining_work(record, settings).impact.causes
    with pytest.raises(Fault, match="may rename its Node"):
        remaining_work(record, settings, keeps_name=True)


async def test_a_node_that_claims_another_machines_address_does_not_get_it_adopted(idle_site):
    site, machine = idle_site, idle_site.talos.add("cp", "controlplane")
    owner = {"apiVersion": "nodesmith.dev/v1alpha1", "kind": "Host", "name": "w", "uid": "1"}
    talosconfig = Talosconfig.parse(site.talos.talosconfig(), "talosconfig")
    goal = MachineGoal(
        site.key("w"), owner, None, machine.address, "w", talosconfig, None, None, "", 60
    )
    context = VisitContext(site.store, INSTALL_NAMESPACE, QUICK, asyncio.Lock(), time.time, print)
    result = await visit_machine(goal, context)
    assert result.fault.reason is Reason.OWNED_ELSEWHERE and "machine cp" in result.fault.seen
    assert await site.store.get(record_key("default", "w")) is None


async def test_on_a_cluster_the_address_defaults_to_the_nodes():
    addresses = [{"type": "Hostname", "address": "a"}, {"type": "InternalIP", "address": "::1"}]
    node = {"apiVersion": "v1", "kind": NODE.name, "metadata": {"name": "a"}}
    reader = Overlay([node | {"status": {"addresses": addresses}}])
    host = AddressedHost.parse(resource("Host", "a", {}))
    assert await address_of(reader, host, cluster=True) == "[::1]"
