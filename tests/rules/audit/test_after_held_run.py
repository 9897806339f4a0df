"""An incremental job recovers from a held run on the first honest night."""

import pytest

from crawlkit import Spider
from tests.support.nights import Shop, live, named_shop, published
from tests.support.simulation import A
from tests.support.site import Answer, html

PRICES = {n: 100 + n for n in range(20)}


class PriceFromListing(Spider):
    name = "rows"
    start_urls = [f"{A}/"]
    incremental = True
    item_key = "url"

    async def parse(self, response):
        for row in response.css("li"):
            price = {"price": row.css("b::text").get()}
            yield response.follow(row.css("a"), callback=self.product, cb_kwargs=price)

    async def product(self, response, price):
        yield {"url": response.url, "title": response.css("h1::text").get(), "price": price}


@pytest.mark.parametrize("wrong", ["0.00", ""])
async def test_the_bad_nights_cb_kwargs_are_not_used_again(world, web, wrong):
    accepted = []
    for prices in (PRICES, dict.fromkeys(PRICES, wrong), PRICES):
        web.pages = {f"{A}/p/{n}": html(f"Tea number {n}") for n in prices}
        rows = (f"<li><a href=/p/{n}>x</a><b>{price}</b>" for n, price in prices.items())
        web.pages[f"{A}/"] = Answer("".join(rows))
        accepted.append((await world.run(PriceFromListing)).state.is_accepted)
    assert accepted == [True, False, True]
    assert len(published(world)) == 20


async def test_an_unfiltered_request_is_not_both_carried_and_linked(world, web):
    class Unfiltered(Shop):
        incremental = True

        async def parse(self, response):
            for link in response.css("a.product"):
                yield response.follow(link, callback=self.product, dont_filter=True)

    for count, least in ((20, None), (25, 100), (25, 100), (25, None)):
        named_shop(web, {n: 100 + n for n in range(count)})
        await world.run(Unfiltered, min_items=least)
    assert len(published(world)) == 25


async def test_a_page_that_the_spider_now_excludes_is_not_carried(world, web):
    settings = {"item_key": "url", "incremental": True}
    named_shop(web, PRICES)
    await world.run(Shop, **settings)
    named_shop(web, {n: 100 + n for n in range(25)})
    await world.run(Shop, min_items=99, **settings)
    await world.run(Shop, exclude_url_regex=r"/p/2\d", **settings)
    assert len(live(world)) == 20


class Feed(Spider):
    name = "feed"
    start_urls = [f"{A}/"]
    incremental = True

    async def parse(self, response):
        for entry in response.css("li"):
            yield {"id": entry.css("b::text").get(), "text": entry.css("p::text").get()}


def feed(web, first, text="Story"):
    entries = (f"<li><b>{n}</b><p>{text and f'{text} {n}'}</p>" for n in range(first, first + 10))
    web.pages = {f"{A}/": Answer("".join(entries))}


@pytest.mark.parametrize("key", ["id", None])
async def test_entries_that_only_held_runs_read_are_published_once(world, web, key):
    for first, least in ((0, None), (8, 99), (16, 99), (24, None), (25, None)):
        feed(web, first)
        await world.run(Feed, item_key=key, min_items=least)
    assert [item["id"] for item in published(world)] == [str(n) for n in range(35)]


@pytest.mark.parametrize("key", ["id", None])
@pytest.mark.parametrize(("first", "text"), [(8, ""), (100, "Sample")])
async def test_a_held_runs_wrong_entries_are_never_published(world, web, key, first, text):
    feed(web, 0)
    await world.run(Feed, item_key=key)
    feed(web, first, text)
    await world.run(Feed, item_key=key, min_items=99)
    feed(web, 0)
    await world.run(Feed, item_key=key)
    assert len(published(world)) == 10


async def test_products_that_were_sold_since_a_held_run_do_not_hold_the_next(world, web):
    settings = {"item_key": "url", "incremental": True}
    for first, least in ((0, None), (20, 99), (40, None)):
        named_shop(web, {n: 100 + n for n in range(first, first + 20)})
        result = await world.run(Shop, min_items=least, **settings)
    assert result.state.is_accepted
    assert len(live(world)) == 20
