"""What `self.fetch` remembers of a host's outage from one attempt, or one call, to the next."""

import pytest
import trio

from crawlkit import FetchError
from tests.support.simulation import B, Titles
from tests.support.site import html, status

WORKED, WANTED = f"{B}/worked", f"{B}/wanted"


async def test_an_outage_that_ends_just_before_a_probe_earns_one_more_attempt(world, web):
    class Fetching(Titles):
        async def on_start(self, resuming):
            await self.fetch(WORKED)
            # The attempt and its probe fail. The next attempt fails too, but its probe works.
            errors = [status(503)] * 3
            web.intercept = lambda sent: errors.pop() if errors else None
            await self.fetch(WANTED)

    web.tree(1)
    web.pages |= {WORKED: html("worked"), WANTED: html("wanted")}
    assert (await world.run(Fetching, retries=0)).completed
    assert web.tally[WANTED] == 3


async def test_a_much_later_outage_gets_its_own_outage_wait(world, web):
    class Fetching(Titles):
        async def on_start(self, resuming):
            await self.fetch(WORKED)
            web.between(0, 1000, status(503))
            with pytest.raises(FetchError):
                await self.fetch(WANTED)
            await trio.sleep(3600)
            web.between(0, 30, status(503))
            await self.fetch(WANTED)

    web.tree(1)
    web.pages |= {WORKED: html("worked"), WANTED: html("wanted")}
    assert (await world.run(Fetching, retries=0, outage_wait=100)).completed
