"""One HTTP GET, followed through its redirects to a reply that has the file."""

import base64
import contextlib
import http.client
import socket
import ssl
import threading
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from urllib.parse import SplitResult, quote, unquote, urljoin, urlsplit

from nodesmith import __version__
from nodesmith.api.reasons import Fault, Reason
from nodesmith.formats.proxy import ProxySettingError, proxy_for, proxy_headers
from nodesmith.formats.quantity import format_size
from nodesmith.formats.redact import redact_url
from nodesmith.formats.terminal import one_line
from nodesmith.formats.tls import client_context
from nodesmith.images.importer.replies import FinalResponse, retry_after
from nodesmith.images.importer.source import (
    ImageCredentials,
    Remote,
    ServerBusy,
    check_advice,
    server_of,
)
from nodesmith.images.importer.tokens import token_in, token_url
from nodesmith.trust.dial import connection_fault, dial

MAX_REDIRECTS = 10
CONNECT_TIMEOUT = 15.0
DOCUMENT_TIMEOUT = 20.0
MAX_TOKEN_SIZE = 64 << 10

_PORTS = {"http": 80, "https": 443}
_REDIRECTS = (301, 302, 303, 307, 308)
_OF_PROXIES = (403, 502, 503, 504)  # how a proxy says that it will not, or cannot, pass a request
_URL_CHARACTERS = "%/:?=&@!$'()*+,;[]"


class Client:
    """Holds one connection at a time. `abort` may come from any thread."""

    def __init__(self, remote: Remote, *, has_checksum: bool) -> None:
        self.aborted = threading.Event()
        self._remote = remote
        self._has_checksum = has_checksum
        self._origin = _parse(remote.url)
        self._lock = threading.Lock()
        self._socket: socket.socket | None = None
        self._response: http.client.HTTPResponse | None = None
        self._relay: SplitResult | None = None  # a proxy that may have answered for the server
        # A registry gets nothing before it has asked.
        self._authorization = None if remote.image else self._basic_authorization()

    def get(self, headers: dict[str, str]) -> http.client.HTTPResponse:
        """A reply with status 200 or, to a Range header, 206 or 416. Any other is a Fault."""
        url = self._origin
        for _ in range(MAX_REDIRECTS + 1):
            response = self._exchange(url, headers)
            if response.status == 401 and self._answer_challenge(url, response):
                response = self._exchange(url, headers)
            if response.status in _REDIRECTS and (location := response.headers["Location"]):
                url = self._redirected(url, location)
            elif response.status == 200 or ("Range" in headers and response.status in (206, 416)):
                return response
            else:
                refusal, wait = self._refusal(url, response.status), retry_after(response)
                raise ServerBusy(refusal, wait) if wait else refusal
        raise Fault(
            Reason.IMPORT_FAILED,
            f"{self._remote} redirects more than {MAX_REDIRECTS} times",
            "check the server for a redirect loop, or use the final address",
        )

    def abort(self) -> None:
        with self._lock, contextlib.suppress(OSError):
            self.aborted.set()
            if self._socket is not None:
                # Below TLS, whose state belongs to the thread that is reading.
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)

    def close(self) -> None:
        with self._lock:
            for resource in (self._response, self._socket):
                if resource is not None:
                    resource.close()
            self._response = self._socket = None

    def _exchange(self, url: SplitResult, headers: dict[str, str]) -> http.client.HTTPResponse:
        self.close()
        host, port = _address(url)
        try:
            proxy = proxy_for(url.scheme, host, port)
        except ProxySettingError as error:
            raise Fault(Reason.INVALID_CONFIG, error.seen, error.fix) from None
        authority = url.netloc.rpartition("@")[2].encode("idna").decode()
        target = quote(url.path or "/", _URL_CHARACTERS)
        if url.query:
            target += "?" + quote(url.query, _URL_CHARACTERS)
        headers = {"Host": authority, "User-Agent": f"nodesmith/{__version__}", **headers}
        if self._authorization and _same_server(self._origin, url):
            headers["Authorization"] = self._authorization
        self._relay = proxy if url.scheme == "http" else None
        if self._relay:
            target = f"http://{authority}{target}"
            headers |= proxy_headers(self._relay)
        connection = http.client.HTTPConnection(host, port)
        connection.response_class = FinalResponse
        try:
            connection.sock = self._connect(url, proxy)
            connection.request("GET", target, headers=headers)
            self._response = connection.getresponse()
        except OSError as error:
            fault = connection_fault(error, host, port, proxy)
            raise _of_server(fault, url) from error
        except http.client.HTTPException as error:
            seen, fix = f"{host}:{port} does not answer in HTTP", "check the URL's scheme and port"
            raise Fault(Reason.CONNECTION_FAILED, seen, fix, waiting=True) from error
        return self._response

    def _connect(self, url: SplitResult, proxy: SplitResult | None) -> socket.socket:
        host, port = _address(url)
        if url.scheme == "https":
            connected = self._secure(dial(host, port, proxy, CONNECT_TIMEOUT), url)
        else:
            connected = dial(*_address(proxy or url), None, CONNECT_TIMEOUT)
        with self._lock:
            self._socket = connected
        if self.aborted.is_set():
            raise ConnectionAbortedError
        # A factory builds an image before its first byte, so the caller decides how long to wait.
        connected.settimeout(None)
        return connected

    def _secure(self, plain: socket.socket, url: SplitResult) -> socket.socket:
        host, port = _address(url)
        with plain:
            try:
                return self._context.wrap_socket(plain, server_hostname=host)
            except ssl.SSLError as error:
                from nodesmith.trust.handshake import handshake_fault

                pem = self._remote.ca_pem
                fix = f"set {self._remote.trust_field} to a TrustBundle that holds it"
                fault = handshake_fault(error, host, port, fix=fix, pem=pem)
                raise fault.but(server=server_of(url.geturl())) from error

    @cached_property
    def _context(self) -> ssl.SSLContext:
        return client_context(self._remote.ca_pem)

    def _basic_authorization(self) -> str | None:
        if not (login := self._login_for(self._origin)):
            return None
        return "Basic " + base64.b64encode(f"{login.username}:{login.password}".encode()).decode()

    def _answer_challenge(self, url: SplitResult, response: http.client.HTTPResponse) -> bool:
        """Logs in as a registry asks, also when its token has expired. False if there is no way."""
        image = self._remote.image
        if image is None or not _same_server(self._origin, url):
            return False
        service = token_url(response.headers.get_all("WWW-Authenticate", []), image.repository)
        if service is None:
            self._authorization = self._basic_authorization()
            return self._authorization is not None
        remote = replace(self._remote, url=service, image=None)
        secure = service.startswith("https://")
        if not (token := secure and token_in(fetch_document(remote, MAX_TOKEN_SIZE))):
            how = "gives no token" if secure else "is not on HTTPS"
            seen = (
                f"{image.server} sends its clients to {one_line(server_of(service))}, which {how}"
            )
            raise Fault(Reason.UNAUTHORIZED, seen, "check the registry's token service")
        self._authorization = f"Bearer {token}"
        return True

    def _login_for(self, url: SplitResult) -> ImageCredentials | None:
        if not _same_server(self._origin, url):
            return None
        if self._remote.credentials or self._origin.username is None:
            return self._remote.credentials
        return ImageCredentials(
            unquote(self._origin.username), unquote(self._origin.password or "")
        )

    def _redirected(self, url: SplitResult, location: str) -> SplitResult:
        # http.client decodes a header as Latin-1; this restores the bytes that were sent.
        target = _parse(quote(location, _URL_CHARACTERS + "#", "latin-1"), base=url.geturl())
        if (self._origin.scheme, target.scheme) == ("https", "http") and not self._has_checksum:
            raise Fault(
                Reason.IMPORT_FAILED,
                f"{self._remote} redirects to {one_line(redact_url(target.geturl()))}, where "
                "nothing protects the download",
                "set the image's checksum, or serve it over HTTPS",
            )
        return target

    def _refusal(self, url: SplitResult, status: int) -> Fault:
        """Explains a status. A fault of the server reads the same for all its files."""
        transient = status in (408, 425, 429) or status >= 500
        shown = server_of if transient or status in (401, 403, 407) else redact_url
        first, last = (one_line(shown(each.geturl())) for each in (self._origin, url))
        first = str(self._remote) if shown is redact_url else first
        seen = (
            first if url == self._origin or first == last else f"{first} redirects to {last}, which"
        )
        seen += f" answers {status} {http.client.responses.get(status, '')}".rstrip()
        proxy_first = ""
        if self._relay and status in _OF_PROXIES:
            seen += f" through the proxy {server_of(self._relay.geturl())}"
            proxy_first = "check the proxy and NO_PROXY, as the answer may be its own; otherwise "
        if status in (401, 403):
            fix = proxy_first + self._login_advice(url)
            return _of_server(Fault(Reason.UNAUTHORIZED, seen, fix), url)
        if status == 407:
            return Fault(Reason.UNAUTHORIZED, seen, "put the proxy's login in HTTP_PROXY")
        if transient:
            fix = f"{proxy_first}check the server's log"
            return _of_server(Fault(Reason.SERVER_ERROR, seen, fix, waiting=True), url)
        reason = Reason.NOT_FOUND if status in (404, 410) else Reason.IMPORT_FAILED
        return Fault(reason, seen, f"check the image's {self._remote.fields}")

    def _login_advice(self, url: SplitResult) -> str:
        if self._remote.image and not _same_server(self._origin, url):
            return "the registry keeps its files there: check that storage, and the links to it"
        if self._login_for(url):
            fix = "it refused the login: check the Secret in the image's credentials"
        elif self._login_for(self._origin):
            fix = "a login never follows a redirect to another server: use the final address"
        else:
            fix = self._remote.login_fix
        if self._remote.image:
            fix += ", and check its name, since many registries give this answer for a wrong name"
        return fix


def fetch_document(remote: Remote, limit: int, headers: dict[str, str] | None = None) -> bytes:
    """A whole small file, such as a manifest, within a fixed time. It blocks."""
    with _limited_client(remote) as client:
        response = client.get(headers or {})
        try:
            data = response.read(limit + 1)
        except (OSError, http.client.HTTPException):
            data = None
        if data is not None and len(data) > limit:
            seen = f"{remote} sends more than {format_size(limit)}, where a small file is expected"
            raise Fault(Reason.IMPORT_FAILED, seen, f"check the image's {remote.fields}")
        if data is None or response.length or client.aborted.is_set():
            seen, fix = f"the reply for {remote} was cut", "check the server and the network"
            raise Fault(Reason.CONNECTION_FAILED, seen, fix, waiting=True)
        return data


def takes_basic_login(blob: Remote) -> bool:
    """Whether a registry gives this to a client that knows nothing of tokens."""
    try:
        with _limited_client(replace(blob, image=None), has_checksum=True) as client:
            client.get({"Range": "bytes=0-0"})
    except Fault as fault:
        if fault.waiting:
            raise
        return False
    return True


@contextlib.contextmanager
def _limited_client(remote: Remote, *, has_checksum: bool = False) -> Iterator[Client]:
    client = Client(remote, has_checksum=has_checksum)
    timer = threading.Timer(DOCUMENT_TIMEOUT, client.abort)
    timer.daemon = True
    timer.start()
    try:
        yield client
    except Fault:
        if not client.aborted.is_set():
            raise
        seen = f"{server_of(remote.url)} gave no whole answer in {DOCUMENT_TIMEOUT:g}s"
        late = Fault(Reason.CONNECTION_FAILED, seen, "check the server", waiting=True)
        raise _of_server(late, _parse(remote.url)) from None
    finally:
        timer.cancel()
        client.close()


def _of_server(fault: Fault, url: SplitResult) -> Fault:
    server = one_line(server_of(url.geturl()))
    return fault.but(fix=fault.fix + check_advice(server), server=server)


def _parse(text: str, base: str = "") -> SplitResult:
    with contextlib.suppress(ValueError):
        url = urlsplit(urljoin(base, text))
        if url.scheme in _PORTS and _is_host_name(_address(url)[0]):
            return url
    where = (
        f"{redact_url(base)} redirects to {redact_url(text)}, which" if base else redact_url(text)
    )
    raise Fault(
        Reason.IMPORT_FAILED, f"{one_line(where)} is not an http or https address", "check the URL"
    )


def _is_host_name(host: str) -> bool:
    return bool(host) and host.isprintable() and " " not in host


def _address(url: SplitResult) -> tuple[str, int]:
    return (url.hostname or "").encode("idna").decode(), url.port or _PORTS[url.scheme]


def _same_server(origin: SplitResult, url: SplitResult) -> bool:
    before, after = (origin.scheme, *_address(origin)), (url.scheme, *_address(url))
    host = before[1]
    return before == after or (before, after) == (("http", host, 80), ("https", host, 443))
