"""Judges what is done to Talos machines from the machines' side, with nothing of the product's."""

import math

from nodesmith.api.rollout import CORDONED
from tests.lab.talos.config import dig, legacy, release
from tests.lab.talos.pods import component_image
from tests.lab.talos.settings import COMPONENTS, settings
from tests.simulation.world import BUDGET_HOLDS

QUORUM_IS_KEPT = "no reboot of ours costs etcd its quorum"
EDITS_ARE_KEPT = "no edit by hand is overwritten unasked"
REBOOTS_ARE_NEEDED = "no reboot is needless"
DRAIN_COMES_FIRST = "no machine reboots with its pods on it"
SKEW_IS_KEPT = "no kubelet is newer than an API server"

BY_HAND = "by.hand"
# Seconds from the last look to the act. Talos has no compare-and-swap, so nothing can close that.
_ONE_WRITE, _ONE_VISIT = 1.0, 6.0


class MachineChecks:
    def __init__(self, world):
        self._world, self._talos, self._now = world, world.talos, world.loop.time
        self.lost = set()  # The machines that may be down through no act of ours.
        self._edits, self._down_since = {}, {}
        self._talos.before = self._on_call
        self._talos.server.listeners["Node"].append(self._on_node)

    def edited(self, machine, value):
        self._edits[machine.name] = value, self._now()

    def given_up(self, name):
        self._edits.pop(name, None)

    def observe(self):
        machines = self._talos.machines.values()
        self._down_since = {
            one.name: self._down_since.get(one.name, self._now()) for one in machines if not one.up
        }
        servers = [_minor(component_image(one, "kube-apiserver")) for one in self._talos.members]
        for machine in machines:
            if _minor(machine.kubelet_image) > min(servers):
                self._world.fail(SKEW_IS_KEPT, f"{machine.name} has {machine.kubelet_image}")

    def cordoned(self):
        nodes = self._talos.server.all("Node")
        return [node["metadata"]["name"] for node in nodes if _is_cordoned(node)]

    def left_behind(self, name):
        machine = self._talos[name]
        if machine.up and self._talos.leader and name in self.cordoned():
            return f"{name} is still cordoned"
        unfinished = machine.up and (machine.active != machine.saved or machine.installed)
        return unfinished and f"{name} would be another after a reboot"

    def _on_node(self, old, new):
        if old and _is_cordoned(new) and not _is_cordoned(old):
            counted = set(self.cordoned()) - self._world.unseen - self.lost
            members = {name for name in counted if self._world.is_member(name)}
            if new["metadata"]["name"] in members and len(members) > self._world.budget:
                self._world.fail(BUDGET_HOLDS, f"{sorted(members)} are cordoned")

    def _on_call(self, call):
        if not call.changes:
            return
        machine = self._talos[call.machine]
        self._world.tally[call.step] += 1
        if self._world.verbose:
            self._world.note(f"    {machine} is asked for {call.step}")
        if call.method == "ApplyConfiguration":
            self._check_edit(machine, call.request["data"])
        elif call.method in ("Reboot", "Upgrade"):
            self._check_reboot(machine, call)

    def _check_edit(self, machine, text):
        value, at = self._edits.get(machine.name, (None, 0))
        if value and (dig(legacy(text), "machine.sysfs") or {}).get(BY_HAND) != value:
            self.given_up(machine.name)
            if self._now() > at + _ONE_WRITE:
                self._world.fail(EDITS_ARE_KEPT, f"the edit of {machine.name} at {at:.2f} is gone")

    def _check_reboot(self, machine, call):
        fail, name = self._world.fail, machine.name
        for other in self._talos.members if machine.control_plane else ():
            since = self._down_since.get(other.name, math.inf)
            grace = _ONE_VISIT if other.name in self.lost else 0
            if other is not machine and since + grace <= self._now():
                fail(QUORUM_IS_KEPT, f"{name} is rebooted, and {other.name} is down")
        if name not in self.cordoned() or self._talos.api.get("Pod", name):
            fail(DRAIN_COMES_FIRST, name)
        upgrades = call.request.get("image") or (machine.installed and machine.installed[0])
        is_new = upgrades and not upgrades.endswith(machine.version)
        just_edited = self._edits.get(name, (None, -math.inf))[1] + _ONE_VISIT > self._now()
        if not (
            is_new or just_edited or settings(machine.saved)["files"] != machine.at_boot["files"]
        ):
            fail(REBOOTS_ARE_NEEDED, f"{name} has neither new files nor a new Talos")


def lack(machine, config):
    """How a machine differs from a config, which has the fields of a layer and of `hosts.talos`."""
    live, versions = machine.effects, config.get("talos", {})
    files = {file["path"]: file["content"] for file in config.get("files", ())}
    programs = [name for name in COMPONENTS if machine.control_plane]
    images = [machine.kubelet_image, *(component_image(machine, name) for name in programs)]
    judged = images[1:2] if versions.get("apiServersOnly") else images
    wanted = versions.get("kubernetesVersion", "")
    checks = {
        "is not up": machine.up,
        "has not saved its config": machine.active == machine.saved,
        "has other sysctls": live["sysctls"] == config.get("sysctls", {}),
        "has other certSANs": live["cert_sans"] == config.get("certSANs", []),
        "booted with other files": {f["path"]: f["content"] for f in machine.at_boot["files"]}
        == files,
        f"runs Talos {machine.version}": versions.get("version") in (None, machine.version),
        f"runs {judged}": all(image.endswith(wanted) for image in judged),
    }
    return next((f"{machine.name} {what}" for what, holds in checks.items() if not holds), None)


def _is_cordoned(node):
    return CORDONED in node["metadata"].get("annotations", ())


def _minor(image):
    return release(image.rpartition(":")[2])[1]
