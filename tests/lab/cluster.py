"""A real Kubernetes control plane with no nodes: etcd, the API server and chosen controllers."""

import base64
import http.client
import json
import random
import shutil
import socket
import ssl
import subprocess
import time
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

import yaml

from tests.lab.children import Child
from tests.lab.kubeapi import ApiError, KubeApi
from tests.lab.parts import ETCD_SUITE, program
from tests.lab.pki import issue, make_ca

CONTROLLERS = ("disruption", "garbagecollector", "namespace", "serviceaccount")
WRITE_VERBS = {"create", "update", "patch", "delete", "deletecollection"}
_CONTROLLER_USER = "lab-controllers"
_AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [
        {"level": "None", "users": ["system:apiserver", _CONTROLLER_USER]},
        {"level": "Metadata"},
    ],
}
_WIPED = [
    *("Pod", "PersistentVolumeClaim", "PodDisruptionBudget", "ConfigMap", "Secret"),
    *("Node", "StorageClass"),
]


class Cluster(KubeApi):
    """`controllers` are kube-controller-manager's, by name; with none it is not started.

    The API server always answers on loopback, and on `address` too. Every program is started
    behind `prefix`, such as an nsenter command line, and is then reached through `address`.
    """

    def __init__(
        self,
        directory: Path,
        *,
        address: str = "127.0.0.1",
        crds: Sequence[dict | Path] = (),
        controllers: Sequence[str] = (),
        extra_flags: Sequence[str] = (),
        prefix: Sequence[str] = (),
        etcd_suite: str = ETCD_SUITE,
    ):
        directory.mkdir(parents=True, exist_ok=True)
        self.directory, self.address = directory, address
        self._controllers, self._extra_flags, self._prefix = controllers, extra_flags, prefix
        self._crds, self._etcd_suite = crds, etcd_suite
        self._children: dict[str, Child] = {}
        self.port, self._etcd_port, self._peer_port = _free_ports(3)
        host = address if prefix else "127.0.0.1"
        self.url = f"https://{host}:{self.port}"

        self.ca = make_ca("Lab Cluster CA")
        self.ca.write(directory, "ca")
        self.ca.leaf(*{"localhost", "127.0.0.1", address}).write(directory, "server")
        issue("service-accounts", key_type="rsa").write(directory, "signer")
        admin = issue("admin", issuer=self.ca, organization="system:masters")
        tls = ssl.create_default_context(cadata=self.ca.pem)
        tls.load_cert_chain(*admin.write(directory, "admin"))
        super().__init__(host, self.port, tls)
        self.kubeconfig = self.kubeconfig_for_user("admin", "system:masters")

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_):
        self.stop()

    def _start_etcd(self):
        self._spawn(
            "etcd",
            f"--data-dir={self.directory}/etcd",
            f"--listen-client-urls=http://127.0.0.1:{self._etcd_port}",
            f"--advertise-client-urls=http://127.0.0.1:{self._etcd_port}",
            f"--listen-peer-urls=http://127.0.0.1:{self._peer_port}",
            "--unsafe-no-fsync",
            suite=self._etcd_suite,
        )

    def start(self):
        self._start_etcd()
        self.start_apiserver()
        self.create_namespace("default")
        self.install_crds(*self._crds)  # The garbage collector finds later ones only every 30 s.
        if self._controllers:
            self._spawn(
                "kube-controller-manager",
                f"--kubeconfig={self.kubeconfig_for_user(_CONTROLLER_USER, 'system:masters')}",
                f"--controllers={','.join(self._controllers)}",
                f"--root-ca-file={self.directory}/ca.crt",
                f"--cluster-signing-cert-file={self.directory}/ca.crt",
                f"--cluster-signing-key-file={self.directory}/ca.key",
                "--leader-elect=false",
                "--secure-port=0",
            )

    def stop(self):
        while self._children:
            self._children.popitem()[1].kill()

    def start_apiserver(self):
        here = self.directory
        (here / "audit-policy.json").write_text(json.dumps(_AUDIT_POLICY))
        self._spawn(
            "kube-apiserver",
            f"--etcd-servers=http://127.0.0.1:{self._etcd_port}",
            f"--bind-address={'127.0.0.1' if self.address == '127.0.0.1' else '0.0.0.0'}",
            f"--advertise-address={self.address}",
            f"--secure-port={self.port}",
            f"--tls-cert-file={here}/server.crt",
            f"--tls-private-key-file={here}/server.key",
            f"--client-ca-file={here}/ca.crt",
            f"--kubelet-client-certificate={here}/admin.crt",
            f"--kubelet-client-key={here}/admin.key",
            f"--service-account-key-file={here}/signer.key",
            f"--service-account-signing-key-file={here}/signer.key",
            f"--audit-policy-file={here}/audit-policy.json",
            f"--audit-log-path={here}/audit.log",
            "--audit-log-maxsize=4000",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--kubelet-preferred-address-types=InternalIP",
            "--endpoint-reconciler-type=none",
            "--authorization-mode=Node,RBAC",
            "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
            "--allow-privileged",
            *self._extra_flags,
        )
        self.wait_for(lambda: self.request("GET", "/readyz"), "the API server")

    def kill_apiserver(self):
        self._children.pop("kube-apiserver").kill()

    def restart_apiserver(self):
        self.kill_apiserver()
        self.start_apiserver()

    def snapshot(self) -> Path:
        path = self.directory / "snapshot.db"
        self._etcdctl(f"--endpoints=127.0.0.1:{self._etcd_port}", "snapshot", "save", path)
        return path

    def restore(self, snapshot: Path, *, restart_apiserver=True):
        if restart_apiserver:
            self.kill_apiserver()
        self._children.pop("etcd").kill()
        shutil.rmtree(self.directory / "etcd")
        self._etcdctl("snapshot", "restore", snapshot, f"--data-dir={self.directory}/etcd")
        self._start_etcd()
        if restart_apiserver:
            self.start_apiserver()

    def wait_for(self, check, what="a condition", timeout=120, pause=0.05):
        """Polls until `check` gives something true.

        An error from the API counts as not yet, and so does an object or a field that is absent.
        """
        deadline = time.monotonic() + timeout
        while True:
            try:
                if last := check():
                    return last
            except (ApiError, LookupError, TypeError, OSError, http.client.HTTPException) as error:
                last = error
            for child in self._children.values():
                child.check_running()
            if time.monotonic() > deadline:
                raise TimeoutError(f"gave up waiting for {what}; last saw {last!r}")
            time.sleep(pause)

    def client_for(self, name, group=None) -> KubeApi:
        tls = ssl.create_default_context(cadata=self.ca.pem)
        identity = issue(name, issuer=self.ca, organization=group)
        tls.load_cert_chain(*identity.write(self.directory, "client"))
        return KubeApi(self._host, self._port, tls)

    def client_with(self, token) -> KubeApi:
        tls = ssl.create_default_context(cadata=self.ca.pem)
        return KubeApi(self._host, self._port, tls, token)

    def kubeconfig_for_user(self, name, group=None, *, server=None) -> Path:
        identity = issue(name, issuer=self.ca, organization=group)
        user = {
            "client-certificate-data": _base64(identity.pem),
            "client-key-data": _base64(identity.key_pem),
        }
        return self.kubeconfig_with(user, server=server)

    def kubeconfig_for_service_account(self, namespace, name, *, server=None) -> Path:
        user = {"token": self.token(namespace, name)}
        return self.kubeconfig_with(user, server=server, namespace=namespace)

    def kubeconfig_with(self, user, *, server=None, namespace="default") -> Path:
        cluster = {"server": server or self.url, "certificate-authority-data": _base64(self.ca.pem)}
        context = {"cluster": "lab", "user": "lab", "namespace": namespace}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "lab",
            "clusters": [{"name": "lab", "cluster": cluster}],
            "users": [{"name": "lab", "user": user}],
            "contexts": [{"name": "lab", "context": context}],
        }
        path = self.directory / f"kubeconfig-{random.SystemRandom().getrandbits(48):x}"
        path.touch(0o600)
        path.write_text(yaml.safe_dump(config))
        return path

    def token(self, namespace, service_account, **spec) -> str:
        path = self.path("ServiceAccount", service_account, namespace) + "/token"
        return self.request("POST", path, {"spec": spec})["status"]["token"]

    def kubectl(self, *arguments, input=None, check=True) -> subprocess.CompletedProcess:
        options = [f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.directory}/kubectl"]
        command = [program("kubectl"), *options, *arguments]
        done = subprocess.run(command, input=input, capture_output=True, text=True)
        assert not check or done.returncode == 0, done.stderr
        return done

    def create_namespace(self, name, labels=None) -> str:
        self.apply(
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}},
            {
                "apiVersion": "v1",
                "kind": "ServiceAccount",
                "metadata": {"name": "default", "namespace": name},
            },
        )
        return name

    def install_crds(self, *sources):
        """Each source is a CRD, a YAML file of them, or a directory of such files."""
        crds = [crd for source in sources for crd in _documents(source)]
        self.apply(*crds)
        for crd in crds:
            self.wait_for(lambda crd=crd: self._is_served(crd["spec"]), crd["metadata"]["name"])
        self.forget_discovery()

    def forbid_spec_changes(self, example):
        """Has the server refuse a changed spec for this kind, as CDI's webhook does.

        `example` is a valid object of the kind, stored briefly to see the policy take effect.
        """
        _, resource = self.resource(example["kind"], example["apiVersion"])
        name = f"immutable-{resource['name']}"
        rule = {
            "apiGroups": [example["apiVersion"].rpartition("/")[0]],
            "apiVersions": ["*"],
            "operations": ["UPDATE"],
            "resources": [resource["name"]],
        }
        # The annotation lets the wait below provoke a refusal without knowing the schema.
        unchanged = (
            "object.spec == oldObject.spec && !object.metadata.?annotations.probe.hasValue()"
        )
        policy = {
            "matchConstraints": {"resourceRules": [rule]},
            "validations": [{"expression": unchanged, "message": "spec is immutable"}],
        }
        binding = {"policyName": name, "validationActions": ["Deny"]}
        head = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": name}}
        self.apply(
            {**head, "kind": "ValidatingAdmissionPolicy", "spec": policy},
            {**head, "kind": "ValidatingAdmissionPolicyBinding", "spec": binding},
            {**example, "metadata": {"name": name, "namespace": "kube-system"}},
        )
        path = self.path(example["kind"], name, "kube-system", example["apiVersion"])

        def refused():
            patch = {"metadata": {"annotations": {"probe": ""}}}
            try:
                self.request("PATCH", f"{path}?dryRun=All", patch, "application/merge-patch+json")
            except ApiError as error:
                return "spec is immutable" in str(error)
            return False

        self.wait_for(refused, f"the policy {name}")
        self.request("DELETE", path)

    def wipe(self):
        """Deletes every custom resource, and the built-in objects that controllers read."""
        self.forget_discovery()
        crds = self.list("CustomResourceDefinition")
        for kind in [*(crd["spec"]["names"]["plural"] for crd in crds), *_WIPED]:
            for meta in (obj["metadata"] for obj in self.list(kind)):
                if meta.get("namespace") != "kube-system":
                    self.delete(kind, meta["name"], meta.get("namespace"), force=True)

    def requests(self, user: str, since: float = 0) -> list[dict]:
        """Audit events for a user, such as system:serviceaccount:NAMESPACE:NAME, since that time.

        A request can be answered before it is logged, so a position in the log would not do.
        """
        lines = (self.directory / "audit.log").read_text().split("\n")[:-1]
        events = (json.loads(line) for line in lines if f'"username":"{user}"' in line)
        return [
            event
            for event in events
            if event["user"]["username"] == user
            if datetime.fromisoformat(event["requestReceivedTimestamp"]).timestamp() >= since
        ]

    def writes(self, user: str, since: float = 0) -> list[tuple[str, str, str]]:
        """Each write that a user has attempted since that time, as (verb, resource, name)."""
        return [
            (event["verb"], target["resource"], target.get("name", ""))
            for event in self.requests(user, since)
            if event["verb"] in WRITE_VERBS and (target := event.get("objectRef"))
        ]

    def _is_served(self, spec):
        plural = spec["names"]["plural"]
        version = next(version["name"] for version in spec["versions"] if version["storage"])
        base = f"/apis/{spec['group']}/{version}"
        listed = any(found["name"] == plural for found in self.request("GET", base)["resources"])
        return listed and self.request("GET", f"{base}/{plural}?limit=1")

    def _spawn(self, name, *flags, suite=""):
        command = [*self._prefix, program(name, suite), *flags]
        self._children[name] = Child(command, self.directory / f"{name}.log")

    def _etcdctl(self, *arguments):
        command = [program("etcdctl", self._etcd_suite), *arguments]
        subprocess.run(command, check=True, capture_output=True)


def free_port() -> int:
    return _free_ports(1)[0]


def _free_ports(count):
    """Below the ephemeral range, so that no outgoing connection takes one during a restart."""
    ports = set()
    while len(ports) < count:
        port = random.SystemRandom().randrange(20000, 32000)
        with socket.socket() as probe:
            try:
                probe.bind(("", port))
            except OSError:
                continue
        ports.add(port)
    return list(ports)


def _documents(source):
    if isinstance(source, dict):
        return [source]
    files = sorted(source.glob("*.yaml")) if source.is_dir() else [source]
    loaded = (yaml.load_all(file.read_text(), yaml.CSafeLoader) for file in files)
    return [document for documents in loaded for document in documents if document]


def _base64(text):
    return base64.b64encode(text.encode()).decode()
