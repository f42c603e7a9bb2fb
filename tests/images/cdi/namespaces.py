"""One test's namespaces on a cluster where the operator and the CDI stand-in run."""

import asyncio
import itertools
import time

from nodesmith.api.conditions import health
from nodesmith.store.reader import LiveReader
from tests.harness import open_store
from tests.images import manifests

URL = "https://images.invalid/disk.raw.xz"  # the stand-in dials nothing but loopback
_numbers = itertools.count(1)


class Namespaces:
    def __init__(self, operator, cdi):
        self.operator, self.cluster, self.cdi = operator, operator.cluster, cdi
        number = next(_numbers)
        self.home = self.cluster.create_namespace(f"images-{number}")
        self.tenant = self.cluster.create_namespace(f"tenant-{number}")

    def apply(self, *objects):
        """What is in the default namespace goes to this test's own."""
        for obj in objects:
            if obj["metadata"].get("namespace") == "default":
                obj = {**obj, "metadata": {**obj["metadata"], "namespace": self.home}}
            self.cluster.apply(obj)

    def catalog(self, *images, **settings):
        self.apply(manifests.catalog(*images, **{"storage": "64Mi", **settings}))

    def imported(self, *images, **settings):
        self.catalog(*images, **settings)
        self.until("ImageCatalog", "base", "Imported")
        return self.get("GoldenImage", f"base.{images[0]['name']}")

    def get(self, kind, name, namespace=None):
        return self.cluster.get(kind, name, namespace or self.home)

    def until(self, kind, name, reason, state=None, namespace=None):
        def reached():
            obj = self.get(kind, name, namespace)
            seen = obj and health(obj)
            if not seen or seen.reason != reason or state not in (None, seen.state):
                raise KeyError(seen)
            return obj

        return self.wait_for(reached, f"{kind} {name} to be {reason}")

    def wait_for(self, check, what="a condition"):
        return self.cluster.wait_for(check, what, timeout=40)

    def gone(self, kind, name, namespace=None):
        self.wait_for(lambda: not self.get(kind, name, namespace), f"{kind} {name} to go")

    def mark(self):
        """A function that lists what the operator has written since."""
        start = time.time()
        return lambda: self.operator.writes(start)

    def read(self, function):
        """Calls `function(reader)` as a command would."""

        async def call():
            async with open_store(self.cluster.kubeconfig) as store:
                return await function(LiveReader(store))

        return asyncio.run(call())

    def may_clone(self, namespace, claim):
        """What KubeVirt and CDI ask before a VM in that namespace gets its disk."""
        attributes = {"verb": "create", "group": "cdi.kubevirt.io", "resource": "datavolumes"}
        attributes |= {"subresource": "source", "namespace": self.home, "name": claim}
        spec = {
            "user": f"system:serviceaccount:{namespace}:default",
            "groups": ["system:serviceaccounts", f"system:serviceaccounts:{namespace}"],
            "resourceAttributes": attributes,
        }
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        return self.cluster.request("POST", path, {"spec": spec})["status"]["allowed"]

    def storage_class(self, name, driver, *, grows=True, **annotations):
        metadata = {"name": name, "annotations": annotations}
        fields = {"provisioner": driver, "allowVolumeExpansion": grows}
        head = {"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": metadata}
        self.cluster.apply({**head, **fields})

    def clear(self):
        for kind in ("ImageCatalog", "Disk", "GoldenImage", "DataVolume"):
            for meta in (obj["metadata"] for obj in self.cluster.list(kind)):
                self.cluster.delete(kind, meta["name"], meta["namespace"], force=True)
