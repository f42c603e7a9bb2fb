"""A thin client for the Kubernetes API, in plain JSON."""

import asyncio
import json
import logging
import random
import re
import time
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from email.utils import parsedate_to_datetime
from typing import Self, cast

import aiohttp
from pydantic_core import from_json
from yarl import URL

from nodesmith import __version__
from nodesmith.api.hints import install_hint
from nodesmith.api.kinds import GROUP, Json, Kind
from nodesmith.formats.nesting import MAX_DEPTH, cut_json
from nodesmith.formats.proxy import ProxySettingError, proxy_for
from nodesmith.formats.redact import redact
from nodesmith.formats.terminal import one_line
from nodesmith.formats.tls import CertificateRefused
from nodesmith.formats.x509.rules import NO_TRUSTED_CA, Rule
from nodesmith.store.kube.credentials import Credential, Credentials
from nodesmith.store.kube.denials import Denials
from nodesmith.store.kube.discovery import Discovery, ServedKind
from nodesmith.store.kube.errors import CHECK_SERVER, refusal, stale_provider_token, status_of
from nodesmith.store.kube.history import History
from nodesmith.store.kube.kubeconfig import Connection, KubeconfigError
from nodesmith.store.protocol import NotServed, Unavailable

log = logging.getLogger(__name__)

JSON = "application/json"
APPLY_PATCH = "application/apply-patch+yaml"
MERGE_PATCH = "application/merge-patch+json"
JSON_PATCH = "application/json-patch+json"

PAGE_SIZE = 500
MAX_RESPONSE = 256 * 2**20
_ATTEMPTS = 6
_SOCKS_PORT = 1080
_NOT_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ud800-\udfff\ufeff\ufffe\uffff]")
_REQUEST_TIMEOUT = aiohttp.ClientTimeout(total=70, connect=10)
# A silent watch is taken up again on a new connection, in case the old one is dead.
_WATCH_TIMEOUT = aiohttp.ClientTimeout(total=None, connect=10, sock_read=90)

Params = Mapping[str, str]


class KubeClient:
    """Raises a StoreError with a `code` if the server refuses, and Unavailable if it is silent."""

    def __init__(self, connection: Connection, *, max_response: int = MAX_RESPONSE) -> None:
        self.connection = connection
        self.discovery = Discovery(lambda path: self.request("GET", path))
        self.history = History()
        self.denials = Denials()
        self._date = "", 0.0  # the last reply's Date header, and when it came
        self._credentials = Credentials(connection)
        self._max_response = max_response
        self._warnings: set[str] = set()
        self._failures: tuple[type[Exception], ...] = (aiohttp.ClientError, OSError, UnicodeError)

    async def __aenter__(self) -> Self:
        await self._credentials.get()  # A bad kubeconfig fails here, not in some later retry.
        self._proxy = self.connection.proxy or _environment_proxy(self.connection.server)
        if self._proxy and self._proxy.startswith("socks5"):
            from aiohttp_socks import (
                ProxyConnectionError,
                ProxyConnector,
                ProxyError,
                ProxyTimeoutError,
            )

            proxy = URL(self._proxy)
            address = str(proxy.with_port(proxy.port or _SOCKS_PORT))
            connector: aiohttp.TCPConnector = ProxyConnector.from_url(address, limit=0)
            self._proxy = None
            self._failures += (ProxyError, ProxyConnectionError, ProxyTimeoutError, EOFError)
        else:
            connector = aiohttp.TCPConnector(limit=0)
        self._session = aiohttp.ClientSession(
            connector=connector,
            headers={"User-Agent": f"nodesmith/{__version__}"},
            cookie_jar=aiohttp.DummyCookieJar(),
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    def now(self) -> float:
        """The time by the API server's clock, or by ours until it has told it."""
        date, received = self._date
        with suppress(ValueError):
            return parsedate_to_datetime(date).timestamp() + time.monotonic() - received
        return time.time()

    async def endpoint(self, kind: Kind) -> ServedKind:
        if endpoint := await self.discovery.find(kind):
            return endpoint
        fix = "install its CRD"
        if kind.group == GROUP:
            # All the manifests would replace an installation whose options are not known here.
            fix = install_hint(only_crds=True)
        raise NotServed(f"the cluster does not serve {kind.name} ({kind.api_version()})", fix)

    async def path(self, kind: Kind, namespace: str | None = None, name: str | None = None) -> str:
        return (await self.endpoint(kind)).path(namespace, name)

    async def request(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        params: Params | None = None,
        content_type: str = JSON,
        accept: str = JSON,
    ) -> Json:
        headers = {"Accept": accept, "Content-Type": content_type}
        payload = None if body is None else _encode(body)

        async def ask() -> Json:
            async with self._exchange(method, path, params, headers, payload) as response:
                return self._decode(await self._read(response))

        return await self.history.checked(path, ask())

    async def text(self, path: str, *, params: Params | None = None) -> str:
        async with self._exchange("GET", path, params, {"Accept": "*/*"}) as response:
            return (await self._read(response)).decode(errors="replace")

    async def list(self, path: str, *, params: Params | None = None) -> list[Json]:
        return [item async for page in self.pages(path, params) for item in page["items"]]

    async def pages(
        self, path: str, params: Params | None, accept: str = JSON
    ) -> AsyncIterator[Json]:
        """One consistent list, a page at a time."""
        query = {**(params or {}), "limit": str(PAGE_SIZE)}
        while True:
            page = await self.request("GET", path, params=query, accept=accept)
            yield {**page, "items": page.get("items") or []}
            if not (token := page.get("metadata", {}).get("continue")):
                return
            query["continue"] = token

    async def events(self, path: str, params: Params, accept: str = JSON) -> AsyncGenerator[Json]:
        """One watch request, until it ends or falls silent. An in-stream error is raised."""
        query = {
            **params,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(random.randint(300, 600)),
        }
        headers, restores = {"Accept": accept}, self.history.restores
        async with self._exchange("GET", path, query, headers, timeout=_WATCH_TIMEOUT) as response:
            rest = b""
            # aiohttp's own line reader gives up on lines far shorter than an object may be.
            while chunk := await self._next_chunk(response, restores):
                *lines, rest = (rest + chunk).split(b"\n")
                for event in map(self._decode, filter(None, lines)):
                    if event["type"] == "ERROR":
                        status = event["object"]
                        raise refusal(status.get("code", 500), status, f"watch of {path}")
                    yield event

    @asynccontextmanager
    async def _exchange(
        self,
        method: str,
        path: str,
        params: Params | None,
        headers: Params,
        payload: bytes | None = None,
        timeout: aiohttp.ClientTimeout = _REQUEST_TIMEOUT,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        refused: Credential | None = None
        try:
            url = URL(self.connection.server + path, encoded=True).with_query(params)
            for attempts_left in reversed(range(_ATTEMPTS)):
                credential = await self._credentials.get(refused=refused)
                async with self._session.request(
                    method,
                    url,
                    data=payload,
                    headers=[*headers.items(), *credential.headers],
                    ssl=credential.tls,
                    server_hostname=self.connection.server_name or None,
                    proxy=self._proxy,
                    timeout=timeout,
                    allow_redirects=False,
                ) as response:
                    self._note_warnings(response)
                    self._date = response.headers.get("Date", ""), time.monotonic()
                    if response.status < 300:
                        yield response
                        return
                    code, status = response.status, status_of(await self._read(response))
                # An eviction's 429 is its answer. Throttling comes before a request is looked at.
                throttled = code == 429 and not (status and method == "POST")
                if attempts_left and code == 401 and refused is None:
                    refused = credential
                elif attempts_left and throttled:
                    await asyncio.sleep(random.uniform(0.1, 0.2) * 2 ** (_ATTEMPTS - attempts_left))
                elif code == 401 and self.connection.login.provider:
                    raise stale_provider_token(self.connection)
                else:
                    raise refusal(code, status, f"{method} {self.connection.server}{path}")
        except self._failures as error:
            raise self._unreachable(error) from None

    async def _read(self, response: aiohttp.ClientResponse) -> bytes:
        chunks, size = [], 0
        async for chunk in response.content.iter_any():
            chunks.append(chunk)
            if (size := size + len(chunk)) > self._max_response:
                limit = self._max_response >> 20
                raise Unavailable(f"{self.connection.server} sent an answer of over {limit} MiB")
        return b"".join(chunks)

    async def _next_chunk(self, response: aiohttp.ClientResponse, restores: int) -> bytes:
        """A watch ends once there are more than `restores`, and that is no fault of the network."""
        try:
            # Silence is no fault: a kind that never changes may get no bookmarks.
            with self.history.on_restore(response.close), suppress(aiohttp.SocketTimeoutError):
                if restores == self.history.restores:
                    return await response.content.readany()
        except aiohttp.ClientConnectionError:
            if restores == self.history.restores:
                raise
        return b""

    def _decode(self, payload: bytes) -> Json:
        try:
            if isinstance(answer := _parse(payload), dict):
                return answer
        except (ValueError, RecursionError):
            pass
        raise Unavailable(
            f"{self.connection.server} does not answer like a Kubernetes API server",
            CHECK_SERVER,
        )

    def _note_warnings(self, response: aiohttp.ClientResponse) -> None:
        for warning in response.headers.getall("Warning", ()):
            if warning not in self._warnings and len(self._warnings) < 100:
                self._warnings.add(warning)
                log.warning("the API server warns: %s", one_line(warning.removeprefix("299 - ")))

    def _unreachable(self, error: Exception) -> Unavailable:
        server = f"the API server {self.connection.server} (context {self.connection.name!r})"
        if isinstance(refused := getattr(error, "certificate_error", None), CertificateRefused):
            fix, proxy = refused.refusal.fix, URL(self._proxy or "")
            if refused.refusal.rule in {*NO_TRUSTED_CA, Rule.HOST_NAME}:
                fix = "check certificate-authority and tls-server-name in the kubeconfig"
            dialled = cast(aiohttp.ClientConnectorCertificateError, error)
            if (dialled.host, dialled.port) == (proxy.host, proxy.port):
                server = f"the proxy {proxy.origin()}"
            return Unavailable(f"cannot trust {server}: {refused.refusal}", fix)
        if isinstance(error, aiohttp.ClientHttpProxyError):
            cause = f"the proxy answered {error.status}"
        elif isinstance(error, aiohttp.ClientResponseError):
            cause = "its answer is not HTTP"
        elif isinstance(error, TimeoutError):
            cause = "no answer in time"
        else:
            cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        route = " through the proxy" if self._proxy or self.connection.proxy else ""
        return Unavailable(
            f"cannot reach {server}{route}: {one_line(redact(str(cause)))}",
            "check that it is up and reachable from here",
        )


def _environment_proxy(server: str) -> str | None:
    try:
        url = URL(server)
        proxy = proxy_for(url.scheme, url.host or "", url.port or 443)
    except ProxySettingError as error:
        fix = f"{error.fix}, or set proxy-url in the kubeconfig, which takes https:// and socks5://"
        raise KubeconfigError(f"cannot reach {server}: {error.seen}", fix) from None
    except ValueError as error:
        raise KubeconfigError(f"cannot reach {server}: {error}") from None
    return proxy.geturl() if proxy else None


def _parse(payload: bytes) -> object:
    try:
        return from_json(payload)  # it shares equal strings, which a fleet's objects mostly are
    except ValueError:
        # The server stores nesting of 10,000 levels, and one such object must not hide its whole
        # kind. What is left of it is still too deep for any model to accept.
        return json.loads(cut_json(payload, MAX_DEPTH + 50))


def _encode(body: object) -> bytes:
    """An apply is parsed as YAML, which takes neither JSON's surrogate pairs nor raw controls."""
    text = json.dumps(body, separators=(",", ":"), ensure_ascii=False)
    return _NOT_YAML.sub(lambda match: f"\\u{ord(match[0]):04x}", text).encode()
