import asyncio
from contextlib import asynccontextmanager

import pytest

from nodesmith.api.kinds import LEASE, Key
from nodesmith.runtime.leadership import Leadership
from tests.harness import eventually, open_store


class Line:
    """One candidate's way to the store, which can go silent."""

    def __init__(self, store):
        self._store = store
        self.open = asyncio.Event()
        self.open.set()

    def __getattr__(self, name):
        async def call(*arguments, **options):
            await self.open.wait()
            return await getattr(self._store, name)(*arguments, **options)

        return call


class Election:
    def __init__(self, store, namespace):
        self.store, self.key = store, Key(LEASE, namespace, "lease")
        self.working, self.history, self.lines = set(), [], {}

    @asynccontextmanager
    async def candidate(self, name, seconds):
        async def work():
            self.working.add(name)
            self.history.append(set(self.working))
            try:
                await asyncio.Future()
            finally:
                self.working.remove(name)

        self.lines[name] = Line(self.store)
        leadership = Leadership(self.lines[name], *self.key[1:], name, seconds)
        task = asyncio.create_task(leadership.run(work))
        try:
            await eventually(lambda: not leadership.trouble)
            yield leadership
        finally:
            task.cancel()
            await asyncio.wait([task])

    async def lease(self):
        return (await self.store.get(self.key))["spec"]


@pytest.fixture
async def election(cluster, namespace):
    async with open_store(cluster.kubeconfig) as store:
        yield Election(store, namespace)


async def test_of_many_who_start_at_once_one_leads(election):
    standing = asyncio.Barrier(6)

    async def stand(name):
        async with election.candidate(name, 600):
            await standing.wait()
            await eventually(lambda: bool(election.working))

    await asyncio.gather(*map(stand, "abcdef"))
    assert [len(working) for working in election.history] == [1]


async def test_a_leader_that_stops_hands_over_without_the_wait(election):
    async with election.candidate("a", 600):
        await eventually(lambda: election.working == {"a"})
    async with election.candidate("b", 600):
        await eventually(lambda: election.working == {"b"})
        assert (await election.lease())["leaseTransitions"] == 1


async def test_a_leader_that_is_cut_off_stops_before_another_starts(election):
    async with election.candidate("a", 3) as first, election.candidate("b", 3):
        election.lines["a"].open.clear()
        await eventually(lambda: election.working == {"b"})
        assert "no answer in time" in first.trouble
        election.lines["a"].open.set()
        await eventually(lambda: not first.trouble)
        assert election.history == [{"a"}, {"b"}]


async def test_a_leader_whose_lease_is_taken_stops_and_stands_again(election):
    async with election.candidate("a", 2):
        await eventually(lambda: election.working == {"a"})
        taken = {"spec": {"holderIdentity": "rival", "leaseDurationSeconds": 1}}
        await election.store.patch(election.key, taken, manager="rival")
        await eventually(lambda: election.history == [{"a"}, {"a"}])
        assert (await election.lease())["holderIdentity"] == "a"
