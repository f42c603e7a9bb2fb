"""A TrustBundle's sources, read and made into one bundle."""

from functools import lru_cache
from typing import NamedTuple

from nodesmith.api.conditions import full_name, inputs
from nodesmith.api.core import ConfigMap, KeyValues, Secret
from nodesmith.api.kinds import CONFIG_MAP, SECRET, TRUST_BUNDLE, Key
from nodesmith.api.reasons import Fault, Reason
from nodesmith.api.sharing import split_reference
from nodesmith.api.trustbundle import Source, TrustBundle
from nodesmith.store.reader import Reader
from nodesmith.trust.certificates import (
    KEEP_FEWER,
    MAX_CERTIFICATES,
    Bundle,
    merge_bundles,
    parse_bundle,
)


class _Content(NamedTuple):
    name: str  # as a message names it
    data: bytes
    fix: str = ""  # replaces the parser's, which takes the data to be meant as a certificate

    def parse(self) -> Bundle:
        try:
            return parse_bundle(self.data, self.name)
        except Fault as fault:
            raise fault.but(fix=self.fix or fault.fix) from None


def bundle_key(reference: str, namespace: str) -> Key:
    return Key(TRUST_BUNDLE, *split_reference(reference, namespace))


async def resolve_bundle(reader: Reader, namespace: str, reference: str) -> Bundle:
    """Reads the bundle that an object in `namespace` names as `[NAMESPACE/]NAME`.

    It comes from its sources, since a status needs a controller and may be stale.
    """
    holder, name = split_reference(reference, namespace)
    if holder == namespace:
        return await read_bundle(reader, await reader.required(TrustBundle, namespace, name))
    if entry := await reader.shared_entry(Key(TRUST_BUNDLE, holder, name), namespace):
        return await read_bundle(reader, entry.parse(TrustBundle))
    raise Fault(
        Reason.BUNDLE_NOT_SHARED,
        f"no TrustBundle {reference} is shared with namespace {namespace}",
        f"correct the name, or have its owner add {namespace} to its spec.sharedWith",
    )


async def read_bundle(reader: Reader, bundle: TrustBundle) -> Bundle:
    try:
        return _parse(await _contents(reader, bundle))
    except Fault as fault:
        raise fault.about(bundle.key) from None


async def bundle_sources(reader: Reader, bundle: TrustBundle) -> list[tuple[str, Bundle]]:
    """Each source as messages name it, with its certificates."""
    return [(each.name, each.parse()) for each in await _contents(reader, bundle)]


async def feeds_other_namespaces(reader: Reader, key: Key) -> bool:
    """Whether an object is a shared bundle, or a source of one."""
    if key.kind not in (TRUST_BUNDLE, SECRET, CONFIG_MAP):
        return False
    return any(
        key == Key.of(bundle) or full_name(key) in inputs(bundle)
        for bundle in await reader.list_raw(TRUST_BUNDLE, key.namespace)
        if bundle["spec"].get("sharedWith")
    )


async def _contents(reader: Reader, bundle: TrustBundle) -> tuple[_Content, ...]:
    contents: list[_Content] = []
    for index, source in enumerate(bundle.spec.sources):
        contents += await _read(reader, bundle.namespace, source, f"spec.sources[{index}]")
    return tuple(contents)


async def _read(reader: Reader, namespace: str, source: Source, field: str) -> list[_Content]:
    if reference := source.config_map or source.secret:
        model: type[KeyValues] = ConfigMap if source.config_map else Secret
        holder, key = await reader.required(model, namespace, reference.name), reference.key
        values = {key: holder.value(key)} if key else holder.values()
        if not values:
            fix = "add the CA's certificate to it"
            raise Fault(Reason.INPUT_MISSING, f"{holder.key} is empty", fix)
        fix = ""
        if len(values) > 1:  # such as a TLS Secret, whose private key must stay where it is
            field += ".configMap" if source.config_map else ".secret"
            fix = f"set {field}.key to the key that holds the CA, or else every key must hold one"
        return [_Content(f"key {key} of {holder.key}", values[key], fix) for key in sorted(values)]
    if source.inline is None:
        raise Fault(
            Reason.INVALID_CONFIG,
            f"{field}.file can be read only by the command line",
            "store the bundle with nodesmith's apply command, or use inline, configMap or secret",
        )
    return [_Content(f"{field}.inline", source.inline.encode(errors="replace"))]


@lru_cache(maxsize=64)
def _parse(contents: tuple[_Content, ...]) -> Bundle:
    """Makes one bundle. It is cached, since every pool of a fleet asks for the same few bundles."""
    bundle = merge_bundles(content.parse() for content in contents)
    if len(bundle.certificates) > MAX_CERTIFICATES:
        seen = f"its sources hold more than the limit of {MAX_CERTIFICATES} certificates"
        raise Fault(Reason.INVALID_CONFIG, seen, KEEP_FEWER)
    return bundle
