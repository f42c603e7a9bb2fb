"""A blocking Kubernetes client for tests, which shares no code with the one under test."""

import http.client
import json
import ssl
import threading
from contextlib import contextmanager
from urllib.parse import urlencode


class ApiError(Exception):
    def __init__(self, code: int, message: str):
        super().__init__(f"{code}: {message}")
        self.code = code


@contextmanager
def repeating(step, pause=0.05):
    """Runs a stand-in's `step` over and over in a thread. A lost race is only tried again."""
    stop, failures = threading.Event(), []

    def run():
        while not stop.wait(pause):
            try:
                step()
            except Exception as error:
                if not (isinstance(error, ApiError) and error.code in (404, 409)):
                    failures.append(error)

    thread = threading.Thread(target=run)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
    if failures:
        raise failures[0]


class KubeApi:
    """Kinds are named as kubectl does, by kind or plural: "ConfigMap", "datavolumes"."""

    def __init__(self, host: str, port: int, tls: ssl.SSLContext, token: str = ""):
        self._host, self._port, self._tls = host, port, tls
        self._login = {"Authorization": f"Bearer {token}"} if token else {}
        self._local = threading.local()
        self._resources: dict[tuple[str | None, str], tuple[str, dict]] = {}

    def request(self, method, path, body=None, content_type="application/json"):
        payload = None if body is None else json.dumps(body)
        try:
            code, text = self._exchange(method, path, payload, content_type)
        except (OSError, http.client.HTTPException):
            self._local.connection.close()  # It may predate a restart.
            code, text = self._exchange(method, path, payload, content_type)
        answer = json.loads(text) if text.startswith("{") else text
        if code >= 400:
            raise ApiError(code, answer.get("message", text) if isinstance(answer, dict) else text)
        return answer

    def apply(self, *objects, manager="lab"):
        """Server-side apply, in order. Returns the last object as stored."""
        query = urlencode({"fieldManager": manager, "force": "true"})
        stored = None
        for obj in objects:
            meta = obj["metadata"]
            namespace = meta.get("namespace", "default")
            path = self.path(obj["kind"], meta["name"], namespace, obj["apiVersion"])
            stored = self.request("PATCH", f"{path}?{query}", obj, "application/apply-patch+yaml")
        return stored

    def get(self, kind, name, namespace="default"):
        try:
            return self.request("GET", self.path(kind, name, namespace))
        except ApiError as error:
            if error.code != 404:
                raise
            return None

    def list(self, kind, namespace=None, labels=""):
        query = urlencode({"labelSelector": labels})
        return self.request("GET", f"{self.path(kind, None, namespace)}?{query}")["items"]

    def patch(self, kind, name, namespace, patch, subresource=""):
        path = f"{self.path(kind, name, namespace)}/{subresource}".rstrip("/")
        return self.request("PATCH", path, patch, "application/merge-patch+json")

    def patch_status(self, kind, name, namespace, status):
        return self.patch(kind, name, namespace, {"status": status}, "status")

    def delete(self, kind, name, namespace="default", *, force=False):
        """With force, it waits for neither finalizers nor a kubelet."""
        path = self.path(kind, name, namespace)
        try:
            left = self.request("DELETE", path + ("?gracePeriodSeconds=0" if force else ""))
            if force and left.get("metadata", {}).get("finalizers"):
                self.patch(kind, name, namespace, {"metadata": {"finalizers": None}})
        except ApiError as error:
            if error.code != 404:
                raise

    def path(self, kind, name=None, namespace=None, api_version=None):
        base, resource = self.resource(kind, api_version)
        scope = f"/namespaces/{namespace}" if namespace and resource["namespaced"] else ""
        return f"{base}{scope}/{resource['name']}" + (f"/{name}" if name else "")

    def resource(self, kind, api_version=None):
        key = (api_version, kind.lower())
        if key not in self._resources:
            self._discover(api_version)
        return self._resources[key]

    def forget_discovery(self):
        self._resources = {}

    def _discover(self, api_version):
        if api_version:
            versions = [api_version]
        else:
            groups = self.request("GET", "/apis")["groups"]
            # Each group lists its preferred version first.
            served = (one["groupVersion"] for group in groups for one in group["versions"])
            versions = ["v1", *served]
        for version in versions:
            base = "/api/v1" if version == "v1" else f"/apis/{version}"
            for resource in self.request("GET", base)["resources"]:
                if "/" not in resource["name"]:
                    for name in (resource["kind"].lower(), resource["name"]):
                        self._resources.setdefault((api_version, name), (base, resource))

    def _exchange(self, method, path, payload, content_type):
        connection = getattr(self._local, "connection", None)
        if connection is None:
            connection = http.client.HTTPSConnection(
                self._host, self._port, context=self._tls, timeout=60
            )
            self._local.connection = connection
        connection.request(method, path, payload, {"Content-Type": content_type, **self._login})
        response = connection.getresponse()
        return response.status, response.read().decode()
