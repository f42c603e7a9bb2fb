"""Reads a talm project from its node files, which hold what its templates and lookups gave."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from nodesmith.api.kinds import Json
from nodesmith.config.talos import spelling
from nodesmith.config.talos.documents import Config, Identity, Place, legacy
from nodesmith.config.talos.draft import Draft
from nodesmith.config.talos.schema import KUBERNETES_MINORS
from nodesmith.formats.secrets import Places, secrets_in, whole
from nodesmith.manifests.problems import Problem
from nodesmith.manifests.talosimport import defaults
from nodesmith.manifests.talosimport.project import (
    MAX_MACHINES,
    STAYS,
    Project,
    ProjectMachine,
    read_mapping,
    read_text,
    read_yaml,
    refuse,
)

_MODELINE = re.compile(r"^[ \t]*# talm:(.*)", re.MULTILINE)
_MODELINE_PART = re.compile(r"\b(\w++)=(\[(?:[^\]\"=]|\"[^\"]*+\")*+\])\s*+(?:,|$)")
_MINOR = re.compile(r"v?1\.([0-9]{1,3})\b")
_IMAGE = re.compile(r"([^@]+):(v1\.([0-9]{1,3})\.[0-9]+(?:-[-.a-z0-9]+)?)")
_FACTORY_IMAGE = re.compile(r"([^/]+)/(?=[-\w]*installer)[-\w]++/([0-9a-f]{64})")
_REDACTED = re.compile(r"""(?<=[\s\[,])(['"])\*\*\*\1(?=[ \t\r]*+(?:$|[#,\]}]))""", re.MULTILINE)
_OLDEST, _NEWEST = min(KUBERNETES_MINORS), max(KUBERNETES_MINORS)
_TYPE = legacy("machine.type")
_CLUSTER_NAMES = (
    legacy("cluster.clusterName"),
    Place(Identity("KubeClusterConfig"), ("clusterName",)),
)

_TEMPLATES = (
    "Go templates, values and lookups are not run; the layers hold what they last wrote into the "
    "node files, so bring those up to date first, with `talm template -f FILE -I`"
)
_ENCRYPTED = (
    f"is encrypted, and talm leaves its values out of the node files, {STAYS}; to manage one, put "
    "it in a patch that comes from a Secret"
)
_NOT_RENDERED = (
    f"does not hold what its templates give, {STAYS}; to import that too, write it into the file "
    "with `talm template`"
)


def read_talm(directory: Path) -> Project:
    """Reads the directory that holds Chart.yaml, or raises ManifestError."""
    return _ChartReader(directory.parent if directory.name == "Chart.yaml" else directory).read()


class _ChartReader:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        file = directory / "Chart.yaml"
        self._chart, origin = read_mapping(read_text(file), str(file))
        self._options = _section(self._chart, "templateOptions")
        talosconfig = _section(self._chart, "globalOptions").get("talosconfig") or "talosconfig"
        self._project = Project(str(directory), directory / str(talosconfig))
        # With no version, talm generates for whichever Talos it was built with.
        found = _MINOR.match(origin.text_at(("templateOptions", "talosVersion")) or "")
        self._minor = int(found[1]) if found else None
        self._kubernetes = str(self._options.get("kubernetesVersion") or "")
        if self._kubernetes.count(".") == 1:
            message = "lacks its patch version; write all of it, such as v1.34.3"
            refuse(origin.problem(("templateOptions", "kubernetesVersion"), message))
        self._values = self._read_values()

    def read(self) -> Project:
        project, nodes = self._project, self._directory / "nodes"
        files = sorted(path for path in nodes.rglob("*") if path.suffix in (".yaml", ".yml"))
        if len(files) > MAX_MACHINES:
            refuse(Problem(str(nodes), None, f"has more than the limit of {MAX_MACHINES:,} files"))
        for file in files:
            self._add(file)
        if not project.machines:
            fix = "write one for each machine with `talm template`"
            refuse(Problem(str(nodes), None, f"holds no file with a `# talm:` line; {fix}"))
        project.cluster = project.cluster or str(self._chart.get("name", ""))
        project.not_carried.append(Problem(str(self._directory / "templates"), None, _TEMPLATES))
        return project

    def _read_values(self) -> list[Any]:
        """The plain values. Those that talm keeps secret are noted, so that none is printed."""
        listed = self._options.get("valueFiles")
        names = ["values.yaml", "values-secret.yaml", *(listed if isinstance(listed, list) else ())]
        values = []
        for path in dict.fromkeys(self._directory / str(name) for name in names):
            if encrypted := path.name.endswith(".encrypted.yaml"):
                self._project.not_carried.append(Problem(str(path), None, _ENCRYPTED))
                path = path.with_name(path.name.removesuffix(".encrypted.yaml") + ".yaml")
            if path.is_file():
                found = [document.value for document in read_yaml(read_text(path), str(path))]
                self._project.count(len(repr(found)))
                values += found
                if encrypted or path.name == "values-secret.yaml":
                    self._project.secrets |= secrets_in({"all": found}, Places({"all": whole}))
        return values

    def _add(self, file: Path) -> None:
        project, text, where = self._project, read_text(file), Problem(str(file), None, "")
        if not (modeline := _modeline(text, where)):
            why = "has no `# talm:` line, so no machine is known to have it; add it to a layer"
            project.not_carried.append(replace(where, message=why))
            return
        hidden = replace(where, message=f"was masked by talm, {STAYS}; use a patch from a Secret")
        patch = project.parse(_REDACTED.sub(project.withheld.unknown("***", hidden), text), where)
        own = project.merge({}, patch, where, _NEWEST)
        control_plane = _is_control_plane(own, modeline.get("templates", []), where)
        if not _TYPE.read(own):
            project.not_carried.append(replace(where, message=_NOT_RENDERED))
            config = self._with_unknown_lists(own, where)
        elif control_plane and not legacy("machine.token").read(own):
            config = project.merge(self._generated(own, where), patch, where, _NEWEST)
        else:
            config = own
        names = (str(name) for place in _CLUSTER_NAMES if (name := place.read(own)))
        project.cluster = project.cluster or project.withheld.text(next(names, ""))
        image = _IMAGE.fullmatch(str(spelling.installer_image(own)))
        versions = dict(self._versions(image))
        if image:
            spelling.write_installer(draft := Draft(config), "")
            config = draft.finished()
        # A machine may have been upgraded past the version that its config is written for.
        oldest = min(max(self._minor or _OLDEST, _OLDEST), _NEWEST)
        minors = range(oldest, _NEWEST + 1)
        machine = ProjectMachine(
            file.stem, "", control_plane, defaults.without_defaults(config), minors, versions, where
        )
        project.add(machine, modeline["nodes"])

    def _generated(self, own: Config, where: Problem) -> Config:
        """A node file holds only what differs from this."""
        endpoint = spelling.control_plane_endpoint(own)
        config = defaults.of_control_plane(self._project, where, self._minor or _OLDEST, endpoint)
        draft, host = Draft(config), defaults.API_SERVER_NAMES.read(config) or [None]
        # The file leaves out a name that was generated, even if the values repeat it.
        repeated = any(host[0] in _listed(values, "certSANs") for values in self._values)
        if not defaults.API_SERVER_NAMES.read(own):
            draft.write(defaults.API_SERVER_NAMES, None)
        elif self._minor is None or repeated:
            draft.write(defaults.API_SERVER_NAMES, defaults.unknown_list(self._project, where))
        return draft.finished()

    def _with_unknown_lists(self, value: Any, where: Problem) -> Any:
        """The templates may give each list more items than the file does."""
        if isinstance(value, dict):
            return {key: self._with_unknown_lists(item, where) for key, item in value.items()}
        return defaults.unknown_list(self._project, where) if isinstance(value, list) else value

    def _versions(self, image: re.Match[str] | None) -> Iterator[tuple[str, str]]:
        if image:
            yield "version", image[2]
            if factory := _FACTORY_IMAGE.fullmatch(image[1]):
                yield from (
                    ("imageFactoryURL", f"https://{factory[1]}"),
                    ("schematicID", factory[2]),
                )
            else:
                yield "installerImage", image[1]
        if self._kubernetes:
            yield "kubernetesVersion", f"v{self._kubernetes.removeprefix('v')}"


def _is_control_plane(config: Config, templates: list[str], where: Problem) -> bool:
    given = _TYPE.read(config)
    roles = {str(given)} if given else {Path(template).stem for template in templates}
    if roles.isdisjoint(("controlplane", "init", "worker", "join")):
        refuse(replace(where, field=str(_TYPE), message="must be controlplane or worker; set it"))
    return not roles.isdisjoint(("controlplane", "init"))


def _section(values: Json, name: str) -> Json:
    return values[name] if isinstance(values.get(name), dict) else {}


def _listed(values: Any, name: str) -> list[Any]:
    return values[name] if isinstance(values, dict) and isinstance(values.get(name), list) else []


def _modeline(text: str, where: Problem) -> dict[str, list[str]] | None:
    if not (line := _MODELINE.search(text)):
        return None
    try:
        parts = {found[1]: json.loads(found[2]) for found in _MODELINE_PART.finditer(line[1])}
    except (ValueError, RecursionError):
        parts = {}
    if not parts.get("nodes") or not all(isinstance(x, str) for xs in parts.values() for x in xs):
        message = 'its `# talm:` line names no machine; write nodes=["192.0.2.4"]'
        refuse(replace(where, line=text.count("\n", 0, line.start()) + 1, message=message))
    return parts
