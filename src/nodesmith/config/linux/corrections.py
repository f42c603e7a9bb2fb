"""The places where nodesmith now renders a host differently from an earlier release.

A new host gets them all. An existing host keeps the earlier rendering until a change disrupts as
much anyway, which `agent/corrections.py` decides.
"""

from enum import StrEnum


class Correction(StrEnum):
    """Each value is PART/NAME, where PART is the `path` of its evidence. Ledgers store it."""

    K3S_AND_RKE2 = "registry/k3s-and-rke2"
    SYSCTLS_READ_LAST = "sysctls/read-last"
    PROXY_READ_LAST = "proxy/read-last"
    DNS_READ_LAST = "dns/read-last"
    DNS_FOR_EVERY_NAME = "dns/every-name"
    TIME_READ_LAST = "time/read-last"
    TIME_ONLY_OUR_SOURCES = "time/only-our-sources"
    KUBELET_READ_LAST = "kubelet/read-last"
    KUBELET_EVICTION_DEFAULTS = "kubelet/eviction-defaults"
    KUBELET_OWN_DROP_IN = "kubelet/own-drop-in"
    ARGUMENTS_ONCE = "kernelArguments/once"
    CONTAINERD_CONFIG_AS_READ = "registry/containerd-config"
    CONTAINERD_TABLE_IN_USE = "registry/containerd-table-in-use"
    MIRRORS_FOR_EVERY_IMAGE = "registry/every-image"
    MIRRORS_WITHOUT_PATHS = "registry/no-paths"
    CRIO_ENTRY_KEPT = "registry/crio-entry-kept"
    K3S_ENTRY_KEPT = "registry/k3s-entry-kept"
    CA_FOR_THE_HOSTS_MIRRORS = "registry/hosts-own-mirrors"
    DISTRUST_IN_CA_FILES = "distrust/ca-files"
    UNRECORDED_OPPOSITES = "distrust/unrecorded-opposites"
    UNIT_LINKS = "units/links"

    @property
    def part(self) -> str:
        return self.partition("/")[0]
