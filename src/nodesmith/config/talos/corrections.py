"""What a config needs beyond its layers' words for Talos to do as they mean.

Release 0.1.0 wrote none of this. Each is a patch of its own, so that a pool can go without them
until its machines are replaced anyway, and so that a bootstrap provider can apply them.
"""

import ipaddress
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from nodesmith.api.revision import NodeConfig
from nodesmith.api.settings import Proxy
from nodesmith.config.talos import spelling
from nodesmith.config.talos.documents import (
    LEGACY,
    Config,
    Place,
    bodies,
    dump_documents,
    legacy,
    select,
)
from nodesmith.config.talos.draft import Draft
from nodesmith.config.talos.merge import Patch, parse_patch
from nodesmith.config.talos.registries import endpoint_host, hosts_with_tls, mirrors_of
from nodesmith.formats.proxy import goes_direct


class ConfigCorrection(NamedTuple):
    what: str  # is wrong without it
    patch: Patch


def find_corrections(
    config: Config, settings: NodeConfig, minor: int, *, taints: bool
) -> list[ConfigCorrection]:
    """Finds those that the patched config needs. `taints` is for a Node yet to register."""
    return [
        *(_no_proxy(config, settings.proxy, minor) if settings.proxy else ()),
        *_registry_trust(config, settings.trust.registries, minor),
        *(_taints(config) if taints else ()),
    ]


def lacking_in_no_proxy(proxy: Proxy, wanted: Sequence[str]) -> list[str]:
    """Which of these hosts and subnets would be reached through the proxy."""

    def is_direct(target: str) -> bool:
        ends = [target]
        if "/" in target:
            subnet = ipaddress.ip_network(target, strict=False)
            ends = [str(subnet[0]), str(subnet[-1])]
        return all(goes_direct(end, 0, proxy.no_proxy) for end in ends)

    proxied = wanted if proxy.http or proxy.https else ()
    return [target for target in dict.fromkeys(proxied) if not is_direct(target)]


def _no_proxy(config: Config, proxy: Proxy, minor: int) -> Iterator[ConfigCorrection]:
    place = spelling.environment(config, minor) / "no_proxy"
    if place.read(config) != proxy.variables.get("no_proxy"):  # a patch has the last word
        return
    if lacking := lacking_in_no_proxy(proxy, in_cluster(config)):
        what = "no_proxy lacks the control plane, or the pod and service subnets"
        yield _writing(what, place, ",".join([*proxy.no_proxy, *lacking]))


def in_cluster(config: Config) -> list[str]:
    """The control plane's names and address, and the subnets, as far as the config states them."""
    host = urlsplit(spelling.control_plane_endpoint(config)).hostname
    found = [host] if host else []
    for _, entry in select(config, legacy("machine.network.extraHostEntries.[]")):
        if host in entry.get("aliases", ()) and entry.get("ip"):
            found += [*entry["aliases"], entry["ip"]]
    return found + [subnet for place in spelling.SUBNETS for _, subnet in select(config, place)]


def _registry_trust(
    config: Config, authorities: dict[str, str], minor: int
) -> Iterator[ConfigCorrection]:
    """Talos finds a CA only under the exact host and port of a mirror's endpoint."""
    mirrors, with_tls = mirrors_of(config), hosts_with_tls(config)
    urls = [endpoint.url for mirror in mirrors.values() for endpoint in mirror.endpoints]
    plain = {endpoint_host(url) for url in urls if url.startswith("http://")}
    trusted = {_plainly(name): pem for name, pem in authorities.items() if name in with_tls}
    for name in sorted({*trusted, *map(endpoint_host, urls), *mirrors} - with_tls - plain):
        if pem := trusted.get(_plainly(name)):
            draft = Draft({})
            spelling.write_registry_ca(draft, name, pem, minor)
            yield _correction(f"Talos does not find the CA of {name} under another spelling", draft)
    for name, mirror in sorted(mirrors.items()):
        listed = {_plainly(endpoint_host(endpoint.url)) for endpoint in mirror.endpoints}
        if _plainly(name) not in trusted.keys() - listed - {"docker.io"} or mirror.skip_fallback:
            continue
        # containerd's own fallback gets no TLS settings from Talos, but a last endpoint does.
        last: Any = {"url": f"https://{name}"}
        if mirror.place.document == LEGACY:
            last = last["url"] + ("/v2" if any(e.override_path for e in mirror.endpoints) else "")
        what = f"a pull that falls back from its mirrors to {name} has no CA"
        yield _writing(what, mirror.place / "endpoints", [last])


def _plainly(host: str) -> str:
    return host.lower().removesuffix(":443")


def _taints(config: Config) -> Iterator[ConfigCorrection]:
    """Talos up to 1.13 adds taints to the registered Node, which NodeRestriction refuses."""
    if legacy("machine.kubelet.extraArgs.register-with-taints").read(config):
        return
    place = spelling.REGISTERED_TAINTS[0]
    given = [key for _, key in select(config, place / "[]" / "key")]
    if taints := [taint for taint in spelling.node_taints(config) if taint["key"] not in given]:
        what = "a worker may not add machine.nodeTaints to its Node, so it must register with them"
        yield _writing(what, place, taints)


def _writing(what: str, place: Place, value: Any) -> ConfigCorrection:
    draft = Draft({})
    draft.write(place, value)
    return _correction(what, draft)


def _correction(what: str, draft: Draft) -> ConfigCorrection:
    return ConfigCorrection(what, parse_patch(dump_documents(bodies(draft.finished())), what))
