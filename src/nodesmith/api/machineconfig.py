"""MachineConfig: one layer of settings, and the pools that it reaches."""

import base64
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from nodesmith.api.base import Foreign, KeyRef, Model, Observed, OneOf, Resource, Selector, Status
from nodesmith.api.fields import BundleReference, Glob, any_match
from nodesmith.api.kernel import kernel_name
from nodesmith.api.kinds import MACHINE_CONFIG
from nodesmith.api.kubernetes_types import KUBELET_CONFIG, POD, mistakes
from nodesmith.api.podspec import contradictions
from nodesmith.api.settings import (
    ByRegistry,
    FileSettings,
    PlainUrl,
    Proxy,
    Remove,
    Settings,
)


class Trust(Model):
    system: list[BundleReference] = Field(
        default_factory=list, description="TrustBundles, as [NAMESPACE/]NAME, for the system store."
    )
    registries: ByRegistry[BundleReference] = Field(
        default_factory=dict, description="For each registry, as HOST[:PORT], its TrustBundle."
    )
    distrust: list[BundleReference] = Field(
        default_factory=list,
        description="Host pools only: TrustBundles whose roots the node must not trust, whoever "
        "installed them.",
    )
    verify: list[PlainUrl] = Field(
        default_factory=list,
        description="Host pools only: TLS endpoints that each host connects to, to prove "
        "that it trusts them.",
    )


class File(FileSettings, OneOf):
    ONE_OF = ("content", "content_base64", "file", "secret", "config_map", "absent")

    file: str | None = Field(default=None, description="A file, which `apply` stores inline.")
    secret: KeyRef | None = Field(default=None, description="A Secret that holds the content.")
    config_map: KeyRef | None = Field(default=None, description="A ConfigMap that holds it.")

    @field_validator("content_base64")
    @classmethod
    def _decodes(cls, text: str | None) -> str | None:
        try:
            base64.b64decode("".join((text or "").split()), validate=True)
        except ValueError:
            raise ValueError("is not base64; encode it, or use content for text") from None
        return text

    @model_validator(mode="after")
    def _absent_is_one_plain_path(self) -> Self:
        if self.absent and (self.mode, self.owner, self.group) != (None, None, None):
            raise ValueError("an absent file has no mode, owner or group; remove them")
        if self.absent and re.search(r"[*?]", self.path):
            raise ValueError("absent takes no pattern; list each file by its path")
        return self


class PatchSource(OneOf):
    ONE_OF = ("file", "secret", "config_map")

    file: str | None = Field(default=None, description="A file, which `apply` stores inline.")
    secret: KeyRef | None = Field(default=None, description="A Secret that holds the patch.")
    config_map: KeyRef | None = Field(default=None, description="A ConfigMap that holds it.")


def _text_or_source(patch: object) -> object:
    """Chooses the union's member, so that a mistake gets one message and not one for each."""
    if isinstance(patch, str) and re.fullmatch(r"@?[-\w./]+\.(ya?ml|json)\s*", patch):
        raise ValueError("is a file's name, not a patch; write the item as `file: PATH`")
    if not isinstance(patch, dict):
        return patch
    if patch.keys() & {"machine", "cluster", "kind"}:
        raise ValueError("a patch is text, not a mapping; start the item with `- |`")
    return PatchSource.model_validate(patch, by_name=False)


class Reach(Observed):
    pools: list[Glob] | None = Field(
        default=None, description="The pools that this layer applies to, by name or pattern."
    )
    pool_selector: Selector | None = Field(
        default=None, description="The pools that this layer applies to, by label."
    )
    namespaces: list[Glob] = Field(
        default_factory=list,
        description="Other namespaces whose pools it also applies to. Only a layer in the "
        "namespace where nodesmith is installed may set this.",
    )


class HostReach(Observed):
    hosts: list[Glob] | None = Field(
        default=None,
        min_length=1,
        description="Limits the layer to these Hosts of its pools, by name or pattern.",
    )
    host_selector: Selector | None = Field(
        default=None, description="Limits the layer to these Hosts of its pools, by label."
    )

    @model_validator(mode="after")
    def _by_name_or_by_label(self) -> Self:
        if self.hosts is not None and self.host_selector is not None:
            raise ValueError("hosts and hostSelector exclude each other; keep one")
        return self

    @property
    def host_reach(self) -> "HostReach | None":
        """Only these two fields, or None for a layer that is for every host."""
        if self.hosts is None and self.host_selector is None:
            return None
        return HostReach(hosts=self.hosts, host_selector=self.host_selector)

    def takes(self, name: str, labels: dict[str, str]) -> bool:
        if self.host_selector is not None:
            return self.host_selector.matches(labels)
        return any_match(name, self.hosts or [])


class MachineConfigSpec(Settings, HostReach, Reach, OneOf):
    ONE_OF = ("pools", "pool_selector")
    model_config = Model.model_config

    trust: Trust | None = Field(default=None, description="CAs for the system and for registries.")
    files: list[File] = Field(default_factory=list, description="Files to write.")
    talos_patches: list[Annotated[str | PatchSource, BeforeValidator(_text_or_source)]] = Field(
        default_factory=list,
        repr=False,
        description="Talos pools only: strategic merge patches, applied last and in order. Each is "
        "text, or one of `file: PATH`, `secret: {name, key}` and `configMap: {name, key}`.",
    )
    allow_unknown_keys: list[str] = Field(
        default_factory=list,
        description="Keys in this layer's kubelet.config and staticPods that only a Kubernetes "
        "newer than 1.36 knows, each by its own name. Any other unknown key is refused.",
    )
    remove: Remove | None = Field(
        default=None, description="Settings from earlier layers to take out of the merged config."
    )

    @field_validator("proxy")
    @classmethod
    def _go_can_parse(cls, proxy: Proxy | None) -> Proxy | None:
        """Only a layer is checked, so that a stored revision with such a login still opens."""
        for url in (proxy.http, proxy.https) if proxy else ():
            login = (url or "").partition("://")[2].rpartition("@")[0]
            if not re.fullmatch(r"([-\w.:~!$&'()*+,;=@]|%[0-9A-Fa-f]{2})*", login):
                raise ValueError(
                    "its login has a bare %, or one of / ? # [ ] { } < > | ^ `, and container "
                    "runtimes then ignore the proxy; percent-encode it, as %25 for %"
                )
        return proxy

    @model_validator(mode="after")
    def _kubernetes_can_read(self) -> Self:
        """Only a layer is checked, so that a stored revision with such a key still opens."""
        if first := list(islice(self._refused_by_kubernetes(), 5)):
            raise ValueError(". Also, ".join(first))
        return self

    def _refused_by_kubernetes(self) -> Iterator[str]:
        allowed = self.allow_unknown_keys
        for index, pod in enumerate(self.static_pods):
            yield from mistakes(pod, POD, ("staticPods", index), allowed)
            yield from contradictions(pod, ("staticPods", index))
        if self.kubelet:
            yield from mistakes(self.kubelet.config, KUBELET_CONFIG, ("kubelet", "config"), allowed)

    @model_validator(mode="after")
    def _unambiguous(self) -> Self:
        names = Counter([*(file.path for file in self.files), *(unit.name for unit in self.units)])
        names.update(kernel_name(module.name) for module in self.kernel_modules)
        if twice := [name for name, times in names.items() if times > 1]:
            raise ValueError(f"sets {twice[0]} twice; keep one")
        return self


class MachineConfigStatus(Status):
    pools: int | None = Field(default=None, description="How many pools the layer reaches.")
    ready: int | None = Field(default=None, description="How many of them are Ready with it.")
    warnings: list[str] = Field(default_factory=list, description="Why it may have no effect.")


class MachineConfig(Resource):
    """One layer of node settings. Layers apply in natural name order, and the later one wins."""

    KIND = MACHINE_CONFIG
    COLUMNS = {"Pools": ".status.pools"}

    spec: MachineConfigSpec
    status: MachineConfigStatus = Field(default_factory=MachineConfigStatus)


class LayerReach(Foreign):
    """Only whom a layer is for, so that an invalid layer stalls its own pools and no others."""

    KIND = MACHINE_CONFIG

    spec: Reach

    def reaches(
        self, namespace: str, name: str, labels: dict[str, str], install_namespace: str
    ) -> bool:
        if namespace != self.namespace and not (
            self.namespace == install_namespace and any_match(namespace, self.spec.namespaces)
        ):
            return False
        if self.spec.pool_selector is not None:
            return self.spec.pool_selector.matches(labels)
        return any_match(name, self.spec.pools or [])
