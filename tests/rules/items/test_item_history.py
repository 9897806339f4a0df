"""What was added, changed and removed, and what counts as evidence of a removal."""

import pytest

from crawlkit import Drop, Request
from crawlkit.model.events import ItemEmitted, ItemRemoved, ItemRetracted, ValueStored
from crawlkit.model.values import digest
from crawlkit.rules.retention import Policy
from crawlkit.rules.runs import StartMode
from crawlkit.store.changes import key_history, run_changes
from crawlkit.store.compaction import compact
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
from tests.support.simulation import A, Titles
from tests.support.site import Answer, html, moved, status

PRICES = dict.fromkeys(range(20), 10)


class Keyed(Shop):
    item_key = "url"


def without(*gone):
    return {n: price for n, price in PRICES.items() if n not in gone}


async def changes(world):
    state = world.store.txn.state
    found = [change async for change in run_changes(world.store, state.accepted_run)]
    return sorted((one.change.value, one.item["title"], one.before) for one in found)


def removed(world):
    return sorted(event.item["title"] for event in world.events(ItemRemoved))


@pytest.mark.parametrize("incremental", [False, True])
async def test_added_changed_removed_and_back(world, web, incremental):
    shop(web, PRICES)
    await world.run(Keyed, incremental=incremental)
    shop(web, {**without(5), 3: 12, 20: 10})
    counts = (await world.run(Keyed, incremental=incremental)).state.changes
    assert (counts.added, counts.changed, counts.removed) == (1, 1, 1)
    assert await changes(world) == [
        ("added", "20", None),
        ("changed", "3", {"price": "10"}),
        ("removed", "5", None),
    ]

    shop(web, {**PRICES, 3: 12, 20: 10})
    await world.run(Keyed, incremental=incremental)
    assert await changes(world) == [("added", "5", None)]
    assert "5" in titles(world, this_run=True)

    await compact(world.store, Policy(older_than=0), lambda _: lambda _: None, dry_run=False)
    history = [one async for one in key_history(world.store, digest([f"{A}/p/5"]))]
    assert [(one.run, one.change) for one in history] == [
        (1, "added"),
        (2, "removed"),
        (3, "added"),
    ]


async def test_an_items_times_follow_its_values_though_a_plain_job_emits_it_nightly(world, web):
    for price in (10, 10, 12, 12):
        shop(web, {0: price})
        await world.run(Keyed)
    events = world.events(ItemEmitted)
    assert {event.first_seen for event in events} == {events[0].at}
    assert [event.changed_at for event in events] == [events[0].at] * 2 + [events[2].at] * 2


async def test_what_a_held_run_delivered_belongs_to_the_next_accepted_run(world, web):
    shop(web, PRICES)
    await world.run(Keyed, incremental=True)
    shop(web, {0: 11, 1: 11, 30: 5})
    assert (await world.run(Keyed, incremental=True)).state.is_held and not removed(world)
    shop(web, {**PRICES, 0: 11, 30: 5})
    await world.run(Keyed, incremental=True)
    assert await changes(world) == [("added", "30", None), ("changed", "0", {"price": "10"})]


async def test_volatile_fields_are_no_change(world, web):
    class Stamped(Keyed):
        volatile_fields = "night"

        async def product(self, response):
            async for item in super().product(response):
                yield {**item, "night": self.night}

    for night, price in enumerate((10, 11), 1):
        shop(web, {0: 10, 1: price})
        await world.run(Stamped, night=night)
    assert await changes(world) == [("changed", "1", {"price": "10"})]


@pytest.mark.parametrize(
    ("path", "answer", "gone"),
    [
        ("/p/7", status(404), ["7"]),
        ("/p/7", status(400), []),
        ("/p/7", MAINTENANCE, []),
        ("/p/7", moved("/"), []),
        ("/p/7", moved("/p/8", 301), ["7"]),
        ("/robots.txt", Answer("User-agent: *\nDisallow: /p/7"), []),
        ("/list/4", status(404), []),
        ("/list/4", status(400), []),
        ("/list/4", MAINTENANCE, []),
        ("/list/3", Answer('<a class=product href="/p/10">x</a>'), []),
    ],
)
@pytest.mark.parametrize("incremental", [False, True])
async def test_only_evidence_removes(world, web, path, answer, gone, incremental):
    shop(web, PRICES, per_page=5)
    await world.run(Keyed, incremental=incremental, robots_txt_obey=False)
    web.pages[A + path] = answer
    assert (await world.run(Keyed, incremental=incremental)).state.is_accepted
    assert removed(world) == gone


async def test_a_missing_list_page_shields_its_items_until_it_is_believed(world, web):
    shop(web, PRICES, per_page=5)
    await world.run(Keyed)
    web.pages[f"{A}/list/4"] = status(404)
    counts = []
    for _ in range(4):
        await world.run(Keyed)
        counts.append(len(removed(world)))
    assert counts == [0, 0, 5, 5]


async def test_a_page_that_its_callback_drops_no_longer_gives_its_item(world, web):
    class InStock(Keyed):
        async def product(self, response):
            if not response.css(".price"):
                raise Drop("sold out")
            async for item in super().product(response):
                yield item

    shop(web, PRICES)
    await world.run(InStock)
    shop(web, {**PRICES, 2: None})
    await world.run(InStock)
    assert removed(world) == ["2"]


async def test_a_start_url_that_is_missing_removes_its_item(world, web):
    class Listed(Keyed):
        async def start_requests(self):
            for n in PRICES:
                yield Request(f"{A}/p/{n}", callback=self.product)

    for prices in (PRICES, without(4)):
        shop(web, prices)
        await world.run(Listed)
    assert removed(world) == ["4"]


async def test_a_crawl_that_stopped_early_removes_nothing(world, web):
    for stories in (20, 27):
        news(web, stories)
        await world.run(News, item_key="url")
    assert [change for change, _, _ in await changes(world)] == ["added"] * 7


@pytest.mark.parametrize("answer", [status(404), status(400), MAINTENANCE])
async def test_stories_that_moved_to_a_list_page_that_is_away_are_not_removed(world, web, answer):
    for stories, second_page in ((5, None), (10, answer)):
        news(web, stories)
        lie(web, "/list/2", second_page)
        report = await world.run(News, item_key="url")
    assert report.state.is_accepted and report.state.complete and not removed(world)


@pytest.mark.parametrize("incremental", [False, True])
@pytest.mark.parametrize(
    ("answer", "nights"),
    [(status(404), 1), (status(410), 1), (moved("/", 301), 1), (moved("/"), 3), (None, 3)],
)
async def test_an_unlinked_page_is_asked_whether_it_is_gone(
    world, web, answer, nights, incremental
):
    shop(web, PRICES)
    await world.run(Keyed, incremental=incremental)
    page = answer or web.pages[f"{A}/p/7"]
    for night in range(1, nights + 1):
        shop(web, without(7))
        web.pages[f"{A}/p/7"] = page
        stats = (await world.run(Keyed, incremental=incremental)).stats
        assert removed(world) == (["7"] if night == nights else [])
        assert web.tally[f"{A}/p/7"] == (night < 3)
        assert (stats.pages_count, stats.requests_count, stats.missing_count) == (20, 20, 0)


async def test_a_page_that_the_spider_now_excludes_is_removed_without_asking(world, web):
    shop(web, PRICES, per_page=15)
    await world.run(Keyed)
    web.log.clear()
    await world.run(Keyed, max_depth=1)
    assert removed(world) == numbers(15, 20)
    assert f"{A}/p/15" not in web.tally


async def test_a_story_that_leaves_the_front_page_stays(world, web):
    news(web, 5)
    for story in range(1, 6):
        web.pages[f"{A}/"] = Answer(f'<a class=story href="/s/{story}">x</a>')
        await world.run(News, item_key="url")
    assert not removed(world)
    assert web.tally[f"{A}/s/1"] == 1


async def test_accept_removes_what_the_held_run_lacked(world, web):
    shop(web, PRICES)
    await world.run(Keyed)
    shop(web, 3)
    await world.run(Keyed)
    await world.run(Keyed, mode=StartMode.ACCEPT)
    assert removed(world) == numbers(3, 20)


async def test_with_no_key_a_page_is_the_identity_of_its_one_item(world, web):
    for state in ("in stock", "sold out", "sold out", "in stock"):
        web.pages[f"{A}/0"] = html(state)
        await world.run(incremental=True)
    assert [item["title"] for item in world.items()] == ["in stock", "sold out", "in stock"]
    first, _, last = world.events(ItemEmitted)
    assert first.identity == last.identity


async def test_a_page_with_no_recorded_item_is_tested_against_all_earlier_items(world, web):
    web.pages[f"{A}/0"] = html("same")
    await world.run(incremental=True)
    web.pages |= {f"{A}/0": html("same", "/1"), f"{A}/1": html("same")}
    await world.run(incremental=True)
    assert world.titles() == ["same"]


class Checker(Titles):
    retries = 0

    async def parse(self, response):
        yield {"url": response.url, "title": response.css("h1::text").get()}
        for link in response.css("a::attr(href)").getall():
            yield response.follow(link, errback=self.dead)

    async def dead(self, failure):
        yield {"url": failure.request.url, "title": f"dead {failure.status}"}


@pytest.mark.parametrize("item_key", [None, "url"])
@pytest.mark.parametrize("code", [404, 400, 500])
@pytest.mark.parametrize("later", [StartMode.RETRY, StartMode.CONTINUE])
async def test_an_errbacks_items_stand_until_the_request_works(world, web, code, item_key, later):
    settings = {"incremental": True, "item_key": item_key}
    web.tree(2)
    lie(web, "/1", status(code))
    for mode in (StartMode.CONTINUE, later):
        report = await world.run(Checker, mode=mode, **settings)
        assert titles(world) == ["0", f"dead {code}"] and not world.events(ItemRetracted)
        assert report.stats.failed_requests_count == (0 if code == 404 else 1)
    be_honest(web)
    await world.run(Checker, mode=later, **settings)
    assert titles(world) == ["0", "1"]


async def test_a_version_from_before_an_errbacks_is_current_again_once_that_is_retracted(
    world, web
):
    web.tree(2)
    for answer in (None, status(400), None):
        lie(web, "/1", answer)
        await world.run(Checker, incremental=True, item_key="url")
    assert [item["title"] for item in published(world)] == ["0", "1"]
    assert await changes(world) == [("changed", "1", {"title": "dead 400"})]


async def test_a_large_meta_that_links_inherit_is_stored_once(world, web):
    catalogue = "".join(digest(n).hex() for n in range(2000))

    class Heavy(Titles):
        async def start_requests(self):
            yield Request(f"{A}/0", meta={"catalogue": catalogue})

        async def parse(self, response):
            yield {"title": response.meta["catalogue"] == catalogue}
            for link in response.css("a"):
                yield response.follow(link)

    web.tree(40)
    web.pages |= {f"{A}/5": moved("/moved"), f"{A}/moved": html("moved")}
    await world.run(Heavy, max_pages=10)
    await compact(world.store, Policy(older_than=0), lambda _: lambda _: None, dry_run=False)
    await world.run(Heavy)
    assert world.titles() == ["True"] * 37 and len(world.events(ValueStored)) <= 2
    assert sum(len(record) for _, record in world.job.records) < 3 * len(catalogue)


async def test_links_that_add_to_a_large_meta_still_share_it(world, web):
    catalogue, index = ("".join(digest([n, k]).hex() for n in range(2000)) for k in "ab")
    web.pages |= {f"{A}/{n}": html(n) for n in range(30)}

    class Heavy(Titles):
        def start_requests(self):
            yield Request(f"{A}/0", self.listing, meta={"catalogue": catalogue, "page": 0})

        def listing(self, response):
            for n in range(1, 30):
                arguments = {"n": n, "index": index}
                yield response.follow(f"/{n}", self.product, meta={"n": n}, cb_kwargs=arguments)

        def product(self, response, **arguments):
            n = int(response.css("h1::text").get())
            assert list(response.meta.items()) == [("catalogue", catalogue), ("page", 0), ("n", n)]
            assert arguments == response.cb_kwargs == {"n": n, "index": index}
            return {"title": n}

    await world.run(Heavy, max_pages=10)
    await compact(world.store, Policy(older_than=0), lambda _: lambda _: None, dry_run=False)
    await world.run(Heavy)
    assert len(world.titles()) == 29 and len(world.events(ValueStored)) <= 4
