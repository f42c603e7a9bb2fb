"""What is known of a base config that the bootstrap provider will generate, which we never see."""

from nodesmith.config.talos import schema, spelling
from nodesmith.config.talos.documents import Config, Identity
from nodesmith.config.talos.draft import Draft

DISCOVERY = Identity("DiscoveryServiceConfig", "default")
_DECIDING = (spelling.KUBELET.document, spelling.NODE.document)
_OTHERS = (
    DISCOVERY,
    *map(Identity, ("DiscoveryIdentityConfig", "HostnameConfig", "KubeAPIServerCAConfig")),
    *map(Identity, ("KubeClusterConfig", "KubeNetworkConfig", "KubePrismConfig")),
)


def deciding_documents(minor: int) -> Config:
    """The documents that decide how a setting is spelt."""
    return _empty(_DECIDING, minor)


def with_other_documents(config: Config, minor: int) -> Config:
    """Adds the rest, with which a patch may conflict."""
    draft = Draft(config)
    for identity, header in _empty(_OTHERS, minor).items():
        draft.config.setdefault(identity, header)
    old, new = spelling.HOST_DNS
    draft.write((new if minor >= 14 else old) / "enabled", True)
    return draft.finished()


def _empty(documents: tuple[Identity, ...], minor: int) -> Config:
    return {each: each.header for each in documents if schema.FIRST_MINOR[each.kind] <= minor}
