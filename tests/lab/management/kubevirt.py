"""The real virt-api and virt-controller, which take a VM as far as its launcher pod."""

import yaml

from tests.lab import upstream
from tests.lab.management.cdi import go_yaml
from tests.lab.management.cluster import Project

GROUP = "kubevirt.io"
_PORT = 9440
_SCHEMAS = "pkg/virt-operator/resource/generate/components/validations_generated.go"
_VM = "VirtualMachine"
# The controller watches all of these, and does not start if one is missing.
_KINDS = {
    f"{GROUP}/v1": [
        *("KubeVirt", _VM, f"{_VM}Instance", f"{_VM}InstanceMigration"),
        *(f"{_VM}InstancePreset", f"{_VM}InstanceReplicaSet"),
    ],
    f"backup.{GROUP}/v1alpha1": [f"{_VM}Backup", f"{_VM}BackupTracker"],
    f"clone.{GROUP}/v1beta1": [f"{_VM}Clone"],
    f"export.{GROUP}/v1beta1": [f"{_VM}Export"],
    f"instancetype.{GROUP}/v1beta1": [
        *(f"{_VM}Instancetype", f"{_VM}ClusterInstancetype"),
        *(f"{_VM}Preference", f"{_VM}ClusterPreference"),
    ],
    f"migrations.{GROUP}/v1alpha1": ["MigrationPolicy"],
    f"pool.{GROUP}/v1beta1": [f"{_VM}Pool"],
    f"snapshot.{GROUP}/v1beta1": [f"{_VM}Snapshot", f"{_VM}SnapshotContent", f"{_VM}Restore"],
}


def account(component):
    """KubeVirt's webhooks tell its own components from users by these names."""
    return f"system:serviceaccount:kubevirt:kubevirt-{component}"


def handler_on(cluster, node):
    """virt-handler's client. Since v1.9 its token must name the node of each VM that it changes."""
    metadata = {"name": "kubevirt-handler", "namespace": "kubevirt"}
    cluster.apply(
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata},
        {
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": "ClusterRoleBinding",
            "metadata": {"name": metadata["name"]},
            "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
            "subjects": [{"kind": "ServiceAccount", **metadata}],
        },
    )
    bound = {"apiVersion": "v1", "kind": "Node", "name": node}
    spec = {"boundObjectRef": bound, "expirationSeconds": 24 * 3600}
    return cluster.client_with(cluster.token("kubevirt", metadata["name"], **spec))


class KubeVirt(Project):
    def __init__(self):
        super().__init__("NODESMITH_KUBEVIRT")

    def crds(self, cluster):
        schemas = go_yaml(self.checkout / _SCHEMAS)
        return [_crd(version, kind, schemas) for version in _KINDS for kind in _KINDS[version]]

    def start(self, cluster):
        cluster.create_namespace("kubevirt")
        metadata = {"name": "kubevirt", "namespace": "kubevirt"}
        # Cozystack turns this gate on, and it is the one that the pool's GPUs need.
        gates = {"developerConfiguration": {"featureGates": ["HostDevices"]}}
        head = {"apiVersion": f"{GROUP}/v1", "kind": "KubeVirt", "metadata": metadata}
        cluster.apply({**head, "spec": {"configuration": gates}})
        status = {"phase": "Deployed", "defaultArchitecture": "amd64"}
        cluster.patch_status("KubeVirt", "kubevirt", "kubevirt", status)

        def run(name, component, port, *uses):
            flags = [f"--{use}-cert-file={cluster.certificate}" for use in uses]
            flags += [f"--{use}-key-file={cluster.key}" for use in uses]
            flags.append(f"--kubeconfig={cluster.kubeconfig_for_controller(account(component))}")
            command = [self.program(name), "--listen=127.0.0.1", f"--port={port}", *flags]
            cluster.run(name, *command, port=port)

        run("virt-api", "apiserver", _PORT, "tls", "handler")
        vms, instances = "virtualmachines", "virtualmachineinstances"
        for resource in (vms, instances):
            cluster.add_webhook("Mutating", _PORT, f"/{resource}-mutate", GROUP, resource)
        cluster.add_webhook("Validating", _PORT, f"/{vms}-validate", GROUP, vms)
        for verb in ("create", "update"):
            path = f"/{instances}-validate-{verb}"
            cluster.add_webhook("Validating", _PORT, path, GROUP, instances, [verb.upper()])
        run("virt-controller", "controller", _PORT + 1, "prom")


def _crd(version, kind, schemas):
    """KubeVirt's operator makes its CRDs in code. Only the VM kinds get their real schema."""
    namespaced = "Cluster" not in kind and kind != "MigrationPolicy"
    crd = upstream.minimal_crd(version, kind, "Namespaced" if namespaced else "Cluster")
    served = crd["spec"]["versions"][0]
    if kind in (_VM, f"{_VM}Instance"):
        served["schema"] = yaml.load(schemas[kind.lower()], yaml.CSafeLoader)
    if kind == f"{_VM}Instance":
        del served["subresources"]
    return crd
