"""A project's machines to pools, Hosts and layers: shared, by role, and for one host."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from unicodedata import normalize

from pydantic import ValidationError

from nodesmith.api.base import describe
from nodesmith.api.kinds import HOST, MACHINE_CONFIG, NODE_POOL, SECRET, Json, Kind
from nodesmith.config.talos import schema
from nodesmith.config.talos.documents import Place, legacy
from nodesmith.manifests.kinds import user_model
from nodesmith.manifests.problems import Problem
from nodesmith.manifests.talosimport.layers import write_layer
from nodesmith.manifests.talosimport.parts import Parts, parts_of
from nodesmith.manifests.talosimport.project import Project, ProjectMachine, refuse

_LONGEST_CLUSTER_NAME = 40  # a pool's name adds its role, and must fit into a label
# What a second machine would not share, even where one machine is all that there is.
_OWN_KINDS = schema.LINK_KINDS | {"HostnameConfig", "LinkAliasConfig", "DHCPv4Config"}
_OWN_PLACES = frozenset(
    map(legacy, ("machine.network.hostname", "machine.network.interfaces", "machine.install.disk"))
)


@dataclass(frozen=True)
class ConvertedProject:
    objects: list[Json]
    secrets: list[Json]  # those that the layers refer to
    not_carried: list[Problem]


def convert(project: Project, *, versions: bool) -> ConvertedProject:
    """Makes the manifests, or raises ManifestError. Only with `versions` may a pool upgrade."""
    cluster = _name(project.cluster)[:_LONGEST_CLUSTER_NAME].strip("-") or "talos"
    hosts = _by_name(project.machines)
    parts = {name: parts_of(machine, project) for name, machine in hosts.items()}
    roles = {
        role: members
        for role in ("controlplane", "worker")
        if (members := [name for name, machine in hosts.items() if _role(machine) == role])
    }
    pools = {role: f"{cluster}-{role}" for role in roles}
    layers = [(f"{cluster}-10-shared", {"pools": [*pools.values()]}, _take_common(parts, [*hosts]))]
    layers += [
        (f"{cluster}-20-{role}", {"pools": [pools[role]]}, _take_common(parts, members))
        for role, members in roles.items()
    ]
    layers += [
        (f"{cluster}-30-{name}", {"pools": [pools[_role(hosts[name])]], "hosts": [name]}, own)
        for name, own in parts.items()
    ]
    objects, secrets = [], []
    for role, members in roles.items():
        talos: Json = {"talosconfig": {"file": str(project.talosconfig)}}
        talos |= _versions(project, [hosts[name] for name in members], wanted=versions)
        spec = {"selector": {"matchLabels": {"cluster": cluster, "role": role}}, "talos": talos}
        objects.append(_object(NODE_POOL, {"name": pools[role]}, spec={"hosts": spec}))
    for name, machine in hosts.items():
        metadata = {"name": name, "labels": {"cluster": cluster, "role": _role(machine)}}
        objects.append(_object(HOST, metadata, spec={"address": machine.address}))
        _check(objects[-1], machine.source)
    for name, reach, content in layers:
        settings, data = write_layer(name, content, project)
        if settings:
            objects.append(_object(MACHINE_CONFIG, {"name": name}, spec=reach | settings))
        if data:
            secrets.append(_object(SECRET, {"name": name}, stringData=data))
    for obj in (*objects, *secrets):
        _check(obj, Problem(project.source, None, ""))
    return ConvertedProject(objects, secrets, list(dict.fromkeys(_losses(project))))


def _role(machine: ProjectMachine) -> str:
    return "controlplane" if machine.control_plane else "worker"


def _name(text: str) -> str:
    plain = normalize("NFKD", text).encode("ascii", "ignore").decode()
    return re.sub(r"[^a-z0-9]+", "-", plain.lower()).strip("-")


def _by_name(machines: Sequence[ProjectMachine]) -> dict[str, ProjectMachine]:
    hosts: dict[str, ProjectMachine] = {}
    addresses: dict[str, ProjectMachine] = {}
    for machine in machines:
        name = ".".join(map(_name, machine.name.split(".")))
        for known, key in ((addresses, machine.address), (hosts, name)):
            if (other := known.setdefault(key, machine)) is not machine:
                first = replace(other.source, message="")
                refuse(replace(machine.source, message=f"{key} is also in {first}; keep one"))
    return hosts


def _take_common(parts: dict[str, Parts], names: list[str]) -> Parts:
    """Takes out of these machines' parts all that they have in common."""
    first, *others = (parts[name] for name in names)
    common = {
        key: value
        for key, value in first.items()
        if all(key in other and other[key] == value for other in others)
        and (others or not _is_own(key))
    }
    for name in names:
        parts[name] = {key: value for key, value in parts[name].items() if key not in common}
    return common


def _is_own(key: tuple[str, ...] | Place) -> bool:
    return isinstance(key, Place) and (key in _OWN_PLACES or key.document.kind in _OWN_KINDS)


def _versions(project: Project, machines: list[ProjectMachine], *, wanted: bool) -> Json:
    """What the machines agree on. A project may be ahead of its machines, or behind them."""
    agreed = {}
    for name in dict.fromkeys(name for machine in machines for name in machine.versions):
        values = {machine.versions.get(name) for machine in machines}
        if len(values) > 1:
            why = f"differs among the {_role(machines[0])} machines, so each keeps its own"
        elif wanted:
            agreed[name] = values.pop()
            continue
        else:
            why = (
                f"{values.pop()} is not set on the pools, so that importing upgrades nothing; "
                "to set it, give --versions"
            )
        project.not_carried.append(Problem(project.source, None, why, name))
    return agreed


def _object(kind: Kind, metadata: Json, **rest: Json) -> Json:
    return {"apiVersion": kind.api_version(), "kind": kind.name, "metadata": metadata, **rest}


def _check(obj: Json, where: Problem) -> None:
    try:
        user_model(obj["kind"]).model_validate(obj, by_name=False)
    except ValidationError as error:
        invalid = f"would give an invalid {obj['kind']} {obj['metadata']['name']}"
        refuse(replace(where, message=f"{invalid}: {describe(error)}"))


def _losses(project: Project) -> Iterator[Problem]:
    for loss in project.not_carried:
        yield replace(loss, field=project.withheld.labelled(loss.field))
