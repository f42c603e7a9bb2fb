"""What machines dial for their config, and the field that would send each elsewhere."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

from nodesmith.api.controlplane import COMPONENT_NAMES
from nodesmith.api.kinds import Json
from nodesmith.api.revision import NodeConfig
from nodesmith.api.settings import ANY_REGISTRY
from nodesmith.config.controlplane.pods import image_of
from nodesmith.formats.oci import ImageAddress
from nodesmith.formats.redact import redact_url

Purpose = Literal["download", "image", "mirror", "time", "dns", "proxy", "api", "service"]
Mirrors = Mapping[str, Sequence[str]]


@dataclass(frozen=True, order=True)
class Dependency:
    purpose: Purpose
    host: str  # with its port, where one is stated
    reference: str  # an image keeps the name that it has upstream
    field: str  # the one to set, for it to lead elsewhere

    @property
    def default_port(self) -> int:
        if self.reference.startswith("http://"):
            return 80
        return {"time": 123, "dns": 53}.get(self.purpose, 443)


def at_url(purpose: Purpose, url: str, field: str) -> Dependency:
    """Also takes a bare HOST[:PORT]."""
    if purpose == "proxy":  # it has no path, so a `/` before the last `@` is in the password
        url = re.sub(r"(?s)^(\w+://)?.*@", r"\1login@", url)
    host = url.rpartition("://")[2].partition("/")[0].partition("?")[0].rpartition("@")[2]
    return Dependency(purpose, host.lower(), redact_url(url), field)


def pulled(image: str, mirrors: Mirrors) -> Iterator[Dependency]:
    """One for each mirror. The registry itself is dialled only if they all fail."""
    try:
        address = ImageAddress.parse(image)
    except ValueError:  # the kubelet refuses such a name, and dials nothing
        return
    urls = mirrors.get(address.host, mirrors.get(ANY_REGISTRY)) or [address.server]
    for url in urls:
        yield replace(at_url("image", url, f"mirrors[{address.host}]"), reference=str(address))


def of_pods(pods: Iterable[Json], mirrors: Mirrors) -> Iterator[Dependency]:
    for pod in pods:
        with suppress(AttributeError, KeyError, TypeError):  # a Talos patch may hold anything
            for kind in ("initContainers", "containers"):
                for container in pod["spec"].get(kind) or ():
                    if container.get("imagePullPolicy") != "Never":
                        yield from pulled(container["image"], mirrors)


def of_mirrors(mirrors: Mirrors) -> Iterator[Dependency]:
    for registry, urls in mirrors.items():
        yield from (at_url("mirror", url, f"mirrors[{registry}]") for url in urls)


def of_linux(config: NodeConfig) -> Iterator[Dependency]:
    """What the layers add. What a host dials by its own config is not known here."""
    yield from of_mirrors(config.mirrors)
    yield from of_pods(config.static_pods, config.mirrors)
    if plane := config.control_plane:
        for name in COMPONENT_NAMES[bool(plane.etcd.endpoints) :]:
            yield from pulled(image_of(plane, name), config.mirrors)
        for url in plane.etcd.endpoints:
            yield at_url("api", url, "controlPlane.etcd.endpoints")
    for registry in config.trust.registries:
        yield at_url("service", registry, "trust.registries")
    yield from (at_url("service", url, "trust.verify") for url in config.trust.verify)
    yield from (at_url("time", server, "timeServers") for server in config.time_servers or ())
    yield from (at_url("dns", server, "nameservers") for server in config.nameservers or ())
    for url in filter(None, (config.proxy.http, config.proxy.https) if config.proxy else ()):
        yield at_url("proxy", url, "proxy")
