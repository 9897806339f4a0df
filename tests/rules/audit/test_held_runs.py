"""A run that has collapsed is held, and an ordinary night is not."""

import pytest
import trio

from crawlkit import CrawlkitError, Request
from crawlkit.model.verdicts import ProblemKind
from crawlkit.rules.retention import Policy
from crawlkit.rules.runs import StartMode
from crawlkit.store.compaction import compact
from crawlkit.store.memory import MemoryStore
from crawlkit.store.reading import silent
from tests.support.nights import (
    MAINTENANCE,
    News,
    Shop,
    be_honest,
    lie,
    news,
    numbers,
    published,
    shop,
    titles,
)
from tests.support.simulation import A
from tests.support.site import Answer, html, moved, status

STARTS, PAGES, FIELD, ITEMS = (
    ProblemKind.STARTS,
    ProblemKind.PAGES,
    ProblemKind.FIELD,
    ProblemKind.ITEMS,
)
# The tests' spiders share one file, so a changed scope setting stands for an edit to the code.
EDITED = {"max_depth": 50}


def problems(report):
    return [(problem.kind, problem.field) for problem in report.state.verdict.problems]


COLLAPSES = {
    "maintenance": (lambda web: lie(web, "/", MAINTENANCE), [(STARTS, ""), (ITEMS, "")]),
    "products gone": (lambda web: lie(web, "/p/", status(404)), [(PAGES, ""), (ITEMS, "")]),
    "products fail": (lambda web: lie(web, "/p/", status(400)), [(PAGES, ""), (ITEMS, "")]),
    "links": (lambda web: shop(web, 30, link_class="tile"), [(STARTS, ""), (ITEMS, "")]),
    "prices": (lambda web: shop(web, 30, price_class="amount"), [(FIELD, "price")]),
    "shrunk": (lambda web: shop(web, 14), [(ITEMS, "")]),
}


@pytest.mark.parametrize("incremental", [False, True])
@pytest.mark.parametrize(("collapse", "expected"), COLLAPSES.values(), ids=COLLAPSES)
async def test_a_collapse_is_held_night_after_night(world, web, collapse, expected, incremental):
    shop(web, 30)
    await world.run(Shop, incremental=incremental)
    collapse(web)
    for _ in range(4):
        report = await world.run(Shop, incremental=incremental)
        assert problems(report) == expected and report.state.is_held
        assert all(problem.examples for problem in report.state.verdict.problems)
    assert all(item["price"] == "10" for item in published(world))
    shop(web, 30)
    be_honest(web)
    assert (await world.run(Shop, incremental=incremental)).state.is_accepted


@pytest.mark.parametrize(
    "prices",
    [
        dict.fromkeys(range(30), 10),
        dict.fromkeys(range(26), 10),
        dict.fromkeys(range(100, 180), 7),
        {**dict.fromkeys(range(40), 10), 7: None},
    ],
    ids=["a quarter fewer", "fewer by chance", "all new", "one with no price"],
)
async def test_ordinary_changes_are_accepted(world, web, prices):
    shop(web, 40)
    await world.run(Shop)
    shop(web, prices)
    assert (await world.run(Shop)).state.is_accepted
    assert titles(world, this_run=True) == sorted(map(str, prices))


async def test_quiet_nights_raise_no_alarm_and_erase_no_baseline(world, web):
    for stories in (40, 40, 41, 41, 41):
        news(web, stories)
        assert (await world.run(News)).state.is_accepted
    news(web, 50)
    lie(web, "/s/", Answer("<h2>redesigned</h2>"))
    assert problems(await world.run(News)) == [(FIELD, "title")]


async def test_a_site_where_most_new_pages_give_nothing_is_not_held(world, web):
    class Texts(News):
        async def story(self, response):
            if int(response.css("h1::text").get()) % 3 == 0:
                yield {"title": response.url}

    for night in range(1, 6):
        news(web, 30 * night)
        assert (await world.run(Texts)).state.is_accepted


async def test_pages_that_were_already_doubtful_count_on_neither_side(world, web):
    shop(web, 40)
    await world.run(Shop, incremental=True)
    for gone in (10, 18):
        web.pages |= {f"{A}/p/{n}": status(404) for n in range(gone)}
        assert (await world.run(Shop, incremental=True)).state.is_accepted
    web.pages |= {f"{A}/p/{n}": status(404) for n in range(32)}
    report = await world.run(Shop, incremental=True)
    assert report.state.verdict.problems[0].text == (
        "The share of product() pages that produce something fell from 100% to 36%."
    )


async def test_a_partly_bad_night_does_not_make_blank_items_normal(world, web):
    shop(web, 40)
    await world.run(Shop)
    web.pages |= {f"{A}/p/{n}": MAINTENANCE for n in range(10)}
    for _ in range(2):
        assert (await world.run(Shop)).state.is_accepted
    assert "None" not in titles(world)


async def test_long_listings_that_are_never_quite_complete_still_show_a_collapse(world, web):
    class Rows(Shop):
        start_urls = [f"{A}/{n}" for n in range(6)]

        async def parse(self, response):
            for row in range(50):
                yield {"id": f"{response.url}#{row}", "price": self.price if row else None}

    web.pages = {url: html("rows") for url in Rows.start_urls}
    for _ in range(5):
        assert (await world.run(Rows, price=5)).state.is_accepted
        assert len(published(world, this_run=True)) == 300
    for _ in range(2):
        assert problems(await world.run(Rows, price=None)) == [(FIELD, "price")]


async def test_one_dead_start_page_of_three_is_not_most(world, web):
    class Three(News):
        start_urls = [f"{A}/", f"{A}/list/2", f"{A}/list/3"]

    news(web, 15)
    for _ in range(2):
        await world.run(Three)
    web.pages[f"{A}/"] = MAINTENANCE
    assert (await world.run(Three)).state.is_accepted
    web.pages |= {f"{A}/list/2": MAINTENANCE, f"{A}/list/3": status(400)}
    assert problems(await world.run(Three)) == [(STARTS, "")]


@pytest.mark.parametrize(
    ("path", "answer"),
    [("/", moved("http://new.test/", 301)), ("/robots.txt", Answer("User-agent: *\nDisallow: /"))],
)
async def test_a_start_page_that_can_no_longer_be_fetched_produces_nothing(
    world, web, path, answer
):
    class Daily(News):
        allowed_domains = ["a.test"]

        async def on_close(self):
            await trio.sleep(2 * 86_400)  # Until the stored robots.txt has expired.

    news(web, 15)
    for _ in range(2):
        await world.run(Daily)
    web.pages[A + path] = answer
    assert problems(await world.run(Daily)) == [(STARTS, "")]


async def test_seeds_that_seen_leaves_out_make_a_crawl_incomplete(world, web):
    class Unseen(Shop):
        incremental = True

        async def start_requests(self):
            for url in web.pages:
                if "/p/" in url and not await self.seen(url):
                    yield Request(url, callback=self.product)

    for products in (30, 31):
        shop(web, products)
        assert (await world.run(Unseen)).state.is_accepted


@pytest.mark.parametrize(
    ("settings", "held"),
    [({"max_drop": None}, False), ({"max_drop": 0.9}, False), ({"max_drop": 0.1}, True)],
)
async def test_max_drop(world, web, settings, held):
    shop(web, 200)
    await world.run(Shop)
    shop(web, 160 if held else 25)
    assert (await world.run(Shop, **settings)).state.is_held is held


async def test_min_items_holds_even_a_first_run_and_counts_unchanged_items(world, web):
    settings = {"min_items": 10, "incremental": True}
    shop(web, 9)
    assert problems(await world.run(Shop, **settings)) == [(ProblemKind.MIN_ITEMS, "")]
    shop(web, 10)
    assert (await world.run(Shop, **settings)).state.is_accepted


async def test_a_first_run_names_what_it_never_found(world, web):
    shop(web, 6, price_class="amount")
    verdict = (await world.run(Shop)).state.verdict
    assert verdict.accepted
    assert verdict.notes == ("No item of product() had a value in 'price'.",)


async def test_an_edit_excuses_fewer_items_but_not_none(world, web):
    shop(web, 30)
    await world.run(Shop)
    shop(web, 30, link_class="tile")
    assert problems(await world.run(Shop, **EDITED)) == [(STARTS, ""), (ITEMS, "")]
    shop(web, 30)
    await world.run(Shop)
    shop(web, 3)
    assert (await world.run(Shop, **EDITED)).state.is_accepted
    assert titles(world, this_run=True) == numbers(3)
    assert (await world.run(Shop, **EDITED)).state.counts.get("doubtful") is None


async def test_an_edit_on_a_maintenance_night_blanks_nothing(world, web):
    shop(web, 30)
    await world.run(Shop)
    lie(web, "/p/", MAINTENANCE)
    assert (ITEMS, "") in problems(await world.run(Shop, **EDITED))
    assert titles(world) == numbers(30)


async def test_a_wrong_fix_is_held_and_blanks_nothing(world, web):
    shop(web, 30)
    await world.run(Shop)
    shop(web, 30, price_class="amount")
    await world.run(Shop)
    assert problems(await world.run(Shop, **EDITED)) == [(FIELD, "price")]
    assert len(published(world)) == 30
    shop(web, {**dict.fromkeys(range(30), 12), 5: None})
    assert (await world.run(Shop, **EDITED)).state.is_accepted
    assert titles(world, this_run=True) == numbers(30)


async def test_accept_publishes_a_held_run_and_makes_it_the_baseline(world, web):
    shop(web, 30)
    await world.run(Shop)
    with pytest.raises(CrawlkitError, match="accepted already"):
        await world.run(Shop, mode=StartMode.ACCEPT)
    shop(web, 30, price_class="amount")
    await world.run(Shop)
    web.log.clear()
    report = await world.run(Shop, mode=StartMode.ACCEPT)
    assert report.state.is_accepted and report.state.finished and not web.log
    assert "doubtful" not in report.state.counts and not report.state.verdict.doubtful
    assert titles(world, this_run=True) == numbers(30)

    lie(web, "/p/", MAINTENANCE)
    assert (FIELD, "title") in problems(await world.run(Shop))
    be_honest(web)
    state = (await world.run(Shop)).state
    assert state.is_accepted and "doubtful" not in state.counts


@pytest.mark.parametrize("answer", [status(400), status(404), MAINTENANCE])
async def test_retry_judges_a_held_run_again(world, web, answer):
    shop(web, 30)
    await world.run(Shop)
    lie(web, "/p/", answer)
    assert (await world.run(Shop)).state.is_held
    assert (await world.run(Shop, mode=StartMode.RETRY)).state.is_held
    be_honest(web)
    report = await world.run(Shop, mode=StartMode.RETRY)
    assert report.state.is_accepted and report.stats.pages_count == 31
    assert titles(world, this_run=True) == numbers(30)


async def test_the_last_accepted_runs_pages_are_kept_through_held_runs(world, web):
    shop(web, 30)
    await world.run(Shop)
    shop(web, 30, price_class="amount")
    for _ in range(4):
        await world.run(Shop)
    assert {int.from_bytes(key[:4]) for key in world.job.pages} == {1, 4, 5}


@pytest.mark.parametrize("settings", [{}, {"incremental": False, "seen_filter": "bloom"}])
async def test_a_start_page_that_the_job_has_forgotten_still_holds_the_run(world, web, settings):
    for _ in range(2):
        news(web, 15)
        await world.run(News, **settings)
    await compact(MemoryStore(world.job), Policy(keep_last=0), silent, dry_run=False)
    lie(web, "/", MAINTENANCE)
    assert (STARTS, "") in problems(await world.run(News, **settings))
