"""A control-plane node as kubeadm's own phases prepare it, with images of the real programs."""

from tests.lab import parts
from tests.lab.nodes import images
from tests.lab.nodes.node import Node

VERSION = f"v{parts.KUBERNETES_VERSION}"
REPOSITORY = "lab.test"
ETCD_TAG = "3.5.16"
ADMIN = "/etc/kubernetes/super-admin.conf"
_CONFIG = "/var/tmp/kubeadm.yaml"


def prepare(node: Node) -> None:
    """Leaves certificates, kubeconfigs and images on the node, and starts nothing."""
    node.write(
        _CONFIG,
        f"""\
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {{advertiseAddress: {node.address}}}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: {VERSION}
imageRepository: {REPOSITORY}
encryptionAlgorithm: ECDSA-P256
controllerManager:
  extraArgs: [{{name: flex-volume-plugin-dir, value: /var/lib/kubelet/volume-plugins}}]
etcd: {{local: {{imageTag: {ETCD_TAG}}}}}
""",
    )
    phase(node, "certs", "all")
    phase(node, "kubeconfig", "all")
    for name in ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"):
        tag, suite = (ETCD_TAG, parts.ETCD_SUITE) if name == "etcd" else (VERSION, "")
        node.import_image(f"{REPOSITORY}/{name}:{tag}", images.wrapping(parts.program(name, suite)))


def phase(node: Node, *words: str) -> None:
    node.run("kubeadm", "init", "phase", *words, f"--config={_CONFIG}")


def write_manifests(node: Node) -> None:
    phase(node, "control-plane", "all")
    phase(node, "etcd", "local")


def renew(node: Node, certificate: str) -> None:
    node.run("kubeadm", "certs", "renew", certificate, f"--config={_CONFIG}")


def kubectl(node: Node, *words: str, **options):
    return node.run(parts.program("kubectl"), f"--kubeconfig={ADMIN}", *words, **options)
