"""Which container runtimes a host has."""

from dataclasses import dataclass

from nodesmith.config.linux.facts import HostFacts, listed
from nodesmith.config.linux.k3s import K3S_UNITS, find_k3s
from nodesmith.config.linux.syntax import Syntax

CA_FILE = "nodesmith-ca.crt"
CONTAINERS_CERTS_D = "/etc/containers/certs.d"
DOCKER_CERTS_D = "/etc/docker/certs.d"


@dataclass(frozen=True)
class ContainerRuntime:
    name: str
    program: str
    unit: str
    config: str

    @property
    def is_k3s(self) -> bool:
        return self.unit in K3S_UNITS


CONTAINERD = ContainerRuntime(
    "containerd", "containerd", "containerd.service", "/etc/containerd/config.toml"
)
CRIO = ContainerRuntime("crio", "crio", "crio.service", "/etc/crio")
DOCKER = ContainerRuntime("docker", "dockerd", "docker.service", "/etc/docker/daemon.json")
RUNTIMES = (CONTAINERD, CRIO, DOCKER)


def runtimes(facts: HostFacts) -> list[ContainerRuntime]:
    """The installed runtimes. A host with none is laid out for containerd."""
    found = [r for r in RUNTIMES if facts.has_program(r.program) or facts.has_unit(r.unit)]
    if (k3s := find_k3s(facts)) and k3s.has_containerd:
        own = ContainerRuntime(k3s.name, k3s.name, k3s.unit, k3s.registries)
        # Its own containerd runs under that name too.
        found = [own, *(runtime for runtime in found if facts.has_unit(runtime.unit))]
    # A config outlasts its package, so it counts only where no runtime is installed.
    found = found or [runtime for runtime in RUNTIMES if facts.tree.exists(runtime.config)]
    if CONTAINERD in found and DOCKER in found and cri_disabled(facts):
        found.remove(CONTAINERD)  # it only runs Docker's containers, and pulls nothing
    return found or [CONTAINERD]


def containerd_config(facts: HostFacts) -> str:
    return facts.flag("containerd", "--config", "-config", "-c") or CONTAINERD.config


def docker_config(facts: HostFacts) -> str:
    return facts.flag(DOCKER.program, "--config-file") or DOCKER.config


def cri_disabled(facts: HostFacts) -> bool:
    disabled = listed(facts.document(containerd_config(facts), Syntax.TOML), "disabled_plugins")
    return any("cri" in str(name).split(".") for name in disabled)
