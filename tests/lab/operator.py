"""The real `nodesmith operator` process, under the ServiceAccount and RBAC that we ship."""

import http.client
import json
import os
import signal
import time
from datetime import UTC, datetime
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from nodesmith.api.kinds import INSTALL_NAMESPACE, OPERATOR
from nodesmith.install.parts import install_objects, removable
from nodesmith.install.settings import Agent, InstallSettings
from nodesmith.processes.operator import declared_controllers
from tests.harness import NODESMITH, resource
from tests.lab.children import Child
from tests.lab.cluster import Cluster, free_port

SOURCE = Path(__file__).resolve().parents[2] / "src"
# A busy machine takes 4 s to start the controllers, and a leader stops after two thirds of this.
SHORT_LEASE = "--lease-seconds=10"


def install(cluster: Cluster, namespace=INSTALL_NAMESPACE, *, agent=False):
    """All that `nodesmith manifests` prints, but for the CRDs and what would start pods."""
    settings = InstallSettings(namespace=namespace, agent=Agent(enabled=agent))
    objects = removable(install_objects(settings, declared_controllers))
    cluster.create_namespace(namespace)
    cluster.apply(*(obj for obj in objects if obj["kind"] not in ("Deployment", "DaemonSet")))


def plant_lease(cluster, renewed, seconds, namespace=INSTALL_NAMESPACE):
    """The Lease of an operator named `op`, as just renewed by a clock that shows `renewed`."""
    stamp = datetime.fromtimestamp(renewed, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    spec = {"holderIdentity": "op", "renewTime": stamp, "leaseDurationSeconds": seconds}
    lease = resource("Lease", OPERATOR, spec, namespace=cluster.create_namespace(namespace))
    cluster.apply(lease | {"apiVersion": "coordination.k8s.io/v1"})


class Operator:
    """As a context manager it installs and starts, and in the end checks that RBAC sufficed."""

    def __init__(self, cluster: Cluster, namespace=INSTALL_NAMESPACE, *, agent=False, flags=()):
        self.cluster, self.namespace, self._agent, self._flags = cluster, namespace, agent, flags
        self.user = f"system:serviceaccount:{namespace}:{OPERATOR}"
        self.port = free_port()
        self.source = SOURCE  # of the program that the next start runs
        self.child = None
        self._installed_at = 0.0

    def __enter__(self):
        install(self.cluster, self.namespace, agent=self._agent)
        self._installed_at = time.time()
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, failure, *_):
        self.kill()
        if failure or "PYTEST_VERSION" in os.environ:  # pytest shows it only if the test fails
            print(self.child.output()[-20000:])
        assert failure or not self.refusals(), self.refusals()
        assert failure or "Traceback" not in self.child.output()

    def launch(self):
        kubeconfig = self.cluster.kubeconfig_for_service_account(self.namespace, OPERATOR)
        options = [f"--kubeconfig={kubeconfig}", f"--install-namespace={self.namespace}"]
        command = [*NODESMITH, "operator", *options, f"--listen=127.0.0.1:{self.port}"]
        log = self.cluster.directory / f"operator-{self.port}.log"
        self.child = self._spawn([*command, *self._flags], log)

    def _spawn(self, command, log) -> Child:
        # A pool that loses a CA dials its registries, whose names must not leave this machine.
        nowhere = {"HTTPS_PROXY": f"http://127.0.0.1:{free_port()}"}
        return Child(command, log, os.environ | nowhere | {"PYTHONPATH": str(self.source)})

    def start(self, *, leading=True):
        """Launches it, and waits until it is ready."""
        self.launch()

        def ready():
            self.child.check_running()
            code, text = self.get("/readyz")
            if code != 200:
                raise OSError(text)
            return not leading or self.metric("nodesmith_leader")

        self.cluster.wait_for(ready, "the operator")

    def kill(self, *, free_lease=True):
        """kill -9. The Lease is then deleted, to spare the next start the wait for its expiry."""
        if self.child:
            self.child.kill()
        if free_lease:
            self.cluster.delete("Lease", OPERATOR, self.namespace)

    def terminate(self) -> int:
        self.child.process.send_signal(signal.SIGTERM)
        return self.child.process.wait(60)

    def get(self, path) -> tuple[int, str]:
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        try:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()
        finally:
            connection.close()

    def metrics(self):
        families = text_string_to_metric_families(self.get("/metrics")[1])
        return [sample for family in families for sample in family.samples]

    def metric(self, metric, /, **labels) -> float:
        """The sum over the samples that have those labels."""
        named = (sample for sample in self.metrics() if sample.name == metric)
        return sum(sample.value for sample in named if labels.items() <= sample.labels.items())

    def wait_for_renewals(self, times):
        """Lets time pass, measured in the operator's own work."""

        def renewals():
            return sum(write[1] == "leases" for write in self.cluster.writes(self.user))

        enough = renewals() + times
        self.cluster.wait_for(lambda: renewals() >= enough, "the Lease to be renewed", pause=0.2)

    def log(self) -> list[dict]:
        return [json.loads(line) for line in self.child.output().split("\n")[:-1]]

    def writes(self, since=0):
        """Every write that the account has attempted on this cluster, but for its Lease."""
        return [write for write in self.cluster.writes(self.user, since) if write[1] != "leases"]

    def refusals(self) -> set[str]:
        """What RBAC refuses it. A server that is still starting refuses more, so ask again."""
        refused = {
            (event["verb"], json.dumps(event["objectRef"]))
            for event in self.cluster.requests(self.user, self._installed_at)
            if event.get("responseStatus", {}).get("code") == 403 and "objectRef" in event
        }
        return {
            f"{verb} {what}" for verb, what in refused if not self.may(verb, **json.loads(what))
        }

    def may(self, verb, resource, apiGroup="", **target) -> bool:
        asked = {name: target.get(name, "") for name in ("namespace", "name", "subresource")}
        attributes = {"verb": verb, "group": apiGroup, "resource": resource, **asked}
        review = {"spec": {"user": self.user, "resourceAttributes": attributes}}
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        return self.cluster.request("POST", path, review)["status"]["allowed"]
