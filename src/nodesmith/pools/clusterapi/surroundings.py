"""What a live cluster's storage, CA and network mean for the machines of a rendered pool."""

import re
from base64 import b64decode
from contextlib import suppress

from nodesmith.api.cdi import Claim
from nodesmith.api.clusterapi import Cluster, KubeVirt
from nodesmith.api.core import Secret
from nodesmith.api.reasons import Fault, Reason
from nodesmith.config.talos.corrections import lacking_in_no_proxy
from nodesmith.config.talos.documents import Identity, Place, legacy, select
from nodesmith.formats.quantity import to_bytes
from nodesmith.formats.x509.certificate import ParsedCertificate
from nodesmith.pools.clusterapi.render import RenderedPool, require_room
from nodesmith.store.protocol import Forbidden
from nodesmith.store.reader import Reader
from nodesmith.trust.certificates import Bundle, parse_bundle

_ALWAYS_EXPANDS = (1, 8, 2)
_CLUSTER_CAS = legacy("cluster.ca.crt"), legacy("cluster.acceptedCAs.[].crt")
_CLUSTER_PEMS = Place(Identity("KubeAPIServerCAConfig"), ("acceptedCAs", "[]"))


async def check_surroundings(reader: Reader, rendered: RenderedPool) -> list[Fault]:
    """Raises what would keep a Node from coming, and returns what is only worth a warning."""
    warnings = []
    for check in (_require_its_cluster, _ungrown_clone, _proxied_cluster):
        with suppress(Forbidden):
            warnings.append(await check(reader, rendered))
    return list(filter(None, warnings))


async def _require_its_cluster(reader: Reader, rendered: RenderedPool) -> None:
    """Compares a given worker config with the CA that Cluster API keeps for the cluster."""
    pool, config = rendered.pool, rendered.config.merged
    if not (given := pool.spec.join.secret):
        return
    secret = await reader.get(Secret, pool.namespace, f"{pool.spec.cluster}-ca")
    if secret is None:
        return
    try:
        theirs = parse_bundle(secret.value("tls.crt"), str(secret.key))
        texts = (b64decode(text) for place in _CLUSTER_CAS for _, text in select(config, place))
        pems = (str(pem).encode() for _, pem in select(config, _CLUSTER_PEMS))
        ours = parse_bundle(b"\n".join([*texts, *pems]), "the config")
    except (Fault, TypeError, ValueError):  # there is nothing to compare
        return
    if _keys(ours).isdisjoint(_keys(theirs)):
        raise Fault(
            Reason.INVALID_CONFIG,
            f"the worker config in secret/{given.name} trusts another CA than {secret.key} holds, "
            f"so its machines would not join cluster/{pool.spec.cluster}",
            "name a worker config of that cluster in spec.talos.join.secret",
        )


def _keys(bundle: Bundle) -> set[bytes]:
    """A renewed CA has another certificate, and the same key."""
    return {ParsedCertificate(certificate.der).raw_key for certificate in bundle.certificates}


async def _ungrown_clone(reader: Reader, rendered: RenderedPool) -> Fault | None:
    """CDI gives a Filesystem clone a larger claim, but leaves the image in it to KubeVirt."""
    disk, wanted = rendered.disk, rendered.pool.spec.machine.disk
    if not disk.golden_size or to_bytes(wanted) <= to_bytes(disk.golden_size):
        return None
    old = next((one for one in await reader.list(KubeVirt) if not _expands_disks(one)), None)
    source = disk.source["pvc"]
    claim = await reader.get(Claim, source["namespace"], source["name"]) if old else None
    if not (old and claim) or claim.spec.volume_mode == "Block":
        return None
    if disk.storage_class not in (None, claim.spec.storage_class_name):  # its mode may be Block
        return None
    seen = (
        f"KubeVirt {old.version} does not grow a Filesystem clone, so each machine gets the "
        f"golden image's {disk.golden_size}, not spec.talos.machine.disk ({wanted})"
    )
    fix = f"turn on KubeVirt's ExpandDisks feature gate, or set the golden's storage to {wanted}"
    require_room(disk, rendered.config, disk.golden_size, seen, fix)
    return Fault(Reason.VOLUME_TOO_SMALL, seen, fix)


def _expands_disks(kubevirt: KubeVirt) -> bool:
    version = re.match(r"v?([0-9]+)\.([0-9]+)\.([0-9]+)", kubevirt.version)
    gated = version and tuple(map(int, version.groups())) < _ALWAYS_EXPANDS
    return not gated or "ExpandDisks" in kubevirt.feature_gates


async def _proxied_cluster(reader: Reader, rendered: RenderedPool) -> Fault | None:
    """A generated config is never seen, so its no_proxy cannot be completed from it."""
    pool, proxy = rendered.pool, rendered.merged.config.proxy
    if rendered.config.whole or not proxy:
        return None
    if (cluster := await reader.get(Cluster, pool.namespace, pool.spec.cluster)) is None:
        return None
    inside = filter(None, [cluster.endpoint_host, *cluster.pod_subnets, *cluster.service_subnets])
    if not (lacking := lacking_in_no_proxy(proxy, list(inside))):
        return None
    seen = f"the machines would reach {cluster.key} through the proxy"
    return Fault(Reason.INVALID_CONFIG, seen, f"add {', '.join(lacking)} to proxy.noProxy")
