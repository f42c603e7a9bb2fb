"""Host: one Linux or Talos machine, or a directory that stands for a Linux one."""

from typing import Annotated, Literal

from pydantic import Field

from nodesmith.api.base import Observed, OneOf, Resource, Status
from nodesmith.api.fields import Evidence, Name, matching
from nodesmith.api.kinds import HOST
from nodesmith.api.staticpods import StaticPodReport
from nodesmith.api.taloshosts import Address, Decision, TalosHostStatus

_Directory = Annotated[str, matching(r"[^\x00-\x1f]+", "the path of a directory", 1024)]


class HostSpec(OneOf):
    ONE_OF = ("root", "address")
    MAY_SET_NONE = True

    root: _Directory | None = Field(
        default=None, description="On one machine: a directory, or `/` for the machine itself."
    )
    address: Address | None = Field(
        default=None,
        description="A Talos machine's HOST[:PORT]. On a cluster, the default is its Node's.",
    )
    decision: Decision | None = Field(
        default=None, description="The answer to status.talos.question. `resolve` writes it."
    )
    desired_revision: Name | None = Field(
        default=None, description="The RenderedConfig to apply. The rollout writes it."
    )
    on_drift: Literal["Repair", "Report"] = Field(
        default="Repair", description="The pool's drift policy. The rollout writes it."
    )
    runtime_config: Literal["Manage", "Report"] = Field(
        default="Manage",
        description="Whether containerd's config_path may be set. The rollout writes it.",
    )


class PartEvidence(Observed):
    """How far one part of the revision has got."""

    path: str = Field(description="The part, such as files, sysctls, units, proxy or registry.")
    level: Evidence = Field(description="Read back; read by its consumer; or shown by a handshake.")
    target: str | None = Field(default=None, description="The endpoint, as HOST[:PORT].")
    consumer: str | None = Field(default=None, description="containerd, crio or docker.")


TrustScope = Literal["system", "anchor", "registry"]
_PACKED = "In base64, 4 bytes of each certificate's SHA-256 and 4 of its public key's."


class TrustedFile(Observed):
    path: str = Field(description="The file. A directory, ending in `/`, stands for many.")
    scope: TrustScope = Field(
        description="Read as system roots; taken in by the family's tool; or read for a registry."
    )
    certificates: str = Field(description=_PACKED)


class RunningTrust(Observed):
    program: str = Field(description="A running container runtime.")
    process: str = Field(description="Changes when it restarts.")
    certificates: str = Field(
        default="", description=f"The system roots that have left the disk since. {_PACKED}"
    )


class HostTrust(Observed):
    """All that a host trusts, in about 2 KiB. `trace --certificate` reads it."""

    files: list[TrustedFile] = Field(
        default_factory=list, description="The files that hold trusted CAs."
    )
    running: list[RunningTrust] = Field(
        default_factory=list, description="What runtimes may still hold."
    )
    unread: list[str] = Field(
        default_factory=list, description="What could not be searched, and why."
    )


class HostStatus(Status):
    revision: str | None = Field(default=None, description="What the host has, by evidence.")
    evidence: list[PartEvidence] = Field(
        default_factory=list, description="What was seen, part by part."
    )
    drifted: list[str] = Field(
        default_factory=list, description="What differs from the revision now."
    )
    repaired: list[str] = Field(
        default_factory=list, description="What the last repair of drift put back."
    )
    warnings: list[str] = Field(
        default_factory=list, description="Corrections that wait for a change."
    )
    trusted: HostTrust | None = Field(default=None, description="The CAs that the host trusts.")
    config_path_by: Literal["Host", "Agent", "Nobody"] | None = Field(
        default=None,
        description="Who can make containerd read registry CAs and mirrors: the host's own config "
        "does, the agent must set config_path, or that config rules it out. `plan` reads it.",
    )
    side_effects: dict[str, list[str]] = Field(
        default_factory=dict,
        description="What a change to each of these fields, or a repair of `drifted`, would run "
        "on this host. `plan` reads it.",
    )
    static_pods: list[StaticPodReport] = Field(
        default_factory=list, description="What the kubelet says of the host's static pods."
    )
    talos: TalosHostStatus | None = Field(default=None, description="What a Talos machine runs.")


class Host(Resource):
    """One Linux or Talos machine, or a directory that stands for a Linux one."""

    KIND = HOST
    COLUMNS = {"Revision": ".status.revision"}

    spec: HostSpec = Field(default_factory=HostSpec)
    status: HostStatus = Field(default_factory=HostStatus)
