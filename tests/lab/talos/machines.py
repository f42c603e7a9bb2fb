"""Machines that share an etcd, and the record of what was done to them. None has a socket yet."""

import asyncio
import ipaddress
from dataclasses import dataclass

from grpclib import GRPCError

from tests.lab.talos.apid import LabCall
from tests.lab.talos.machine import LabMachine

DEFAULT_SCHEMATIC = "376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba"


@dataclass(frozen=True)
class LabReboot:
    """Without Kubernetes, `cordoned` is None."""

    machine: str
    method: str
    cordoned: bool | None
    pods: list[str]
    was_leader: bool


class LabMachines:
    """A subclass adds `port`, `kubeconfig`, `run`, `_loop`, `_generate` and `_listen`."""

    def __init__(self, kubernetes_version):
        self.kubernetes_version = kubernetes_version.removeprefix("v")
        self.machines: dict[str, LabMachine] = {}

        self.clock_scale = 1.0  # A try timer lasts its timeout times this.
        self.stopping_seconds, self.down_seconds, self.booting_seconds = 0.1, 0.2, 0.2
        self.missing_images: set[str] = set()  # Any part of an image's name matches.
        self.hanging_images: set[str] = set()  # Their registry never answers.
        self.refused_images: set[str] = set()  # Their registry refuses connections.
        self.validates = True  # The real talosctl takes 60 ms over each new config.
        self.before = self.after = None  # Each is given every LabCall, and may be async.

        self.calls: list[LabCall] = []
        self.reboots: list[LabReboot] = []
        self.most_control_planes_down = self.most_machines_down = 0
        self._leader = self._kubelets = None
        self._tasks, self._failures = set(), []

    def __getitem__(self, name) -> LabMachine:
        return self.machines[name]

    def add(
        self,
        name,
        role="worker",
        version="v1.13.6",
        schematic=DEFAULT_SCHEMATIC,
        *,
        patch=None,
        config=None,
        wait=True,
        **knobs,
    ) -> LabMachine:
        """Its config is generated, with the text `patch` applied, unless `config` is given.

        Its Node is there on return. With many machines, `wait=False` and one `sync` are faster.
        """
        assert role in ("controlplane", "worker") and name not in self.machines
        host = str(ipaddress.ip_address("127.0.0.2") + len(self.machines))
        repository = "ghcr.io/siderolabs/installer"
        if schematic:
            repository = f"factory.talos.dev/{knobs.get('platform', 'metal')}-installer/{schematic}"
        text = config or self._generate(role, version, f"{repository}:{version}", patch)
        machine = LabMachine(self, name, host, role, version, schematic, text)
        self.run(self._start, machine, knobs)
        if wait:
            self.sync()
        return machine

    def sync(self):
        """Brings the Nodes and pods up to date now. The kubelets do so by themselves soon."""
        if self._kubelets:
            self._kubelets.step()

    @property
    def changes(self) -> list[LabCall]:
        """The calls that ask for a change, refused ones too. Dry runs are not among them."""
        return [call for call in self.calls if call.changes]

    def steps(self, name) -> list[str]:
        return [call.step for call in self.changes if call.machine == name]

    @property
    def undrained_reboots(self) -> list[LabReboot]:
        assert self._kubelets, "only a cluster with Kubernetes has Nodes to drain"
        return [reboot for reboot in self.reboots if reboot.pods or not reboot.cordoned]

    @property
    def members(self) -> list[LabMachine]:
        return [machine for machine in self.machines.values() if machine.control_plane]

    def voters(self) -> list[LabMachine]:
        return [one for one in self.members if one.etcd_healthy and not one.etcd_learner]

    @property
    def leader(self) -> LabMachine | None:
        voters = self.voters()
        if len(voters) * 2 <= sum(not member.etcd_learner for member in self.members):
            return None
        if self._leader not in voters:
            self._leader = voters[0]
        return self._leader

    @leader.setter
    def leader(self, machine):
        self._leader = machine

    def has_image(self, image) -> bool:
        lacking = self.missing_images | self.hanging_images | self.refused_images
        return not any(part in image for part in lacking)

    # The rest runs on the machines' loop.

    def spawn(self, work):
        task = self._loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._finished)
        return task

    def _finished(self, task):
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self.failed(error)

    def failed(self, error):
        """A fault in the stand-in, or a failed assertion in a hook, fails the test at its end."""
        if not isinstance(error, GRPCError):
            self._failures.append(error)

    def observe(self):
        down = [machine for machine in self.machines.values() if not machine.up]
        planes = sum(machine.control_plane for machine in down)
        self.most_machines_down = max(self.most_machines_down, len(down))
        self.most_control_planes_down = max(self.most_control_planes_down, planes)

    async def reboot(self, machine, method, stage):
        cordoned, pods = None, []
        if self._kubelets:
            cordoned, pods = await asyncio.to_thread(self._kubelets.undrained, machine)
        self.reboots.append(LabReboot(machine.name, method, cordoned, pods, self.leader is machine))
        drained = asyncio.Event()
        machine.reboot(stage, drained)
        try:
            if self._kubelets and method == "Upgrade":
                await asyncio.to_thread(self._kubelets.drain_for_upgrade, machine, cordoned, pods)
        finally:
            drained.set()

    def _start(self, machine, knobs):
        machine.listener = self._listen(machine)
        machine.boot()
        for knob, value in knobs.items():
            setattr(machine, knob, value)
        # Other threads read the dict, so it is replaced and never changed.
        self.machines = {**self.machines, machine.name: machine}
