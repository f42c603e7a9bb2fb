"""What a valid config holds in vain. These are warnings, since a cure would replace machines."""

from collections.abc import Iterator

from nodesmith.api.reasons import Fault, Reason
from nodesmith.api.revision import NodeConfig
from nodesmith.api.settings import Proxy
from nodesmith.config.talos import spelling
from nodesmith.config.talos.corrections import in_cluster, lacking_in_no_proxy
from nodesmith.config.talos.documents import Config, Identity, Place, is_on, legacy

_IN_BASE = "remove that from the join config or the patch"


def overruled(config: Config, settings: NodeConfig) -> Iterator[Fault]:
    """For a machine that boots from a disk image, and so never runs the installer."""
    for old, new in (spelling.ENVIRONMENT_PLACES, spelling.SYSCTL_PLACES):
        loses, wins = (_mapping(config, place) for place in (old, new))
        for key in (key for key in loses if str(wins.get(key, loses[key])) != str(loses[key])):
            yield _fault(f"Talos takes {new / key} in place of {old / key}", "set only the first")
    if settings.time_servers and is_on((place := legacy("machine.time.disabled")).read(config)):
        yield _fault(f"timeServers has no effect beside {place}", _IN_BASE)
    for host in settings.trust.registries:
        for tls in (spelling.REGISTRIES / host / "tls", Place(Identity("RegistryTLSConfig", host))):
            if is_on((place := tls / "insecureSkipVerify").read(config)):
                yield _fault(f"the CA for {host} has no effect beside {place}", _IN_BASE)
    yield from (_fault(lost.seen, lost.fix) for lost in spelling.lost_items(config, settings))
    if (place := legacy("machine.install.extraKernelArgs")).read(config):
        fix = "put them in the image's schematic"
        yield _fault(f"{place} has no effect on a machine that boots from an image", fix)


def proxied_cluster(config: Config) -> Iterator[Fault]:
    """Goes by the variables that Go would read, wherever they come from."""
    old, new = (_mapping(config, place) for place in spelling.ENVIRONMENT_PLACES)
    given = old | new
    http, https, no_proxy = (
        str(given.get(name.upper()) or given.get(name) or "")
        for name in ("http_proxy", "https_proxy", "no_proxy")
    )
    direct = [entry.strip() for entry in no_proxy.split(",")]
    proxy = Proxy.model_construct(http=http, https=https, no_proxy=direct)
    if (http or https) and (lacking := lacking_in_no_proxy(proxy, in_cluster(config))):
        fix = f"add {', '.join(lacking)} to proxy.noProxy, or to the patch that sets no_proxy"
        yield _fault("the machines would reach their own cluster through the proxy", fix)


def _mapping(config: Config, place: Place) -> dict[str, object]:
    return found if isinstance(found := place.read(config), dict) else {}


def _fault(seen: str, fix: str) -> Fault:
    return Fault(Reason.OVERRIDDEN, seen, fix)
