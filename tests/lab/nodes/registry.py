"""A real registry on the sandbox's bridge address, under a CA that no node trusts."""

import http.client
import json
import ssl
import tempfile
from pathlib import Path

from tests.lab import parts
from tests.lab.nodes import images
from tests.lab.nodes.processes import wait_until
from tests.lab.nodes.sandbox import Sandbox
from tests.lab.pki import Identity, make_ca

NAME = "registry.lab.test"


class Registry:
    """Holds `image`, a busybox that idles. `host` is the registry as image names spell it."""

    def __init__(self, sandbox: Sandbox, *, port: int = 5000, ca: Identity | None = None):
        self._sandbox, self._port = sandbox, port
        self._directory = Path(tempfile.mkdtemp(prefix="registry-", dir=sandbox.scratch))
        self._daemon = None
        self.host = f"{NAME}:{port}"
        self.reissue(ca or make_ca("Lab Registry CA"))
        self.image = self.push("busybox", "1", images.busybox())

    def reissue(self, ca: Identity) -> None:
        """Restarts the registry with a certificate from `ca`."""
        if self._daemon:
            self._daemon.kill()
        self.ca = ca
        certificate, key = ca.leaf(NAME, self._sandbox.address).write(self._directory)
        config = {
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": f"{self._directory}/data"}},
            "http": {
                "addr": f"{self._sandbox.address}:{self._port}",
                "tls": {"certificate": str(certificate), "key": str(key)},
            },
        }
        (self._directory / "config.yml").write_text(json.dumps(config))
        program = parts.program("docker-registry")
        self._daemon = self._sandbox.start(program, "serve", self._directory / "config.yml")
        wait_until(self._answers, "the registry")

    def push(self, repository: str, tag: str, image: images.Image) -> str:
        for blob in (image.layer, image.config):
            upload = self._request("POST", f"/v2/{repository}/blobs/uploads/").headers["Location"]
            self._request("PUT", f"{upload}&digest={images.digest(blob)}", blob)
        path = f"/v2/{repository}/manifests/{tag}"
        self._request("PUT", path, image.manifest, images.MANIFEST_TYPE)
        return f"{self.host}/{repository}:{tag}"

    def _answers(self) -> bool:
        assert self._daemon.running, self._daemon.output()
        try:
            return bool(self._request("GET", "/v2/"))
        except ConnectionRefusedError:
            return False

    def _request(self, method, target, body=None, content_type="application/octet-stream"):
        tls = ssl.create_default_context(cadata=self.ca.pem)
        tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        connection = http.client.HTTPSConnection(self._sandbox.address, self._port, context=tls)
        try:
            with self._sandbox.network():
                connection.request(method, target, body, {"Content-Type": content_type})
            reply = connection.getresponse()
            text = reply.read()
        finally:
            connection.close()
        assert reply.status < 300, f"{method} {target}: {reply.status} {text!r}"
        return reply
