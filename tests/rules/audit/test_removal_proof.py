"""A live item is never removed, and a check costs the job nothing."""

import pytest

from crawlkit import Spider
from tests.support.nights import Shop, live, removed, shop
from tests.support.simulation import REFUSED, A, B
from tests.support.site import Answer, html, moved, status

VERSIONS = dict.fromkeys(range(4), 1)


class Categories(Spider):
    name = "categories"
    start_urls = [f"{A}/"]
    incremental = True
    item_key = "url"

    async def parse(self, response):
        for row in response.css("li"):
            version = row.css("b::text").get()
            yield response.follow(row.css("a"), callback=self.category, version=version)

    async def category(self, response):
        for request in response.follow_all(callback=self.product):
            yield request

    async def product(self, response):
        yield {"url": response.url, "title": response.css("h1::text").get()}


def categories(web, versions, size=10):
    rows = (f"<li><a href=/c/{c}>x</a><b>v{version}</b>" for c, version in versions.items())
    web.pages = {f"{A}/": Answer("".join(rows))}
    for c in versions:
        web.pages[f"{A}/c/{c}"] = html(c, *(f"/p/{c}-{n}" for n in range(size)))
        web.pages |= {f"{A}/p/{c}-{n}": html(f"Tea {c} {n}") for n in range(size)}


@pytest.mark.parametrize("is_deleted", [False, True])
async def test_a_link_that_always_redirects_is_followed_by_its_check(world, web, is_deleted):
    for listed in (20, 19):
        shop(web, listed)
        for n in range(20):
            web.pages[f"{A}/p/{n}"] = moved(f"/p/{n}/", 301)
        web.pages |= {f"{A}/p/{n}/": html(n) for n in range(listed if is_deleted else 20)}
        await world.run(Shop, item_key="url")
    assert len(removed(world)) == is_deleted


@pytest.mark.parametrize("incremental", [False, True])
async def test_a_check_does_not_wait_for_a_host_that_has_closed(world, web, incremental):
    settings = {"item_key": "url", "incremental": incremental}
    settings["allowed_domains"] = ["a.test", "b.test"]
    shop(web, 20)
    web.pages[f"{A}/"] = Answer(web.pages[f"{A}/"].body + f"<a class=product href={B}/p/1>x</a>")
    web.pages[f"{B}/p/1"] = Answer("<h1>b</h1><b class=price>3</b>")
    await world.run(Shop, **settings)
    web.intercept = lambda sent: REFUSED if sent.url.startswith(B) else None
    shop(web, 20)
    for removals in (0, 0, 1):
        result = await world.run(Shop, **settings)
        assert result.state.is_accepted
        assert len(removed(world)) == removals


async def test_a_category_that_comes_back_brings_back_its_products(world, web):
    for versions, count in ((VERSIONS, 40), ({0: 1, 1: 1, 2: 1}, 30), (VERSIONS, 40)):
        categories(web, versions)
        await world.run(Categories)
        assert len(live(world)) == count


async def test_a_held_runs_listing_is_not_spared(world, web):
    changed = dict.fromkeys(VERSIONS, 2)
    for versions, size in ((VERSIONS, 10), (changed, 3), (changed, 11)):
        categories(web, versions, size)
        await world.run(Categories)
    assert len(live(world)) == 44


async def test_a_product_behind_spared_pages_goes_on_its_third_night_unlinked(world, web):
    categories(web, VERSIONS)
    for _ in range(4):
        await world.run(Categories)
    categories(web, VERSIONS | {0: 2})
    web.pages[f"{A}/c/0"] = html(0, *(f"/p/0-{n}" for n in range(9)))
    for count in (40, 40, 39):
        await world.run(Categories)
        assert len(live(world)) == count


class Rows(Categories):
    async def category(self, response):
        for path in response.css("a::attr(href)").getall():
            yield {"url": path}


@pytest.mark.parametrize("spider", [Categories, Rows])
async def test_a_product_stays_while_a_spared_category_may_have_it(world, web, spider):
    for first_version, sharing in [(1, (0, 1))] + [(2, (1,))] * 4:
        categories(web, VERSIONS | {0: first_version})
        web.pages[f"{A}/both"] = html("In two categories")
        for c in sharing:
            web.pages[f"{A}/c/{c}"] = html(c, "/both", *(f"/p/{c}-{n}" for n in range(10)))
        await world.run(spider, concurrent_requests=1)
    assert len(live(world)) == 41
    assert not removed(world)


class Posts(Spider):
    name = "posts"
    start_urls = [f"{A}/"]
    incremental = True
    item_key = "url"
    content_key = "text"
    link_options = {}

    async def parse(self, response):
        for request in response.follow_all(callback=self.post, **self.link_options):
            yield request

    async def post(self, response):
        yield {"url": response.url, "text": response.css("p::text").get()}


def blog(web, folder, numbers, edited=None):
    web.pages = {f"{A}/": html("Blog", *(f"/{folder}/{n}" for n in numbers))}
    for n in numbers:
        text = f"The long story of number {n}" + ", edited" * (n == edited)
        web.pages[f"{A}/{folder}/{n}"] = Answer(f"<p>{text}</p>")


@pytest.mark.parametrize("options", [{}, {"version": "1"}, {"once": True}])
async def test_a_post_that_moves_and_is_then_edited_has_one_live_row(world, web, options):
    nights = [("a", None, False), ("b", None, False), ("b", None, False), ("b", 3, True)]
    for folder, edited, full in nights:
        blog(web, folder, range(20), edited)
        await world.run(Posts, link_options=options, full=full)
        assert len(live(world)) == 20


async def test_a_list_page_that_has_gone_shields_nothing_once_it_is_unlinked(world, web):
    settings = {"item_key": "url", "incremental": True}
    shop(web, 22, per_page=10)
    await world.run(Shop, **settings)
    web.pages[f"{A}/list/3"] = status(404)
    await world.run(Shop, **settings)
    assert not removed(world)
    shop(web, 20, per_page=10)
    await world.run(Shop, **settings)
    assert len(removed(world)) == 2
