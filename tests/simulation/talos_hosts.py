"""Talos machines that exist already, changed and upgraded in place while they and we fail."""

from contextlib import asynccontextmanager

import yaml

from nodesmith.api.conditions import cause_of, health
from nodesmith.api.kinds import Key
from nodesmith.config.layerstatus import LayerController
from nodesmith.pools.controller import NodePoolController
from nodesmith.pools.inplace.assignment import AssignmentController
from nodesmith.pools.taloshosts.controller import TalosHostController
from nodesmith.pools.taloshosts.waits import Waits
from tests.harness import resource
from tests.lab.talos.config import documents
from tests.pools.clusterapi.samples import secret
from tests.simulation.server import at_once
from tests.simulation.talos_checks import BY_HAND, MachineChecks, lack
from tests.simulation.talos_machines import SimulatedMachines
from tests.simulation.world import CONVERGES, NAMESPACE, World, step

# The order of these is the product's own. They are shorter, so that fewer visits find nothing new.
WAITS = Waits(
    when_changing=2, trial=25, effect=2, pod_replacement=9, lost_request=8, lost_install=20
)
_TALOS = {"v1.12.6": ("v1.12.9", "v1.13.6"), "v1.13.6": ("v1.13.9", "v1.14.0")}
_KUBERNETES = ("v1.33.4", "v1.33.9", "v1.34.3")
_CUTS_OFF = "cuts-off.example"


class TalosHosts(World):
    pauses = (0, 0.5, 2, 4, 7, 12)
    layouts = ("cp-1 w-1", "cp-1 w-1", "cp-1 w-1 w-2", "cp-1 cp-2 cp-3", "cp-1 cp-2 cp-3")
    versions, budgets = tuple(_TALOS), (1, 1, 2, 3)
    prune = None

    @asynccontextmanager
    async def running(self):
        self.talos = SimulatedMachines(self, _KUBERNETES[0])
        with self.talos.connected():
            async with super().running():
                try:
                    yield
                finally:
                    self.tasks += self.talos.tasks

    def begin(self):
        draw, talos = self.chance.choice, self.talos
        self._first, self.budget = draw(self.versions), draw(self.budgets)
        self._asked = {"version": [self._first], "kubernetesVersion": [_KUBERNETES[0]]}
        self.checks = MachineChecks(self)
        talos.stopping_seconds, talos.down_seconds, talos.booting_seconds = 1, draw([1, 3]), 1.5
        for name in draw(self.layouts).split():
            role = "controlplane" if name.startswith("cp") else "worker"
            knobs = {"cut_off_when": lambda text: _CUTS_OFF in text}
            knobs["keeps_connections"] = draw([True, False])
            talos.add(name, role, self._first, wait=False, **knobs)
            self.label(name, "metal")
        talos.sync()
        self.note(f"{[*talos.machines.values()]}, with a budget of {self.budget}")
        self.apply(secret("prod", {"talosconfig": talos.talosconfig()}, NAMESPACE))
        self.edit(self.pool())
        self.start("the runner", lambda store: self.runtime(store, self.controllers()).run())

    def controllers(self):
        machines = TalosHostController(cluster=False, waits=WAITS, clock=self.loop.wall_time)
        return [LayerController(), NodePoolController(), AssignmentController(), machines]

    async def warm_up(self):
        """An edit by hand before the adoption would be a part of the base."""
        await self._until(CONVERGES, self._unadopted, 60)

    def _unadopted(self):
        lacking = [n for n in self.talos.machines if not self.get("Secret", f"talos-machine.{n}")]
        return lacking and f"{lacking} are not adopted"

    def observe(self):
        self.checks.observe()

    def heal(self):
        self.talos.protected.clear()
        self.talos.refused_images.clear()
        for name, machine in self.talos.machines.items():
            machine.reverts_upgrade = machine.never_returns = False
            if name in self.checks.lost and not machine.powered:
                machine.power_on()
            if not self.is_member(name):
                self.unseen.add(name)
                self.label(name, "metal")
            self.decide(name)
        if _CUTS_OFF in self.declared().get("certSANs", ()):
            self.delete("MachineConfig", "trial")
        newest = {field: max(asked) for field, asked in self._asked.items() if len(asked) > 1}
        if (self.get("NodePool", "metal") or {}).get("spec") != self.pool(**newest)["spec"]:
            self.edit(self.pool(**newest))

    @step(6.5)
    def edit_layer(self):
        draw = self.chance.choice
        settings = {
            "live": {"sysctls": {"vm.swappiness": draw("012")}},
            "trial": {"certSANs": [draw(["a.example", "b.example", _CUTS_OFF])]},
            "boot": {"files": [{"path": "/var/motd", "content": draw("ab")}]},
        }
        name = draw([*settings, "boot"])
        return self.layer(name, **settings[name]) + self._perhaps_restart()

    @step(0.7)
    def delete_layer(self):
        return self.delete("MachineConfig", self.chance.choice(["live", "trial", "boot"]))

    @step(2.5)
    def upgrade_talos(self):
        return (
            self.upgrade(version=self.chance.choice(_TALOS[self._first])) + self._perhaps_restart()
        )

    @step(1.5)
    def upgrade_kubernetes(self):
        (version,) = self.chance.choices(_KUBERNETES[1:], [1, 2])
        return self.upgrade(kubernetesVersion=version) + self._perhaps_restart()

    @step(1.5)
    def edit_by_hand(self):
        machine = self._any_machine()
        if not machine.up:
            return None
        first, *others = documents(machine.active)
        value = str(self.tally["edit_by_hand"])
        edited = {**first, "machine": {**first["machine"], "sysfs": {BY_HAND: value}}}
        self.unseen.add(machine.name)
        self.checks.edited(machine, value)
        machine.edit(yaml.safe_dump_all([edited, *others]))
        return f"edit {machine.name} by hand"

    @step(1.5)
    def resolve(self):
        return next(filter(None, map(self.decide, self.talos.machines)), None)

    @step(1.5)
    def spoil_next_boot(self):
        machine, knob = (
            self._any_machine(),
            self.chance.choice(["reverts_upgrade", "never_returns"]),
        )
        setattr(machine, knob, True)
        if machine.never_returns:
            self.checks.lost.add(machine.name)
        return f"{machine.name} {knob.replace('_', ' ')}"

    @step(1.5)
    def cut_power(self):
        machine = self._any_machine()
        if machine.stage not in ("running", "off"):
            return None
        self.unseen.add(machine.name)
        self.checks.lost.add(machine.name)
        machine.power_off() if machine.powered else machine.power_on()
        return f"switch {machine.name} {'off' if machine.stage == 'off' else 'on'}"

    @step(0.7)
    def protect_pod(self):
        self.talos.protected ^= {self._any_machine().name}
        return f"let budgets protect the pods on {sorted(self.talos.protected)}"

    @step(0.4)
    def toggle_registry(self):
        self.talos.refused_images ^= {"factory.talos.dev"}
        return f"let {sorted(self.talos.refused_images)} refuse connections"

    @step(1.2)
    async def release(self):
        for _ in range(self.chance.choice([0, 8])):  # It is most telling in mid-change.
            if not self.checks.cordoned():
                await self._pause(1)
        if self.chance.random() < 0.25:
            self.unseen.update(self.talos.machines)
            return self.delete("NodePool", "metal")
        name = self.chance.choice(self.checks.cordoned() or [*self.talos.machines])
        self.unseen.add(name)
        self.label(name, "none")
        self.note(f"take {name} out of the pool")
        if self.chance.random() < 0.4:
            return "go on"
        await self._pause(8)  # for any reboot to end
        return await self.rest()

    @step(2)
    def restart(self):
        if self.chance.random() < 0.3:
            self.talos.fatal = self.chance.choice(["Upgrade", "Upgrade", "Reboot", "Configuration"])
            return f"stop the runner just before its next {self.talos.fatal}"
        writes, downtime = self.chance.randrange(24), self.chance.choice([0, 0, 2, 30])
        self.processes[0].kill(writes, downtime)
        return f"stop the runner after {writes} more writes or calls, for {downtime}s"

    def declared(self):
        """What the layers and the pool ask of every machine."""
        pool = self.get("NodePool", "metal")
        specs = [layer["spec"] for layer in self.server.all("MachineConfig")]
        talos = {"talos": pool["spec"]["hosts"]["talos"]} if pool else {}
        return {key: value for spec in specs for key, value in spec.items()} | talos

    def differences(self, obj, at_rest):
        name = obj["metadata"]["name"]
        if obj["kind"] == "Host" and (at_rest or name not in self.unseen):
            if not self.is_member(name):
                return at_rest and self.checks.left_behind(name)
            if health(obj).reason == "Unassigned" and not at_rest:  # it claims no revision
                return None
            revision = self.get("RenderedConfig", obj["spec"].get("desiredRevision"))
            return revision and lack(self.talos[name], revision["spec"]["config"])
        if obj["kind"] != "NodePool":
            return None
        judged = (n for n in self.talos.machines if at_rest or n not in self.unseen)
        lacks = (lack(self.talos[n], self.declared()) for n in judged if self.is_member(n))
        return next(filter(None, lacks), None)

    def leftovers(self):
        return next(filter(None, map(self.checks.left_behind, self.talos.machines)), None)

    def _any_machine(self):
        return self.chance.choice([*self.talos.machines.values()])

    def is_member(self, name):
        labelled = self.get("Host", name)["metadata"]["labels"]["pool"] == "metal"
        return labelled and self.get("NodePool", "metal")

    def label(self, name, pool):
        spec = {"address": self.talos[name].address}
        self.apply(resource("Host", name, spec, namespace=NAMESPACE, labels={"pool": pool}))

    def layer(self, name, **settings):
        spec = {"pools": ["*"], **settings}
        self.edit(resource("MachineConfig", name, spec, namespace=NAMESPACE))
        return f"set {settings}"

    def pool(self, **versions):
        talos = {"talosconfig": {"secret": {"name": "prod", "key": "talosconfig"}}, **versions}
        hosts = {"selector": {"matchLabels": {"pool": "metal"}}, "talos": talos}
        rollout = {"maxUnavailable": self.budget, "progressDeadline": "1m"}
        return resource(
            "NodePool", "metal", {"hosts": hosts, "rollout": rollout}, namespace=NAMESPACE
        )

    def upgrade(self, **versions):
        for field, version in versions.items():
            self._asked[field].append(version)
        if not self.get("NodePool", "metal"):  # nobody has looked at the machines meanwhile
            self.unseen.update(self.talos.machines)
        self.edit(self.pool(**self.declared().get("talos", {}) | versions))
        return f"ask for {versions}"

    def _perhaps_restart(self):
        return f", and {self.restart()}" if self.chance.random() < 0.4 else ""

    def decide(self, name):
        """Answers as `nodesmith resolve` does, if the Host has a question."""
        host = self.get("Host", name)
        status = host.get("status", {})
        question = status.get("talos", {}).get("question")
        if not question or not cause_of(host):
            return None
        earlier, _, answered = host["spec"].get("decision", "").partition(":")
        if answered == question and (earlier != "keep" or "cannot be" not in cause_of(host).seen):
            return None
        can_keep = answered != question and "--keep" in cause_of(host).fix
        answer = self.chance.choice(["overwrite", "keep"][: 1 + can_keep])
        answer = answer if status.get("drifted") else "retry"
        if answer == "overwrite":
            self.checks.given_up(name)
        patch = {"spec": {"decision": f"{answer}:{question}"}}
        at_once(self.server.patch(Key.of(host), patch, manager="resolve"))
        return f"resolve {name} with --{answer}"
