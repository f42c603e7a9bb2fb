"""What each minor version of Kubernetes no longer has, as far as `talosctl upgrade-k8s` checks.

A program does not start with a flag, a feature gate or an admission plugin that it does not know.
"""

import re
from collections.abc import Iterator

from nodesmith.api.kinds import Kind
from nodesmith.api.reasons import Fault, Reason
from nodesmith.api.talos import minor_of
from nodesmith.config.talos.documents import Config, Place
from nodesmith.config.talos.versions import (
    API_SERVER,
    CONTROLLER_MANAGER,
    KUBELET,
    PROGRAMS,
    KubernetesProgram,
)
from nodesmith.formats.terminal import some

_GATES = {
    30: """ExpandedDNSConfig ExperimentalHostUserNamespaceDefaulting IPTablesOwnershipCleanup
        KubeletPodResources KubeletPodResourcesGetAllocatable MinimizeIPTablesRestore
        ProxyTerminatingEndpoints RemoveSelfLink""",
    31: """APIPriorityAndFairness CSINodeExpandSecret ConsistentHTTPGetHandlers
        DefaultHostNetworkHostPortsInPodTemplates ServiceNodePortStaticSubrange
        SkipReadOnlyValidationGCE""",
    32: """AllowServiceLBStatusOnNonLB CloudDualStackNodeIPs DRAControlPlaneController
        HPAContainerMetrics KMSv2 KMSv2KDF LegacyServiceAccountTokenCleanUp
        MinDomainsInPodTopologySpread NewVolumeManagerReconstruction NodeOutOfServiceVolumeDetach
        ServerSideApply ServerSideFieldValidation StableLoadBalancerNodeSet
        ValidatingAdmissionPolicy ZeroLimitedNominalConcurrencyShares""",
    33: """AppArmor AppArmorFields CPUManager DisableCloudProviders
        DisableKubeletCloudCredentialProviders JobPodFailurePolicy
        KubeProxyDrainingTerminatingNodes PDBUnhealthyPodEvictionPolicy
        PersistentVolumeLastPhaseTransitionTime VolumeCapacityPriority""",
    34: "DevicePluginCDIDevices LegacySidecarContainers PodDisruptionConditions",
    35: "SizeMemoryBackedVolumes",
    36: """CSIMigrationPortworx HonorPVReclaimPolicy InTreePluginPortworxUnregister
        WatchFromStorageWithoutResourceVersion""",
    37: """AnyVolumeDataSource DeclarativeValidationTakeover GangScheduling
        PreventStaticPodAPIReferences WorkloadAwarePreemption""",
}
_PLUGINS = {30: "SecurityContextDeny"}
_FLAGS = {
    (31, KUBELET): "iptables-drop-bit iptables-masquerade-bit keep-terminated-pod-volumes",
    (31, CONTROLLER_MANAGER): """horizontal-pod-autoscaler-downscale-delay
        horizontal-pod-autoscaler-upscale-delay volume-host-allow-local-loopback
        volume-host-cidr-denylist""",
    (33, API_SERVER): "cloud-config",
    (34, KUBELET): "cloud-config",
    (35, KUBELET): "pod-infra-container-image",
    (37, KUBELET): """application-metrics-count-limit boot-id-file container-hints containerd
        containerd-namespace enable-load-reader event-storage-age-limit event-storage-event-limit
        global-housekeeping-interval log-cadvisor-usage machine-id-file
        storage-driver-buffer-duration storage-driver-db storage-driver-host
        storage-driver-password storage-driver-secure storage-driver-table storage-driver-user""",
}
# An API server cannot read stored objects of these.
REMOVED_APIS = {
    32: [Kind("resource.k8s.io", "PodSchedulingContext", "podschedulingcontexts", ("v1alpha3",))],
    37: [
        Kind("scheduling.k8s.io", "Workload", "workloads", ("v1alpha2",)),
        Kind("scheduling.k8s.io", "PodGroup", "podgroups", ("v1alpha2",)),
    ],
}


def refuse_removed(config: Config, programs: dict[str, str]) -> None:
    """`programs` has the version that each is to get, and `config` the versions that they have."""
    for name, version in programs.items():
        program, minor = PROGRAMS[name], minor_of(version)
        had = program.version(config)
        if (had is None or minor_of(had) < minor) and (found := [*_uses(program, config, minor)]):
            seen = f"its {name} has {some(found)}, which Kubernetes 1.{minor} has removed"
            fix = "take that out with a layer, and use `$patch: delete` if the base has it"
            raise Fault(Reason.VERSION_SKEW, seen, fix)


def _uses(program: KubernetesProgram, config: Config, minor: int) -> Iterator[str]:
    document, (*section, _) = program.place(config)

    def read(*path: str) -> dict[str, object]:
        value = Place(document, (*section, *path)).read(config)
        return value if isinstance(value, dict) else {}

    flags = read("extraArgs")
    own = [*read("extraConfig", "featureGates"), *read("config", "featureGates")]
    for what, present, removed in (
        ("flag", flags, _FLAGS.get((minor, program), "")),
        ("feature gate", [*_words(flags.get("feature-gates")), *own], _GATES.get(minor, "")),
        ("plugin", _words(flags.get("enable-admission-plugins")), _PLUGINS.get(minor, "")),
    ):
        yield from (f"the {what} {name}" for name in removed.split() if name in present)


def _words(value: object) -> list[str]:
    """A flag's value is a text, or from Talos 1.13 a list of them."""
    return re.findall(r"\w+", str(value))
