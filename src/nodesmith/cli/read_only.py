"""Opens a store or an archive for a command that only looks."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, cast

from nodesmith.cli.output import note, paint
from nodesmith.cli.target import Target
from nodesmith.explain.limited_reader import ForgivingReader, lacks_namespace
from nodesmith.formats.duration import format_age
from nodesmith.formats.terminal import one_line
from nodesmith.store.protocol import BadTarget, Store

if TYPE_CHECKING:
    from nodesmith.explain.archive import ArchiveStore


@asynccontextmanager
async def open_read_only(target: Target) -> AsyncIterator[ForgivingReader]:
    async with target.open() as store:
        await require_namespace(store, target)
        yield reader_of(store, target)


async def require_namespace(store: Store, target: Target) -> None:
    namespace = target.given_namespace
    if namespace and target.is_cluster and await lacks_namespace(store, namespace):
        raise BadTarget(f"{store.description} has no namespace {namespace}", "check -n")


def reader_of(store: Store, target: Target) -> ForgivingReader:
    """Gives a reader, whose `home` is the namespace that a command takes when it is given none."""
    home = target.home
    if target.archive:
        gathered = cast("ArchiveStore", store).gathered
        if gathered.namespace and target.given_namespace not in (None, gathered.namespace):
            raise BadTarget(
                f"{target.archive} holds only namespace {gathered.namespace}",
                "gather again without -n",
            )
        age = format_age(time.time() - gathered.moment)
        note(paint(one_line(f"Reading {store.description}, gathered {age} ago"), dim=True))
        home = gathered.namespace or gathered.home
    return ForgivingReader(store, target.install_namespace, home=home)
