"""What is kept about one machine: its base, the config that it was given, and any work under way.

It is all in one Secret, so each write is atomic. Whatever is about to be done to a machine is
written first, and so a process that is killed leaves its successor enough to go on.
"""

import base64
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, Self

from pydantic import Field, ValidationError

from nodesmith.api.base import Observed
from nodesmith.api.core import Secret
from nodesmith.api.kinds import GROUP, SECRET, Json, Key, envelope
from nodesmith.api.talos import minor_of
from nodesmith.api.taloshosts import TalosconfigSource
from nodesmith.config.errors import ConfigError
from nodesmith.config.talos.documents import Config, parse_config
from nodesmith.formats.digest import canonical_json

# On the record of the one control plane of a cluster that may be changing.
TURN_LABEL = f"{GROUP}/changing-control-plane"


class TalosOs(Observed):
    version: str
    schematic: str | None = None
    extensions: list[str] = Field(default_factory=list)

    @property
    def minor(self) -> int:
        return minor_of(self.version)

    def __str__(self) -> str:
        return self.version + (f" (schematic {self.schematic[:12]})" if self.schematic else "")


class MachineIdentity(Observed):
    id: str  # Talos makes it at the first boot, and keeps it until a wipe
    node_name: str | None = None

    def matches(self, other: "MachineIdentity") -> bool:
        """A renamed machine keeps its id, and one that was installed again keeps its name."""
        return self.id == other.id or bool(self.node_name and self.node_name == other.node_name)


class BaseEdit(Observed):
    """An upgrade's images. They go into the base, so that no later revision takes them back."""

    installer: str | None = None
    programs: dict[str, str] = Field(default_factory=dict)  # the version of each, by name


class SentConfig(Observed):
    digest: str
    how: Literal["Live", "Trial", "Staged"]
    at: float
    boot_id: str
    edit: BaseEdit = Field(default_factory=BaseEdit)
    changes: list[str] | None = None  # to know it under an edit by hand
    restarts: bool = False
    old_containers: dict[str, str] = Field(default_factory=dict)  # of the pods that it replaces
    old_pods: dict[str, str] = Field(default_factory=dict)  # the same for the users' static pods
    cut_off: bool = False  # the machine failed to answer during the trial


class MachineReboot(Observed):
    """Lasts from just before the request until the machine is back in service."""

    boot_id: str  # of the boot that is to end
    at: float
    phase: Literal["Starting", "Installed", "Asked"] = "Starting"
    unsure: bool = False  # the install may never have happened
    log_mark: str | None = None  # the end of machined's log before the install
    installer: str | None = None
    into: TalosOs | None = None  # what an upgrade should leave running


class MachineFailure(Observed):
    """Something that disrupted the machine and failed, and so is not tried again unasked."""

    revision: str
    at: float
    reason: str
    seen: str
    fix: str


class MachineProgress(Observed):
    adopted_on: int  # a minor version of Talos
    os: TalosOs
    identity: MachineIdentity | None = None
    talosconfig: TalosconfigSource | None = None  # its pool's, to finish a change without the pool
    sent: SentConfig | None = None
    reboot: MachineReboot | None = None
    failure: MachineFailure | None = None
    installer: str | None = None  # of an upgrade that succeeded, until the base names it
    lost_installs: int = 0  # in a row
    drained: str | None = None  # the Node that may be cordoned
    turn: str | None = None  # the cluster whose control planes wait for this one
    # What the last change has yet to show.
    restarted_at: float = 0.0
    old_containers: dict[str, str] = Field(default_factory=dict)  # by control-plane pod
    old_pods: dict[str, str] = Field(default_factory=dict)  # by the name of a user's static pod
    upgraded: list[str] = Field(default_factory=list)  # Kubernetes's programs

    @property
    def is_changing(self) -> bool:
        return bool(self.sent or self.reboot or self.drained or self.turn)


@dataclass(frozen=True, repr=False)
class MachineRecord:
    base: str
    applied: str
    progress: MachineProgress
    version: str | None = None  # of the Secret, once it is stored

    @classmethod
    def of(cls, obj: Json) -> Self:
        secret = Secret.parse(obj)
        try:
            base, applied, progress = (secret.value(key) for key in ("base", "applied", "progress"))
            parsed = MachineProgress.model_validate_json(progress)
            return cls(base.decode(), applied.decode(), parsed, secret.metadata.resource_version)
        except (ValidationError, UnicodeDecodeError):
            fix = "restore it, or delete it to adopt the machine again as it is now"
            raise ConfigError(f"{secret.key} cannot be read", fix) from None

    def secret(self, key: Key, owner: Json) -> Json:
        values = {
            "base": self.base,
            "applied": self.applied,
            "progress": canonical_json(self.progress.to_json()),
        }
        turn = self.progress.turn
        obj = envelope(SECRET, key.namespace, key.name, {TURN_LABEL: turn} if turn else {})
        obj["metadata"]["ownerReferences"] = [owner]
        if self.version:
            obj["metadata"]["resourceVersion"] = self.version
        data = {name: base64.b64encode(text.encode()).decode() for name, text in values.items()}
        return obj | {"data": data}


def record_key(namespace: str, host: str) -> Key:
    return Key(SECRET, namespace, f"talos-machine.{host}")


def is_for(record: Json, owner: Json) -> bool:
    """One that a deleted Host of this name left behind may be of another machine."""
    owners = record["metadata"].get("ownerReferences")
    return not owners or bool(owners[0]["uid"] == owner["uid"])


@lru_cache(maxsize=1024)
def machine_config(text: str) -> Config:
    """Parses a config. An idle machine gives the same text at every check."""
    return parse_config(text, "the machine's config")
