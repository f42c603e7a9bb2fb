"""A pool's config as an immutable revision that is named by its content."""

import base64
import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import lru_cache

from pydantic import ValidationError

from nodesmith.api.base import describe
from nodesmith.api.core import Secret
from nodesmith.api.kinds import POOL_LABEL, RENDERED_CONFIG, SECRET, Json, Key, envelope
from nodesmith.api.nodepool import NodePool
from nodesmith.api.reasons import Fault, Reason
from nodesmith.api.revision import NodeConfig, RenderedConfig
from nodesmith.api.revision_names import revision_name
from nodesmith.config.errors import ConfigError
from nodesmith.config.fields import FIELDS, hide_secrets, nested
from nodesmith.formats.digest import canonical_json, short_digest
from nodesmith.formats.mergepatch import merge_patch
from nodesmith.formats.quantity import format_size
from nodesmith.formats.redact import KnownSecrets
from nodesmith.formats.secrets import secrets_in
from nodesmith.runtime.controller import Pass
from nodesmith.store.reader import Reader

MAX_REVISION_BYTES = 900 * 1024  # a Secret holds 1 MiB, and etcd takes 1.5 MiB in one request
_CONFIG_KEY = "config.json"


@dataclass(frozen=True)
class Revision:
    name: str
    rendered: Json  # the RenderedConfig
    secret: Json | None  # holds the whole config, unmasked, where any of it is secret

    @property
    def objects(self) -> list[Json]:
        return [self.rendered, self.secret] if self.secret else [self.rendered]


def build_revision(
    pool: NodePool,
    config: NodeConfig,
    secret_files: Mapping[str, str] | None = None,
    *,
    per_host: object = None,
) -> Revision:
    """Names and packs a config. `secret_files`, such as a Talos config, are hashed and hidden.

    `per_host` stands for what only some hosts get, and goes into the name alone.
    """
    whole = config.canonical()
    shown = _masked_values(whole)
    files = {_CONFIG_KEY: canonical_json(whole), **(secret_files or {})}
    if (size := sum(len(text.encode()) for text in files.values())) > MAX_REVISION_BYTES:
        sizes = {file["path"]: len(canonical_json(file)) for file in whole.get("files", ())}
        largest = f", and its largest file is {max(sizes, key=sizes.__getitem__)}" if sizes else ""
        raise ConfigError(
            f"the config of {pool.key} comes to {format_size(size)} as JSON, over the limit of "
            f"{format_size(MAX_REVISION_BYTES)}{largest}",
            "put large files in the OS image, not in a layer",
        )
    name = revision_name(pool.name, short_digest(files if per_host is None else [files, per_host]))
    labels = {POOL_LABEL: pool.name}
    rendered = envelope(RENDERED_CONFIG, pool.namespace, name, labels)
    rendered["spec"] = {"pool": pool.name, "config": shown}
    if shown == whole and not secret_files:
        return Revision(name, rendered, None)
    rendered["spec"]["hasSecret"] = True
    data = {key: base64.b64encode(text.encode()).decode() for key, text in files.items()}
    secret = envelope(SECRET, pool.namespace, name, labels) | {"immutable": True, "data": data}
    return Revision(name, rendered, secret)


def printable_config(config: NodeConfig) -> NodeConfig:
    """The config as it may be shown."""
    return NodeConfig.model_validate(hide_secrets(config.canonical()), by_name=False)


def known_secrets(config: NodeConfig) -> KnownSecrets:
    """The config's secret values, to be found in what a host's programs say."""
    return _known(frozenset(secrets_in(config.canonical(), hide_secrets)))


_known = lru_cache(maxsize=2)(KnownSecrets)  # an agent asks at every check


def masked(config: NodeConfig) -> NodeConfig:
    """The config as its RenderedConfig holds it."""
    return NodeConfig.model_validate(_masked_values(config.canonical()), by_name=False)


def _masked_values(values: Json) -> Json:
    hidden = {f: f.mask(value) for f in FIELDS if f.mask and (value := f.read(values))}
    return dict(merge_patch(values, nested(hidden)))


async def publish_revision(run: Pass, revision: Revision) -> None:
    """Stores a revision. It has no owner, so that a host keeps it when its pool goes."""
    live = await run.apply(revision.rendered)
    if revision.secret:
        await run.apply(merge_patch(revision.secret, _owned_by(live)))


def _owned_by(rendered: Json) -> Json:
    return {"metadata": {"ownerReferences": [RenderedConfig.parse(rendered).as_owner()]}}


async def load_revision(reader: Reader, namespace: str, name: str) -> NodeConfig:
    """The config, with its secret values."""
    rendered = await reader.get(RenderedConfig, namespace, name)
    if rendered and not rendered.spec.has_secret:
        return rendered.spec.config
    secret = await reader.get(Secret, namespace, name) if rendered else None
    if secret is None:
        raise Fault(
            Reason.INPUT_MISSING,
            f"revision {name} is not in namespace {namespace}",
            "wait for its pool to write it again, which it does if this is still its current "
            "revision",
            waiting=True,
        )
    try:
        return NodeConfig.model_validate(json.loads(secret.value(_CONFIG_KEY)), by_name=False)
    except ValueError as error:
        detail = describe(error) if isinstance(error, ValidationError) else "not JSON"
        raise ConfigError(
            f"{secret.key} cannot be read ({detail})",
            "upgrade nodesmith here if a newer one wrote it, or else delete it to have it "
            "written again",
        ) from None


async def prune_revisions(run: Pass, namespace: str, pool: str, in_use: Collection[str]) -> None:
    for obj in await run.list_raw(RENDERED_CONFIG, namespace, {POOL_LABEL: pool}):
        if obj["spec"].get("hasSecret"):
            secret = await run.get_raw(Key(SECRET, namespace, obj["metadata"]["name"]))
            if secret and not secret["metadata"].get("ownerReferences"):  # a backup drops them
                await run.patch(Key.of(secret), _owned_by(obj))
        if obj["metadata"]["name"] not in in_use:
            await run.delete(Key.of(obj))  # its Secret goes with it
