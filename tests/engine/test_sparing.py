"""An incremental job fetches what has changed, and finds out when a site's versions lie."""

from collections import Counter

import pytest
import trio

from crawlkit import Drop, Spider
from crawlkit.model.events import ItemRemoved
from tests.support.nights import News, news, published
from tests.support.simulation import A
from tests.support.site import Answer, html, status

DAY = 86_400


class Catalogue(Spider):
    name = "catalogue"
    start_urls = [f"{A}/"]
    incremental = True
    item_key = "url"
    uses_versions = True

    async def parse(self, response):
        for row in response.css("li"):
            version = row.css("b::text").get() if self.uses_versions else None
            yield response.follow(row.css("a"), callback=self.product, version=version)

    async def product(self, response):
        yield {"url": response.url, "price": response.css("h1::text").get()}
        for request in response.follow_all():
            yield request


class Site:
    """A listing with revisions, and products whose ETags are the same revisions."""

    def __init__(self, web, size, *, reviews=False):
        self.prices, self.revisions = {n: 1000 + n for n in range(size)}, Counter()
        self.reviews, self.sent_in_full = reviews, Counter()
        web.intercept = self.answer

    def edit(self, *numbers, silently=False):
        for n in numbers:
            self.prices[n] += 1
            self.revisions[n] += not silently

    def answer(self, sent):
        path = sent.url.removeprefix(A)
        if path == "/":
            rows = (f"<li><a href=/p/{n}>x</a><b>{self.revisions[n]}</b>" for n in self.prices)
            return Answer("".join(rows))
        n = int(path[3:]) if path[3:].isdigit() else None
        if n not in self.prices:
            return status(404)
        if path.startswith("/r/"):
            return html(f"review of {n}")
        etag = {"ETag": f'"{self.revisions[n]}"'}
        if sent.headers.get("if-none-match") == etag["ETag"]:
            return status(304, etag)
        self.sent_in_full[n] += 1
        return html(self.prices[n], *[f"/r/{n}"] * self.reviews, headers=etag)

    def is_in(self, world):
        latest = {item["url"]: item["price"] for item in published(world)}
        return all(latest[f"{A}/p/{n}"] == str(price) for n, price in self.prices.items())


def removed(world):
    return sorted(event.item["url"].removeprefix(A) for event in world.events(ItemRemoved))


async def test_a_night_fetches_what_changed_and_a_few_more(world, web):
    site = Site(web, 200)
    await world.run(Catalogue)
    site.edit(1, 2, 3, 4)
    del site.prices[9]
    web.log.clear()
    report = await world.run(Catalogue)
    assert len(web.visits) == 1 + 4 + 10 + 1  # The list, the changes, spot checks and the removal.
    assert report.state.counts["spared"] == 185
    assert site.is_in(world)
    assert removed(world) == ["/p/9"]


async def test_what_lies_behind_a_spared_page_stays_and_counts_as_found(world, web):
    site = Site(web, 60, reviews=True)
    for _ in range(5):
        assert (await world.run(Catalogue, min_items=120)).state.is_accepted
    assert not removed(world)
    del site.prices[9]
    await world.run(Catalogue)
    assert removed(world) == ["/p/9", "/r/9"]


@pytest.mark.parametrize("uses_versions", [True, False], ids=["version", "etag"])
async def test_a_host_that_lies_is_spared_nothing_until_it_stops(world, web, uses_versions):
    async def night():
        site.sent_in_full.clear()
        report = await world.run(Catalogue, uses_versions=uses_versions)
        assert site.is_in(world)
        return len(site.sent_in_full), "a.test" in str(report.state.verdict.notes)

    site = Site(web, 100)
    await night()
    assert await night() == (10, False)
    site.edit(*range(0, 100, 2), silently=True)
    assert await night() == (100, True)
    assert await night() == (100, False)
    assert await night() == (10, False)


async def test_spot_checks_reach_every_page_in_turn(world, web):
    site = Site(web, 50)
    for _ in range(6):
        await world.run(Catalogue)
    assert set(site.sent_in_full.values()) == {2}


async def test_a_version_that_was_never_published_spares_nothing(world, web):
    site = Site(web, 50)
    await world.run(Catalogue)
    site.edit(7)
    assert (await world.run(Catalogue, min_items=99)).state.is_held
    await world.run(Catalogue)
    assert site.is_in(world)


@pytest.mark.parametrize("second_night", [{"incremental": False}, {"full": True}])
async def test_a_plain_or_a_full_run_fetches_everything(world, web, second_night):
    site = Site(web, 50)
    await world.run(Catalogue)
    await world.run(Catalogue, **second_night)
    assert site.sent_in_full == dict.fromkeys(range(50), 2)


async def test_full_every_finds_edits_and_deletions_of_once_pages(world, web):
    class Daily(News):
        async def on_close(self):
            await trio.sleep(DAY - 60)

    news(web, 30)
    found = []
    for _ in range(9):
        report = await world.run(Daily, item_key="url", full_every="7d")
        found.append((report.stats.items_scraped, report.state.changes.removed))
        web.pages |= {f"{A}/s/3": html("corrected"), f"{A}/s/4": status(404)}
    assert found == [(30, 0), *[(0, 0)] * 6, (1, 1), (0, 0)]


async def test_a_page_that_its_callback_dropped_is_spared(world, web):
    class InStock(Catalogue):
        async def product(self, response):
            raise Drop("sold out")

    Site(web, 100)
    await world.run(InStock)
    for _ in range(2):
        web.log.clear()
        await world.run(InStock)
        assert len(web.visits) == 11


async def test_a_spot_check_does_not_repeat_unfiltered_requests(world, web):
    class Reviews(Catalogue):
        uses_versions, item_key, night = False, (), ""

        async def product(self, response):
            url = response.url.replace("/p/", "/r/")
            yield response.follow(url, callback=self.review, dont_filter=True)

        async def review(self, response):
            yield {"text": response.css("h1::text").get() + self.night}

    Site(web, 20)
    for night in "ab":
        await world.run(Reviews, night=night)
    assert len(published(world, this_run=True)) == 20


async def test_spared_items_count_as_unchanged_when_a_few_take_one_price(world, web):
    site = Site(web, 60)
    await world.run(Catalogue)
    site.edit(*range(5))
    site.prices |= dict.fromkeys(range(5), 999)
    assert not (await world.run(Catalogue)).state.is_held
