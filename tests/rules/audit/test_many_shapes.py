"""Sequences of nights on sites and spiders of other shapes than the plain shop."""

import json
import random

import pytest

from crawlkit import IdWalk
from tests.rules.audit.test_after_held_run import PriceFromListing
from tests.rules.audit.test_wrong_values import Api
from tests.support.nights import (
    MAINTENANCE,
    News,
    Shop,
    be_honest,
    lie,
    live,
    named_shop,
    news,
    published,
    removed,
    titles,
)
from tests.support.simulation import A
from tests.support.site import Answer, html, moved, status


def words(n):
    rng = random.Random(n)
    return " ".join("".join(rng.choices("abcdefgh", k=6)) for _ in range(3))


def prices(*numbers):
    return {n: 100 + n for n in range(*numbers)}


def stories(web, count, body=lambda n: f"<h1>{words(n)}</h1>"):
    news(web, count)
    web.pages |= {f"{A}/s/{n}": Answer(body(n)) for n in range(1, count + 1)}


class Blog(News):
    item_key = "url"

    async def story(self, response):
        fields = {"title": "h1::text", "image": "img::attr(src)", "date": "time::text"}
        yield {"url": response.url} | {name: response.css(q).get() for name, q in fields.items()}


def api(web, count, fields):
    rows = [{"id": n, "name": words(n), **fields(n)} for n in range(count)]
    web.pages = {f"{A}/": Answer(json.dumps(rows))}


# Carried requests


@pytest.mark.parametrize("ended", [None, MAINTENANCE, html("Ended"), moved("/"), status(403)])
async def test_a_list_that_turns_over_recovers_from_a_held_night(world, web, ended):
    accepted = []
    for night in range(5):
        old_pages = {url: ended or page for url, page in web.pages.items()}
        offers = prices(15 * night, 15 * night + 20)
        named_shop(web, dict.fromkeys(offers, "") if night == 1 else offers)
        web.pages = old_pages | web.pages
        result = await world.run(Shop, item_key="url", incremental=True)
        accepted.append(result.state.is_accepted)
    assert accepted == [True, False, True, True, True]


def priced_list(web, listed):
    web.pages = {f"{A}/p/{n}": html(words(n)) for n in range(20)}
    rows = (f"<li><a href=/p/{n}>x</a><b>{price}</b>" for n, price in listed.items())
    web.pages[f"{A}/"] = Answer("".join(rows))


async def test_a_delisted_product_does_not_get_the_held_nights_price(world, web):
    for listed in (prices(20), dict.fromkeys(range(20), "0.00"), prices(17)):
        priced_list(web, listed)
        await world.run(PriceFromListing)
    assert len(published(world)) == 20


async def test_a_page_that_failed_gets_todays_arguments(world, web):
    for price in (1, 2, 3):
        priced_list(web, prices(20) | {7: price})
        if price == 2:
            web.pages[f"{A}/p/7"] = status(400)
        await world.run(PriceFromListing)
    assert [item["price"] for item in published(world) if item["url"] == f"{A}/p/7"] == ["1", "3"]


# False alarms


async def test_a_small_nights_luck_is_not_taken_for_the_rule(world, web):
    def story(n):
        has_image = n % 2 if n <= 20 else n <= 26 or n == 30
        return f"<h1>{words(n)}</h1>" + "<img src=/a.jpg>" * has_image

    for count in (20, 26, 32):
        stories(web, count, story)
        assert (await world.run(Blog)).state.is_accepted


async def test_a_full_run_is_not_held_for_what_old_stories_never_had(world, web):
    for count, full in ((60, False), (120, False), (125, True)):
        stories(web, count, lambda n: f"<h1>{words(n)}</h1>" + "<img src=/a.jpg>" * (n > 60))
        assert (await world.run(Blog, full=full)).state.is_accepted


@pytest.mark.parametrize("date", ["2026-12-{:02}", "Wednesday, {} December 2026"])
async def test_a_date_is_no_storys_text(world, web, date):
    for count in (20, 28):
        stories(web, count, lambda n: f"<h1>{words(n)[:8]}</h1><time>{date.format(min(n, 21))}")
        await world.run(Blog)
    assert len(published(world)) == 28


async def test_an_edit_that_was_tried_on_a_quiet_night_is_still_excused(world, web):
    class Renamed(News):
        async def story(self, response):
            yield {"url": response.url, "headline": response.css("h1::text").get()}

    stories(web, 20)
    await world.run(News)
    for count in (20, 28):
        stories(web, count)
        await world.run(Renamed, max_depth=99)
    assert len(published(world)) == 28


@pytest.mark.parametrize(
    ("field", "old", "new"),
    [("stock", 7, 0), ("status", "Available", "Sold out"), ("is_new", True, False)],
)
async def test_most_products_may_sell_out(world, web, field, old, new):
    for changed in (0, 0, 0, 60):
        api(web, 100, lambda n, changed=changed: {field: new if n < changed else old})
        assert (await world.run(Api)).state.is_accepted


# Wrong values


@pytest.mark.parametrize(("period", "is_held"), [(2, True), (5, False)])
async def test_the_sample_of_a_long_listing_has_no_pattern(world, web, period, is_held):
    api(web, 2000, lambda n: {"price": n + 1})
    await world.run(Api)
    api(web, 2000, lambda n: {"price": n + 1 if n % period else 0})
    assert (await world.run(Api)).state.is_held is is_held


class ById(Shop):
    item_key = "id"

    async def product(self, response):
        yield {"id": response.url.rpartition("/")[2], "title": response.css("h1::text").get()}


@pytest.mark.parametrize("key", ["id", "title"])
@pytest.mark.parametrize("notice", ["Down for maintenance", "The page {} is away"])
async def test_a_notice_replaces_no_item(world, web, key, notice):
    named_shop(web, prices(40))
    await world.run(ById, item_key=key)
    web.pages |= {f"{A}/p/{n}": html(notice.format(f"/p/{n}")) for n in range(6)}
    await world.run(ById, item_key=key)
    assert len(set(titles(world))) == 40
    assert not removed(world)


async def test_an_item_with_nothing_but_its_id_is_blank(world, web):
    named_shop(web, prices(40))
    await world.run(ById)
    web.pages[f"{A}/p/3"] = MAINTENANCE
    await world.run(ById)
    assert "None" not in titles(world)


async def test_a_paywall_may_redirect_permanently(world, web):
    for count, is_closed in ((20, False), (30, True), (30, False)):
        stories(web, count)
        be_honest(web)
        if is_closed:
            web.pages[f"{A}/subscribe"] = html("Subscribe")
            lie(web, "/s/", moved("/subscribe", 301))
        await world.run(News)
    assert titles(world) == sorted(words(n) for n in range(1, 31))


async def test_a_pause_does_not_publish_the_first_few_stubs(world, web):
    stories(web, 20)
    await world.run(News)
    stories(web, 35)
    lie(web, "/s/", html("Subscribe to read"))
    await world.run(News, max_pages=4, concurrent_requests=1)
    assert len(published(world)) == 20


class Walk(Shop):
    start_urls = []

    async def start_requests(self):
        yield IdWalk(A + "/p/{}", start=1, max_misses=5, callback=self.product)


@pytest.mark.parametrize("incremental", [False, True])
async def test_a_walk_tells_a_soft_404_from_an_item_that_lacks_a_field(world, web, incremental):
    named_shop(web, prices(1, 31))
    web.pages |= {f"{A}/p/{n}": html(f"Tea number {n}") for n in range(10, 18)}
    web.pages |= {f"{A}/p/{n}": html("Not found") for n in range(31, 99)}
    for _ in range(5):
        assert (await world.run(Walk, incremental=incremental)).state.is_accepted
    assert set(titles(world)) == {f"Tea number {n}" for n in range(1, 31)}


# Removals


async def test_rows_are_removed_from_a_list_that_is_read_until_it_is_empty(world, web):
    class Cursor(Api):
        start_urls = [f"{A}/api"]

        async def parse(self, response):
            for row in response.json():
                yield row
            if response.json():
                yield response.follow(f"/api?after={response.json()[-1]['id']}")

    def answer(sent):
        after = int(sent.url.partition("after=")[2] or -1)
        return Answer(json.dumps([{"id": n, "name": words(n)} for n in ids if n > after][:10]))

    web.intercept = lambda sent: answer(sent) if "/api" in sent.url else None
    for night in range(4):
        ids = [n for n in range(50 + night) if n != 20 or not night]
        await world.run(Cursor)
    assert [item["id"] for item in removed(world)] == [20]


async def test_what_lies_behind_a_once_page_is_not_removed(world, web):
    class Texts(Blog):
        async def story(self, response):
            yield response.follow(response.url + "/text", callback=self.text)

        async def text(self, response):
            yield {"url": response.url, "title": response.css("h1::text").get()}

    for first in range(0, 25, 5):
        links = (f"<a class=story href=/s/{n}>x</a>" for n in range(first, first + 5))
        web.pages[f"{A}/"] = Answer("".join(links))
        for n in range(first, first + 5):
            web.pages[f"{A}/s/{n}"] = web.pages[f"{A}/s/{n}/text"] = html(words(n))
        await world.run(Texts)
    assert len(live(world)) == 25
