"""Reads the static pods out of the kubelet's `/pods` reply."""

from functools import cache
from typing import Annotated, Required, cast

from pydantic import AliasPath, Field, TypeAdapter
from typing_extensions import TypedDict

from nodesmith.api.conditions import condition
from nodesmith.api.kinds import Json
from nodesmith.api.staticpods import HASH_ANNOTATION, StaticPodReport
from nodesmith.formats.digest import short_digest
from nodesmith.formats.redact import NONE_KNOWN, KnownSecrets
from nodesmith.formats.terminal import one_line

_SOURCE = "kubernetes.io/config.source"
_STATIC_SOURCES = ("file", "http")
_STARTING = ("ContainerCreating", "PodInitializing")
_LONGEST_ERROR = 400

# Only the keys named here become Python objects; a full node's reply is megabytes of others.
_Annotations = TypedDict(
    "_Annotations", {"kubernetes.io/config.source": str, "nodesmith.dev/hash": str}, total=False
)


class _ListedMetadata(TypedDict, total=False):
    name: Required[str]
    namespace: Required[str]
    annotations: _Annotations


class _ListedContainer(TypedDict, total=False):
    image: str
    command: list[str]
    args: list[str]


class _Condition(TypedDict, total=False):
    type: str
    status: str


class _StateDetail(TypedDict, total=False):
    reason: str
    message: str
    exitCode: int


class _ContainerStatus(TypedDict, total=False):
    name: str
    ready: bool
    restartCount: int
    state: dict[str, _StateDetail | None]
    lastState: dict[str, _StateDetail | None]


class _Status(TypedDict, total=False):
    phase: str
    message: str
    conditions: list[_Condition]
    initContainerStatuses: list[_ContainerStatus]
    containerStatuses: list[_ContainerStatus]


class _ListedPod(TypedDict):
    metadata: _ListedMetadata
    containers: Annotated[
        list[_ListedContainer], Field(validation_alias=AliasPath("spec", "containers"))
    ]
    status: _Status


class _PodList(TypedDict):
    items: list[_ListedPod] | None


@cache
def _decoder() -> TypeAdapter[_PodList]:
    return TypeAdapter(_PodList)


def static_pods(reply: bytes, known: KnownSecrets = NONE_KNOWN) -> list[StaticPodReport]:
    """Picks static pods by their source, as other pods may lack owners too. Raises ValueError."""
    pods = cast(list[Json], _decoder().validate_json(reply)["items"] or [])
    return [
        _report(pod, known)
        for pod in pods
        if pod["metadata"].get("annotations", {}).get(_SOURCE) in _STATIC_SOURCES
    ]


def version_of(metadata: Json, containers: list[Json]) -> str:
    """Our own hash; for another tool's pod, one of the parts that the kubelet never defaults."""
    ours: str | None = (metadata.get("annotations") or {}).get(HASH_ANNOTATION)
    return ours or short_digest(
        [[spec.get(field) or None for field in ("image", "command", "args")] for spec in containers]
    )


def error_line(output: str, known: KnownSecrets) -> str:
    """The line of a program's output that most likely says why it ended."""
    lines = [line for line in known.redact(output).splitlines() if line.strip()]
    errors = [line for line in lines if line.lower().startswith(("error", "panic", "flag prov"))]
    return one_line((errors or lines or [""])[-1])[-_LONGEST_ERROR:]


def _report(pod: Json, known: KnownSecrets) -> StaticPodReport:
    metadata, status = pod["metadata"], pod["status"]
    containers = [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]
    phase = status.get("phase", "Pending")
    ready = phase == "Running" and condition(pod, "Ready").get("status") == "True"
    unready = [] if ready or phase == "Succeeded" else [c for c in containers if not c.get("ready")]
    causes = [known.redact(status.get("message", "")), *(_explain(c, known) for c in unready)]
    return StaticPodReport(
        name=f"{metadata['namespace']}/{metadata['name']}",
        phase=phase,
        ready="True" if ready else "False",
        source=metadata["annotations"][_SOURCE],
        hash=version_of(metadata, pod["containers"]),
        restarts=sum(container.get("restartCount", 0) for container in containers),
        message=one_line("; ".join(filter(None, causes))) or None,
        failing=phase == "Failed" or any(map(_is_failing, unready)),
    )


def _is_failing(container: Json) -> bool:
    waiting = container.get("state", {}).get("waiting") or {}
    return waiting.get("reason", _STARTING[0]) not in _STARTING


def _explain(container: Json, known: KnownSecrets) -> str:
    state = container.get("state", {})
    if waiting := state.get("waiting"):
        # The back-off's own message only repeats the pod's name and a delay.
        detail = "" if waiting.get("reason") == "CrashLoopBackOff" else waiting.get("message")
        said = ": ".join(filter(None, [waiting.get("reason"), detail]))
        now = f"is waiting ({known.redact(said)})"
    else:
        now = "has ended" if "terminated" in state else "is running, but not ready"
    ended = state.get("terminated") or container.get("lastState", {}).get("terminated")
    if ended:
        said = error_line(ended.get("message", ""), known) or ended.get("reason", "no reason given")
        now += f", and last exited with code {ended.get('exitCode')}: {said}"
    return f"container {container.get('name')} {now}"
