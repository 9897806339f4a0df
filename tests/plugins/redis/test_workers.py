"""Whole crawls by several workers, all in this process."""

import json
import threading
from collections import Counter

import pytest
import trio

from crawlkit import CrawlkitError, IdWalk, ItemEmitted, Plugin, Request, Spider
from crawlkit.model import events
from crawlkit.store.opening import JobLocation, open_reader
from crawlkit.store.rebuilding import verify
from tests.plugins.redis.test_store import eventually
from tests.store.test_contract import logged
from tests.support.site import html, status


class Titles(Spider):
    name = "titles"
    retry_delay = 0.02
    concurrent_requests = 2

    async def parse(self, response):
        yield {"title": response.css("h1::text").get()}
        for link in response.css("a::attr(href)").getall():
            yield response.follow(link)


class Together(Plugin):
    """Holds workers back, after they have looked at the job, until all are about to begin."""

    def __init__(self, count):
        self.awaited = count

    async def open(self, spider):
        self.awaited -= 1
        while self.awaited > 0:
            await trio.sleep(0.01)


def spider(job, *start_urls, kind=Titles, **settings):
    """Settings, unlike arguments, may differ from worker to worker."""
    return type("Worker", (kind,), {"start_urls": start_urls, **settings})(job)


async def together(*spiders, **options):
    results = [None] * len(spiders)

    async def run(n):
        results[n] = await spiders[n].run(**options)

    with trio.fail_after(120):
        async with trio.open_nursery() as nursery:
            for n in range(len(spiders)):
                nursery.start_soon(run, n)
    return results


def titles(items):
    return sorted(item["title"] for item in items)


def in_file(path):
    return titles(map(json.loads, path.read_text().splitlines()))


async def log_of(job, *kinds):
    async with open_reader(JobLocation(job)) as store:
        assert not (await verify(store, lambda stage: lambda part: None)).faults
        return await logged(store, *kinds)


def gate(site, path):
    """The first request for the page waits until `opened` is set."""
    reached, opened = threading.Event(), threading.Event()

    def intercept(visit):
        if visit.path == path and not reached.is_set():
            reached.set()
            opened.wait(60)

    site.intercept = intercept
    return lambda: trio.to_thread.run_sync(reached.wait, 60), opened


@pytest.mark.parametrize("fresh", [False, True])
async def test_workers_that_start_together_make_one_run(redis, site, tmp_path, fresh):
    expected, files = site.grow(60), [tmp_path / name for name in ("a.jsonl", "b.jsonl", "b.jsonl")]
    plugins = [Together(3)]
    workers = [spider(redis.url, f"{site.url}/0", outputs=f, plugins=plugins) for f in files]
    results = await together(*workers, fresh=fresh)
    assert [(result.completed, result.stats.run) for result in results] == [(True, 1)] * 3
    assert titles(results[0].items) == in_file(files[0]) == in_file(files[1]) == expected
    assert set(site.tally.values()) == {1}
    assert len(await log_of(redis.url, events.RunStarted, events.RunFinished)) == 2


async def test_a_late_worker_fills_its_output_and_only_fresh_begins_again(redis, site, tmp_path):
    expected, start, late = site.grow(10), f"{site.url}/0", tmp_path / "late.jsonl"
    await spider(redis.url, start).run()
    before = await log_of(redis.url)
    assert (await spider(redis.url, start, outputs=late).run()).completed
    assert (in_file(late), len(site.visits), await log_of(redis.url)) == (expected, 10, before)
    assert (await spider(redis.url, start, outputs=late).run(fresh=True)).stats.run == 2
    assert (in_file(late), len(site.visits)) == (expected, 20)


async def test_fresh_takes_the_running_workers_to_the_next_run(redis, site, tmp_path):
    expected, start, out = site.grow(30), f"{site.url}/0", tmp_path / "out.jsonl"
    reached, opened = gate(site, "/5")

    class Opener(Titles):
        async def on_start(self, resuming):
            opened.set()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(spider(redis.url, start, outputs=out).run)
        await reached()
        result = await spider(redis.url, start, kind=Opener).run(fresh=True)
    assert (result.stats.run, titles(result.items), in_file(out)) == (2, expected, expected)


async def test_other_arguments_are_refused_even_when_workers_start_together(redis, site):
    site.grow(5)
    kind, refused = type(spider(redis.url, f"{site.url}/0", plugins=[Together(2)])), []

    async def run(colour):
        try:
            await kind(redis.url, colour=colour).run()
        except CrawlkitError as error:
            refused.append("other arguments" in str(error))

    async with trio.open_nursery() as nursery:
        for colour in ("red", "blue"):
            nursery.start_soon(run, colour)
    await run("green")
    assert (refused, len(site.visits)) == ([True, True], 5)


async def test_one_workers_pause_is_its_own(redis, site):
    expected, start = site.grow(40), f"{site.url}/0"
    reached, opened = gate(site, "/1")
    results = []

    async def stay():
        results.append(await spider(redis.url, start, concurrent_requests=1).run())

    async with trio.open_nursery() as nursery:
        nursery.start_soon(stay)
        await reached()
        assert not (await spider(redis.url, start, max_pages=3).run()).completed
        async with open_reader(JobLocation(redis.url)) as store:
            assert await store.read(lambda tables: tables.state.paused) == ""
            assert len(await store.workers()) == 1
        opened.set()
    assert titles(results[0].items) == expected


async def test_an_outage_is_shared_and_pauses_the_run_when_the_last_worker_leaves(redis, site):
    expected, start = site.grow(30), f"{site.url}/0"
    site.intercept = lambda visit: status(503) if len(site.visits) > 4 else None
    results = await together(*(spider(redis.url, start, outage_wait=0.5) for _ in range(2)))
    assert [(r.completed, r.stats.failed_requests_count) for r in results] == [(False, 0)] * 2
    assert (await log_of(redis.url, events.RunPaused))[-1].sole_worker
    site.intercept = lambda visit: None
    assert titles((await spider(redis.url, start).run()).items) == expected


async def test_a_hosts_limit_is_shared_and_so_is_its_work(redis, site):
    site.grow(80, fanout=40)
    lock, inside, most = threading.Lock(), Counter(), Counter()

    def intercept(visit):
        with lock:
            inside["now"] += 1
            most["ever"] = max(most["ever"], inside["now"])
        threading.Event().wait(0.02)
        with lock:
            inside["now"] -= 1

    site.intercept = intercept
    common = {"concurrent_requests": 8, "concurrent_requests_per_domain": 2}
    await together(*(spider(redis.url, f"{site.url}/0", user_agent=a, **common) for a in "ab"))
    assert most["ever"] <= 2
    assert {visit.headers["user-agent"] for visit in site.visits} == {"a", "b"}


async def test_cookies_and_item_keys_are_shared(redis, site):
    site.pages["/0"] = html("same", "/1", "/2", headers={"Set-Cookie": "visitor=7"})
    site.pages["/1"] = site.pages["/2"] = html("same")
    await spider(redis.url, f"{site.url}/0", max_pages=1, item_key="title").run()
    result = await spider(redis.url, f"{site.url}/0", item_key="title").run()
    assert [visit.headers.get("cookie") for visit in site.visits] == [None, *["visitor=7"] * 2]
    assert titles(result.items) == ["same"]


async def test_the_run_waits_for_an_actor_that_runs_on_one_worker_only(redis, site):
    for n in range(4):
        site.pages[f"/{n}"] = html(n)
    seen, ended = [], []

    class Chain(Plugin):
        async def run(self, context):
            async for event in context.events(ItemEmitted):
                seen.append(number := int(event.item["title"]))
                await trio.sleep(0.2)
                if number < 3:
                    await context.submit(Request(f"{site.url}/{number + 1}"))
            ended.append(self)

    workers = [spider(redis.url, f"{site.url}/0", plugins=[Chain()]) for _ in range(3)]
    results = await together(*workers, spider(redis.url, f"{site.url}/0", on_start=_wait_for(seen)))
    assert [result.stats.items_scraped for result in results] == [4] * 4
    assert (seen, len(ended)) == ([0, 1, 2, 3], 1)


async def test_an_actor_whose_worker_is_lost_at_the_very_end_is_finished_by_another(
    redis, relay, site
):
    site.grow(5)
    begun, totals = [], []

    class Total(Plugin):
        async def run(self, context):
            begun.append(self)
            async for _ in context.events(ItemEmitted):
                context.state["items"] = context.state.get("items", 0) + 1
            if self is begun[0]:
                relay.silent = True
                await trio.sleep_forever()
            totals.append(context.state["items"])

    joined = []

    class Second(Titles):
        async def on_start(self, resuming):
            joined.append(self)

    class First(Titles):
        async def start_requests(self):
            await _wait_for(joined)(self, False)
            yield Request(f"{site.url}/0")

    async with trio.open_nursery() as nursery:
        nursery.start_soon(spider(relay.url, kind=First, plugins=[Total()], lease_time=1).run)
        await _wait_for(begun)(None, False)
        await spider(redis.url, f"{site.url}/0", kind=Second, plugins=[Total()], lease_time=1).run()
        relay.silent = False
        relay.cut()
    assert totals == [5]


def _wait_for(seen):
    async def on_start(self, resuming):
        while not seen:
            await trio.sleep(0.01)

    return on_start


async def test_start_requests_pass_on_from_a_silent_worker_and_none_is_doubled(redis, relay, site):
    expected = site.grow(20, fanout=0)
    woken = trio.Event()

    class Seeds(Titles):
        lease_time = 1

        async def start_requests(self):
            for n in range(20):
                if n == 10 and self.crawldir == relay.url and not woken.is_set():
                    await eventually(visited)
                    relay.silent = True
                    await woken.wait()
                elif n == 15 and not woken.is_set():
                    relay.silent = False
                    relay.cut()
                    woken.set()
                    await trio.sleep(0.5)
                yield Request(f"{site.url}/{n}", dont_filter=True)

        async def parse(self, response):
            yield {"title": response.css("h1::text").get()}

    async def visited():
        return site.visits

    async with trio.open_nursery() as nursery:
        nursery.start_soon(Seeds(relay.url).run)
        await eventually(visited)
        result = await Seeds(redis.url).run()
    assert titles(result.items) == expected


async def test_incremental_runs_and_walks(redis, site):
    class Walker(Titles):
        incremental = True

        async def start_requests(self):
            yield IdWalk(site.url + "/{}", start=0, max_misses=3)

    for last, new in ((12, range(12)), (17, range(12, 17))):
        site.pages.update({f"/{n}": html(n) for n in range(last)})
        first = Walker(redis.url)
        first.max_pages = 2
        await first.run(fresh=True)
        results = await together(Walker(redis.url), Walker(redis.url))
        assert titles(results[1].items) == sorted(map(str, new))
    assert site.tally["/3"] == 1
    assert len(await log_of(redis.url, events.ItemEmitted)) == 17
