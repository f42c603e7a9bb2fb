"""Works a chart's values back out of live objects, or of a dump of them."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from nodesmith.api.cozystack import COZYSTACK_PREFIX
from nodesmith.api.kinds import MANAGED, Json
from nodesmith.formats.yaml import dump, read_documents
from nodesmith.manifests.cozystack import values as cozy
from nodesmith.manifests.cozystack.values import Release, given
from nodesmith.manifests.cozystack.volumes import WORKER_CATALOG
from nodesmith.manifests.problems import ObjectLocation

_APPLICATIONS = {"VMDisk": cozy.DISK, "KubernetesNodes": cozy.NODES}
_AUTOSCALER = "cluster.x-k8s.io/cluster-api-autoscaler-node-group"
_TALOS_IMAGE = r"(?P<schematicID>[0-9a-f]{64})[-/](?P<version>v[^/]+)"
_FACTORY_URL = re.compile(rf"(?P<imageFactoryURL>.+)/image/{_TALOS_IMAGE}/openstack-amd64\.raw\.xz")
_WORKER_GOLDEN = re.compile(f"{WORKER_CATALOG}-{_TALOS_IMAGE}")
_NEVER_IMPORTED = "has not imported; delete the DataVolume for nodesmith to import it with your CA"

_Found = tuple[str, str, str]  # chart, namespace, name


def releases_in(objects: Sequence[Json], namespace: str) -> list[Release]:
    """Finds releases. Live volumes outrank their values, but for a pool the values say more."""
    foreign = [o for o in objects if not MANAGED.items() <= _at(o, "metadata.labels", {}).items()]
    index = {(o["kind"], *_identity(o, namespace)): o for o in foreign}
    found: dict[_Found, Release] = {}
    for release in (*_declared(index), *_catalogs(index), *_disks(index)):
        found[release.chart, release.namespace, release.name] = release
    for (kind, space, _), deployment in index.items():
        if kind == "MachineDeployment" and (pool := _pool(index, space, deployment)):
            declared = found.setdefault((cozy.NODES, space, pool.name), pool)
            declared.values |= given(version=pool.values.get("version"))
    return list(found.values())


_Index = dict[tuple[str, str, str], Json]


def _at(value: Any, path: str, default: Any) -> Any:
    """The value at a dotted path, if it is of the same type as `default`."""
    for step in path.split("."):
        if isinstance(value, list) and step == "0":
            value = next(iter(value), None)
        else:
            value = value.get(step) if isinstance(value, dict) else None
    if isinstance(default, str) and type(value) in (int, float):
        return str(value)
    return value if isinstance(value, type(default)) else default


def _identity(obj: Json, namespace: str) -> tuple[str, str]:
    return _at(obj, "metadata.namespace", namespace), _at(obj, "metadata.name", "")


def _release(
    found: _Found, values: Json, source: str, losses: dict[str, str] | None = None
) -> Release:
    [document] = read_documents(dump(values), source)
    return Release(*found, document.value, ObjectLocation(document, has_lines=False), losses or {})


def _declared(index: _Index) -> Iterator[Release]:
    for (kind, namespace, name), obj in index.items():
        source = f"{kind.lower()}/{name}"
        if kind in _APPLICATIONS:
            yield _release((_APPLICATIONS[kind], namespace, name), _at(obj, "spec", {}), source)
        for chart in cozy.CHARTS if kind == "HelmRelease" else ():
            if name == chart and chart in (cozy.DEFAULT_IMAGES, cozy.WORKER_IMAGES):
                found = chart, cozy.PUBLIC_NAMESPACE, ""
            elif name.startswith(f"{chart}-"):
                found = chart, namespace, name.removeprefix(f"{chart}-")
            else:
                continue
            yield _release(found, _at(obj, "spec.values", {}), source, _unread(obj, chart))


def _unread(release: Json, chart: str) -> dict[str, str]:
    """Cozystack gives each release a Secret of settings, of which only a pool needs one."""
    names = {_at(entry, "name", "") for entry in _at(release, "spec.valuesFrom", [])}
    fixes = []
    if names - {"cozystack-values"}:
        fixes.append("import a file with all of the release's values to carry them over")
    if names and chart == cozy.NODES:
        fixes.append("set join.cozystack.clusterDomain if it is not cozy.local")
    return {"valuesFrom": f"is not read; {', and '.join(fixes)}"} if fixes else {}


def _claim(volume: Json) -> Json:
    claim = _at(volume, "spec.storage", {}) or _at(volume, "spec.pvc", {})
    size = given(storage=_at(claim, "resources.requests.storage", ""))
    return size | {"storageClass": _at(claim, "storageClassName", "")}


def _catalogs(index: _Index) -> Iterator[Release]:
    images: dict[str, list[Json]] = {cozy.DEFAULT_IMAGES: [], cozy.WORKER_IMAGES: []}
    losses: dict[str, dict[str, str]] = {chart: {} for chart in images}
    for (kind, namespace, name), volume in index.items():
        chart = cozy.WORKER_IMAGES if _WORKER_GOLDEN.fullmatch(name) else cozy.DEFAULT_IMAGES
        if (kind, namespace) != ("DataVolume", cozy.PUBLIC_NAMESPACE):
            continue
        http = _at(volume, "spec.source.http", {})
        url = _at(http, "url", "")
        if chart == cozy.WORKER_IMAGES and (match := _FACTORY_URL.fullmatch(url)):
            images[chart].append(match.groupdict() | _claim(volume))
        elif name.startswith(f"{chart}-") and url:
            images[chart].append(
                {"name": name.removeprefix(f"{chart}-"), "url": url, **_claim(volume)}
            )
        else:
            losses[chart][name] = (
                "is not as a chart makes it; list it by dataVolumeName to clone it"
            )
            continue
        for field in sorted(http.keys() - {"url"}):
            losses[chart][f"{name}.{field}"] = "set trustBundle, credentials or checksum instead"
        if _at(volume, "status.phase", "Succeeded") != "Succeeded":
            losses[chart][name] = _NEVER_IMPORTED
    for chart, entries in images.items():
        if entries or losses[chart]:
            values = {"storageClass": "", "images": entries}
            source = f"datavolumes in {cozy.PUBLIC_NAMESPACE}"
            yield _release((chart, cozy.PUBLIC_NAMESPACE, ""), values, source, losses[chart])


def _disks(index: _Index) -> Iterator[Release]:
    for (kind, namespace, name), volume in index.items():
        if kind != "DataVolume" or not name.startswith(f"{cozy.DISK}-"):
            continue
        source = {k: v for k, v in _at(volume, "spec.source", {}).items() if k != "blank"}
        if (cloned := _at(source, "pvc.name", "")).startswith(f"{cozy.DEFAULT_IMAGES}-"):
            source = {"image": {"name": cloned.removeprefix(f"{cozy.DEFAULT_IMAGES}-")}}
        optical = _at(volume, "metadata.annotations", {}).get("vm-disk.cozystack.io/optical")
        # A disk grows through its claim, and its DataVolume keeps the first size.
        claim = index.get(("PersistentVolumeClaim", namespace, name))
        grown = given(storage=_at(claim, "spec.resources.requests.storage", ""))
        values = {"source": source, "optical": optical == "true", **_claim(volume), **grown}
        found = cozy.DISK, namespace, name.removeprefix(f"{cozy.DISK}-")
        yield _release(found, values, f"datavolume/{name}")


def _pool(index: _Index, namespace: str, deployment: Json) -> Release | None:
    name, cluster = _at(deployment, "metadata.name", ""), _at(deployment, "spec.clusterName", "")
    if not (cluster.startswith(COZYSTACK_PREFIX) and name.startswith(f"{cluster}-")):
        return None
    annotations = _at(deployment, "metadata.annotations", {})
    bounds = {end: str(annotations.get(f"{_AUTOSCALER}-{end}-size")) for end in ("min", "max")}
    template = _at(deployment, "spec.template.spec.infrastructureRef.name", "")
    machine = index.get(("KubevirtMachineTemplate", namespace, template))
    values = {
        "cluster": cluster.removeprefix(COZYSTACK_PREFIX),
        **given(version=_at(deployment, "spec.template.spec.version", "")),
        **{f"{end}Replicas": int(n) for end, n in bounds.items() if re.fullmatch("[0-9]{1,9}", n)},
        **_health(index.get(("MachineHealthCheck", namespace, name))),
        **_machine(_at(machine, "spec.template.spec.virtualMachineTemplate", {})),
    }
    why = "is only in the release's values, which were not found; the chart's default is used"
    unknown = ["kubelet", "talos.registryMirrors", "talos.installerRepository"]
    unknown += [field for field in ("diskSize", "osImage", "maxUnhealthy") if field not in values]
    unknown += ["resources"] if machine is None else []
    found = cozy.NODES, namespace, name.removeprefix(COZYSTACK_PREFIX)
    return _release(found, values, f"machinedeployment/{name}", dict.fromkeys(unknown, why))


def _health(check: Json | None) -> Json:
    conditions = _at(check, "spec.unhealthyConditions", [])
    timeouts = {_at(entry, "status", ""): _at(entry, "timeout", "") for entry in conditions}
    return given(
        maxUnhealthy=_at(check, "spec.maxUnhealthy", ""),
        nodeStartupTimeout=_at(check, "spec.nodeStartupTimeout", ""),
        readyUnknownTimeout=timeouts.get("Unknown"),
        readyFalseTimeout=timeouts.get("False"),
    )


def _machine(machine: Json) -> Json:
    domain = _at(machine, "spec.template.spec.domain", {})
    disk = _at(machine, "spec.dataVolumeTemplates.0", {})
    claim, role = _claim(disk), "node-role.kubernetes.io/"
    factory = _FACTORY_URL.fullmatch(_at(disk, "spec.source.http.url", ""))
    golden = _WORKER_GOLDEN.fullmatch(_at(disk, "spec.source.pvc.name", ""))
    ca = given(certConfigMap=_at(disk, "spec.source.http.certConfigMap", ""))
    labels = _at(machine, "metadata.labels", {})
    return ({"storageClass": claim["storageClass"]} if disk else {}) | given(
        instanceType=_at(machine, "spec.instancetype.name", ""),
        resources=given(cpu=_at(domain, "cpu.cores", ""), memory=_at(domain, "memory.guest", "")),
        diskSize=claim.get("storage"),
        roles=[label.removeprefix(role) for label in labels if label.startswith(role)],
        gpus=[{"name": _at(gpu, "deviceName", "")} for gpu in _at(domain, "devices.gpus", [])],
        podCpuLimit=_at(domain, "resources.limits.cpu", ""),
        podCpuRequest=_at(domain, "resources.requests.cpu", ""),
        logSerialConsole=_at(domain, "devices.logSerialConsole", False),
        osImage=given(
            factory=factory and factory.groupdict() | ca, builtin=golden and golden.groupdict()
        ),
    )
