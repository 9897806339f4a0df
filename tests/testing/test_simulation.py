import asyncio
import itertools

import pytest
import trio

from crawlkit import CrawlkitError, FetchError, Spider
from crawlkit.testing import Page, Simulation, redirect

HOME = "https://shop.example/"
PAGES = {
    HOME: "<h1>home</h1>" + "".join(f"<a href=/{n}></a>" for n in range(6)),
    **{f"{HOME}{n}": f"<h1>{n}</h1>" for n in range(6)},
}
TITLES = [*"012345", "home"]


class Shop(Spider):
    start_urls = [HOME]

    async def parse(self, response):
        yield {"title": response.css("h1::text").get()}
        for link in response.css("a"):
            yield response.follow(link)


def titles(result):
    return sorted(item["title"] for item in result.items)


async def test_pages_go_in_and_items_requests_and_stats_come_out(
    tmp_path, monkeypatch, autojump_clock
):
    monkeypatch.chdir(tmp_path)
    result = await Simulation(Shop, PAGES, outputs=["items.jsonl"]).run()
    assert titles(result) == TITLES
    assert sorted(result.urls) == sorted(PAGES)
    assert result.requests[-1].headers["referer"] == HOME
    assert (result.stats.items_scraped, result.completed, result.killed) == (7, True, False)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("kind", ["requests", "items", "commits"])
async def test_a_killed_crawl_resumes(kind, autojump_clock):
    crawl = Simulation(Shop, PAGES, concurrent_requests=1)
    killed = await crawl.run(**{f"kill_after_{kind}": 3})
    assert killed.killed and not killed.completed
    assert len(killed.items) == {"requests": 2, "items": 3, "commits": 0}[kind]
    assert titles(await crawl.run()) == TITLES


async def test_pages_can_redirect_fail_be_slow_and_set_cookies(autojump_clock):
    tries = itertools.count()

    async def flaky(request):
        await trio.sleep(30)
        if next(tries) < 2:
            raise FetchError("connection reset")
        return f"<h1>{request.headers['cookie']}</h1>"

    pages = {
        **PAGES,
        HOME + "robots.txt": "User-agent: *\nDisallow: /5",
        HOME + "0": redirect("/login"),
        HOME + "login": Page("<h1>in</h1><a href=/flaky></a>", headers={"Set-Cookie": "a=1"}),
        HOME + "flaky": flaky,
        HOME + "1": Page(status=400),
    }
    result = await Simulation(Shop, pages).run()
    assert titles(result) == ["2", "3", "4", "a=1", "home", "in"]
    assert result.failures == {HOME + "1": "HTTP 400"}


async def test_a_second_run_sees_the_pages_as_they_are_now(autojump_clock):
    crawl = Simulation(Shop, PAGES, incremental=True)
    await crawl.run()
    crawl.pages[HOME + "3"] = "<h1>new</h1>"
    second = await crawl.run()
    assert (titles(second), len(second.requests)) == (["new"], 7)


async def test_the_check_passes_a_sound_spider(autojump_clock):
    crawl = Simulation(Shop, PAGES)
    assert titles(await crawl.check_kills()) == TITLES
    assert len([result async for result in crawl.every_kill()]) > len(PAGES)


async def test_the_check_finds_state_that_a_kill_loses(autojump_clock):
    class Forgetful(Shop):
        shop = None

        async def parse(self, response):
            self.shop = self.shop or response.css("h1::text").get()
            async for value in super().parse(response):
                yield {**value, "shop": self.shop} if isinstance(value, dict) else value

    with pytest.raises(AssertionError, match=r"kill at step \d+, the items lack .*'shop': 'home'"):
        await Simulation(Forgetful, PAGES, concurrent_requests=1).check_kills()


async def test_mistakes_are_named(autojump_clock):
    with pytest.raises(CrawlkitError, match="the spider's class"):
        Simulation(Shop(), PAGES)
    with pytest.raises(CrawlkitError, match="whole URL"):
        await Simulation(Shop, {"/": ""}).run()


async def test_a_bad_night_is_held_and_can_be_retried_or_accepted(autojump_clock):
    crawl = Simulation(Shop, PAGES)
    assert (await crawl.run()).accepted
    for finish, expected in ((crawl.retry, TITLES), (crawl.accept, None)):
        crawl.pages.update({f"{HOME}{n}": "Back soon" for n in range(6)})
        held = await crawl.run()
        assert not held.accepted and "fell from 100% to 14%" in held.problems[0]
        assert (titles(held), len(held.withheld), len(held.doubtful)) == ([], 7, 6)
        assert held.urls.count(HOME + "0") + held.urls.count(HOME + "5") > 2
        crawl.pages.update(PAGES)
        result = await finish()
        assert result.accepted and not result.withheld and len(result.items) == 7
        assert expected is None or titles(result) == expected


async def test_an_item_that_has_left_is_removed(autojump_clock):
    crawl = Simulation(Shop, PAGES, item_key="title")
    await crawl.run()
    del crawl.pages[HOME + "3"]
    assert (await crawl.run()).removed == [{"title": "3"}]


async def test_no_kill_changes_what_a_login_and_an_errback_give(autojump_clock):
    class Members(Spider):
        start_urls = [HOME]

        async def authenticate(self):
            await self.fetch(HOME + "login")

        def parse(self, response):
            for name in ("a", "gone"):
                yield response.follow(
                    name, self.member, errback=self.lost, cb_kwargs={"name": name}
                )

        def member(self, response, name):
            return {"title": name, "price": response.captured[0].json()["price"]}

        def lost(self, failure):
            yield {"title": failure.request.cb_kwargs["name"], "status": failure.status}

    member = Page("", captured={HOME + "api": {"price": 5}})
    pages = {
        HOME: "",
        HOME + "login": Page(headers={"Set-Cookie": "in=1"}),
        HOME + "a": lambda request: member if "cookie" in request.headers else Page(status=401),
    }
    result = await Simulation(Members, pages).check_kills()
    assert sorted(result.items, key=str) == [
        {"title": "a", "price": 5},
        {"title": "gone", "status": 404},
    ]


async def test_asyncio_callbacks():
    class Waits(Shop):
        event_loop = "asyncio"

        async def parse(self, response):
            await asyncio.sleep(0)
            return {"title": response.css("h1::text").get()}

    assert titles(await Simulation(Waits, PAGES).run()) == ["home"]
