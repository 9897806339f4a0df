import asyncio
import contextvars
import sys

import pytest
import trio

from crawlkit import CrawlkitError
from crawlkit.spider.asyncio_bridge import AsyncioBridge, TrioPortal

colour = contextvars.ContextVar("colour")


@pytest.fixture
def bridge():
    bridge = AsyncioBridge()
    yield bridge
    bridge.close()


async def test_values_and_context_variables_travel_both_ways(bridge):
    async def in_trio(word):
        await trio.sleep(0)
        return f"{colour.get()} {word}"

    async def in_asyncio(portal):
        await asyncio.sleep(0)
        return [
            await portal.run(in_trio, "tea"),
            await portal.run(in_trio, "tea", context=contextvars.copy_context()),
        ]

    async with trio.open_nursery() as nursery:
        colour.set("green")
        portal = TrioPortal(nursery)
        colour.set("black")
        assert await bridge.run(in_asyncio, portal) == ["green tea", "black tea"]


async def test_an_exit_reaches_the_caller_and_leaves_the_loop_running(bridge):
    async def leave():
        sys.exit(3)

    with pytest.raises(SystemExit):
        await bridge.run(leave)
    assert await bridge.run(asyncio.sleep, 0, "alive") == "alive"


async def test_cancellation_crosses_the_bridge_and_back(bridge):
    ended = []

    async def in_trio():
        scope.cancel()
        try:
            await trio.sleep_forever()
        finally:
            ended.append("trio")

    async def in_asyncio(portal):
        try:
            await portal.run(in_trio)
        finally:
            ended.append("asyncio")

    async with trio.open_nursery() as nursery:
        with trio.CancelScope() as scope:
            await bridge.run(in_asyncio, TrioPortal(nursery), cleanup_seconds=5)
        assert "asyncio" in ended
    assert sorted(ended) == ["asyncio", "trio"]


async def test_a_portal_whose_nursery_has_closed_says_so(bridge):
    async with trio.open_nursery() as nursery:
        portal = TrioPortal(nursery)
    with pytest.raises(CrawlkitError, match="stopped"):
        await bridge.run(portal.run, trio.sleep, 0)
