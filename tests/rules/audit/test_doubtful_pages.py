"""A page that looks wrong is not believed at once, so a site's bad night costs no data."""

from itertools import count

import pytest

from crawlkit import Drop, IdWalk, Request
from crawlkit.model.verdicts import DoubtKind
from crawlkit.rules.audit.rechecks import SECOND_TRIES_FIRST
from crawlkit.rules.runs import StartMode
from tests.support.nights import (
    MAINTENANCE,
    News,
    Shop,
    be_honest,
    doubts,
    learnt,
    lie,
    news,
    numbers,
    published,
    shop,
    titles,
)
from tests.support.simulation import A, Titles
from tests.support.site import Answer, html, moved, status


class CarefulNews(News):
    async def story(self, response):
        if title := response.css("h1::text").get():
            yield {"title": title}


@pytest.mark.parametrize("spider", [News, CarefulNews])
@pytest.mark.parametrize("prefix", ["/s/", "/s/1", "/list/2", "/"])
@pytest.mark.parametrize("answer", [MAINTENANCE, status(404), moved("/"), moved("/down")])
async def test_a_bad_night_between_two_good_ones_loses_nothing(world, web, spider, prefix, answer):
    news(web, 5)
    await world.run(spider)
    news(web, 20)
    web.pages[f"{A}/down"] = MAINTENANCE
    lie(web, prefix, answer)
    await world.run(spider)
    be_honest(web)
    report = await world.run(spider)
    assert report.state.is_accepted and report.stats.clean
    assert titles(world) == numbers(1, 21) and not doubts(world)


@pytest.mark.parametrize("target", ["http://status.test/", "/forbidden"])
@pytest.mark.parametrize("prefix", ["/s/1", "/list/2"])
async def test_a_night_of_redirects_that_are_not_followed_loses_nothing(world, web, prefix, target):
    for stories, answer in ((5, None), (20, moved(target)), (20, None)):
        news(web, stories)
        web.pages[f"{A}/robots.txt"] = Answer("User-agent: *\nDisallow: /forbidden")
        lie(web, prefix, answer)
        await world.run(News, allowed_domains=["a.test"])
    assert titles(world) == numbers(1, 21)


@pytest.mark.parametrize("answer", [MAINTENANCE, status(404)])
async def test_the_same_result_in_three_accepted_runs_is_believed(world, web, answer):
    fetches, believed = [], []
    for _ in range(5):
        news(web, 20)
        web.pages[f"{A}/s/3"] = answer
        state = (await world.run(CarefulNews)).state
        fetches.append(bool(web.tally[f"{A}/s/3"]))
        believed.append(len(state.verdict.believed))
    assert fetches == [True, True, True, False, False] and believed == [0, 0, 1, 0, 0]

    news(web, 20)
    await world.run(CarefulNews, mode=StartMode.RETRY)
    assert titles(world) == numbers(1, 21) and not doubts(world)


async def test_a_blank_item_is_published_only_once_its_page_is_believed(world, web):
    news(web, 10)
    await world.run(News)
    news(web, 11)
    web.pages[f"{A}/s/11"] = MAINTENANCE
    blanks = []
    for _ in range(4):
        await world.run(News)
        blanks.append(titles(world).count("None"))
    assert blanks == [0, 0, 1, 1]


async def test_another_doubtful_result_starts_the_count_again(world, web):
    for answer in (status(404), status(404), MAINTENANCE):
        news(web, 10)
        web.pages[f"{A}/s/3"] = answer
        await world.run(CarefulNews)
    assert doubts(world)["/s/3"].accepted_runs == 1


async def test_a_first_run_that_begins_in_a_maintenance_window_loses_nothing(world, web):
    news(web, 5)
    web.pages |= {f"{A}/s/5": MAINTENANCE, f"{A}/s/4": MAINTENANCE}
    await world.run(CarefulNews, concurrent_requests=1)
    assert set(doubts(world)) == {"/s/4", "/s/5"}
    news(web, 5)
    await world.run(CarefulNews)
    assert titles(world) == numbers(1, 6)


async def test_a_callback_that_never_produces_anything_raises_no_doubt(world, web):
    class Silent(News):
        async def story(self, response):
            return None

    news(web, 8)
    first = await world.run(Silent)
    assert first.state.verdict.notes == ("story() produced nothing on any page.",)
    news(web, 16)
    assert (await world.run(Silent)).state.is_accepted and not doubts(world)


@pytest.mark.parametrize("reason", ["drop", "too old"])
async def test_a_page_that_gives_a_reason_is_not_doubtful(world, web, reason):
    class Choosy(News):
        max_age = "7d"

        async def story(self, response):
            if response.url.endswith("/3") and reason == "drop":
                raise Drop("an advertisement")
            if response.url.endswith("/3") and self.too_old("2001-01-01"):
                return
            yield {"title": response.url}

    news(web, 5)
    await world.run(Choosy)
    assert not doubts(world)


async def test_links_that_cannot_be_fetched_are_not_something(world, web):
    web.tree(10, fanout=10)
    for n in (4, 5):
        web.pages[f"{A}/{n}"] = html("", "mailto:help@a.test")
    await world.run(concurrent_requests=1)
    assert set(doubts(world)) == {"/4", "/5"}


@pytest.mark.parametrize("answer", [MAINTENANCE, moved("/"), moved("/notice")])
@pytest.mark.parametrize("incremental", [False, True])
async def test_a_short_window_heals_within_the_run(world, web, answer, incremental):
    shop(web, 60)
    await world.run(Shop, incremental=incremental)
    shop(web, dict.fromkeys(range(60), 12))
    web.pages[f"{A}/notice"] = html("Back soon</h1><b class=price>0</b><h1>")
    served = count()
    web.intercept = lambda sent: answer if "/p/" in sent.url and 20 <= next(served) < 40 else None
    report = await world.run(Shop, incremental=incremental)
    assert titles(world, this_run=True) == numbers(60) and not doubts(world)
    assert report.stats.pages_count == 61
    assert learnt(world).found == 60
    assert "doubtful" not in report.state.counts and "withheld" not in report.state.counts


@pytest.mark.parametrize(("answer", "extra"), [(MAINTENANCE, SECOND_TRIES_FIRST), (status(404), 0)])
async def test_second_tries_stop_at_a_sample_that_stays_doubtful(world, web, answer, extra):
    shop(web, 30)
    await world.run(Shop)
    shop(web, 30)
    lie(web, "/p/", answer)
    report = await world.run(Shop)
    assert len(web.visits) == 31 + extra and report.state.counts["doubtful"] == 30


async def test_a_post_and_an_unreliable_callback_get_no_second_try(world, web):
    class Mixed(Titles):
        async def start_requests(self):
            for n in range(10):
                yield Request(f"{A}/get/{n}")
                yield Request(f"{A}/post/{n}", method="POST", callback=self.posted)

        async def posted(self, response):
            yield {"title": response.css("h1::text").get()}

    web.pages = {f"{A}/{kind}/{n}": html(n) for kind in ("get", "post") for n in range(10)}
    web.pages |= {f"{A}/get/8": MAINTENANCE, f"{A}/get/9": MAINTENANCE}
    await world.run(Mixed)
    web.pages |= {f"{A}/get/0": MAINTENANCE, f"{A}/post/0": MAINTENANCE}
    web.log.clear()
    await world.run(Mixed)
    assert {"/get/0", "/post/0"} <= set(doubts(world)) and set(web.tally.values()) == {1}


async def test_items_of_other_pages_flow_while_a_doubtful_pages_wait(world, web):
    shop(web, 20)
    await world.run(Shop)
    shop(web, {**dict.fromkeys(range(20), 11), 0: None})
    await world.run(Shop, max_pages=10)
    assert titles(world, this_run=True) == numbers(1, 9)
    await world.run(Shop)
    assert titles(world, this_run=True) == numbers(20)


async def test_a_run_with_no_verdict_carries_its_doubtful_pages(world, web):
    news(web, 5)
    await world.run(News)
    news(web, 15)
    web.pages[f"{A}/s/14"] = MAINTENANCE
    await world.run(News, max_pages=8)
    news(web, 15)
    await world.run(News, mode=StartMode.FRESH)
    assert titles(world) == numbers(1, 16)


async def test_two_aliases_of_one_page_give_its_item_once_every_night(world, web):
    for night in range(5):
        shop(web, 10)
        web.pages |= {f"{A}/p/{n}": moved("/p/main") for n in (0, 1)}
        web.pages[f"{A}/p/main"] = html("main</h1><b class=price>1</b><h1>")
        report = await world.run(Shop)
        assert report.state.is_accepted
        assert titles(world, this_run=True) == [*numbers(2, 10), "main"]
        assert {path: one.believed for path, one in doubts(world).items()} == {
            "/p/0": night >= 2,
            "/p/1": night >= 2,
        }


@pytest.mark.parametrize(("spider", "site", "path"), [(News, news, "/s/"), (Shop, shop, "/p/")])
async def test_a_notice_that_passed_for_an_item_goes_when_its_request_works(
    world, web, spider, site, path
):
    for count_, answer in ((6, None), (20, moved("/sorry")), (20, None)):
        site(web, count_)
        web.pages[f"{A}/sorry"] = html("Sorry</h1><b class=price>0</b><h1>")
        lie(web, path, answer)
        await world.run(spider, incremental=True)
    assert len(titles(world)) == 20 and "Sorry" not in titles(world)


async def test_a_redirect_to_a_pending_page_leaves_it_to_its_own_callback(world, web):
    shop(web, 10, per_page=5)
    web.pages[f"{A}/p/0"] = moved("/list/2")
    await world.run(Shop, concurrent_requests=1)
    assert titles(world) == numbers(1, 10)
    assert doubts(world)["/p/0"].kind is DoubtKind.REDIRECTED


@pytest.mark.parametrize("code", [301, 302])
async def test_a_redirect_to_a_page_of_its_own_is_not_doubtful(world, web, code):
    for _ in range(2):
        shop(web, 6)
        for n in range(6):
            web.pages[f"{A}/slug/{n}"] = web.pages[f"{A}/p/{n}"]
            web.pages[f"{A}/p/{n}"] = moved(f"/slug/{n}", code)
        await world.run(Shop)
        assert titles(world, this_run=True) == numbers(6) and not doubts(world)


@pytest.mark.parametrize("at_the_form", ["item", "drop", "error"])
async def test_once_requests_sent_to_one_page_fail_whatever_the_callback_does(
    world, web, at_the_form
):
    class Meeting(News):
        async def story(self, response):
            if at_the_form != "item":
                raise Drop("form") if at_the_form == "drop" else KeyError("title")
            yield {"title": "form"}

    news(web, 4)
    web.pages[f"{A}/form"] = html("form")
    lie(web, "/s/", moved("/form"))
    assert (await world.run(Meeting)).stats.failed_requests_count == 4


@pytest.mark.parametrize("item_key", [None, "url"])
async def test_retry_replaces_what_a_doubtful_page_has_published(world, web, item_key):
    shop(web, 10)
    await world.run(Shop, item_key=item_key)
    shop(web, {**dict.fromkeys(range(10), 10), 3: None, 4: None})
    await world.run(Shop, item_key=item_key)
    shop(web, {**dict.fromkeys(range(10), 10), 4: None})
    report = await world.run(Shop, item_key=item_key, mode=StartMode.RETRY)
    prices = sorted((item["title"], item["price"]) for item in published(world, this_run=True))
    assert prices == [(n, None if n == "4" else "10") for n in numbers(10)]
    assert report.stats.items_scraped == 10 and len(web.visits) == 2


async def test_a_doubtful_unfiltered_start_request_is_carried_once(world, web):
    class Unfiltered(Titles):
        incremental = True

        async def start_requests(self):
            for n in range(3):
                yield Request(f"{A}/{n}", dont_filter=True)

    web.pages = {f"{A}/0": html(0), f"{A}/1": html(1), f"{A}/2": MAINTENANCE}
    await world.run(Unfiltered)
    for _ in range(2):
        web.pages[f"{A}/2"] = html(2)
        web.log.clear()
        await world.run(Unfiltered)
        assert len(web.visits) == 3 and not doubts(world)


class Walker(Titles):
    incremental = True

    async def start_requests(self):
        yield IdWalk(A + "/id/{}", max_misses=3)

    async def parse(self, response):
        yield {**self.extra(response), "title": response.css("h1::text").get()}

    def extra(self, response):
        return {}


@pytest.mark.parametrize("extra", [lambda response: {}, lambda response: {"url": response.url}])
async def test_a_walk_does_not_take_a_maintenance_page_for_a_hit(world, web, extra):
    web.pages = {f"{A}/id/{n}": html(n) for n in range(1, 11)}
    await world.run(Walker, extra=extra)
    assert not doubts(world)
    web.log.clear()
    lie(web, "/id/", MAINTENANCE)
    assert (await world.run(Walker, extra=extra, kill_after=600)).state.is_accepted
    assert set(web.tally) == {f"{A}/id/{n}" for n in (11, 12, 13)}
    be_honest(web)
    web.pages |= {f"{A}/id/{n}": html(n) for n in range(11, 21)}
    await world.run(Walker, extra=extra)
    assert titles(world) == numbers(1, 21)


async def test_a_plain_walk_whose_ids_redirect_to_slugs_finds_them_every_night(world, web):
    for n in range(1, 7):
        web.pages |= {f"{A}/id/{n}": moved(f"/slug/{n}", 301), f"{A}/slug/{n}": html(n)}
    for _ in range(2):
        await world.run(Walker, incremental=False)
        assert titles(world, this_run=True) == numbers(1, 7)


def ids(web, last, answer=html):
    web.pages = {f"{A}/id/{n}": answer(n) for n in range(1, last + 1)}


class UrlWalker(Walker):
    async def start_requests(self):
        yield IdWalk(A + "/id/{}", max_misses=10)

    def extra(self, response):
        return {"url": response.url}


class IdWalker(Walker):
    def extra(self, response):
        return {"id": response.url.rpartition("/")[2]}


async def test_a_walk_ends_on_a_site_that_has_a_page_for_any_id(world, web):
    web.intercept = lambda sent: None if sent.url in web.pages else MAINTENANCE
    for last in (50, 50, 56, 57, 57, 57, 57, 80):
        ids(web, last)
        assert (await world.run(UrlWalker, kill_after=600)).state.is_accepted
    assert [title for title in titles(world) if title != "None"] == numbers(1, 81)


async def test_items_with_nothing_but_their_id_do_not_lead_a_walk_on(world, web):
    ids(web, 10)
    await world.run(IdWalker)
    lie(web, "/id/", MAINTENANCE)
    assert (await world.run(IdWalker, kill_after=600)).state.is_held
    be_honest(web)
    ids(web, 60)
    assert (await world.run(IdWalker)).state.is_accepted and titles(world) == numbers(1, 61)


async def test_a_redesign_does_not_cut_a_plain_walk_short(world, web):
    ids(web, 40)
    await world.run(IdWalker, incremental=False)
    ids(web, 40, lambda n: Answer(f"<h2>{n}</h2>"))
    report = await world.run(IdWalker, incremental=False)
    assert report.state.is_held and report.stats.pages_count == 40


async def test_blank_items_hold_a_walk_whose_misses_are_404s(world, web):
    ids(web, 10)
    await world.run(UrlWalker)
    ids(web, 30, lambda n: Answer(f"<h2>{n}</h2>"))
    assert (await world.run(UrlWalker)).state.is_held
