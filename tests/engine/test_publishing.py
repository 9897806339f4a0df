"""Who gets a later run's items when, and what is never published."""

import json
import math

import pytest

from crawlkit import Drop, IdWalk, ItemEmitted, Plugin
from crawlkit.model.verdicts import ProblemKind
from crawlkit.rules.runs import StartMode
from tests.engine.nights import (
    News,
    Shop,
    be_honest,
    doubts,
    lie,
    named_shop,
    news,
    published,
    shop,
)
from tests.support.simulation import A, Titles
from tests.support.site import Answer, html, status

PRICES = {n: n + 100 for n in range(30)}
RAISED = {n: price + 1 for n, price in PRICES.items()}
ZERO = dict.fromkeys(PRICES, "0.00")
NOTICE = Answer("<h1>Down for maintenance</h1><b class=price>0</b>")


class Listener(Plugin):
    def __init__(self, *, waits=False):
        self.name, self.waits_for_verdict, self.items = f"waits={waits}", waits, []

    async def run(self, context):
        async for event in context.events(ItemEmitted):
            self.items.append(event.item)


def prices(items):
    return sorted(item["price"] for item in items)


@pytest.mark.parametrize("incremental", [False, True])
async def test_a_held_run_reaches_only_the_actors_that_do_not_wait(world, web, incremental):
    eager, patient = Listener(), Listener(waits=True)
    settings = {"incremental": incremental, "item_key": "url", "plugins": [eager, patient]}
    for night in (PRICES, ZERO):
        named_shop(web, night)
        report = await world.run(Shop, **settings)
    assert [problem.kind for problem in report.state.verdict.problems] == [ProblemKind.ONE_VALUE]
    assert (len(eager.items), len(patient.items), len(published(world))) == (60, 30, 30)
    await world.run(Shop, mode=StartMode.ACCEPT, **settings)
    assert (len(eager.items), len(patient.items), len(published(world))) == (60, 60, 60)


async def test_a_held_runs_new_stories_are_carried_and_reach_an_actor_once(world, web):
    eager = Listener()
    for stories, least in ((5, None), (20, 100), (22, None)):
        news(web, stories)
        await world.run(News, min_items=least, plugins=[eager])
    for items in (eager.items, published(world)):
        assert sorted(int(item["title"]) for item in items) == list(range(1, 23))


@pytest.mark.parametrize(("night", "count"), [(RAISED, 19), (ZERO, 0)])
async def test_a_pause_publishes_unless_the_values_would_hold_the_run(world, web, night, count):
    named_shop(web, PRICES)
    await world.run(Shop)
    named_shop(web, night)
    report = await world.run(Shop, max_items=19, concurrent_requests=1)
    assert report.pause == "max_items"
    assert len(published(world, this_run=True)) == count


async def test_a_partial_file_has_items_as_they_come_and_ends_without_placeholders(
    world, web, tmp_path
):
    def lines(name):
        return [json.loads(line) for line in (tmp_path / name).read_text().splitlines()]

    outputs = [str(tmp_path / "out.jsonl")]
    for night in (PRICES, ZERO):
        named_shop(web, night)
        await world.run(Shop, outputs=outputs, kill_after=math.inf)
    assert set(prices(lines("out.jsonl.partial"))) == {"0.00"}
    named_shop(web, RAISED)
    web.pages |= {f"{A}/p/{n}": NOTICE for n in range(6)}
    report = await world.run(Shop, outputs=outputs, kill_after=math.inf)
    assert report.state.verdict.is_partial
    assert prices(lines("out.jsonl")) == [str(RAISED[n]) for n in range(6, 30)]


async def test_placeholders_heal_at_a_second_try(world, web):
    named_shop(web, PRICES)
    await world.run(Shop, item_key="url")
    named_shop(web, RAISED)
    web.intercept = lambda sent: NOTICE if "/p/1" in sent.url and web.tally[sent.url] == 1 else None
    await world.run(Shop, item_key="url")
    assert prices(published(world, this_run=True)) == sorted(map(str, RAISED.values()))
    assert not doubts(world)


async def test_the_last_placeholder_is_still_one_when_the_others_have_healed(world, web):
    for notices in (0, 6, 1):
        named_shop(web, PRICES)
        web.pages |= {f"{A}/p/{n}": NOTICE for n in range(notices)}
        await world.run(Shop, item_key="url")
    assert set(doubts(world)) == {"/p/0"}
    assert "0" not in prices(published(world))


async def test_a_second_try_loses_no_item_to_a_spider_that_drops_repeats(world, web):
    class Once(Shop):
        async def product(self, response):
            if response.url in vars(self).setdefault("urls", set()):
                raise Drop("repeat")
            self.urls.add(response.url)
            async for item in super().product(response):
                yield item

    for night in (PRICES, {**PRICES, 3: None}):
        shop(web, night)
        await world.run(Once)
    assert web.tally[f"{A}/p/3"] == 2
    assert len(published(world, this_run=True)) == 30


class Walker(Titles):
    incremental = True

    async def start_requests(self):
        yield IdWalk(A + "/id/{}", max_misses=3)

    async def parse(self, response):
        yield {"url": response.url, "title": response.css("h1::text").get()}


async def test_a_notice_at_every_id_ends_a_plain_walk_and_holds_it(world, web):
    web.pages = {f"{A}/id/{n}": html(f"Tea {n}") for n in range(1, 21)}
    await world.run(Walker, incremental=False)
    lie(web, "/id/", NOTICE)
    assert (await world.run(Walker, incremental=False, kill_after=600)).state.is_held


async def test_a_soft_404_ends_a_walk_and_is_never_published(world, web):
    web.intercept = lambda sent: None if sent.url in web.pages else html("Not found")
    for last in (20, 20, 20, 20, 20, 31):
        web.pages = {f"{A}/id/{n}": html(f"Tea {n}") for n in range(1, last + 1) if n != 7}
        assert (await world.run(Walker, kill_after=600)).state.is_accepted
        assert sorted(item["url"] for item in published(world)) == sorted(web.pages)


async def test_a_post_that_moves_keeps_one_live_item(world, web):
    for folder in ("old", "new", "new", "new", "new"):
        links = [f"<a class=product href=/{folder}/{n}>x</a>" for n in range(8)]
        web.pages = {f"{A}/{folder}/{n}": html(f"Post {n}") for n in range(8)}
        web.pages[f"{A}/"] = Answer("".join(links))
        report = await world.run(Shop, incremental=True, item_key="url", content_key="title")
        assert not report.state.changes.removed
    assert len(published(world)) == 8


async def test_a_run_that_crawled_no_start_page_is_not_accepted(world, web):
    shop(web, 5)
    lie(web, "/", status(400))
    assert (await world.run(Shop)).state.is_held
    be_honest(web)
    assert (await world.run(Shop, mode=StartMode.RETRY)).state.is_accepted
