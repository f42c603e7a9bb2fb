"""Works out what talhelper gives each node of a talconfig.yaml, in talhelper's order."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

from pydantic import ValidationError

from nodesmith.api.kinds import Json
from nodesmith.api.schematic import Schematic
from nodesmith.config.talos.documents import Config, legacy
from nodesmith.config.talos.schema import KUBERNETES_MINORS
from nodesmith.config.talos.spelling import schematic_in
from nodesmith.formats import yaml
from nodesmith.formats.field_paths import FieldPath
from nodesmith.manifests.cozystack.values import leftovers
from nodesmith.manifests.problems import Problem
from nodesmith.manifests.talhelper import generated
from nodesmith.manifests.talhelper.encoding import as_encoded
from nodesmith.manifests.talhelper.json_patch import apply_operations
from nodesmith.manifests.talhelper.links import link_documents, switches
from nodesmith.manifests.talhelper.sources import Sources
from nodesmith.manifests.talhelper.talconfig import NodeGroup, Talconfig, TalconfigNode
from nodesmith.manifests.talosimport import defaults
from nodesmith.manifests.talosimport.project import (
    STAYS,
    Project,
    ProjectMachine,
    read_mapping,
    read_text,
    read_yaml,
    refuse,
    size_of,
)
from nodesmith.manifests.validation import validate

_VERSION = re.compile(r"v?(1\.([0-9]{1,3})(\.[0-9]+(-[-.a-z0-9]+)?)?)")
_IS_LIST = re.compile(r"(?:[ \t]*(?:#.*|---)?\n)*+[ \t]*(?:- |-\n|\[)")
_MOVED_IN_14 = (
    "endpoint",
    "domain",
    "clusterPodNets",
    "clusterSvcNets",
    "cniConfig",
    "additionalApiServerCertSans",
    "allowSchedulingOnMasters",
    "allowSchedulingOnControlPlanes",
)
_NOT_CONFIG = "is not part of a machine's config; nothing needs doing unless it is misspelt"


def read_talhelper(path: Path, variables: Mapping[str, str]) -> Project:
    """Reads a talconfig.yaml or its directory, or raises ManifestError."""
    return _TalconfigReader(path / "talconfig.yaml" if path.is_dir() else path, variables).read()


class _TalconfigReader:
    def __init__(self, file: Path, variables: Mapping[str, str]) -> None:
        self._project = Project(str(file), file.parent / "clusterconfig" / "talosconfig")
        self._withheld = self._project.withheld
        self._sources = Sources(self._project, file.parent, variables)
        text = self._sources.with_variables(read_text(file), str(file))
        self._fields, self._origin = read_mapping(text, str(file))
        problems: list[Problem] = []
        if not (cluster := validate(Talconfig, self._fields, self._origin, problems)):
            label = self._withheld.labelled
            refuse(*(replace(p, field=label(p.field), message=label(p.message)) for p in problems))
        manifests = self._contents(cluster.inline_manifests, "contents", ("inlineManifests",))
        self._cluster = cluster.model_copy(update={"inline_manifests": manifests})
        self._minor = self._read_minor()

    def read(self) -> Project:
        project = self._project
        project.cluster = self._shown(self._cluster.cluster_name, ("clusterName",))
        if not self._cluster.nodes:
            refuse(self._at("nodes", message="is empty; list the machines"))
        project.check_machines(len(self._cluster.nodes))
        # Generating takes far longer than this, so a project that cannot fit is refused first.
        sizes = (
            size_of(node.within(self._role_of(node)).to_json()) for node in self._cluster.nodes
        )
        for size in accumulate(sizes):
            project.check_size(size)
        for index, node in enumerate(self._cluster.nodes):
            self._add(node, ("nodes", index))
        project.not_carried += (self._at(*p, message=_NOT_CONFIG) for p in leftovers(self._cluster))
        if self._minor >= generated.KUBERNETES_DOCUMENTS_FROM:
            why = f"has a document of its own in Talos 1.14, {STAYS}; to manage it, patch that"
            moved = (name for name in _MOVED_IN_14 if self._fields.get(name))
            project.not_carried += (self._at(name, message=why) for name in moved)
        return project

    def _at(self, *path: str | int, message: str = "") -> Problem:
        return self._origin.problem(path, message)

    def _shown(self, text: str, path: FieldPath) -> str:
        """A name, address or version. The manifests need it, so a plain talenv may give it."""
        if why := self._withheld.why_unknown(text):
            needed = why.message.replace(STAYS, "and the manifests need it")
            refuse(self._at(*path, message=needed))
        return self._withheld.text(text)

    def _read_minor(self) -> int:
        path = ("talosVersion",)
        if not (found := _VERSION.fullmatch(self._shown(self._cluster.talos_version, path))):
            fix = "set it to the version that the configs were generated for, such as v1.13.6"
            refuse(self._at(*path, message=f"is not a Talos version; {fix}"))
        if (minor := int(found[2])) not in KUBERNETES_MINORS:
            known = f"Talos 1.{min(KUBERNETES_MINORS)} to 1.{max(KUBERNETES_MINORS)}"
            refuse(self._at(*path, message=f"nodesmith manages {known}; use one of those"))
        return minor

    def _role_of(self, node: TalconfigNode) -> NodeGroup:
        return self._cluster.control_plane if node.control_plane else self._cluster.worker

    def _add(self, own: TalconfigNode, at: FieldPath) -> None:
        role_at = ("controlPlane" if own.control_plane else "worker",)
        role = self._role_of(own)
        node = own.within(role)
        config = self._generated(node, at, role_at if own.machine_files is None else at)
        # A node that overrides with nothing still gets its role's.
        owners = [(role_at, role), (at, own)]
        for place, owner in [*owners[own.override_patches and bool(own.patches) :], ((), None)]:
            for index, entry in enumerate((owner or self._cluster).patches):
                config = self._patched(config, entry, self._at(*place, "patches", index))
        for place, owner in owners[own.override_extra_manifests and bool(own.extra_manifests) :]:
            for index, name in enumerate(owner.extra_manifests):
                where = self._at(*place, "extraManifests", index)
                config = self._patched(config, f"@{name.removeprefix('@')}", where, variables=False)
        name = self._shown(node.hostname, (*at, "hostname"))
        addresses = (self._shown(node.ip_address, (*at, "ipAddress")) or name).split(",")
        machine = ProjectMachine(
            name=name,
            address="",
            control_plane=node.control_plane,
            config=as_encoded(defaults.without_defaults(config)),
            minors=range(self._minor, self._minor + 1),
            versions=dict(self._versions(node, at)),
            source=self._at(*at),
        )
        self._project.add(machine, list(map(str.strip, addresses)))

    def _generated(self, node: TalconfigNode, at: FieldPath, files_at: FieldPath) -> Config:
        where = self._at(*at)
        files = self._contents(node.machine_files or [], "content", (*files_at, "machineFiles"))
        node = node.model_copy(
            update={
                "machine_files": files,
                "node_labels": self._labels(node.node_labels, where),
                "node_annotations": self._labels(node.node_annotations, where),
            }
        )
        bodies = [generated.legacy_document(self._cluster, node, self._minor)]
        bodies += generated.other_documents(node, self._minor)
        if self._minor >= generated.LINK_DOCUMENTS_FROM:
            bodies += self._links(node, where)
        config: Config = {}
        if node.control_plane:
            endpoint = self._cluster.endpoint
            config = defaults.of_control_plane(self._project, where, self._minor, endpoint)
        for body in bodies:
            config = self._merged(config, yaml.dump(body), where)
        return config

    def _links(self, node: TalconfigNode, where: Problem) -> list[Json]:
        for name, value in switches(node.network_interfaces):
            if self._withheld.is_in(value):
                seen = f"{name} in networkInterfaces is {self._withheld.labelled(str(value))}"
                refuse(replace(where, message=f"{seen}; give true or false with --var NAME=VALUE"))
        place = legacy("machine.network.interfaces")
        text = yaml.dump({"machine": {"network": {"interfaces": node.network_interfaces or []}}})
        try:
            return list(link_documents(place.read(self._merged({}, text, where)), self._withheld))
        except (AttributeError, TypeError):
            fix = "check them with `talhelper validate talconfig`"
            refuse(
                replace(where, message=f"networkInterfaces have a value of the wrong type; {fix}")
            )

    def _labels(self, values: dict[str, str] | None, where: Problem) -> dict[str, str]:
        return {k: self._sources.label(v, where) for k, v in (values or {}).items()}

    def _contents(self, items: list[Json], key: str, at: FieldPath) -> list[Json]:
        def filled(item: Json, where: Problem) -> Json:
            variables = not item.get("skipEnvsubst")
            content = self._sources.content(str(item.get(key, "")), where, variables=variables)
            return {name: item[name] for name in item if name != "skipEnvsubst"} | {key: content}

        return [filled(item, self._at(*at, index)) for index, item in enumerate(items)]

    def _patched(
        self, config: Config, entry: str, origin: Problem, *, variables: bool = True
    ) -> Config:
        text, where = self._sources.patch(entry, origin, variables=variables)
        if not _IS_LIST.match(text):
            return self._merged(config, text, where)
        self._project.count(len(text))
        operations = read_yaml(text, where.source)[0].value
        return apply_operations(config, operations, where, self._project, self._minor)

    def _merged(self, config: Config, text: str, where: Problem) -> Config:
        return self._project.merge(config, self._project.parse(text, where), where, self._minor)

    def _versions(self, node: TalconfigNode, at: FieldPath) -> Iterator[tuple[str, str]]:
        cluster, factory = self._cluster, self._cluster.image_factory
        for name, text in (
            ("version", cluster.talos_version),
            ("kubernetesVersion", cluster.kubernetes_version),
        ):
            if (found := _VERSION.fullmatch(self._withheld.text(text))) and found[3]:
                yield name, f"v{found[1]}"
        if self._withheld.is_in([node.talos_image_url, node.schematic, factory.registry_url]):
            why = f"its installer depends on a variable, {STAYS}; give it with --var NAME=VALUE"
            self._project.not_carried.append(self._at(*at, message=why))
        elif node.talos_image_url:
            yield "installerImage", node.talos_image_url
            if schematic := schematic_in(node.talos_image_url):
                yield "schematicID", schematic
        else:
            if factory.registry_url:
                yield "imageFactoryURL", f"{factory.protocol}://{factory.registry_url}"
            try:
                if node.schematic is not None:
                    yield "schematicID", Schematic.model_validate(node.schematic, by_name=False).id
            except ValidationError:
                why = f"the id of its schematic cannot be worked out, {STAYS}"
                self._project.not_carried.append(self._at(*at, message=why))
