"""A management cluster in a sandbox, for upstream's controllers and their webhooks.

Build them by hand. Each variable below names a checkout of that project, with those programs in its
`bin/`. Run `scripts/lab tests/controllers` once for each generation of Cluster API.

- `NODESMITH_CDI`: containerized-data-importer, with `cdi-apiserver`, `cdi-controller`,
  `cdi-importer`
- `NODESMITH_KUBEVIRT`: kubevirt, with `virt-api`, `virt-controller`
- `NODESMITH_CAPI`: cluster-api, or its `core/` since v1.14, with `manager`
- `NODESMITH_CABPT`: cluster-api-bootstrap-provider-talos, with `manager`
- `NODESMITH_CAPK`: cluster-api-provider-kubevirt, with `manager`
- `NODESMITH_FLUX`: Flux's kustomize-controller, with `kustomize-controller`
"""

import base64
import os
import socket
from pathlib import Path

from tests.lab import parts
from tests.lab.children import Child
from tests.lab.nodes.joined import SandboxCluster
from tests.lab.nodes.processes import Namespaces
from tests.lab.nodes.sandbox import Sandbox
from tests.lab.operator import Operator

_CONTROLLERS = (
    *("garbagecollector", "namespace", "serviceaccount", "root-ca-cert-publisher"),
    *("persistentvolume-binder", "pvc-protection"),
)


class Project:
    """An upstream project. Its variable names a checkout with the built programs in `bin/`."""

    def __init__(self, variable: str):
        self.checkout = parts.built_by_hand(variable)

    def program(self, name: str) -> Path:
        return self.checkout / "bin" / name

    def crds(self, cluster: "ManagementCluster") -> list[dict]:
        raise NotImplementedError

    def start(self, cluster: "ManagementCluster") -> None:
        raise NotImplementedError


class ManagementCluster(SandboxCluster):
    """Starts each project in turn. All serve their webhooks on the sandbox's loopback."""

    def __init__(self, sandbox: Sandbox, *projects: Project, crds=()):
        authority = sandbox.directory / "cluster/ca.crt"
        flags = [
            # The API servers of CDI and KubeVirt do not start without these.
            f"--requestheader-client-ca-file={authority}",
            "--requestheader-allowed-names=aggregator",
            "--requestheader-username-headers=X-Remote-User",
            "--requestheader-group-headers=X-Remote-Group",
            "--requestheader-extra-headers-prefix=X-Remote-Extra-",
            # No controller is there to take this taint off a new Node.
            "--disable-admission-plugins=TaintNodesByCondition",
        ]
        super().__init__(sandbox, controllers=_CONTROLLERS, extra_flags=flags)
        self.sandbox, self._projects = sandbox, projects
        self.certificate, self.key = self.ca.leaf().write(self.directory)
        self._crds = [*crds, *(crd for project in projects for crd in project.crds(self))]

    def start(self):
        super().start()
        kubeconfig = f"--kubeconfig={self.kubeconfig_for_controller()}"
        self._spawn("kube-scheduler", kubeconfig, "--leader-elect=false", "--secure-port=0")
        for project in self._projects:
            project.start(self)

    def kubeconfig_for_controller(self, user="lab-controllers") -> Path:
        return self.kubeconfig_inside(user, "system:masters")

    def run(self, name, *command, where: Namespaces | None = None, env=None, port=None):
        """Starts a program, and waits until it listens on `port`. If it ends, waits fail."""
        where = where or self.sandbox
        log = self.directory / f"{name}.log"
        self._children[name] = Child([*where.prefix(), *command], log, where.environment(env))

        def listens():
            with where.network(), socket.create_connection(("127.0.0.1", port)):
                return True

        if port:
            self.wait_for(listens, f"{name} to listen")

    def client_config(self, port: int, path: str) -> dict:
        bundle = base64.b64encode(self.ca.pem.encode()).decode()
        return {"url": f"https://127.0.0.1:{port}{path}", "caBundle": bundle}

    def add_webhook(self, type_, port, path, group, resource, operations=("CREATE", "UPDATE")):
        """For projects whose operator would register them. `type_` is Mutating or Validating."""
        rule = {"apiGroups": [group], "apiVersions": ["*"], "resources": [resource]}
        webhook = {
            "name": f"{path.lstrip('/')}.{group}",
            "clientConfig": self.client_config(port, path),
            "rules": [{**rule, "operations": list(operations)}],
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "timeoutSeconds": 30,
        }
        self.apply(
            {
                "apiVersion": "admissionregistration.k8s.io/v1",
                "kind": f"{type_}WebhookConfiguration",
                "metadata": {"name": webhook["name"]},
                "webhooks": [webhook],
            }
        )


class SandboxOperator(Operator):
    """Our operator in the sandbox, where it reaches the lab's servers and nothing else."""

    def __init__(self, cluster: ManagementCluster):
        super().__init__(cluster)
        cluster.sandbox.forward("127.0.0.1", self.port, local_port=self.port)

    def _spawn(self, command, log) -> Child:
        sandbox = self.cluster.sandbox
        path = f"{parts.program('talosctl').parent}:{os.environ['PATH']}"
        return Child([*sandbox.prefix(), *command], log, sandbox.environment({"PATH": path}))
