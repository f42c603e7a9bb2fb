"""The API server's refusals, as the store's errors."""

import json
import re
from http import HTTPStatus

from nodesmith.api.kinds import Json
from nodesmith.formats.redact import redact
from nodesmith.formats.terminal import one_line
from nodesmith.store import protocol
from nodesmith.store.kube.kubeconfig import Connection

CHECK_SERVER = "check the kubeconfig's server, and any proxy"
_MAX_MESSAGE = 1500
# The server echoes a refused value, which may be a whole machine config with its keys.
_LONG_VALUE = re.compile(r"Invalid value: [\"{\[a-z][^ ]*[\"{\[].{160,}[\"}\]]: ")
# Permanent, though they come as a 500.
_PERMANENT = ("failed to create typed patch object", "request is too large", "larger than max")


def status_of(payload: bytes) -> Json:
    try:
        body = json.loads(payload)
    except (ValueError, RecursionError):
        return {}
    return body if isinstance(body, dict) and body.get("kind") == "Status" else {}


def refusal(code: int, status: Json, request: str) -> protocol.StoreError:
    """Turns an answer into an error. `request` says what was asked, for answers that do not."""
    said = one_line(str(status.get("message", "")))[: 100 * _MAX_MESSAGE]
    said = redact(_LONG_VALUE.sub("Invalid value: ", said))[:_MAX_MESSAGE]
    phrase = next((known.phrase for known in HTTPStatus if known == code), "")
    message = said or f"{request}: {code} {phrase}"
    details = status.get("details")
    if code == 404 and isinstance(details, dict) and details.get("name"):
        fix = "create that namespace first" if details.get("kind") == "namespaces" else ""
        return protocol.NotFound(message, fix, code, status)
    if code == 404:
        message = f"{request}: the server does not serve that kind"
        return protocol.NotServed(message, "install its CRD", code, status)
    if code == 409:
        return protocol.Conflict(message, "", code, status)
    if code == 401:  # It is no Forbidden, which readers take for one object out of their sight.
        message = f"{request}: the credentials were refused"
        return protocol.Rejected(message, "sign in again", code, status)
    if code == 403 and '" cannot ' in said:  # RBAC, not admission
        fix = "ask for an RBAC role that grants it"
        if 'User "system:anonymous"' in said:  # such a role would open the cluster to everyone
            fix = "no credentials reached the server, so check the kubeconfig's user, and any proxy"
        return protocol.Denied(message, fix, code, status)
    if code == 403:
        return protocol.Forbidden(message, "", code, status)
    if code in (408, 410, 429) or (code >= 500 and not any(sign in said for sign in _PERMANENT)):
        return protocol.Unavailable(message, "", code, status)
    return protocol.Rejected(message, "" if status else CHECK_SERVER, code, status)


def stale_provider_token(connection: Connection) -> protocol.Rejected:
    return protocol.Rejected(
        f"context {connection.name!r}: the server refused the id-token of auth-provider "
        f"{connection.login.provider}, which nodesmith does not refresh",
        "run any kubectl command to refresh it, or use an exec plugin such as kubelogin",
        401,
    )
