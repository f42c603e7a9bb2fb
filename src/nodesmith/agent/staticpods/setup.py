"""How this host's kubelet is set up, from its command line and its config files."""

import asyncio
import time
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Self

from nodesmith.agent.daemons import find_daemons
from nodesmith.agent.ledger import Ledger, Records
from nodesmith.agent.root import Root
from nodesmith.agent.staticpods.server import load_token
from nodesmith.agent.trees import RootTree
from nodesmith.api.staticpods import Delivery
from nodesmith.config.linux.facts import HostFacts
from nodesmith.config.linux.kubelet_options import KubeletOptions
from nodesmith.threads import in_thread

MANIFEST_DIRECTORY = "/etc/kubernetes/manifests"
_FRESH_SECONDS = 5


@dataclass(frozen=True)
class KubeletSetup:
    host: str = "127.0.0.1"
    port: int = 10250
    manifests: str | None = None
    logs: str = "/var/log/pods"
    serving_certificate: str = "/var/lib/kubelet/pki/kubelet.crt"
    cluster_ca: str | None = None
    healthz: tuple[str, int] | None = None  # None where that endpoint is turned off
    kubeconfig: str | None = None
    certificates: str = "/var/lib/kubelet/pki"

    @classmethod
    def of(cls, facts: HostFacts) -> Self:
        options = KubeletOptions(facts)
        value, path, settings = options.value, options.path, options.settings

        def host(flag: str, key: str) -> str:
            return cls.host if value(flag, key) in ("", "0.0.0.0", "::") else value(flag, key)

        port = value("--port", "port")
        health = str(options.flag("--healthz-port") or settings.get("healthzPort", 10248))
        healthz = host("--healthz-bind-address", "healthzBindAddress")
        certificates = options.flag("--cert-dir") or cls.certificates
        return cls(
            host=host("--address", "address"),
            port=int(port) if port.isdecimal() else cls.port,
            manifests=path("--pod-manifest-path", "staticPodPath").rstrip("/") or None,
            logs=str(settings.get("podLogsDir") or cls.logs),
            serving_certificate=path("--tls-cert-file", "tlsCertFile")
            or f"{certificates}/kubelet.crt",
            cluster_ca=path("--client-ca-file", "authentication", "x509", "clientCAFile") or None,
            healthz=(healthz, int(health)) if health.isdecimal() and int(health) else None,
            kubeconfig=options.flag("--kubeconfig") or None,
            certificates=certificates,
        )


class LocalKubelet:
    """This host's kubelet, and what the static pod controllers need to give it pods."""

    def __init__(self, root: Root, state: Path) -> None:
        self.root = root
        self.token = cache(partial(load_token, state))
        # After a reboot an agent in a pod waits for the API server, so it cannot be what serves it.
        self.default_delivery: Delivery = "URL" if root.directory == Path("/") else "Directory"
        self._latest: tuple[float, KubeletSetup] | None = None
        self._lock = asyncio.Lock()

    async def setup(self) -> KubeletSetup:
        """Reads its setup, once for all the passes that fall due together."""
        async with self._lock:
            if self._latest is None or time.monotonic() - self._latest[0] > _FRESH_SECONDS:
                setup = await in_thread(lambda: KubeletSetup.of(survey(self.root)))
                self._latest = time.monotonic(), setup
            return self._latest[1]


def survey(root: Root) -> HostFacts:
    """Reads the host's facts. A kubelet that is restarting counts with its last known flags."""
    ledger = Records(root).read(Ledger)
    running = {name: daemon.argv for name, daemon in find_daemons(root.directory / "proc").items()}
    remembered = ledger.command_lines if ledger else {}
    return HostFacts(RootTree(root), live=True, command_lines={**remembered, **running})
