"""The real CDI: its API server, its controller, and its importer in pods on a real kubelet."""

import base64
import json
import re
import shutil
from pathlib import Path

import yaml

from tests.lab import parts
from tests.lab.cdi import GROUP
from tests.lab.management.cluster import Project
from tests.lab.nodes import images
from tests.lab.nodes.node import CONTAINERD_CONFIG, Node

_IMAGE = "lab.test/cdi:1"
_PORT = 8443
_POD_SUBNET = "10.214.0.0/24"
# The controller writes /tmp/ready. Its program may lie below /tmp, so it is opened first.
_WITH_OWN_TMP = 'exec 3<"$0"; mount -t tmpfs tmpfs /tmp; exec /proc/self/fd/3 "$@"'


def go_yaml(source: Path) -> dict[str, str]:
    """The YAML texts in a generated Go map, by key."""
    text = source.read_text().replace('` + "`" + `', "'")
    return dict(re.findall(r'^\t"(\w+)": `([^`]*)`', text, re.MULTILINE))


class RealCdi(Project):
    def __init__(self):
        super().__init__("NODESMITH_CDI")

    def crds(self, cluster):
        texts = go_yaml(self.checkout / "pkg/operator/resources/crds_generated.go")
        return [yaml.load(text, yaml.CSafeLoader) for text in texts.values()]

    def start(self, cluster):
        self.node = _node_with_pod_network(cluster)
        self.node.import_image(_IMAGE, self._image())
        cluster.create_namespace("cdi")
        placement = {"nodeSelector": {"kubernetes.io/hostname": self.node.name}}
        config = {"featureGates": ["HonorWaitForFirstConsumer"]}
        head = {"apiVersion": f"{GROUP}/v1beta1", "kind": "CDI", "metadata": {"name": "cdi"}}
        cluster.apply({**head, "spec": {"workload": placement, "config": config}})

        kubeconfig = cluster.kubeconfig_for_controller()
        env = {"CERT_FILE": str(cluster.certificate), "KEY_FILE": str(cluster.key)}
        env |= {"KUBECONFIG": str(kubeconfig), **_libnbd()}
        cluster.run("cdi-apiserver", self.program("cdi-apiserver"), env=env, port=_PORT)
        cluster.add_webhook("Mutating", _PORT, "/datavolume-mutate", GROUP, "datavolumes")
        cluster.add_webhook("Validating", _PORT, "/datavolume-validate", GROUP, "datavolumes")
        cluster.add_webhook(
            "Validating", _PORT, "/populator-validate", GROUP, "volumeimportsources"
        )
        self._start_controller(cluster, kubeconfig.read_text())

    def _start_controller(self, cluster, kubeconfig):
        """On the node, because it wants the API server's port, and its keys at a fixed path."""
        for name, key in cluster.get("Secret", "cdi-api-signing-key", "cdi")["data"].items():
            self.node.write(f"/run/cdi/token/keys/{name}", base64.b64decode(key))
        self.node.write("/run/cdi/kubeconfig", kubeconfig)
        roles = ("IMPORTER", "CLONER", "UPLOADSERVER", "OVIRT_POPULATOR")
        env = {f"{role}_IMAGE": _IMAGE for role in roles} | _libnbd()
        env["UPLOADPROXY_SERVICE"] = "cdi-uploadproxy"
        command = ["unshare", "--mount", "sh", "-ec", _WITH_OWN_TMP, self.program("cdi-controller")]
        cluster.run(
            "cdi-controller", *command, "-kubeconfig=/run/cdi/kubeconfig", where=self.node, env=env
        )
        cluster.wait_for(lambda: cluster.get("CDIConfig", "config")["status"], "CDI's config")

    def _image(self):
        nbdkit = parts.program("nbdkit")
        programs = [self.program("cdi-importer"), nbdkit, Path(shutil.which("qemu-img"))]
        root = nbdkit.parents[2]
        modules = [
            next(root.glob(f"usr/lib/*/nbdkit/*/nbdkit-{name}.so"))
            for name in ("curl-plugin", "retry-filter", "readahead-filter")
        ]
        files = {f"usr/local/bin/{program.name}": program.read_bytes() for program in programs}
        files |= {str(module.relative_to(root)): module.read_bytes() for module in modules}
        files |= {"bin/bash": Path("/bin/sh").read_bytes(), "tmp/": b""}
        files |= images.libraries(*programs, *modules, env=_libnbd())
        return images.build(files, ["cdi-importer"], entrypoint=True)


def _libnbd():
    return {"LD_LIBRARY_PATH": str(parts.program("libnbd.so.0").parent)}


def _node_with_pod_network(cluster):
    node = Node(cluster.sandbox, "importers")
    cni = f'[plugins."io.containerd.grpc.v1.cri".cni]\nbin_dir = "{parts.program("ptp").parent}"\n'
    node.write(CONTAINERD_CONFIG, node.read(CONTAINERD_CONFIG) + cni)
    addresses = {"type": "host-local", "subnet": _POD_SUBNET, "routes": [{"dst": "0.0.0.0/0"}]}
    network = {
        "cniVersion": "0.3.1",
        "name": "lab",
        "plugins": [{"type": "ptp", "ipam": addresses}],
    }
    node.write("/etc/cni/net.d/10-lab.conflist", json.dumps(network))
    node.run("systemctl", "restart", "containerd")
    route = ["ip", "route", "add", _POD_SUBNET, "via", node.address]
    cluster.sandbox.run(parts.program("busybox"), *route)
    # A failing importer would otherwise wait up to five minutes for its next try.
    soon = {"crashLoopBackOff": {"maxContainerRestartPeriod": "5s"}}
    cluster.join(node, config=soon | {"featureGates": {"KubeletCrashLoopBackOffMax": True}})
    return node
