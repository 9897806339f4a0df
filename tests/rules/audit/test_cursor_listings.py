"""Removals in a listing whose URLs change from night to night."""

import pytest

from crawlkit import Spider
from crawlkit.model.events import ItemRemoved
from tests.support.nights import Shop, be_honest, lie, shop
from tests.support.simulation import A
from tests.support.site import Answer, status


class Rows(Spider):
    name = "rows"
    start_urls = [f"{A}/"]
    item_key = "sku"
    retries = 0

    async def parse(self, response):
        for sku in response.css("li::text").getall():
            yield {"sku": sku}
        yield response.follow(response.css("a.next"))


def cursor_listing(web, skus, night):
    web.pages = {}
    for first in range(0, len(skus), 5):
        rows = "".join(f"<li>{sku}</li>" for sku in skus[first : first + 5])
        more = f"<a class=next href=/{night}/{first + 5}>x</a>" if skus[first + 5 :] else ""
        web.pages[f"{A}/{night}/{first}" if first else f"{A}/"] = Answer(rows + more)


def removed(world, field):
    return [event.item[field] for event in world.events(ItemRemoved)]


@pytest.mark.parametrize("incremental", [False, True])
async def test_a_next_page_that_fails_shields_the_rest_of_the_listing(world, web, incremental):
    cursor_listing(web, range(40), "monday")
    await world.run(Rows, incremental=incremental)
    cursor_listing(web, range(39), "tuesday")
    lie(web, "/tuesday/30", status(400))
    assert (await world.run(Rows, incremental=incremental)).state.is_accepted
    assert removed(world, "sku") == []
    cursor_listing(web, range(39), "wednesday")
    be_honest(web)
    await world.run(Rows, incremental=incremental)
    assert removed(world, "sku") == ["39"]


async def test_a_new_product_that_fails_shields_no_other(world, web):
    shop(web, 10)
    await world.run(Shop, item_key="url")
    shop(web, dict.fromkeys(range(1, 11), 10))
    lie(web, "/p/10", status(400))
    await world.run(Shop, item_key="url")
    assert removed(world, "title") == ["0"]


@pytest.mark.parametrize("answer", [status(400), status(404), Answer("Back soon")])
async def test_an_entry_that_moved_to_a_page_that_is_away_is_not_removed(world, web, answer):
    cursor_listing(web, range(40), "page")
    await world.run(Rows)
    cursor_listing(web, [99, *range(40)], "page")
    lie(web, "/page/35", answer)
    assert (await world.run(Rows)).state.is_accepted
    assert "34" not in removed(world, "sku")
