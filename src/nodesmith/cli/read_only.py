"""Opens a store or an archive for a command that only looks."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from nodesmith.api.kinds import NAMESPACE, Key
from nodesmith.cli.output import note, paint
from nodesmith.cli.target import Target
from nodesmith.explain.archive import ArchiveStore
from nodesmith.explain.limited_reader import ForgivingReader
from nodesmith.formats.duration import format_age
from nodesmith.formats.terminal import one_line
from nodesmith.store.protocol import BadTarget, Forbidden


@asynccontextmanager
async def open_read_only(target: Target) -> AsyncIterator[ForgivingReader]:
    """Gives a reader, whose `home` is the namespace that a command takes when it is given none."""
    async with target.open() as store:
        home, namespace = target.home, target.given_namespace
        if isinstance(store, ArchiveStore):
            gathered = store.gathered
            if gathered.namespace and namespace not in (None, gathered.namespace):
                raise BadTarget(
                    f"{target.archive} holds only namespace {gathered.namespace}",
                    "gather again without -n",
                )
            age = format_age(time.time() - gathered.moment)
            note(paint(one_line(f"Reading {store.description}, gathered {age} ago"), dim=True))
            home = gathered.namespace or gathered.home
        elif namespace and target.is_cluster:
            with suppress(Forbidden):
                if await store.get(Key(NAMESPACE, "", namespace)) is None:
                    raise BadTarget(f"{store.description} has no namespace {namespace}", "check -n")
        yield ForgivingReader(store, target.install_namespace, home=home)
