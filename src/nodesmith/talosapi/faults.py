"""Explains a failed call. Talos's messages are parsed only here."""

import os
import re
import socket
import ssl
from collections.abc import Iterator
from typing import Any

from grpclib.const import Status
from grpclib.exceptions import GRPCError

from nodesmith.api.hints import hint
from nodesmith.api.reasons import Fault, Reason
from nodesmith.formats import yaml
from nodesmith.formats.redact import MASK, KnownSecrets, redact, redact_labelled
from nodesmith.formats.terminal import one_line
from nodesmith.formats.tls import CertificateRefused
from nodesmith.formats.x509.rules import NO_TRUSTED_CA, Rule
from nodesmith.talosapi.methods import TalosMethod
from nodesmith.talosapi.talosconfig import ADMIN, RENEW, Talosconfig

_MAINTENANCE_NAME = "CN=maintenance-service.talos.dev"
_NEEDS_REBOOT = "can't be applied in immediate mode"
_UNKNOWN_KEYS = "unknown keys found during decoding:"
_ETCD_REFUSAL = re.compile("validating etcd|create etcd client|upgrade mutex")
_NAMING_KEYS = frozenset({"apiVersion", "kind", "name", "type", "version"})
_LONGEST_QUOTE = 400

_OWN_CLUSTER = "use the talosconfig of that machine's cluster, or correct the address"
_CLOCKS = "check the clock of the machine, and of this computer"


def see_log(service: str, host: str) -> str:
    return hint("see {}", "talosctl", "logs", service, "--nodes", host)


def network_fault(error: BaseException, host: str, port: int, talosconfig: Talosconfig) -> Fault:
    """Explains a call that got no status from Talos."""
    from nodesmith.trust.dial import authority, connection_fault  # it loads an HTTP client
    from nodesmith.trust.handshake import handshake_fault

    endpoint = authority(host, port)
    if isinstance(error, CertificateRefused):
        return _server_certificate_fault(error, host, port, talosconfig)
    if isinstance(error, ssl.SSLError):
        if fault := _client_certificate_fault(str(error.reason), endpoint, talosconfig):
            return fault
        fault = handshake_fault(error, host, port, fix=_OWN_CLUSTER)
        return fault.but(fix="check that this is the port of the Talos API")
    if isinstance(error, OSError):
        if error.errno and not isinstance(error, socket.gaierror):
            error = OSError(error.errno, os.strerror(error.errno))  # asyncio's words omit the cause
        fault = connection_fault(error, host, port, None)
        if talosconfig.names_proxy:
            fix = f"nodesmith does not use the proxy-url in {talosconfig.source}, so run it where"
            return fault.but(fix=f"{fix} the machine can be reached directly")
        return fault
    seen = f"{endpoint} closed the connection, or does not speak the Talos API"
    return Fault(Reason.CONNECTION_FAILED, seen, "check the machine and the port", waiting=True)


def _server_certificate_fault(
    error: CertificateRefused, host: str, port: int, talosconfig: Talosconfig
) -> Fault:
    from nodesmith.trust.dial import authority
    from nodesmith.trust.handshake import handshake_fault, readable

    endpoint = authority(host, port)
    if any(_MAINTENANCE_NAME in leaf.subject for leaf in readable(error.chain[:1])):
        seen = f"{endpoint} is in maintenance mode, so it has no config to adopt"
        return Fault(Reason.MAINTENANCE_MODE, seen, "give it its first one with talosctl")
    # Every cluster's CA has the same name, so it would not help to give the issuer.
    if error.refusal.rule in NO_TRUSTED_CA:
        seen = f"the certificate of {endpoint} is not signed by the CA in {talosconfig.source}"
        return Fault(Reason.UNKNOWN_AUTHORITY, seen, _OWN_CLUSTER)
    fault = handshake_fault(error, host, port, fix=_OWN_CLUSTER)
    if error.refusal.rule is Rule.HOST_NAME:
        return fault.but(fix="use an address that it lists, or add this one to machine.certSANs")
    return fault.but(fix=_CLOCKS, waiting=True) if error.refusal.rule is Rule.VALIDITY else fault


def _client_certificate_fault(alert: str, endpoint: str, talosconfig: Talosconfig) -> Fault | None:
    certificate = f"the client certificate in {talosconfig.source}"
    if alert.endswith("ALERT_CERTIFICATE_EXPIRED"):
        seen = f"by the clock of {endpoint}, {certificate} has expired or is not valid yet"
        return Fault(Reason.TALOSCONFIG_EXPIRED, seen, _CLOCKS, waiting=True)
    if re.search("ALERT_(UNKNOWN_CA|DECRYPT_ERROR|.*CERTIFICATE)", alert):
        return Fault(Reason.UNAUTHORIZED, f"{endpoint} does not accept {certificate}", RENEW)
    return None


def role_fault(talosconfig: Talosconfig) -> Fault:
    roles = one_line(", ".join(talosconfig.roles))
    has = f"the role {roles}" if roles else "no role"
    seen = f"{talosconfig.source} has {has}, and a machine's config needs {ADMIN}"
    return Fault(Reason.ROLE_TOO_WEAK, seen, RENEW)


def status_fault(
    error: GRPCError, method: TalosMethod, host: str, talosconfig: Talosconfig, config: str = ""
) -> Fault:
    """Explains an error from Talos. `config` is the one that was sent, which it may quote."""
    if needs_reboot(error):
        seen = f"{host} cannot take this config without a reboot"
        return Fault(Reason.REJECTED, seen, "stage it and reboot")
    message = error.message or error.status.name.lower().replace("_", " ")
    said = quoted(_without_values(message, config) if config else message)
    name = method.path.rpartition("/")[2]
    match error.status:
        case Status.PERMISSION_DENIED if message == "not authorized":
            return role_fault(talosconfig)
        case Status.INVALID_ARGUMENT if config:
            seen = f"Talos refuses the config: {said}"
            return Fault(Reason.INVALID_CONFIG, seen, "correct the layer that sets it")
        case Status.UNAVAILABLE | Status.DEADLINE_EXCEEDED | Status.CANCELLED:
            seen = f"{host} did not answer {name}: {said}"
            return Fault(Reason.CONNECTION_FAILED, seen, "check the machine", waiting=True)
    reason = Reason.ETCD_UNSAFE if _ETCD_REFUSAL.search(message) else method.reason
    lasting = reason is Reason.UPGRADE_FAILED or error.status is Status.UNIMPLEMENTED
    fix = see_log("etcd" if reason is Reason.ETCD_UNSAFE else "machined", host)
    return Fault(reason, f"{host} refused {name}: {said}", fix, waiting=not lasting)


def pull_fault(image: str, cause: str) -> Fault:
    """The cause comes last, after the image's name and URL, which may also be a signed one."""
    cause = re.sub(r'failed to (pull image|resolve reference) "[^"]*": ', "", cause)
    cause = re.sub(r'"(https?://[^/"]+)[^"]*"', r"\1", cause)
    fix = "check that it exists, and that the machine reaches and trusts its registry"
    return Fault(Reason.UPGRADE_FAILED, f"cannot pull {image}: {quoted(cause)}", fix)


def needs_reboot(error: GRPCError) -> bool:
    return error.status is Status.INVALID_ARGUMENT and _NEEDS_REBOOT in (error.message or "")


def quoted(message: str) -> str:
    """Talos's words, as a part of one of our messages."""
    return one_line(redact_labelled(redact(message)))[:_LONGEST_QUOTE]


def _without_values(message: str, config: str) -> str:
    """Any value may be a secret, since the config is wrong and its places mean nothing."""
    try:
        values = list(_values(yaml.load_all(config, "config", plain=str)))
    except yaml.YamlError as error:
        return error.seen
    start, marker, dump = message.partition(_UNKNOWN_KEYS)
    dump = KnownSecrets(values).redact(dump)
    keys = ": ".join(re.findall(r"(?m)^[ -]*([\w.-]+):(?= |$)", dump))
    # Go's YAML decoder quotes the start of a value, which no search for the whole would find.
    start = re.sub(r"(?s)(!!\w+) `.*?` into", rf"\1 {MASK} into", start)
    return f"{KnownSecrets(values).redact(start)}{marker} {keys}"


def _values(node: Any) -> Iterator[str]:
    if isinstance(node, dict):
        node = [v for k, v in node.items() if k not in _NAMING_KEYS or not isinstance(v, str)]
    if isinstance(node, list):
        for item in node:
            yield from _values(item)
    else:
        yield str(node)
