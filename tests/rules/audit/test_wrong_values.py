"""Bad nights that spiders of other shapes must see too, and honest nights that resemble them."""

import itertools
import json
from datetime import date, datetime
from decimal import Decimal

import pytest

from crawlkit import IdWalk, Spider
from tests.rules.audit.test_removal_proof import Posts, blog
from tests.support.nights import Shop, doubts, lie, live, named_shop, published, shop
from tests.support.simulation import A, Titles
from tests.support.site import Answer, html, status

PRICES = {n: 100 + n for n in range(40)}
NOTICE = Answer("<h1>Down for maintenance</h1><b class=price>0</b>")


class Renamed(Shop):
    async def parse(self, response):
        for link in response.css("a.product"):
            yield response.follow(link, callback=self.parse_product)

    async def parse_product(self, response):
        async for item in self.product(response):
            yield item


class TwoItems(Shop):
    async def product(self, response):
        for language in ("en", "de"):
            yield {"url": response.url, "lang": language, "title": response.css("h1::text").get()}


@pytest.mark.parametrize(("first", "second"), [(Shop, Renamed), (TwoItems, TwoItems)])
async def test_a_notice_on_every_product_is_held(world, web, first, second):
    named_shop(web, PRICES)
    await world.run(first)
    lie(web, "/p/", NOTICE)
    assert (await world.run(second, max_depth=9)).state.is_held


async def test_an_edit_does_not_excuse_a_notice_on_the_front_page(world, web):
    web.tree(40)
    await world.run(Titles)
    lie(web, "/", html("Down for maintenance"))
    assert (await world.run(Titles, max_depth=50)).state.is_held


async def test_a_crawl_time_does_not_hide_placeholders(world, web):
    clock = itertools.count()

    class Stamped(Shop):
        async def product(self, response):
            at = f"2027-01-02T03:00:00.{next(clock):06}+00:00"
            yield {"url": response.url, "title": response.css("h1::text").get(), "at": at}

    named_shop(web, PRICES)
    await world.run(Stamped, item_key="url")
    web.pages |= {f"{A}/p/{n}": NOTICE for n in range(10)}
    await world.run(Stamped, item_key="url")
    assert all(item["title"].startswith("Tea") for item in live(world))


class Api(Spider):
    name = "api"
    start_urls = [f"{A}/"]
    item_key = "id"

    async def parse(self, response):
        for row in response.json():
            yield row


def row(n):
    updated = f"2026-{1 + n % 12:02}-{1 + n % 28:02}"
    return {"id": n, "offers": [{"sku": n, "price": 100 + n}], "stock": 3 + n, "updated": updated}


@pytest.mark.parametrize(
    ("change", "count", "is_accepted"),
    [
        ({"offers": [{"price": 0}]}, 25, False),
        ({"offers": [{"price": None}]}, 25, False),
        ({"stock": 0}, 25, True),
        ({"stock": 0}, 50, False),
        ({"updated": "2027-01-02"}, 25, True),
        ({"updated": "1970-01-01"}, 25, False),
    ],
)
async def test_many_rows_take_one_value(world, web, change, count, is_accepted):
    for changed in (0, count):
        rows = [row(n) | (change if n < changed else {}) for n in range(50)]
        web.pages = {f"{A}/": Answer(json.dumps(rows))}
        result = await world.run(Api)
    assert result.state.is_accepted == is_accepted


async def test_a_few_stubs_among_many_new_stories_are_withheld(world, web):
    settings = {"link_options": {"once": True}, "content_key": ()}
    blog(web, "a", range(10))
    await world.run(Posts, **settings)
    blog(web, "a", range(50))
    web.pages |= {f"{A}/a/{n}": Answer("<p>Subscribe to read</p>") for n in range(44, 50)}
    await world.run(Posts, **settings)
    assert len(live(world)) == 44


async def test_a_front_page_of_new_stories_may_be_shorter_than_the_last(world, web):
    for numbers in (range(60), range(60, 80)):
        blog(web, "a", numbers)
        result = await world.run(Posts, link_options={"once": True})
    assert result.state.is_accepted


async def test_a_product_that_never_had_a_price_is_not_doubtful(world, web):
    shop(web, PRICES | {1: None, 2: None})
    web.pages[f"{A}/p/1"] = web.pages[f"{A}/p/2"] = html("Not for sale")
    for _ in range(2):
        await world.run(Shop)
    assert not doubts(world)


async def test_a_second_try_that_fails_keeps_the_first_ones_item(world, web):
    named_shop(web, PRICES)
    await world.run(Shop)
    web.pages[f"{A}/p/3"] = html("Tea number 3")
    web.log.clear()
    answers = iter([None, status(500)])
    web.intercept = lambda sent: next(answers) if sent.url.endswith("/p/3") else None
    await world.run(Shop)
    assert len(published(world, this_run=True)) == 40


async def test_a_short_notice_does_not_end_a_plain_walk(world, web):
    class Walk(Titles):
        async def start_requests(self):
            yield IdWalk(A + "/id/{}", max_misses=10)

    web.pages = {f"{A}/id/{n}": html(f"Tea {n}x") for n in range(1, 61)}
    await world.run(Walk)
    began = []

    def away_for_a_second(sent):
        if sent.url.endswith("/id/46") and not began:
            began.append(sent.at)
        return html("Down for maintenance") if began and sent.at < began[0] + 1 else None

    web.intercept = away_for_a_second
    await world.run(Walk)
    assert len(published(world, this_run=True)) == 60


UNUSUAL_VALUES = [
    2**70,
    {"big": [-(2**70)]},
    float("nan"),
    float("inf"),
    b"\xff",
    Decimal("1E+400"),
    datetime(1, 1, 1),
    date.max,
    "\ud800 half a pair",
    "9" * 5000,
    "٣٫٥ ½ ²",
    [[], {}],
    {"": {1: None}},
]


@pytest.mark.parametrize("key", ["url", None])
@pytest.mark.parametrize("incremental", [False, True])
async def test_any_value_that_can_be_stored_can_be_audited(world, web, key, incremental):
    class Unusual(Shop):
        async def product(self, response):
            number = int(response.css(".price::text").get())
            value = UNUSUAL_VALUES[number % len(UNUSUAL_VALUES)]
            yield {"url": response.url, "value": value, 7: value}

    for shift in (1, 1, 1, 2):
        shop(web, {n: n + shift for n in range(20)})
        result = await world.run(Unusual, item_key=key, incremental=incremental)
        assert result.state.verdict
        assert not result.stats.failed_requests_count
