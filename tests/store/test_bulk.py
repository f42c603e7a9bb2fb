import asyncio

import pytest

from nodesmith.api.kinds import HOST, Key
from nodesmith.store.bulk import list_each, read_all
from tests.harness import resource
from tests.simulation.clock import in_virtual_time
from tests.simulation.server import Server


@pytest.mark.parametrize(("seconds", "root"), [(1, "/listed"), (60, "/edited")])
def test_a_list_that_grew_old_while_the_input_was_read_is_not_used(tmp_path, seconds, root):
    store, key = Server(tmp_path, cluster=False), Key(HOST, "default", "a")

    async def slow_input():
        yield HOST, "default"
        await asyncio.sleep(seconds)
        await store.apply(resource("Host", "a", {"root": "/edited"}), manager="someone")

    async def read():
        await store.apply(resource("Host", "a", {"root": "/listed"}), manager="someone")
        return await read_all(store, [key], await list_each(store, slow_input()))

    assert in_virtual_time(read())[key]["spec"]["root"] == root
