"""Static pods: what a layer says about them, and the resources on a node."""

from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from nodesmith.api.base import Model, Observed, Resource, Status
from nodesmith.api.controlplane import COMPONENT_NAMES, SYSTEM_NAMESPACE, ControlPlane
from nodesmith.api.fields import Name
from nodesmith.api.kinds import GROUP, NODENAME, STATIC_POD, STATIC_POD_STATUS, Json
from nodesmith.api.podspec import PodManifest, pod_id
from nodesmith.api.reasons import Fault, Reason
from nodesmith.formats.digest import canonical_json

HASH_ANNOTATION = f"{GROUP}/hash"
FILES_ANNOTATION = f"{GROUP}/files-hash"
MAX_PODS_SIZE = 1 << 20  # the kubelet reads at most 10 MiB from its URL

Delivery = Literal["URL", "Directory"]
NodenameSource = Literal["Short", "FQDN", "Override", "Kubelet"]
Readiness = Literal["True", "False", "Unknown"]


class NodenameSettings(Model):
    source: Literal["Short", "FQDN"] | None = Field(
        default=None, description="Which form of the host's name to use. Default: Short."
    )
    override: str | None = Field(
        default=None, max_length=253, description="A fixed name, for a pool of one host."
    )


class StaticPodSettings(Model):
    """Fields of a layer and of a revision alike. Pods merge by namespace and name."""

    static_pods: list[PodManifest] = Field(
        default_factory=list, description="Pods that the kubelet runs itself."
    )
    static_pod_delivery: Delivery | None = Field(
        default=None,
        description="Host pools only: how pods reach the kubelet. Default: URL, or Directory "
        "where the agent is itself a pod.",
    )
    nodename: NodenameSettings | None = Field(
        default=None,
        description="Host pools only: the kubelet's name. Default: the name that it already uses.",
    )
    control_plane: ControlPlane | None = Field(
        default=None, description="Host pools only: run the Kubernetes control plane."
    )

    @property
    def uses_static_pods(self) -> bool:
        return bool(self.static_pods or self.control_plane or self.static_pod_delivery)

    @field_validator("static_pods")
    @classmethod
    def _distinct_and_small(cls, pods: list[Json]) -> list[Json]:
        first: dict[tuple[str, str], int] = {}
        for place, pod in enumerate(pods):
            if (earlier := first.setdefault(pod_id(pod), place)) != place:
                raise ValueError(
                    f"items {earlier} and {place} have the same metadata.name, "
                    f"{'/'.join(pod_id(pod))}; rename or remove one"
                )
        if len(canonical_json(pods)) > MAX_PODS_SIZE:
            raise ValueError(f"is over the limit of {MAX_PODS_SIZE >> 20} MiB; use smaller pods")
        return pods

    @model_validator(mode="after")
    def _no_second_control_plane(self) -> Self:
        for namespace, name in map(pod_id, self.static_pods if self.control_plane else []):
            external = name == "etcd" and self.control_plane and self.control_plane.etcd.endpoints
            if namespace == SYSTEM_NAMESPACE and name in COMPONENT_NAMES and not external:
                raise ValueError(f"staticPods has {name}, which controlPlane renders; remove it")
        return self


class NodenameSpec(Model):
    nodename: Name | None = Field(default=None, description="The name that the kubelet goes by.")
    source: NodenameSource | None = Field(
        default=None,
        description="Where it came from. Kubelet: no layer sets one, so it is the kubelet's own.",
    )
    revision: str = Field(description="The RenderedConfig that it comes from.")
    problem: str | None = Field(default=None, description="Why that revision gives no name.")
    seen: str | None = Field(default=None, description="The problem, without its fix.")
    fix: str | None = Field(default=None, description="What to do about the problem.")

    def require_name(self) -> str:
        """The name, unless the revision gives none. Release 0.1.0 stored only `problem`."""
        if self.problem or self.nodename is None:
            seen = self.seen or self.problem or "there is no name"
            raise Fault(Reason.INVALID_CONFIG, seen, self.fix or "")
        return self.nodename


class Nodename(Resource):
    """The name that this host's kubelet goes by."""

    KIND = NODENAME
    COLUMNS = {"Nodename": ".spec.nodename", "Source": ".spec.source"}

    spec: NodenameSpec
    status: Status = Field(default_factory=Status)  # Ready: the kubelet answers to this name


class StaticPodSpec(Model):
    manifest: Json = Field(description="The wanted pod.")
    nodename: Name = Field(description="The node that it was rendered for.")
    delivery: Delivery = Field(description="How it reaches the kubelet.")
    revision: str = Field(description="The RenderedConfig that it comes from.")
    batch: str = Field(description="A hash of all the wanted pods. A new one ends a rollback.")
    batch_size: int = Field(description="How many pods are wanted, so that none is served alone.")
    deadline: float = Field(
        description="The seconds that a changed pod has to turn Ready before it is rolled back."
    )
    component: bool = Field(default=False, description="It is part of the control plane.")


class Rejection(Observed):
    batch: str = Field(description="The wanted pods at the time.")
    message: str = Field(description="What was seen.")


class StaticPodState(Status):
    served: Json | None = Field(default=None, description="The pod that the kubelet is given.")
    hash: str | None = Field(default=None, description="The hash of the served pod.")
    since: float | None = Field(default=None, description="When it was first served.")
    started: float | None = Field(default=None, description="When it was first seen to start.")
    last_good: Json | None = Field(default=None, description="The manifest to go back to.")
    proven: bool = Field(
        default=False, description="The served pod turned Ready and stayed healthy."
    )
    rejection: Rejection | None = Field(default=None, description="Why it was rolled back.")
    unreported: bool | None = Field(default=None, description="It lacks only the kubelet's report.")


class StaticPod(Resource):
    """One pod that this host should run, and which version of it the kubelet is given."""

    KIND = STATIC_POD
    COLUMNS = {"Hash": ".status.hash"}

    spec: StaticPodSpec
    status: StaticPodState = Field(default_factory=StaticPodState)


class StaticPodReport(Observed):
    """What the kubelet says of one static pod."""

    name: str = Field(description="NAMESPACE/NAME, with the node's name at the end.")
    phase: str = Field(default="Unknown", description="Unknown while the kubelet cannot be asked.")
    ready: Readiness = Field(default="Unknown", description="The pod's Ready condition.")
    source: str | None = Field(default=None, description="`http` or `file`.")
    hash: str | None = Field(default=None, description="Which version of the pod this is.")
    restarts: int = Field(default=0, description="How often its containers were restarted.")
    message: str | None = Field(default=None, description="Why it is not Ready.")
    failing: bool = Field(default=False, description="It crashes, or cannot be started.")


class StaticPodStatus(Resource):
    """What the kubelet reports of one static pod, whoever wrote that pod."""

    KIND = STATIC_POD_STATUS
    COLUMNS = {
        "Phase": ".spec.phase",
        "Pod-Ready": ".spec.ready",
        "Restarts": ".spec.restarts",
        "Hash": ".spec.hash",
    }

    spec: StaticPodReport
