"""One machine: its configs, what is in effect, and its boots."""

import asyncio
import itertools
import re
import secrets
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from tests.lab.talos import config, files, pods
from tests.lab.talos.settings import settings

_INSTALLER = re.compile(r"(?:.*-installer(?:-secureboot)?/([0-9a-f]{64})|.*):(v\d+\.\d+\.\d+[^@]*)")
_LINES = itertools.count()


@dataclass(slots=True, eq=False, repr=False)
class LabMachine:
    """It has slots so that a misspelt knob is an error. Methods that tests call are thread-safe."""

    cluster: Any
    name: str
    host: str
    role: str
    version: str
    schematic: str | None
    saved: str
    platform: str = "metal"
    secure_boot: bool = False
    installs: int = 1  # Each gives it a new node id.

    cut_off_when: Callable[[str], bool] | None = None  # Asked whenever a config becomes active.
    keeps_connections: bool = True  # Whether those from before it was cut off live on.
    silent: bool = False
    maintenance: bool = False
    never_returns: bool = False
    reverts_upgrade: bool = False
    install_exit_code: int | None = 0  # With None, the stream ends without one.
    stuck: set[str] = field(default_factory=set)  # Keys of `settings` that keep their old values.
    failing: set[str] = field(default_factory=set)  # Services and static pods, by name.
    time_synced: bool = True
    lists_pods: bool = True  # For up to 15 s after its kubelet starts, Talos lists none.
    etcd_errors: list[str] = field(default_factory=list)
    etcd_lag: int = 0
    etcd_learner: bool = False

    active: str = ""
    saved_since_boot: bool = False
    activations: int = 0
    stage: str = "running"
    powered: bool = True
    cut_off: bool = False
    boot_id: str = ""
    boots: int = 0
    at_boot: dict = field(default_factory=dict)
    modules: dict = field(default_factory=dict)
    images: set = field(default_factory=set)
    installed: tuple | None = None  # The version and schematic of the next boot.
    previous: tuple | None = None
    node: dict | None = None
    member_id: int = field(default_factory=lambda: secrets.randbits(63) | 1 << 63)
    log: list[str] = field(default_factory=list)  # machined's, since the boot
    applying: bool = False
    listener: Any = None
    _effects: dict = field(default_factory=dict)
    _trial: asyncio.TimerHandle | None = None
    _before_trial: str = ""

    def __repr__(self):
        return f"<{self.role} {self.name} {self.version} {self.stage}>"

    @property
    def address(self) -> str:
        return f"{self.host}:{self.cluster.port}"

    @property
    def release(self) -> tuple:
        return config.release(self.version)

    @property
    def control_plane(self) -> bool:
        return self.role == "controlplane"

    @property
    def reachable(self) -> bool:
        return self.powered and not self.cut_off

    @property
    def up(self) -> bool:
        return self.reachable and self.stage == "running"

    @property
    def on_trial(self) -> bool:
        return self._trial is not None

    @property
    def wanted(self) -> dict:
        return settings(self.active)

    @property
    def effects(self) -> dict:
        self._effects = self.wanted | {key: self._effects[key] for key in set(self.stuck)}
        return self._effects

    @property
    def containerd_roots(self) -> str:
        """The CA bundle as containerd last read it, which is what pods' pulls trust."""
        return files.bundle(self.at_boot["roots"])

    @property
    def containerd_logins(self) -> dict:
        """From 1.14, Talos restarts containerd for them."""
        return (self.effects if self.release >= (1, 14) else self.at_boot)["registries"]["auths"]

    @property
    def kubelet_image(self) -> str:
        default = f"ghcr.io/siderolabs/kubelet:v{self.cluster.kubernetes_version}"
        return self.effects["kubelet"]["image"] or default

    @property
    def labels(self) -> dict:
        role = {"node-role.kubernetes.io/control-plane": ""} if self.control_plane else {}
        return {"kubernetes.io/hostname": self.name, **role, **self.effects["labels"]}

    @property
    def node_ready(self) -> bool:
        return self.up and self.services()["kubelet"]

    @property
    def etcd_healthy(self) -> bool:
        return self.up and "etcd" not in self.failing

    def services(self) -> dict[str, bool]:
        early = ["apid", "containerd", "machined", "udevd"]
        late = ["cri", "kubelet", *(["etcd", "trustd"] if self.control_plane else [])]
        failing = self.failing | (set(late) if self.stage == "booting" else set())
        failing |= set() if self.cluster.has_image(self.kubelet_image) else {"kubelet"}
        return {name: name not in failing for name in sorted(early + late)}

    def static_pods(self) -> list[dict]:
        return pods.static_pods(self)

    def unmet(self) -> dict[str, str]:
        services = [f"{name} not healthy" for name, ok in self.services().items() if not ok]
        waiting = [
            f"kube-system/{pod['metadata']['name']} not ready"
            for pod in pods.control_plane_pods(self)
            if pod["status"]["phase"] != "Running"
        ]
        synced = self.time_synced or self.effects["time_disabled"]
        conditions = {
            "time": "" if synced else "time is not in sync",
            "services": ", ".join(services),
            "staticPods": ", ".join(waiting),
            "nodeReady": "" if self.node_ready else f'node "{self.name}" is not ready',
        }
        return {name: reason for name, reason in conditions.items() if reason}

    def read(self, path) -> str | None:
        return files.files(self).get(path)

    def edit(self, change: str | Callable[[str], str], *, staged=False):
        """Somebody's own apply-config. `change` is the new text, or makes it from the active."""
        text = change(self.active) if callable(change) else change
        self.cluster.run(self.cancel_trial)
        self.cluster.run(self.save, text)
        if not staged:
            self.cluster.run(self.activate, text)

    def expire_trial(self):
        """Runs the try timer out now."""
        assert self._trial, f"{self.name} has no try timer running"
        self.cluster.run(self._trial_ended)

    def power_off(self):
        self.cluster.run(self._power_off)

    def power_on(self):
        self.never_returns = False
        self.cluster.run(self.cluster.spawn, self._come_back())

    def power_cycle(self):
        self.power_off()
        self.power_on()

    # The rest runs on the cluster's thread.

    def say(self, text):
        """Adds a line to machined's log. The number stands for its time."""
        self.log.append(f"[talos] {next(_LINES)} {text}")

    def save(self, text):
        self.saved, self.saved_since_boot = text, True

    def activate(self, text):
        self.active = text
        self.activations += 1
        self.modules = self.effects["modules"] | self.modules
        self.cut_off = bool(self.cut_off_when and self.cut_off_when(text))
        self._changed()

    def start_trial(self, text, seconds):
        self.cancel_trial()
        self._before_trial = self.active
        self._trial = asyncio.get_running_loop().call_later(
            seconds * self.cluster.clock_scale, self._trial_ended
        )
        self.activate(text)

    def cancel_trial(self):
        if self._trial:
            self._trial.cancel()
        self._trial = None

    def _trial_ended(self):
        self.cancel_trial()
        self.activate(self._before_trial)

    def install(self, image) -> int | None:
        """Returns the installer's exit code."""
        found = _INSTALLER.match(image)
        if not found or not -1 <= config.release(found[2])[1] - self.release[1] <= 2:
            return 1
        if self.install_exit_code == 0:
            self.installed = (found[2], found[1])
        return self.install_exit_code

    def reboot(self, stage, drained):
        if self.stage in ("running", "booting"):
            self.stage = stage
            self._changed()
            self.cluster.spawn(self._reboot(drained))

    async def _reboot(self, drained):
        await drained.wait()
        # The API answers for a while yet, under the old boot id.
        await asyncio.sleep(self.cluster.stopping_seconds)
        self._power_off()
        await asyncio.sleep(self.cluster.down_seconds)
        if not self.never_returns:
            await self._come_back()

    def _power_off(self):
        self.cancel_trial()
        self.powered, self.stage = False, "off"
        self._changed()

    async def _come_back(self):
        if self.powered:
            return
        new, self.installed = self.installed, None
        if new and not self.reverts_upgrade and not config.load_error(self.saved, new[0]):
            self.previous, (self.version, self.schematic) = (self.version, self.schematic), new
        self.stage = "booting"
        self.boot()
        boot_id = self.boot_id
        await asyncio.sleep(self.cluster.booting_seconds)
        if (self.stage, self.boot_id) == ("booting", boot_id):
            self.stage = "running"
            self._changed()

    def boot(self):
        self.boot_id, self.boots, self.modules = str(uuid.uuid4()), self.boots + 1, {}
        self.powered, self.saved_since_boot = True, False
        self.log = []
        self.say("boot sequence: done")
        self.activate(self.saved)
        self.at_boot = self.effects

    def _changed(self):
        self.listener.follow()
        self.cluster.observe()
