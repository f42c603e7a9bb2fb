"""Asks the kubelet for its pods, having verified that it is this node's kubelet."""

from dataclasses import dataclass
from functools import partial

from nodesmith.agent.root import Root
from nodesmith.agent.staticpods import probes
from nodesmith.agent.staticpods.manifests import flag_of
from nodesmith.agent.staticpods.podlist import static_pods
from nodesmith.agent.staticpods.setup import KubeletSetup
from nodesmith.api.hints import hint
from nodesmith.api.kinds import Json
from nodesmith.api.reasons import Fault, Reason
from nodesmith.api.staticpods import StaticPodReport
from nodesmith.formats import tls
from nodesmith.formats.redact import NONE_KNOWN, KnownSecrets
from nodesmith.formats.x509.rules import NO_TRUSTED_CA, Rule
from nodesmith.store.kube.credentials import Credential, Credentials
from nodesmith.store.kube.kubeconfig import Connection, KubeconfigError, KubeLogin
from nodesmith.threads import in_thread
from nodesmith.trust.certificates import parse_bundle

_PKI = "/etc/kubernetes/pki"


class KubeletForbidden(Fault):
    """The kubelet knows who we are, and RBAC does not let us in."""


@dataclass(frozen=True)
class KubeletAddress:
    nodename: str
    setup: KubeletSetup
    api_server: Json | None = None  # this host's, whose flags say where its credentials are

    def file(self, flag: str, usual: str) -> str:
        return flag_of(self.api_server, flag) or f"{_PKI}/{usual}"

    @property
    def url(self) -> str:
        return f"https://{probes.address(self.setup.host, self.setup.port)}"


class KubeletClient:
    """Asks the kubelet. It reads credentials for every call, and rebuilds TLS if they changed."""

    def __init__(self, root: Root, agent: Connection | None = None) -> None:
        self._root = root
        self._agent = agent
        self._inputs: object = None
        self._credentials: Credentials | None = None

    async def pods(
        self, target: KubeletAddress, known: KnownSecrets = NONE_KNOWN
    ) -> list[StaticPodReport]:
        identity, reply = await self.get(target, "/pods")
        if reply.code != 200:
            raise _refusal(f"GET {target.url}/pods as {identity}", reply)
        try:
            return await in_thread(static_pods, reply.body, known)
        except (ValueError, KeyError):
            seen = f"GET {target.url}/pods answered with something that is not a pod list"
            raise Fault(
                Reason.KUBELET_UNREACHABLE, seen, "check what listens on that port"
            ) from None

    async def get(self, target: KubeletAddress, path: str) -> tuple[str, probes.Reply]:
        """Returns whom it spoke as, and the reply."""
        identity, credential = await self._credential(target)
        url, name = f"{target.url}{path}", target.nodename
        request = partial(probes.get, server_name=name, headers=dict(credential.headers))
        try:
            return identity, await in_thread(request, url, credential.tls)
        except tls.CertificateRefused as error:
            reason, seen, fix = _untrusted(error, target)
            raise Fault(reason, f"GET {url}: {seen}", fix) from None
        except OSError as error:
            seen, fix = probes.describe(error), hint("see {}", "systemctl", "status", "kubelet")
            if getattr(error, "reason", None) == "TLSV1_ALERT_INTERNAL_ERROR":
                seen = "the kubelet has no serving certificate, as its request is not yet approved"
                fix = hint(
                    f"approve the request of system:node:{name}, which {{}} lists",
                    "kubectl",
                    "get",
                    "csr",
                    "--field-selector=spec.signerName=kubernetes.io/kubelet-serving",
                )
            raise Fault(
                Reason.KUBELET_UNREACHABLE, f"GET {url}: {seen}", fix, waiting=True
            ) from None

    async def _credential(self, target: KubeletAddress) -> tuple[str, Credential]:
        try:
            identity, login = self._login(target)
            trusted = self._trusted(target)
            if self._credentials is None or self._inputs != (trusted, login):
                pem = "".join(parse_bundle(data, path).pem for path, data in trusted.items())
                self._credentials = Credentials(
                    Connection("kubelet", target.url, authority=pem, login=login)
                )
                self._inputs = trusted, login
            return identity, await self._credentials.get()
        except OSError as error:
            seen = f"{error.filename} cannot be read ({error.strerror})"
            raise Fault(Reason.INPUT_MISSING, seen, "run as root") from None
        except KubeconfigError as error:
            seen = f"{identity} cannot be used: {error.seen}"
            raise Fault(Reason.INVALID_CONFIG, seen, error.fix or "correct it") from None

    def _login(self, target: KubeletAddress) -> tuple[str, KubeLogin]:
        path = target.file("--kubelet-client-certificate", "apiserver-kubelet-client.crt")
        certificate = self._root.content(path)
        key = self._root.content(
            target.file("--kubelet-client-key", "apiserver-kubelet-client.key")
        )
        if certificate and key:
            return path, KubeLogin(
                certificate=certificate.decode("latin-1"), key=key.decode("latin-1")
            )
        if self._agent:
            return "the agent", self._agent.login
        return f"nobody (there is no {path}, and no --kubeconfig or --cluster)", KubeLogin()

    def _trusted(self, target: KubeletAddress) -> dict[str, bytes]:
        """Reads both of the kubelet's possible issuers, so that it may switch between them."""
        own, setup = target.setup.serving_certificate, target.setup
        paths = filter(None, [setup.cluster_ca, target.file("--client-ca-file", "ca.crt"), own])
        trusted = {path: data for path in paths if (data := self._root.content(path))}
        if self._agent and self._agent.authority:
            trusted["the cluster's CA"] = self._agent.authority.encode()
        if not trusted:  # the system's roots would be used instead
            raise Fault(
                Reason.KUBELET_UNREACHABLE,
                f"neither {own} nor a cluster CA exists yet, so the kubelet cannot be verified",
                hint("start it with {}", "systemctl", "start", "kubelet"),
                waiting=True,
            )
        return trusted


def _refusal(request: str, reply: probes.Reply) -> Fault:
    seen = f"{request} answered {reply.summary}"
    if reply.code == 401:
        fix = (
            "a certificate must be current and from the kubelet's clientCAFile, and a token "
            "needs authentication.webhook.enabled and a reachable API server"
        )
        return Fault(Reason.UNAUTHORIZED, seen, fix)
    if reply.code == 403:
        fix = "let that user `get` nodes/pods, which kubelets honour from v1.33"
        return KubeletForbidden(Reason.UNAUTHORIZED, seen, fix)
    fix = hint("see {}", "journalctl", "-u", "kubelet")
    if reply.body.startswith(b"Authorization error"):
        fix = "the kubelet cannot authorize anyone while the API server is down; restore that"
    return Fault(Reason.KUBELET_UNREACHABLE, seen, fix, waiting=True)


def _untrusted(error: tls.CertificateRefused, target: KubeletAddress) -> tuple[Reason, str, str]:
    """Gives the reason, what was seen and the fix for a certificate that was refused."""
    own = target.setup.serving_certificate
    refusal, refused = error.refusal, error.refusal.certificate
    if refused is None:
        return Reason.INVALID_CERTIFICATE, str(refusal), "check what listens there"
    # A kubelet's own CA is named NODE-ca@TIME. It never replaces a certificate that it signed.
    stale = own if "-ca@" in refused.issuer else "kubelet-server-current.pem"
    renew = f"remove {stale} and its key, and restart the kubelet"
    if refusal.rule is Rule.HOST_NAME:
        names = ", ".join(refused.extensions.names.hosts) or "no name"
        seen = f"the kubelet's certificate is for {names}, not for {target.nodename}"
        return Reason.NAME_MISMATCH, seen, f"if the node was renamed, {renew}"
    if refusal.rule is Rule.VALIDITY:
        period = f"from {refused.not_before:%Y-%m-%d} to {refused.not_after:%Y-%m-%d}"
        seen = f"the kubelet's certificate is valid {period}"
        return Reason.CERTIFICATE_EXPIRED, seen, f"check the clock, or {renew}"
    if refusal.rule not in NO_TRUSTED_CA:
        return Reason.INVALID_CERTIFICATE, str(refusal), refusal.fix
    issuer = f"{refused.issuer}, which is neither the cluster's CA nor in {own}"
    fix = "restart the kubelet if that file was replaced, or check what listens there"
    return Reason.UNKNOWN_AUTHORITY, f"the kubelet's certificate is from {issuer}", fix
