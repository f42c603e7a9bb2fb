"""All that some declared imports and machines will dial. It contacts nothing."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from nodesmith.api.catalog import ImageCatalog
from nodesmith.api.conditions import full_name
from nodesmith.api.kinds import IMAGE_CATALOG, MACHINE_CONFIG, NODE_POOL, Key
from nodesmith.api.nodepool import NodePool
from nodesmith.api.reasons import Fault, Reason
from nodesmith.config.dependencies import Dependency, at_url
from nodesmith.images.entries import goldens_of
from nodesmith.images.sources import dialled
from nodesmith.pools.driver import Drivers
from nodesmith.store.protocol import Forbidden
from nodesmith.store.reader import Reader


@dataclass
class Dependencies:
    needed_by: dict[Dependency, set[str]] = field(default_factory=lambda: defaultdict(set))
    warnings: list[str] = field(default_factory=list)
    unknown: dict[Key, Fault] = field(default_factory=dict)  # the objects that cannot be told

    def add(self, key: Key, found: Iterable[Dependency]) -> None:
        for dependency in found:
            self.needed_by[dependency].add(full_name(key))


async def find_dependencies(reader: Reader, keys: Sequence[Key]) -> Dependencies:
    found, drivers = Dependencies(), Drivers()
    has_pool = any(key.kind == NODE_POOL for key in keys)
    for key in keys:
        try:
            if key.kind == IMAGE_CATALOG:
                found.add(key, _of_catalog(await reader.required(ImageCatalog, *key[1:])))
            elif key.kind == MACHINE_CONFIG and not has_pool:
                raise Fault(
                    Reason.INPUT_MISSING,
                    "the files hold no pool",
                    "add the files of the pools that this layer applies to",
                )
            elif key.kind == NODE_POOL:
                pool = await reader.required(NodePool, *key[1:])
                dependencies, assumed = await drivers.of(pool).dependencies(reader, pool)
                found.add(key, dependencies)
                found.warnings += [f"{key}: {text}" for text in assumed]
        except Fault as fault:
            found.unknown[key] = fault
        except Forbidden as refusal:
            found.unknown[key] = Fault(Reason.INPUT_MISSING, str(refusal), "give sops the key")
    return found


def is_allowed(dependency: Dependency, patterns: Sequence[str]) -> bool:
    """A pattern with no port allows every port."""
    host = dependency.host
    name, _, port = host.rpartition(":")
    has_port = port.isdecimal() and (host.count(":") == 1 or name.endswith("]"))
    spellings = {host, (name if has_port else host).strip("[]")}
    if not has_port:
        spellings.add(f"{host}:{dependency.default_port}")
    return any(
        spelling == pattern.lower() or fnmatchcase(spelling, pattern.lower())
        for spelling in spellings
        for pattern in patterns
    )


def _of_catalog(catalog: ImageCatalog) -> Iterator[Dependency]:
    for entry, golden in zip(catalog.spec.images, goldens_of(catalog), strict=True):
        for name, url in dialled(golden.spec).items():
            field = "imageFactoryURL" if entry.talos and name == "url" else name
            dependency = at_url("download", url, f"spec.images[{entry.name}].{field}")
            if name == "registry":
                image = str(golden.spec.registry)
                dependency = Dependency("image", dependency.host, image, dependency.field)
            yield dependency
