"""The model of each of our kinds: those with a CRD, and those that exist only on a node."""

from collections.abc import Iterator, Mapping
from importlib import import_module

from nodesmith.api import kinds
from nodesmith.api.base import Resource
from nodesmith.api.kinds import Kind


class ModelTable(Mapping[Kind, type[Resource]]):
    """Imports a model when it is asked for, so that a command pays only for the kinds it meets."""

    def __init__(self, modules: dict[Kind, str]) -> None:
        self._modules = modules

    def __getitem__(self, kind: Kind) -> type[Resource]:
        module = import_module(f"{__package__}.{self._modules[kind]}")
        model: type[Resource] = getattr(module, kind.name)
        return model

    def __iter__(self) -> Iterator[Kind]:
        return iter(self._modules)

    def __len__(self) -> int:
        return len(self._modules)


MODELS = ModelTable(
    {
        kinds.TRUST_BUNDLE: "trustbundle",
        kinds.IMAGE_CATALOG: "catalog",
        kinds.GOLDEN_IMAGE: "golden",
        kinds.DISK: "disk",
        kinds.MACHINE_CONFIG: "machineconfig",
        kinds.RENDERED_CONFIG: "revision",
        kinds.NODE_POOL: "nodepool",
        kinds.HOST: "host",
        kinds.ROLLOUT_POLICY: "rolloutpolicy",
    }
)
NODE_MODELS = ModelTable(dict.fromkeys(kinds.NODE_KINDS, "staticpods"))
