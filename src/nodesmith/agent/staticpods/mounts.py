"""The host's files that control-plane pods read: their hash, and copies to go back to."""

import copy
import hashlib
import hmac
from collections.abc import Iterable, Iterator
from itertools import islice

from nodesmith.agent.root import Root
from nodesmith.agent.staticpods.manifests import etcd_files, flag_of
from nodesmith.api.hints import hint
from nodesmith.api.kinds import Json
from nodesmith.api.reasons import Fault, Reason
from nodesmith.config.controlplane.flags import LOCAL_ETCD
from nodesmith.config.linux.plan import PlannedFile
from nodesmith.formats.digest import short_digest

COPIES = "/var/lib/nodesmith/pod-files"
MAX_FILES = 256


def files_hash(pod: Json, root: Root) -> str:
    """Hashes a pod's read-only files. A private key is among them, so no guess can be tested."""
    digests = []
    try:
        for source in _read_only(pod):
            if root.stat(source["path"]) is None:
                raise _missing(pod, source)
            paths = list(islice(_files_under(source["path"], root), MAX_FILES + 1))
            if len(paths) > MAX_FILES:
                raise Fault(
                    Reason.INVALID_CONFIG,
                    f"{source['path']} holds over {MAX_FILES} entries, too many to watch",
                    "name the files that are needed in extraVolumes",
                )
            digests += [
                hashlib.sha256(root.content(path) or b"").hexdigest() for path in paths if path
            ]
    except OSError as error:
        raise Fault(
            Reason.INPUT_MISSING,
            f"{error.filename}, which {pod['metadata']['name']} mounts, cannot be read "
            f"({error.strerror})",
            "mount only plain files read-only, and a socket as writable",
        ) from None
    return short_digest(digests)


def with_copied_files(pod: Json, root: Root, salt: str) -> Json:
    """Mounts a copy of each extra file, so that the last good pod still has the old content.

    Certificates and keys are not copied: going back to those that were renewed helps nobody.
    """
    pod = copy.deepcopy(pod)
    for source in _read_only(pod):
        if "type" in source or root.names(source["path"]) is not None:
            continue
        try:
            content = root.content(source["path"])
        except OSError:
            continue  # `files_hash` reports it
        if content is not None:
            name = hmac.new(salt.encode(), content, "sha256").hexdigest()[:32]
            source.update(path=f"{COPIES}/{name}")
            if root.content(source["path"]) != content:
                root.make_directory(COPIES, 0o700)
                root.write(source["path"], PlannedFile(content, 0o600))
    return pod


def remove_copies(root: Root, *, used_by: Iterable[Json]) -> None:
    used = {source["path"] for pod in used_by for source in _read_only(pod)}
    for name in root.names(COPIES) or ():
        if f"{COPIES}/{name}" not in used:
            root.remove(f"{COPIES}/{name}")


def _read_only(pod: Json) -> list[Json]:
    mounts = pod["spec"]["containers"][0]["volumeMounts"]
    names = {mount["name"] for mount in mounts if mount.get("readOnly")}
    return [volume["hostPath"] for volume in pod["spec"]["volumes"] if volume["name"] in names]


def _files_under(path: str, root: Root) -> Iterator[str | None]:
    """Yields each file, and None for each directory, so that a loop of links meets the limit."""
    names = root.names(path)
    yield path if names is None else None
    for name in names or ():
        yield from _files_under(f"{path}/{name}", root)


def _missing(pod: Json, source: Json) -> Fault:
    directory = source["path"].rpartition("/")[0]
    if "type" not in source:
        fix = "add it to `files`, or remove it from extraVolumes"
    elif source["path"] == flag_of(pod, "--cluster-signing-key-file"):
        # A CA's key cannot be made again for its certificate.
        fix = (
            "copy it from the first host, or for an external CA set "
            "`cluster-signing-key-file: []` in controllerManager.extraArgs"
        )
    elif source["path"] in etcd_files(pod) and flag_of(pod, "--etcd-servers") != LOCAL_ETCD:
        fix = "get it from whoever runs the external etcd, which would not trust a new CA"
    elif source["path"].endswith(".conf"):
        phase = "kubeconfig", "all", "--kubeconfig-dir", directory
        fix = hint("make it with {}", "kubeadm", "init", "phase", *phase)
    else:
        advice = "make it with {}, or copy it from the first host"
        phase = "certs", "all", "--cert-dir", directory.removesuffix("/etcd")
        fix = hint(advice, "kubeadm", "init", "phase", *phase)
    name = pod["metadata"]["name"]
    return Fault(Reason.INPUT_MISSING, f"{name} needs {source['path']}, which is missing", fix)
