"""A stand-in for CDI's controller, which cannot be installed without nodes and storage.

Imports go through the states recorded from CDI v1.66. Clones were not recorded, and follow its
source. A URL on loopback is really fetched, with the DataVolume's CA, login and checksum. No other
is ever dialled: it succeeds, unless a test calls `fail` or `hold`.
"""

import contextlib
import http.client
import threading
import time

from tests.lab import upstream
from tests.lab.cdi_volumes import SimulatedVolume
from tests.lab.kubeapi import ApiError

VERSIONS = ("v1.64.0", "v1.66.0")
GROUP = "cdi.kubevirt.io"


def data_volume(name, namespace, source, size="64Mi", **metadata):
    return {
        "apiVersion": f"{GROUP}/v1beta1",
        "kind": "DataVolume",
        "metadata": {"name": name, "namespace": namespace, **metadata},
        "spec": {"source": source, "storage": {"resources": {"requests": {"storage": size}}}},
    }


def install_cdi(cluster, version=None):
    """CDI's CRDs, and its admission rules as policies.

    A named version skips the test if it is absent. None takes the newest, or else minimal CRDs.
    """
    if version:
        crds = [upstream.require(f"crds/cdi-{version}")]
    elif newest := upstream.find(f"crds/cdi-{VERSIONS[-1]}"):
        crds = [newest]
    else:
        crds = [
            upstream.minimal_crd(f"{GROUP}/v1beta1", kind) for kind in ("DataVolume", "DataSource")
        ]
    cluster.install_crds(*crds)
    cluster.apply(*_clone_policy())
    cluster.forbid_spec_changes(data_volume("example", "default", {"blank": {}}))


class Cdi:
    """Runs in a thread while it is entered. `populator` picks the path that CSI classes take."""

    def __init__(self, cluster, *, populator=False, back_off=0.3):
        self.cluster, self.populator, self.back_off = cluster, populator, back_off
        self.volume_mode = "Filesystem"  # of the claims that it makes
        self.failures = {}
        self.holds = set()
        self.started = []  # the name of each DataVolume that it has taken up, in order
        self._volumes = {}
        self._stopping = threading.Event()
        self._error = None
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self._thread.join()
        if self._error:
            raise self._error

    def fail(self, word, message):
        """Transfers whose name or URL has this word exit with that message, and are retried."""
        self.failures[word] = message

    def hold(self, word):
        """Transfers whose name or URL has this word stop at 45%."""
        self.holds.add(word)

    def heal(self, word):
        self.failures.pop(word, None)
        self.holds.discard(word)

    def _run(self):
        while not self._stopping.wait(0.05):
            try:
                with contextlib.suppress(ApiError, OSError, http.client.HTTPException):
                    self._step()
            except Exception as error:
                self._error = error
                return

    def _step(self):
        live = {obj["metadata"]["uid"]: obj for obj in self.cluster.list("DataVolume")}
        for uid in self._volumes.keys() - live.keys():
            self._volumes[uid].collect_garbage()
            del self._volumes[uid]
        for uid, obj in live.items():
            if uid not in self._volumes:
                self._volumes[uid] = SimulatedVolume(self, obj)
                self.started.append(obj["metadata"]["name"])
            if not self._stopping.is_set():
                self._volumes[uid].advance(time.monotonic())


def _clone_policy():
    """Whoever clones across namespaces needs `create` on the source's datavolumes/source."""
    name = "clone-permission"
    allowed = (
        "!has(object.spec.source) || !has(object.spec.source.pvc) "
        "|| object.spec.source.pvc.namespace == request.namespace "
        f"|| authorizer.group('{GROUP}').resource('datavolumes').subresource('source')"
        ".namespace(object.spec.source.pvc.namespace).name(object.spec.source.pvc.name)"
        ".check('create').allowed()"
    )
    rule = {
        "apiGroups": [GROUP],
        "apiVersions": ["*"],
        "operations": ["CREATE", "UPDATE"],
        "resources": ["datavolumes"],
    }
    refusal = "insufficient permissions in clone source namespace"
    policy = {
        "matchConstraints": {"resourceRules": [rule]},
        "validations": [{"expression": allowed, "message": refusal}],
    }
    binding = {"policyName": name, "validationActions": ["Deny"]}
    head = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": name}}
    return [
        {**head, "kind": "ValidatingAdmissionPolicy", "spec": policy},
        {**head, "kind": "ValidatingAdmissionPolicyBinding", "spec": binding},
    ]
