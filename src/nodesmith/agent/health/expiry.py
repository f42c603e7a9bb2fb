"""When the certificates that this node's kubelet and control plane use run out."""

import base64
import re
from collections.abc import Mapping
from datetime import datetime, timedelta

from nodesmith.agent.health.node import LocalNode
from nodesmith.agent.staticpods.manifests import command_line
from nodesmith.api.hints import hint
from nodesmith.api.reasons import Fault, Reason
from nodesmith.formats.terminal import count
from nodesmith.trust.certificates import Certificate, parse_bundle

NOTICE = timedelta(days=30)
_KUBELET_CLIENT = "kubelet-client-current.pem"
_KUBELET_SERVER = "kubelet-server-current.pem"
_PEM = re.compile(rb"-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----", re.DOTALL)
_EMBEDDED = re.compile(rb"client-certificate-data\"?:\s*\"?([A-Za-z0-9+/]+=*)")


def certificates_in_use(node: LocalNode) -> dict[str, Certificate]:
    """The certificates by path.

    Of a bundle, the longest-lasting counts, as an old root may stay there. An issuer of a
    certificate in use takes its place if it ends sooner.
    """
    directory = node.setup.serving_certificate.rpartition("/")[0]
    paths = {f"{node.setup.certificates}/{_KUBELET_CLIENT}", f"{directory}/{_KUBELET_SERVER}"}
    # A kubelet that rotates its certificate still checks its kubeconfig's own as it starts.
    paths.update(filter(None, [node.setup.kubeconfig, node.setup.cluster_ca]))
    if not node.root.stat(f"{directory}/{_KUBELET_SERVER}"):
        paths.add(node.setup.serving_certificate)
    for wanted in node.components.values():
        values = (word.rpartition("=")[2] for word in command_line(wanted.pod))
        paths |= {value for value in values if re.fullmatch(r"/.*\.(crt|pem|conf)", value)}

    found: dict[str, Certificate] = {}
    authorities: list[tuple[str, Certificate]] = []
    for path in sorted(paths):
        content = node.root.content(path) or b""
        if embedded := _EMBEDDED.search(content):
            content = base64.b64decode(embedded[1] + b"==")
        if blocks := _PEM.findall(content):
            held = parse_bundle(b"\n".join(blocks), path).certificates
            leaves = [certificate for certificate in held if not certificate.is_ca]
            found[path] = max(leaves or held, key=lambda certificate: certificate.not_after)
            authorities += [(path, certificate) for certificate in held if certificate.is_ca]

    # Of namesakes the last one counts: the longest-lasting, and in a CA's own file if possible.
    authorities.sort(key=lambda entry: (entry[1].not_after, found[entry[0]].is_ca))
    issuers = {certificate.subject: (path, certificate) for path, certificate in authorities}
    for name in [certificate.issuer for certificate in found.values() if not certificate.is_ca]:
        while name in issuers:
            path, issuer = issuers.pop(name)
            found[path] = min(found[path], issuer, key=lambda certificate: certificate.not_after)
            name = issuer.issuer
    return found


def judge_expiry(found: Mapping[str, Certificate], now: datetime) -> tuple[str, str | None]:
    """Gives a summary and a warning. Raises Fault if a certificate is not valid now."""
    if not found:
        raise Fault(Reason.INPUT_MISSING, "no certificate was found", "run this on a node, as root")
    for path, certificate in found.items():
        if certificate.not_before > now:
            message = f"{path} is not valid before {certificate.not_before:%Y-%m-%d %H:%M} UTC"
            raise Fault(Reason.CERTIFICATE_EXPIRED, message, "check this host's clock")
    path = min(found, key=lambda path: found[path].not_after)
    end, fix = found[path].not_after, _renewal(path, found[path])
    if end < now:
        raise Fault(Reason.CERTIFICATE_EXPIRED, f"{path} expired on {end:%Y-%m-%d}", fix)
    warning = f"{path} expires in {count((end - now).days, 'day')}; {fix}"
    summary = f"{len(found)} valid; the first to expire is {path}, on {end:%Y-%m-%d}"
    return summary, warning if end - now < NOTICE else None


def _renewal(path: str, certificate: Certificate) -> str:
    """Says how to renew it, as `kubeadm certs renew` skips the CAs and the kubelet's files."""
    name = path.rpartition("/")[2]
    if name == "kubelet.crt":
        return "replace it, or remove it and its key, and restart the kubelet"
    if certificate.is_ca:
        return f"have that CA reissued ({certificate.subject}), and replace it on every host"
    if name in (_KUBELET_CLIENT, _KUBELET_SERVER):
        return hint("the kubelet should have rotated it; see {}", "journalctl", "-u", "kubelet")
    if name == "kubelet.conf":
        advice = "point it at the kubelet's rotated certificate, as with {}"
        return hint(advice, "kubeadm", "init", "phase", "kubelet-finalize", "all")
    return hint("renew it, as with {}", "kubeadm", "certs", "renew", "all")
