"""Hosts from which a root is withdrawn, whoever installed it, while packages bring it back."""

import os
from pathlib import Path

from nodesmith.config.linux.system_trust import DEBIAN
from tests.harness import resource
from tests.pools.clusterapi.samples import ca_pem
from tests.simulation.hosts import LocalHosts
from tests.simulation.world import NAMESPACE, step

_LEAKED, _KEPT = "Leaked Root", "Public Root"
_OWN_ANCHOR = f"{DEBIAN.anchors}/theirs.crt"
OTHER_ROOTS_STAY = "a distrust takes no other root"


class Distrust(LocalHosts):
    """Each host's own administrator installed two roots in one file."""

    def begin(self):
        for name in self.names:
            self._install(name)
        source = {"sources": [{"inline": ca_pem(_LEAKED)}]}
        self.apply(resource("TrustBundle", "retired", source, namespace=NAMESPACE))
        self._distrusting = set()  # revisions
        super().begin()
        if self.chance.random() < 0.5:
            self.toggle_distrust()

    @step(6)
    def toggle_distrust(self):
        if deleted := self.delete("MachineConfig", "30-distrust"):
            return deleted
        spec = {"pools": ["*"], "trust": {"distrust": ["retired"]}}
        self.apply(resource("MachineConfig", "30-distrust", spec, namespace=NAMESPACE))
        return "distrust the leaked root"

    @step(2)
    def bring_root_back(self):
        name = self.chance.choice(self.names)
        self.unseen.add(name)
        self._install(name)
        return f"let a package on {name} install the leaked root again"

    def check(self):
        super().check()
        for name in self.names:
            if _KEPT not in self._roots(name):
                self.fail(OTHER_ROOTS_STAY, f"{name} has lost the {_KEPT}")

    def differences(self, obj, at_rest):
        name = obj["metadata"]["name"]
        if name == "retired":
            return None
        if obj["kind"] == "Host":
            hosts, distrusts = [name], obj["spec"].get("desiredRevision") in self._distrusting
        else:
            hosts = self.members(name) if obj["kind"] == "NodePool" else ()
            distrusts = self.get("MachineConfig", "30-distrust")
        for host in hosts if distrusts else ():
            if (at_rest or host not in self.unseen) and _LEAKED in self._roots(host):
                return f"{host} still trusts the {_LEAKED}"
        return super().differences(obj, at_rest)

    def leftovers(self):
        for name in () if self.get("MachineConfig", "30-distrust") else self.names:
            if _LEAKED not in self._roots(name):
                return f"{name} has not got its own root back"
        return super().leftovers()

    def note_revision(self, name, config):
        super().note_revision(name, config)
        if config.get("trust", {}).get("distrust"):
            self._distrusting.add(name)

    def _install(self, name):
        for path in (self._path(name, _OWN_ANCHOR), self._path(name, DEBIAN.bundle)):
            path.parent.mkdir(parents=True, exist_ok=True)
            others = path.read_text() if path.exists() else ca_pem(_KEPT)
            path.write_text(others + ca_pem(_LEAKED) * (ca_pem(_LEAKED) not in others))

    def _roots(self, name):
        return self.look(_roots_under, f"{self.directory}/{name}")


def _roots_under(root):
    """Those that are in the bundle that Go reads, or that the next update would put there."""
    paths = [root + DEBIAN.bundle, *(entry.path for entry in os.scandir(root + DEBIAN.anchors))]
    text = "".join(Path(path).read_text() for path in paths)
    return {name for name in (_LEAKED, _KEPT) if ca_pem(name).splitlines()[3] in text}
