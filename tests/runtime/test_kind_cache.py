"""Watches and replies that come late, or never, do not mislead a pass."""

import asyncio

import pytest

from nodesmith.api.host import Host
from nodesmith.api.kinds import HOST, TRUST_BUNDLE, Key
from nodesmith.api.reasons import Reason
from nodesmith.runtime.controller import Controller
from nodesmith.runtime.kind_cache import KindCache
from nodesmith.runtime.outcome import ready
from nodesmith.store.protocol import Changed, Listed, Removed, Selection, Unavailable
from tests.harness import eventually, resource, running

KEY = Key(TRUST_BUNDLE, "default", "corp")


def bundle(text, name="corp"):
    return resource("TrustBundle", name, {"sources": [{"inline": text}]})


class Late:
    """A store whose watch of bundles tells only what the test has it tell."""

    def __init__(self, store):
        self.real, self.reads, self.outages, self.lost_replies = store, 0, 0, 0
        self._events = asyncio.Queue()
        self._events.put_nowait(listing())

    def __getattr__(self, name):
        return getattr(self.real, name)

    def watch(self, selection):
        return self._told() if selection.kind == TRUST_BUNDLE else self.real.watch(selection)

    async def tell(self, event):
        self._events.put_nowait(event)
        await self._events.join()

    async def get(self, key):
        self.reads += 1
        if self.outages:
            self.outages -= 1
            raise Unavailable("no answer")
        return await self.real.get(key)

    async def apply(self, obj, *, manager="test", is_new=False):
        written = await self.real.apply(obj, manager=manager)
        if self.lost_replies:
            self.lost_replies -= 1
            raise Unavailable("no reply")
        return written

    async def _told(self):
        while True:
            yield await self._events.get()
            self._events.task_done()


class Watched:
    def __init__(self, store):
        self.store, self.history = Late(store), []
        watches = [Selection(TRUST_BUNDLE)]
        self.mirror = KindCache(self.store, TRUST_BUNDLE, watches, self._note, lambda _: None)

    async def write(self, text):
        return await self.mirror.write(KEY, self.store.apply(bundle(text)), None)

    def _note(self, change):
        self.last_change = change
        entry = self.mirror.table.entries.get((change.key.namespace, change.key.name))
        self.history.append(entry and entry.obj["spec"]["sources"][0]["inline"])


def listing(*objects):
    return Listed(list(objects), "v1")


@pytest.fixture
async def watched(local_store):
    watched = Watched(local_store)
    task = asyncio.create_task(watched.mirror.run())
    await watched.mirror.synced.wait()
    yield watched
    task.cancel()


async def test_writes_that_the_watch_confirms_cost_no_read(watched):
    first, second = await watched.write("one"), await watched.write("two")
    for event in (Changed(first), Changed(second), listing(second), listing()):
        await watched.store.tell(event)

    assert watched.history == ["one", "two", None] and watched.store.reads == 0


async def test_an_edit_and_its_revert_in_one_listing_count_as_an_edit(watched):
    await watched.store.tell(Changed(await watched.store.apply(bundle("one"))))
    await watched.store.apply(bundle("two"))
    await watched.store.tell(listing(await watched.store.apply(bundle("one"))))

    assert watched.history == ["one", "one"] and watched.last_change.edited


@pytest.mark.parametrize("outages", [0, 1])
async def test_a_listing_from_before_our_writes_does_not_undo_them(watched, outages):
    first, _ = await watched.write("one"), await watched.write("two")
    watched.store.outages = outages
    for event in (listing(), listing(first)):
        await watched.store.tell(event)

    assert watched.history == ["one", "two"]


async def test_a_listing_from_before_our_deletion_does_not_undo_it(watched):
    written = await watched.write("one")
    await watched.mirror.write(KEY, watched.store.delete(KEY), None)
    await watched.store.tell(listing(written))

    assert watched.history == ["one", None]


async def test_a_listing_is_believed_where_our_write_was_undone_in_the_gap(watched):
    await watched.write("one")
    await watched.store.delete(KEY)
    await watched.store.tell(listing())

    assert watched.history == ["one", None]


async def test_a_database_that_was_restored_is_believed(watched, monkeypatch):
    first, _ = await watched.write("one"), await watched.write("two")

    async def restored(key):
        return first

    monkeypatch.setattr(watched.store.real, "get", restored)
    await watched.store.tell(listing(first))

    assert watched.history == ["one", "two", "one"]


async def test_an_object_whose_deletion_a_restore_undid_is_shown_again(watched, monkeypatch):
    first = await watched.write("one")
    await watched.mirror.write(KEY, watched.store.delete(KEY), None)

    async def restored(key):
        return first

    monkeypatch.setattr(watched.store.real, "get", restored)
    await watched.store.tell(listing(first))

    assert watched.history == ["one", None, "one"]


@pytest.mark.parametrize("news", [Removed, lambda _: listing()], ids=["event", "listing"])
async def test_a_late_reply_does_not_bring_back_what_the_watch_saw_go(watched, news):
    async def slow_write():
        written = await watched.store.apply(bundle("one"))
        await watched.store.delete(KEY)
        await watched.store.tell(news(written))
        return written

    await watched.mirror.write(KEY, slow_write(), None)

    assert await watched.mirror.get(KEY) is None


class MakesOne(Controller):
    """Each try picks another name, so a write that it does not know of is made twice."""

    subject = Host
    outputs = (TRUST_BUNDLE,)
    tries = 0

    async def reconcile(self, subject, run):
        if not await run.list_raw(TRUST_BUNDLE, "default"):
            self.tries += 1
            await run.apply(bundle("one", f"try-{self.tries}"))
        return ready(Reason.DELIVERED, "there is one")


@pytest.mark.parametrize("outages", [0, 2])
async def test_the_pass_after_a_lost_reply_sees_the_write(local_store, outages):
    store = Late(local_store)
    store.lost_replies, store.outages = 1, outages
    await local_store.apply(resource("Host", "a", {}), manager="user")

    async with running(store, [MakesOne()]) as world:
        await eventually(lambda: bool(world.history(Key(HOST, "default", "a"))))

    assert len(await local_store.list(Selection(TRUST_BUNDLE))) == 1
    assert store.reads == 1 + outages
