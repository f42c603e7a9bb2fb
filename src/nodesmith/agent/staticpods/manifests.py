"""Pods as the kubelet is given them, and its manifest directory."""

import uuid
from collections.abc import Mapping, Sequence

from nodesmith.agent.root import Root, parents
from nodesmith.api.kinds import Json
from nodesmith.api.podspec import pod_id
from nodesmith.api.reasons import Fault, Reason
from nodesmith.api.staticpods import FILES_ANNOTATION, HASH_ANNOTATION, Delivery
from nodesmith.config.linux.facts import HostFacts
from nodesmith.config.linux.plan import HEADER, PlannedFile
from nodesmith.config.linux.syntax import Syntax, same
from nodesmith.formats import yaml
from nodesmith.formats.digest import short_digest
from nodesmith.formats.mergepatch import merge_patch

_PREFIX = "nodesmith_"
# The kubelet adds this to a pod from a file, but not to one from its URL.
_STAY = {"operator": "Exists", "effect": "NoExecute"}


def stamped(manifest: Json, nodename: str, delivery: Delivery, files: str | None = None) -> Json:
    """Adds a hash and a UID to a pod. They ignore the revision, so other edits restart no pod."""
    digest = short_digest([manifest, files])
    namespace, name = pod_id(manifest)
    # Setting the UID tells us where the kubelet will put this very version's logs.
    uid = uuid.uuid5(uuid.NAMESPACE_URL, f"{delivery}/{nodename}/{namespace}/{name}/{digest}").hex
    annotations = {HASH_ANNOTATION: digest, FILES_ANNOTATION: files}
    tolerations = manifest["spec"].get("tolerations") or []
    pod: Json = merge_patch(
        manifest,
        {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"namespace": namespace, "uid": uid, "annotations": annotations},
            "spec": {"tolerations": tolerations if _STAY in tolerations else [*tolerations, _STAY]},
        },
    )
    return pod


def manifest_path(directory: str, pod: Json) -> str:
    return f"{directory}/{_PREFIX}{'_'.join(pod_id(pod))}.yaml"


def _is_ours(path: str) -> bool:
    return path.rpartition("/")[2].startswith(_PREFIX)


def command_line(pod: Json | None) -> list[str]:
    container = pod["spec"]["containers"][0] if pod else {}
    return [str(word) for part in ("command", "args") for word in container.get(part) or ()]


def flag_of(pod: Json | None, name: str) -> str | None:
    return HostFacts(command_lines={"pod": command_line(pod)}).flag("pod", name)


def etcd_files(api_server: Json | None) -> list[str | None]:
    """The CA, certificate and key with which it reaches etcd."""
    return [flag_of(api_server, f"--etcd-{name}") for name in ("cafile", "certfile", "keyfile")]


def manifest_text(pod: Json) -> str:
    return HEADER + yaml.dump(pod)


def write_manifests(root: Root, directory: str, pods: list[Json]) -> None:
    """Makes our files in the directory be exactly these pods."""
    wanted = {manifest_path(directory, pod): manifest_text(pod).encode() for pod in pods}
    for name in root.names(directory) or ():
        if _is_ours(name) and f"{directory}/{name}" not in wanted:
            root.remove(f"{directory}/{name}")
    for path, content in wanted.items():
        found = root.read(path)
        # The store sorts a pod's keys, which is no reason to write its file again.
        if isinstance(found, PlannedFile) and same(Syntax.YAML, found.content, content):
            content = found.content
        if found != PlannedFile(content, 0o600):
            for parent in reversed(parents(path)):
                root.make_directory(parent)
            root.write(path, PlannedFile(content, 0o600))


def read_manifests(root: Root, directory: str | None) -> Mapping[str, Json]:
    """Pods by path. Like the kubelet, it reads every name without a leading dot."""
    found = {}
    for name in (root.names(directory) if directory else None) or ():
        if name.startswith("."):
            continue
        path = f"{directory}/{name}"
        try:
            pod = yaml.load_all(root.content(path) or b"", path)[0]
            if pod["kind"] == "Pod" and pod_id(pod) and pod["spec"]["containers"][0]["name"]:
                found[path] = pod
        except PermissionError:
            raise
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            continue  # the kubelet passes over it too
    return found


def namesakes(root: Root, directory: str | None, pods: Sequence[Json]) -> dict[str, Json]:
    """Other tools' pods that have the name of one of these, by path."""
    return {
        path: other
        for path, other in read_manifests(root, directory).items()
        if not _is_ours(path) and pod_id(other) in map(pod_id, pods)
    }


def name_clash(root: Root, directory: str | None, pods: Sequence[Json]) -> Fault | None:
    """Finds another tool's pod with the name of one of ours. The kubelet would run either."""
    for path in namesakes(root, directory, pods):
        seen = f"{path} holds a pod of the same name"
        return Fault(Reason.POD_CONFLICT, seen, "move it out of that directory")
    return None
