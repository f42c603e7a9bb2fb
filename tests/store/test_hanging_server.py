import asyncio

import pytest
from aiohttp import web

from nodesmith.store.protocol import Unavailable
from tests.store.kube.test_connect import client_of


@pytest.mark.parametrize("trickles", [False, True], ids=["hangs", "trickles"])
async def test_a_request_to_an_api_server_that_never_finishes_ends(trickles, monkeypatch):
    """The loop's clock is put forward, so that the real time limit is the one tested."""
    loop, skipped = asyncio.get_running_loop(), 0
    now = loop.time
    monkeypatch.setattr(loop, "time", lambda: now() + skipped)

    async def handler(request):
        nonlocal skipped
        response = web.StreamResponse()
        while skipped < 300 and request.transport:
            if trickles:
                await response.prepare(request)
                await response.write(b" ")
            skipped += 1
            await asyncio.sleep(0.001)
        return response

    async with client_of(handler) as client:
        with pytest.raises(Unavailable, match="no answer in time; check that it is up"):
            await client.request("GET", "/version")
