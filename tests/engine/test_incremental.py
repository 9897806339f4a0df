"""What later runs fetch and deliver."""

import pytest

from crawlkit import CrawlkitError, IdWalk, Request
from crawlkit.model.events import RequestFailed
from crawlkit.rules.runs import PauseReason, StartMode
from tests.support.simulation import REFUSED, A, Titles
from tests.support.site import Answer, html, moved, status


class News(Titles):
    start_urls = [f"{A}/page/0"]
    incremental = True
    retries = 0

    async def parse(self, response):
        links = response.css("a::attr(href)")
        for link in links.re("/news.*"):
            yield (story := response.follow(link, callback=self.story, once=True))
        if not await self.seen(story):
            yield response.follow(links.re_first("/page.*"))

    async def story(self, response):
        yield {"title": response.css("h1::text").get()}


def newsroom(web, count):
    """Three stories a page, newest first."""
    web.pages = {f"{A}/news/{n}": html(n) for n in range(count)}
    for page, newest in enumerate(range(count - 1, -1, -3)):
        stories = [f"/news/{n}" for n in range(newest, max(newest - 3, -1), -1)]
        more = [f"/page/{page + 1}"] if newest >= 3 else []
        web.pages[f"{A}/page/{page}"] = html("", *stories, *more)
    web.log.clear()
    return sorted(map(str, range(count)))


async def test_a_later_run_stops_at_what_it_knows(world, web):
    newsroom(web, 12)
    await world.run(News)
    expected = newsroom(web, 14)
    stats = (await world.run(News)).stats
    assert world.titles() == expected
    assert sorted(web.tally) == [f"{A}/news/12", f"{A}/news/13", f"{A}/page/0"]
    assert (stats.items_scraped, stats.skipped_requests_count) == (2, 1)


@pytest.mark.parametrize("trouble", ["failure", "fresh", "outage"])
async def test_stopping_early_strands_nothing(world, web, trouble):
    newsroom(web, 18)
    if trouble == "failure":
        web.pages[f"{A}/page/2"] = status(500)
    elif trouble == "outage":
        web.between(0.35, 1e4, REFUSED)
    await world.run(News, max_pages=6 if trouble == "fresh" else None)
    expected, web.intercept = newsroom(web, 21), lambda sent: None
    report = await world.run(
        News, mode=StartMode.FRESH if trouble == "fresh" else StartMode.CONTINUE
    )
    assert report.stats.run == 2 and world.titles() == expected


async def test_a_request_that_fails_in_three_runs_waits_for_retry(world, web):
    attempts = []
    for _ in range(5):
        newsroom(web, 3)
        web.pages[f"{A}/news/1"] = status(400)
        await world.run(News)
        attempts.append(web.tally[f"{A}/news/1"])
    assert attempts == [1, 1, 1, 0, 0]
    expected = newsroom(web, 3)
    assert (await world.run(News, mode=StartMode.RETRY)).stats.clean and world.titles() == expected


async def test_a_carried_unfiltered_start_request_is_not_doubled(world, web):
    class Unfiltered(Titles):
        async def start_requests(self):
            yield Request(f"{A}/0", dont_filter=True)

    web.pages[f"{A}/0"] = status(400)
    await world.run(Unfiltered, incremental=True)
    web.pages[f"{A}/0"] = html("home")
    for runs in (1, 2):
        assert (await world.run(Unfiltered, incremental=True)).stats.clean
        assert world.titles() == ["home"] and web.tally[f"{A}/0"] == 1 + runs


@pytest.mark.parametrize("form", ["/login", "/login?next={}"])
async def test_a_login_form_marks_nothing_as_done_even_one_story_a_night(world, web, form):
    for count in (1, 2):
        newsroom(web, count)
        web.intercept = lambda sent: html("login") if "/login" in sent.url else None
        web.pages |= {f"{A}/news/{n}": moved(form.format(n)) for n in range(count)}
        await world.run(News)
    assert len(world.events(RequestFailed)) == 2
    newsroom(web, 2)
    await world.run(News)
    assert world.titles() == ["0", "1", "login"]


async def test_a_story_that_has_moved_is_known_by_both_urls(world, web):
    newsroom(web, 1)
    web.pages |= {f"{A}/news/0": moved("/news/slug", 301), f"{A}/news/slug": html("story")}
    await world.run(News)
    web.pages[f"{A}/page/0"] = html("", "/news/0", "/news/slug")
    assert (await world.run(News)).stats.skipped_requests_count == 2


async def test_a_forgotten_await_on_seen_fails_loudly(world, web):
    class Forgetful(News):
        async def parse(self, response):
            if not self.seen(response.url):
                yield {}

    newsroom(web, 1)
    await world.run(Forgetful)
    assert "await" in world.events(RequestFailed)[0].cause


async def test_a_304_gives_the_callback_the_stored_page_run_after_run(world, web):
    validators = {"Last-Modified": "yesterday", "Content-Type": "text/html; charset=gbk"}
    page = Answer("<h1>中文</h1><a href=/1>x</a>".encode("gbk"), headers=validators)
    web.pages[f"{A}/0"] = lambda sent: status(304) if "if-modified-since" in sent.headers else page
    for night in range(3):
        web.pages[f"{A}/1"] = html(night)
        stats = (await world.run(incremental=True)).stats
    assert world.titles() == ["0", "1", "2", "中文"]
    assert (stats.unchanged_pages_count, stats.dropped_items) == (1, {"unchanged": 1})


class Rows(Titles):
    async def parse(self, response):
        for row in self.rows:
            yield row


async def delivered(world, rows, **settings):
    world.web.tree(1)
    before = len(world.items())
    await world.run(Rows, rows=rows, **settings)
    return world.items()[before:]


async def test_keys_decide_what_is_new_or_changed(world):
    settings = {"incremental": True, "item_key": "id", "volatile_fields": "at"}
    first, second = {"id": 1, "price": 5, "at": 1}, {"id": 1, "price": 6}
    assert await delivered(world, [first, second], **settings) == [first]
    assert await delivered(world, [{"at": 2, "price": 5, "id": 1}, second], **settings) == []
    assert await delivered(world, [second], **settings) == [second]
    assert await delivered(world, [first], **settings) == [first]


async def test_equal_items_without_a_key_are_kept_in_a_run_but_not_across_runs(world):
    rows = [{"a": 1}, {"a": 1}]
    assert await delivered(world, rows) == await delivered(world, rows) == rows
    assert await delivered(world, rows, incremental=True) == []


async def test_content_is_a_repeat_only_under_another_key(world):
    settings = {"incremental": True, "item_key": "id", "content_key": "text"}
    rows = [{"id": 1, "text": "a b"}, {"id": 2, "text": " ab\n"}, {"id": 3}, {"id": 4, "text": " "}]
    assert [row["id"] for row in await delivered(world, rows, **settings)] == [1, 3, 4]
    rows = [{"id": 5, "text": "ab"}, {"id": 1, "text": "a b", "likes": 9}]
    assert await delivered(world, rows, **settings) == rows[1:]


async def test_the_time_window_drops_only_what_is_surely_old(world, web):
    class Dated(Titles):
        async def start_requests(self):
            for n, date in enumerate(["2001-02-03", "9 days ago", "2 days ago", "soon", None]):
                yield Request(f"{A}/{n}", published=date)

    web.pages = {f"{A}/{n}": html(n) for n in range(5)}
    await world.run(Dated, max_age="7d")
    assert world.titles() == ["2", "3", "4"]


class Walker(Titles):
    incremental = True
    retries = 0

    async def start_requests(self):
        yield IdWalk(A + "/id/{:03d}", max_misses=3)

    async def parse(self, response):
        if title := response.css("h1::text").get():
            yield {"title": title}


def ids(web):
    return sorted({int(url[-3:]) for url in web.tally if "/id/" in url})


def stock(web, *numbers):
    web.pages = {f"{A}/id/{n:03d}": html(n) for n in numbers}
    web.log.clear()


@pytest.mark.parametrize("miss", [status(404), html(""), moved("/home")])
async def test_a_walk_crosses_gaps_and_goes_on_after_its_highest_hit(world, web, miss):
    web.intercept = lambda sent: miss if "/id/" in sent.url and sent.url not in web.pages else None
    stock(web, 1, 4, 5)
    web.pages[f"{A}/home"] = html("home")
    for seconds in (0.25, 0.25, 1e9):
        report = await world.run(Walker, kill_after=seconds)
    assert report.stats.clean and ids(web)[-1] == 8
    stock(web, 6, 9)
    web.pages[f"{A}/home"] = html("home")
    await world.run(Walker)
    carried = [] if miss.status == 404 else [2, 3]
    assert ids(web) == [*carried, *range(6, 13)]
    assert [title for title in world.titles() if title != "home"] == list("14569")


async def test_a_walk_that_finds_nothing_new_is_a_clean_run(world, web):
    assert (await world.run(Walker)).stats.clean and ids(web) == [1, 2, 3]


async def test_an_error_is_no_miss_and_is_carried(world, web):
    stock(web, 1, 7)
    web.pages[f"{A}/id/004"] = status(500)
    await world.run(Walker)
    stock(web, 4)
    await world.run(Walker)
    assert world.titles() == list("147") and web.tally[f"{A}/id/004"] == 1


async def test_ids_that_met_an_expired_login_are_no_misses(world, web):
    class Strict(Walker):
        required_fields = "title"

        async def parse(self, response):
            yield {"title": response.css("h1::text").get()}

    stock(web, 1, 2, 3, 4, 5)
    web.pages[f"{A}/login"] = Answer("<form></form>")
    web.intercept = lambda sent: (
        moved("/login") if "/id/" in sent.url and "001" not in sent.url else None
    )
    await world.run(Strict)
    assert world.titles() == ["1"]
    web.intercept = lambda sent: None
    assert (await world.run(Strict, mode=StartMode.RETRY)).stats.clean
    assert world.titles() == list("12345")


async def test_a_site_that_only_fails_is_not_walked_for_ever(world, web):
    web.intercept = lambda sent: status(500) if "/id/" in sent.url else None
    report = await world.run(Walker)
    assert report.pause is not PauseReason.OUTAGE and len(ids(web)) <= 15


async def test_a_forgotten_flag_does_not_turn_the_job_plain(world, web):
    web.tree(1)
    await world.run(incremental=True)
    with pytest.raises(CrawlkitError, match="--incremental"):
        await world.run()
    assert (await world.run(incremental=False)).stats.items_scraped == 1
