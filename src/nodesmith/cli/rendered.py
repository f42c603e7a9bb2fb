"""Prints what `render` was asked for."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import ExitStack, asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, Literal

import click

from nodesmith.api.kinds import HOST, NODE_POOL, Key
from nodesmith.api.nodepool import NodePool
from nodesmith.api.reasons import Fault
from nodesmith.cli.forking import MOST_NUMBERS, in_fork, shared_numbers
from nodesmith.cli.main import BAD_INPUT
from nodesmith.cli.output import complain, show_data, show_document, warn
from nodesmith.cli.signals import run_async
from nodesmith.cli.target import Target
from nodesmith.explain.rendering import RENDERED_KINDS, render_objects
from nodesmith.formats.redact import KnownSecrets
from nodesmith.formats.secrets import Places
from nodesmith.formats.terminal import some
from nodesmith.formats.yaml import dump
from nodesmith.manifests.result import Manifests
from nodesmith.pools.driver import Drivers, NoCloudInit
from nodesmith.store.protocol import Forbidden
from nodesmith.store.reader import LiveReader, Overlay, Reader
from nodesmith.threads import usable_processors

_CLOUD_CONFIG = "#cloud-config\n"  # it must stay the first line
_MASKED = "Secrets are masked, so this must not be applied; add --show-secrets for that"
_WORTH_A_PROCESS, _PART_SIZE = 100, 20  # manifests


@dataclass(frozen=True)
class Request:
    pool: str | None
    host: str | None
    form: Literal["config", "cloud-init"]
    os_family: Literal["debian", "rhel"]
    cluster_api: str | None
    show_secrets: bool
    output: str | None
    hide: Callable[[Any], Any] = lambda value: value  # masks what sops decrypted


@asynccontextmanager
async def files_over_cluster(
    manifests: Manifests, target: Target
) -> AsyncIterator[tuple[Overlay, list[Key]]]:
    """Gives a reader of the files, which asks a cluster for what they lack, and their objects."""
    if left_out := [str(key) for key in manifests.encrypted if key.kind.group]:
        raise click.UsageError(f"{some(left_out)} cannot be decrypted here; give sops the key.")
    async with target.open() if target.is_cluster else nullcontext() as store:
        live = LiveReader(store) if store else None
        reader = Overlay(manifests.objects, live, encrypted=manifests.encrypted)
        reader.install_namespace = target.install_namespace
        yield reader, list(map(Key.of, manifests.objects))


async def print_rendered(manifests: Manifests, request: Request, target: Target) -> int:
    if manifests.decrypted and not request.show_secrets:
        hidden = Places({}, other_text=KnownSecrets(manifests.decrypted).redact)
        request = replace(request, hide=hidden)
    async with files_over_cluster(manifests, target) as (reader, keys):
        if not request.pool:
            keys = [key for key in keys if key.kind in RENDERED_KINDS]
            cores = 1 if target.is_cluster else usable_processors()  # forks share no connection
            return _print_parts(await _render_parts(reader, request, keys, cores), request)
        if target.is_cluster:  # the files may hold only a layer for it
            named = request.pool.rpartition("/")[0]
            for scope in (
                [named] if named else sorted({target.namespace, *(k.namespace for k in keys)})
            ):
                with suppress(Forbidden):
                    keys += map(Key.of, await reader.list_raw(NODE_POOL, scope))
        key = _find_pool(request.pool, list(dict.fromkeys(keys)), target.given_namespace)
        return await _print_pool(reader, key, request)


@dataclass
class _Output:
    """What some of the manifests come to."""

    shown: list[Any] = field(default_factory=list)  # objects for JSON, or else their YAML
    is_masked: bool = False
    refusals: list[str] = field(default_factory=list)


async def _render_parts(
    reader: Reader, request: Request, keys: Sequence[Key], cores: int
) -> list[_Output]:
    """Renders the manifests in parts, which each core takes as it gets free, and sorts those."""
    count = max(min(len(keys) // _PART_SIZE, MOST_NUMBERS), 1)
    bounds = [len(keys) * number // count for number in range(count + 1)]
    shares = [keys[start:end] for start, end in pairwise(bounds)]

    async def render(numbers: Iterable[int]) -> dict[int, _Output]:
        return {number: await _render_part(reader, request, shares[number]) for number in numbers}

    with shared_numbers(count) as numbers, ExitStack() as stack:
        forks = [
            stack.enter_context(in_fork(lambda _: run_async(render(numbers))))
            for _ in range(min(cores, len(keys) // _WORTH_A_PROCESS) - 1)
        ]
        parts = await render(numbers)
        for fork in forks:
            parts |= fork.result()
    return [parts[number] for number in range(count)]


async def _render_part(reader: Reader, request: Request, keys: Sequence[Key]) -> _Output:
    part = _Output()
    for key in keys:
        await asyncio.sleep(0)  # Ctrl-C takes effect only while a task waits
        try:
            real, masked = await render_objects(reader, key, request.cluster_api)
        except Fault as fault:
            part.refusals.append(request.hide(_refusal(key, fault)))
        else:
            shown = real if request.show_secrets else request.hide(list(masked))
            part.is_masked |= shown != real
            part.shown += shown if request.output == "json" else map(dump, shown)
    return part


def _print_parts(parts: list[_Output], request: Request) -> int:
    if refusals := [refusal for part in parts for refusal in part.refusals]:
        for refusal in refusals:
            complain(refusal)
        return BAD_INPUT
    shown = [each for part in parts for each in part.shown]
    is_masked = any(part.is_masked for part in parts)
    if not shown:
        warn("the files hold no catalog, Disk or pool; to see what a layer does, use --pool")
    if request.output == "json":
        _print_json({"apiVersion": "v1", "kind": "List", "items": shown}, is_masked)
    else:
        _print_yaml("---\n".join(shown), is_masked)
    return 0


def _find_pool(reference: str, keys: list[Key], namespace: str | None) -> Key:
    scope, _, name = reference.rpartition("/")
    pools = [key for key in keys if key.kind == NODE_POOL]
    found = [k for k in pools if k.name == name and (scope or namespace) in (None, k.namespace)]
    if len(found) != 1:
        choices = some([f"{key.namespace}/{key.name}" for key in found or pools], 8)
        problem = "several pools have" if found else "no pool has"
        fix = f"use one of {choices}" if choices else "add its file, or read it with --cluster"
        raise click.BadParameter(f"{problem} that name; {fix}", param_hint="--pool")
    return found[0]


def _find_host(name: str, members: list[Key]) -> Key:
    hosts = {key.name: key for key in members if key.kind == HOST}
    if name not in hosts:
        fix = f"use one of {some(sorted(hosts), 8)}" if hosts else "add its file, or use --cluster"
        raise click.BadParameter(f"the pool has no Host of that name; {fix}", param_hint="--host")
    return hosts[name]


async def _print_pool(reader: Reader, key: Key, request: Request) -> int:
    cloud_init = request.os_family if request.form == "cloud-init" else None
    try:
        pool = await reader.get(NodePool, key.namespace, key.name)
        assert pool
        driver = Drivers().of(pool)
        members = await driver.member_keys(reader, pool) if request.host else []
        host = await reader.get_raw(_find_host(request.host, members)) if request.host else None
        config = await driver.printed_config(
            reader, pool, show_secrets=request.show_secrets, cloud_init=cloud_init, host=host
        )
    except NoCloudInit as refusal:
        raise click.UsageError(f"{refusal}; leave out --format.") from None
    except Fault as fault:
        complain(request.hide(_refusal(key, fault)))
        return BAD_INPUT
    if config.warning:
        warn(config.warning)
    data = request.hide(config.data)
    is_masked = config.masked or data != config.data
    if request.output == "json":
        _print_json(data, is_masked)
    else:
        _print_yaml(request.hide(config.text), is_masked)
    return 0


def _refusal(key: Key, fault: Fault) -> str:
    return fault.message if fault.subject == key else f"{key}: {fault.message}"


def _print_json(data: dict[str, object], is_masked: bool) -> None:
    show_data({"warning": _MASKED, **data} if is_masked else data, "json")
    if is_masked:
        warn(_MASKED)


def _print_yaml(text: str, is_masked: bool) -> None:
    if is_masked:
        first = _CLOUD_CONFIG if text.startswith(_CLOUD_CONFIG) else ""
        text = f"{first}# {_MASKED}.\n{text.removeprefix(first)}"
        warn(_MASKED)
    show_document(text)
