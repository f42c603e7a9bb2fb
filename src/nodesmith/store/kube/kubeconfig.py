"""Reads kubeconfigs, by kubectl's rules, into what is needed to reach one cluster."""

import base64
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn, TypeVar
from urllib.parse import urlsplit

from nodesmith.api.kinds import DEFAULT_NAMESPACE, Json
from nodesmith.formats.text import TextError, decode_text
from nodesmith.formats.yaml import MAX_SIZE, YamlError, load_all
from nodesmith.formats.yaml_scalars import resolve
from nodesmith.store.protocol import BadTarget

SERVICE_ACCOUNT_DIRECTORY = Path("/var/run/secrets/kubernetes.io/serviceaccount")
EXEC_VERSIONS = ("client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1")

# With these, whoever writes a kubeconfig could read our files or run a program.
_LOCAL_FIELDS = (
    *("certificate-authority", "proxy-url"),
    *("client-certificate", "client-key", "tokenFile", "exec", "auth-provider"),
)
_TYPE_NAMES: dict[type, str] = {
    str: "text",
    bool: "true or false",
    list: "a list",
    dict: "a mapping",
}
T = TypeVar("T")


class KubeconfigError(BadTarget):
    """The way to a cluster is not given, or given wrongly. It never quotes a credential."""


@dataclass(frozen=True)
class Plugin:
    command: Sequence[str]
    env: Mapping[str, str] = field(repr=False)
    api_version: str
    interactive: bool
    install_hint: str
    cluster: Json | None


@dataclass(frozen=True, repr=False)
class KubeLogin:
    """A Path is read again from time to time, since such files are rotated."""

    token: str | Path = ""
    certificate: str | Path = ""
    key: str | Path = ""
    plugin: Plugin | None = None
    headers: Sequence[tuple[str, str]] = ()
    provider: str = ""  # the name of the auth-provider, if there is one


@dataclass(frozen=True)
class Connection:
    name: str
    server: str
    namespace: str = DEFAULT_NAMESPACE
    authority: str = field(default="", repr=False)  # PEM; empty for the system's roots
    insecure: bool = False
    server_name: str = ""
    proxy: str = field(default="", repr=False)
    login: KubeLogin = field(default_factory=KubeLogin)


def find_connection(
    kubeconfig: Path | None,
    context: str | None,
    environ: Mapping[str, str] = os.environ,
    service_account: Path = SERVICE_ACCOUNT_DIRECTORY,
) -> Connection:
    """From the given file, else $KUBECONFIG, else ~/.kube/config, else the pod's own account."""
    if kubeconfig:
        return _connection([_read(kubeconfig)], context)
    listed = [Path(path) for path in environ.get("KUBECONFIG", "").split(os.pathsep) if path]
    paths = listed or [Path(environ.get("HOME") or "~").expanduser() / ".kube" / "config"]
    if files := [_read(path) for path in paths if os.access(path, os.F_OK)]:
        return _connection(files, context)
    if not context and environ.get("KUBERNETES_SERVICE_HOST"):
        return _in_cluster(environ, service_account)
    raise KubeconfigError(
        f"no kubeconfig at {' or '.join(map(str, paths))}", "pass --kubeconfig or set KUBECONFIG"
    )


def inline_connection(data: bytes, origin: str) -> Connection:
    """From a kubeconfig that someone else wrote, so it must be complete in itself."""
    connection = _connection([_parse(data, origin, None)], None)
    if not connection.server.startswith("https://"):
        raise KubeconfigError(f"{origin}: the server must be an https:// address")
    return connection


def read_text(path: Path) -> str:
    try:
        return decode_text(_read_bytes(path))
    except TextError as error:
        raise KubeconfigError(f"{path}: {error.seen}", error.fix) from None


def _read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(MAX_SIZE + 1)
    except (OSError, ValueError) as error:
        raise KubeconfigError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None


@dataclass(frozen=True, repr=False)
class _Section:
    """A mapping in a kubeconfig, which knows where it is for the sake of errors and paths."""

    values: Json
    place: str
    directory: Path | None  # None: files may not be read

    def fail(self, problem: str, fix: str = "") -> NoReturn:
        raise KubeconfigError(f"{self.place}: {problem}", fix) from None

    def get(self, name: str, type_: type[T]) -> T:
        value = self.values.get(name)
        if value is None:
            return type_()
        if type_ is bool and isinstance(value, str):
            value = resolve(value)  # `yes` is a flag only here, since it may also be a name
        if not isinstance(value, type_):
            self.fail(f"{name} must be {_TYPE_NAMES[type_]}")
        if value and self.directory is None and name in _LOCAL_FIELDS:
            self.fail(f"{name} is not allowed here", "embed a token or a client certificate")
        return value

    def child(self, name: str) -> "_Section":
        return _Section(self.get(name, dict), self.place, self.directory)

    def children(self, name: str) -> list["_Section"]:
        if not all(isinstance(entry, dict) for entry in self.get(name, list)):
            self.fail(f"each of {name} must be a mapping")
        return [_Section(entry, self.place, self.directory) for entry in self.get(name, list)]

    def named(self, what: str) -> dict[str, "_Section"]:
        return {
            name: _Section(entry.get(what, dict), f"{self.place}: {what} {name!r}", self.directory)
            for entry in self.children(f"{what}s")
            if (name := entry.get("name", str))
        }

    def file(self, name: str) -> Path | None:
        path = self.get(name, str)
        return self.directory / path if path and self.directory else None

    def pem(self, name: str) -> str | Path:
        path, data = self.file(name), "".join(self.get(f"{name}-data", str).split())
        try:
            return decode_text(base64.b64decode(data, validate=True)) or path or ""
        except ValueError:
            self.fail(f"{name}-data must be PEM, encoded as base64")


def _read(path: Path) -> _Section:
    return _parse(_read_bytes(path), str(path), path.absolute().parent)


def _parse(data: bytes, origin: str, directory: Path | None) -> _Section:
    try:
        documents = load_all(data, origin, plain=_text_or_flag) or [{}]
    except YamlError as error:
        raise KubeconfigError(error.seen, error.fix) from None
    if len(documents) > 1:
        raise KubeconfigError(f"{origin}: holds several documents", "keep one in each file")
    if not isinstance(documents[0], dict) or documents[0].get("kind", "Config") != "Config":
        raise KubeconfigError(f"{origin}: not a kubeconfig", "it should have `kind: Config`")
    return _Section(documents[0], origin, directory)


def _text_or_flag(scalar: str) -> object:
    """No field is a number, and a context may well be named 2024 or 1.30."""
    flags = {"true": True, "false": False, "null": None, "~": None, "": None}
    return flags.get(scalar.lower(), scalar)


def _connection(files: Sequence[_Section], context_name: str | None) -> Connection:
    origin = ", ".join(file.place for file in files)

    def lookup(what: str, name: str) -> _Section:
        # Among several files, the first to define a name wins.
        entries = {key: value for file in files[::-1] for key, value in file.named(what).items()}
        if name in entries:
            return entries[name]
        problem = f"no {what} is named {name!r}" if name else f"no {what} is chosen"
        fix = "pass --context with" if what == "context" else "set the context to"
        known = ", ".join(map(repr, sorted(entries)))
        hint = f"{fix} one of {known}" if entries else f"it defines no {what}s"
        raise KubeconfigError(f"{origin}: {problem}", hint)

    current = (file.get("current-context", str) for file in files)
    name = context_name or next(filter(None, current), "")
    context = lookup("context", name)
    cluster = lookup("cluster", context.get("cluster", str))
    user_name = context.get("user", str)
    authority = cluster.pem("certificate-authority")
    authority = read_text(authority) if isinstance(authority, Path) else authority
    insecure = cluster.get("insecure-skip-tls-verify", bool)
    if insecure and authority:
        cluster.fail("has both a certificate authority and insecure-skip-tls-verify", "keep one")
    return Connection(
        name=name,
        server=_url(cluster, "server", ("https", "http")) or cluster.fail("has no server"),
        namespace=context.get("namespace", str) or DEFAULT_NAMESPACE,
        authority=authority,
        insecure=insecure,
        server_name=cluster.get("tls-server-name", str),
        proxy=_url(cluster, "proxy-url", ("http", "https", "socks5")),
        login=_login(lookup("user", user_name), cluster, authority) if user_name else KubeLogin(),
    )


def _url(section: _Section, name: str, schemes: Sequence[str]) -> str:
    if not (url := section.get(name, str).strip()):
        return ""
    url = url if "://" in url else f"{schemes[0]}://{url}"
    try:
        parts = urlsplit(url)
        valid = parts.scheme in schemes and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or not url.isprintable() or (name == "server" and "@" in parts.netloc):
        section.fail(f"{name} must be an address such as {schemes[0]}://HOST:PORT")
    return url.rstrip("/")


def _login(user: _Section, cluster: _Section, authority: str) -> KubeLogin:
    certificate, key = user.pem("client-certificate"), user.pem("client-key")
    if bool(certificate) != bool(key):
        user.fail("needs both a client certificate and its key")
    token = user.file("tokenFile") or user.get("token", str).strip() or _provider_token(user)
    plugin = user.child("exec")
    # As in kubectl, a token or certificate that is given outright wins over a plugin.
    use_plugin = plugin.values and not token and not certificate
    return KubeLogin(
        token,
        certificate,
        key,
        _plugin(plugin, cluster, authority) if use_plugin else None,
        _headers(user),
        user.child("auth-provider").get("name", str),
    )


def _provider_token(user: _Section) -> str:
    provider = user.child("auth-provider")
    token = provider.child("config").get("id-token", str)
    if provider.values and not token:
        user.fail("auth-provider is supported only with an id-token", "use an exec plugin")
    return token


def _headers(user: _Section) -> list[tuple[str, str]]:
    extra = user.child("as-user-extra")
    headers = [
        ("Impersonate-User", user.get("as", str)),
        ("Impersonate-Uid", user.get("as-uid", str)),
        *(("Impersonate-Group", str(group)) for group in user.get("as-groups", list)),
        *(
            (f"Impersonate-Extra-{key.replace('/', '%2F')}", str(value))
            for key in extra.values
            for value in extra.get(key, list)
        ),
    ]
    if username := user.get("username", str):
        pair = f"{username}:{user.get('password', str)}".encode()
        headers.append(("Authorization", f"Basic {base64.b64encode(pair).decode()}"))
    return [(name, value) for name, value in headers if value]


def _plugin(section: _Section, cluster: _Section, authority: str) -> Plugin:
    command = section.get("command", str) or section.fail("exec has no command")
    if section.get("apiVersion", str) not in EXEC_VERSIONS:
        section.fail(f"exec.apiVersion must be {' or '.join(EXEC_VERSIONS)}")
    variables = section.children("env")
    shared = ("server", "tls-server-name", "insecure-skip-tls-verify", "proxy-url")
    details = {name: cluster.values[name] for name in shared if name in cluster.values}
    details["certificate-authority-data"] = base64.b64encode(authority.encode()).decode()
    for extension in cluster.children("extensions"):
        if extension.get("name", str) == "client.authentication.k8s.io/exec":
            details["config"] = extension.values.get("extension")
    return Plugin(
        command=[
            str(section.file("command")) if os.sep in command else command,
            *map(_as_typed, section.get("args", list)),
        ],
        env={entry.get("name", str): _as_typed(entry.values.get("value")) for entry in variables},
        api_version=section.get("apiVersion", str),
        interactive=section.get("interactiveMode", str) != "Never",
        install_hint=section.get("installHint", str),
        cluster=details if section.get("provideClusterInfo", bool) else None,
    )


def _as_typed(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value or "")


def _in_cluster(environ: Mapping[str, str], directory: Path) -> Connection:
    if not (directory / "token").exists():
        raise KubeconfigError(
            f"this pod has no token in {directory}", "set automountServiceAccountToken: true"
        )
    host, port = environ["KUBERNETES_SERVICE_HOST"], environ.get("KUBERNETES_SERVICE_PORT", "443")
    return Connection(
        name="in-cluster",
        server=f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}",
        namespace=read_text(directory / "namespace").strip(),
        authority=read_text(directory / "ca.crt"),
        login=KubeLogin(token=directory / "token"),
    )
