"""The little of Talos's schema that reading and merging need. talosctl knows the rest."""

from enum import Enum, auto

# Minor versions of Talos 1, and the minors of Kubernetes 1 that each runs.
KUBERNETES_MINORS = {11: range(29, 35), 12: range(30, 36), 13: range(31, 37), 14: range(32, 38)}


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_KINDS_BY_MINOR = {
    11: """Ethernet EventSink ExistingVolume ExtensionService KmsgLog KubeSpanEndpoints
        NetworkDefaultAction NetworkRule PCIDriverRebind RawVolume SideroLink SwapVolume
        TrustedRoots UserVolume Volume WatchdogTimer Zswap""",
    12: """Bond Bridge DHCPv4 DHCPv6 DummyLink HCloudVIP Hostname Layer2VIP Link LinkAlias OOM
        RegistryAuth RegistryMirror RegistryTLS Resolver StaticHost TimeSync VLAN Wireguard""",
    13: """BlackholeRoute Environment ExternalVolume ImageVerification KubeSpan RoutingRule
        TCPProbe VRF""",
    14: """BGPInstance CRIBaseRuntimeSpec CRICustomization Container DiscoveryIdentity
        DiscoveryService EtcFile FilesystemScrub FilesystemTrim HTTPProbe ImageCache KernelModule
        KubeAPIServer KubeAPIServerCA KubeAdmissionControl KubeAggregatorCA KubeAuditPolicy
        KubeAuthentication KubeAuthorizer KubeCluster KubeControllerManager KubeCoreDNS
        KubeCredentialProvider KubeEtcdEncryption KubeExternalManifest KubeFlannelCNI
        KubeInlineManifest KubeNetwork KubeNode KubePrism KubeProxy KubeScheduler
        KubeServiceAccount KubeStaticPod KubeTalosAPIAccess Kubelet LVMLogicalVolume
        LVMVolumeGroup RAIDArray SecurityProfile Sysctl Sysfs UdevRules UnattendedInstall Veth""",
}
FIRST_MINOR = {
    f"{stem}Config": minor for minor, stems in _KINDS_BY_MINOR.items() for stem in stems.split()
}

# Each of these declares a network link, so two of them cannot share a name.
LINK_KINDS = _words("""BondConfig BridgeConfig DummyLinkConfig LinkConfig VethConfig VLANConfig
    VRFConfig WireguardConfig""")

# Talos refuses each of these on a worker.
CONTROL_PLANE_KINDS = frozenset(
    f"Kube{stem}Config"
    for stem in _words("""APIServer AdmissionControl AggregatorCA AuditPolicy Authentication
        Authorizer ControllerManager CoreDNS EtcdEncryption FlannelCNI Proxy Scheduler
        ServiceAccount TalosAPIAccess""")
)

# The sections of the v1alpha1 document where most typing mistakes are made.
KNOWN_FIELDS = {
    "": _words("version debug persist machine cluster"),
    "machine": _words("""type token ca acceptedCAs certSANs controlPlane kubelet pods network disks
        install files env time sysctls sysfs registries systemDiskEncryption features udev logging
        kernel seccompProfiles baseRuntimeSpecOverrides nodeLabels nodeAnnotations nodeTaints"""),
    "machine.features": _words("""rbac stableHostname kubernetesTalosAPIAccess apidCheckExtKeyUsage
        diskQuotaSupport kubePrism hostDNS imageCache nodeAddressSortAlgorithm"""),
    "machine.install": _words("""disk diskSelector extraKernelArgs image extensions bootloader wipe
        legacyBIOSSupport grubUseUKICmdline"""),
    "machine.kubelet": _words("""image clusterDNS extraArgs extraMounts extraConfig nodeIP
        credentialProviderConfig defaultRuntimeSeccompProfileEnabled registerWithFQDN
        skipNodeRegistration disableManifestsDirectory"""),
    "machine.network": _words("""hostname interfaces nameservers searchDomains extraHostEntries
        kubespan disableSearchDomain"""),
    "machine.registries": _words("mirrors config"),
    "machine.time": _words("disabled servers bootTimeout"),
    "cluster": _words("""id secret controlPlane clusterName network token aescbcEncryptionSecret
        secretboxEncryptionSecret ca acceptedCAs aggregatorCA serviceAccount apiServer proxy
        controllerManager scheduler discovery etcd coreDNS externalCloudProvider extraManifests
        extraManifestHeaders inlineManifests adminKubeconfig allowSchedulingOnMasters
        allowSchedulingOnControlPlanes"""),
}

# Numbers whose zero is a setting of its own, where any other zero means "leave it alone".
OPTIONAL_NUMBERS = _words("""adActorSysPrio adUserPortKey allSlavesActive apiPort arpInterval
    combined cqe-size downdelay gid lpInterval maxPoolPercent miimon minLinks missedMax
    numPeerNotif other packetsPerSlave peerNotifDelay resendIGMP routePriority rx rx-buf-len
    rx-jumbo rx-mini stripes tlbLogicalLb tx tx-push-buf-len uid updelay""")
# In any other field, `0644` or `1.10` is that very text.
_NUMBERS = OPTIONAL_NUMBERS | _words("""backendMTU backendPort blockSize containerID
    detectMultiplier failureThreshold firewallMark fwMark fwMask hostID keySize listenPort
    localAPIServerPort localASN maxPaths metric mirrors mode mtu nodeCIDRMaskSizeIPv4
    nodeCIDRMaskSizeIPv6 pcrs peerASN peerNotifyDelay permissions port resendIgmp routeMetric slot
    tlbDynamicLb vlanID vlanId""")


def is_number(path: str) -> bool:
    # Any other `size` is text, such as `10GB`.
    return path.rpartition(".")[2] in _NUMBERS or path.endswith("idMappings.size")


# By kind ("" is the v1alpha1 document) and path. Every other list is appended to.
REPLACED = frozenset(
    {
        ("", "cluster.apiServer.auditPolicy"),
        ("", "cluster.network.podSubnets"),
        ("", "cluster.network.serviceSubnets"),
        ("BGPInstanceConfig", "advertise"),
        ("BGPInstanceConfig", "importRoutes"),
        ("BGPInstanceConfig", "neighbors"),
        ("CRIBaseRuntimeSpecConfig", "overrides"),
        ("KubeAuditPolicyConfig", "configuration"),
        ("KubeAuthenticationConfig", "configuration"),
        ("KubeCredentialProviderConfig", "configuration"),
        ("KubeNetworkConfig", "podSubnets"),
        ("KubeNetworkConfig", "serviceSubnets"),
        ("KubeStaticPodConfig", "pod"),
        ("NetworkRuleConfig", "ingress"),
        ("NetworkRuleConfig", "portSelector.ports"),
    }
)
# Lists whose items are matched by the first of these keys that the patch's item sets.
ITEM_KEYS = {
    ("", "cluster.apiServer.admissionControl"): ("name",),
    ("", "machine.network.interfaces"): ("interface", "deviceSelector"),
    ("", "machine.network.interfaces.vlans"): ("vlanId",),
    ("ExtensionServiceConfig", "configFiles"): ("mountPath",),
    ("ImageVerificationConfig", "rules"): ("image",),
}
ITEMS_REPLACED = frozenset({("ImageVerificationConfig", "rules")})


class Shape(Enum):
    """How Talos decodes a part of a document."""

    FIELDS = auto()  # a structure: an unset field and an empty one are the same
    BY_HOST = auto()  # structures under names of the user's choosing
    TEXT = auto()  # a map of strings, each kept as it was typed
    ARGUMENTS = auto()  # the same, but from Talos 1.13 a value may be a list
    FREE = auto()  # passed on to another program, with YAML's own types


_SHAPES = {
    "extraArgs": Shape.ARGUMENTS,
    **dict.fromkeys(
        _words("""annotations env extraManifestHeaders extraTags headers labels nodeAnnotations
            nodeLabels nodeTaints params sysctls sysfs taints variables"""),
        Shape.TEXT,
    ),
    **dict.fromkeys(
        _words("""auditPolicy backendExtraConfig baseRuntimeSpecOverrides config configuration
            credentialProviderConfig extraConfig overrides pod pods resources value webhook"""),
        Shape.FREE,
    ),
}


def shape_of(key: str, parent: Shape, parent_path: str, kind: str) -> Shape:
    if parent is Shape.BY_HOST:
        return Shape.FIELDS
    if parent is not Shape.FIELDS:
        return parent
    if parent_path == "machine.registries":
        return Shape.BY_HOST
    of_flannel = kind == "KubeFlannelCNIConfig" or parent_path == "cluster.network.cni.flannel"
    if of_flannel and key == "extraArgs":  # there it is a list
        return Shape.FIELDS
    return _SHAPES.get(key, Shape.FIELDS)


_MANAGED_IN_ETC = _words("""apparmor apparmor.d ca-certificates cni cri extensions.yaml hosts iscsi
    kubernetes localtime lvm machine-id nvme os-release pki resolv.conf selinux ssl xattr.conf""")


def is_user_etc_file(path: str) -> bool:
    """Whether an EtcFileConfig may hold this path."""
    if not path.startswith("/etc/") or path.startswith("/etc/."):
        return False
    return path.split("/")[2] not in _MANAGED_IN_ETC


def is_creatable(path: str) -> bool:
    """Whether `machine.files` may create this path. Anywhere else, the boot fails."""
    return (
        path.startswith("/var/")
        or path.rpartition("/")[0] == "/etc/kubernetes/manifests"
        or path == "/etc/cri/conf.d/20-customization.part"
    )
