"""Crawling from Python: scripts, notebooks and trio programs."""

import asyncio
import threading
from contextlib import aclosing

import pytest
import trio

from crawlkit import CrawlkitError, Spider
from crawlkit.launch import result
from tests.support.simulation import Titles


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def spider(site):
    return type("Local", (Titles,), {"start_urls": [f"{site.url}/0"]})


def titles(items):
    return sorted(item["title"] for item in items)


def test_items_cover_the_whole_run_and_stay_with_their_result(site, spider, monkeypatch, project):
    monkeypatch.setattr(result, "_CHUNK_BYTES", 1)
    expected = site.grow(40)
    limited = spider()
    limited.max_pages = 15
    assert limited.start().paused
    first = spider().start()
    site.grow(5)
    second = spider().start()
    assert titles(first.items) == expected and len(second.items) == second.stats.items_scraped
    assert first.items[-1] == list(first.items)[39] and first.items[2:4] == list(first.items)[2:4]
    first.items.to_csv("deep/er/all.csv")
    assert project.titles("deep/er/all.csv") == expected


def test_arguments_name_the_job(site, spider, tmp_path):
    class Own(spider):
        def __init__(self, shelf):
            super().__init__()

    site.grow(1)
    runs = [s.start().stats.run for s in (spider(shelf="a"), Own("a"), Own("b"), spider(shelf="a"))]
    assert runs == [1, 1, 1, 2] and len(list((tmp_path / ".crawlkit").iterdir())) == 3


def test_it_starts_inside_a_notebooks_event_loop_and_on_a_thread(site, spider):
    async def cell():
        return spider().start()

    expected, results = site.grow(3), []
    thread = threading.Thread(target=lambda: results.append(spider().start()))
    thread.start()
    thread.join()
    assert titles(asyncio.run(cell()).items) == titles(results[0].items) == expected


def test_an_error_in_a_hook_is_raised_bare(site, spider):
    class Failing(spider):
        async def start_requests(self):
            raise KeyError("seeds")
            yield

    with pytest.raises(CrawlkitError, match="start_requests raised KeyError") as raised:
        Failing().start()
    assert isinstance(raised.value.__cause__, KeyError)


async def test_two_spiders_run_side_by_side_in_trio(site, spider):
    expected, results = site.grow(20), []

    async def run(job):
        results.append(await spider(job).run())

    async with trio.open_nursery() as nursery:
        nursery.start_soon(run, "one")
        nursery.start_soon(run, "two")
    assert [titles(result.items) for result in results] == [expected, expected]


async def test_a_stream_goes_on_where_it_paused_or_was_left(site, spider):
    expected, seen, paused = site.grow(30), [], threading.Event()

    def hold_back(visit):
        if visit.path == "/2":
            paused.wait(60)

    site.intercept = hold_back
    async for item in (first := spider()).stream():
        if not seen:
            first.pause()
            paused.set()
        seen.append(item)
    assert len(seen) < 30
    async with aclosing(spider().stream()) as stream:
        async for item in stream:
            seen.append(item)
            break
    seen += [item async for item in spider().stream()]
    assert titles(seen) == expected


async def test_misuse_is_named(spider):
    with pytest.raises(CrawlkitError, match=r"await spider\.run"):
        spider().start()
    with pytest.raises(CrawlkitError, match="while the spider is running"):
        await spider().fetch("http://a.test/")
    with pytest.raises(CrawlkitError, match="would hide"):
        Spider(parse="x")
