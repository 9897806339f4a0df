"""`event_loop = "asyncio"`, and crawls inside an asyncio program."""

import asyncio
import threading

import asyncpg
import httpx
import pytest
import trio
from fastapi import FastAPI

from crawlkit import Plugin, Request, Spider
from crawlkit.launch import from_asyncio
from tests.support.servers import postgres_server


@pytest.fixture
def make(site, tmp_path):
    """Makes a spider for the site, whose job is the same each time."""

    class Titles(Spider):
        start_urls = [site.url + "/0"]
        crawldir = tmp_path / "job"

        def parse(self, response):
            yield {"title": response.css("h1::text").get()}
            yield from response.follow_all()

    return Titles


def titles(items):
    return sorted(item["title"] for item in items)


def test_callbacks_hooks_and_steps_share_one_loop(make, site):
    expected, loops = site.grow(8), {}

    async def note(place):
        await asyncio.sleep(0)
        loops[place] = asyncio.get_running_loop()

    class OnAsyncio(Plugin):
        async def open(self, spider):
            await note("open")

        async def on_request(self, request):
            await note("on_request")
            return request

        async def on_item(self, item):
            await note("on_item")
            return item

        async def close(self):
            await note("close")

    class OnTrio(Plugin):
        steps_use_trio = True

        async def on_item(self, item):
            await trio.sleep(0)
            return {**item, "url": self.current_response().url}

    class Shop(make):
        event_loop = "asyncio"
        plugins = [OnAsyncio(), OnTrio()]

        async def start_requests(self):
            await note("start_requests")
            yield Request(self.start_urls[0])

        async def authenticate(self):
            await note("authenticate")
            await self.fetch(self.start_urls[0])

        async def is_blocked(self, response):
            await note("is_blocked")

        async def parse(self, response):
            await asyncio.gather(note("parse"), self.fetch(response.url))
            return super().parse(response)

        async def on_close(self):
            await note("on_close")

    async def main():
        return (await Shop().run()).items, asyncio.get_running_loop()

    assert titles(Shop().start().items) == expected
    assert len(loops) == 9 and len(set(loops.values())) == 1
    items, callers_loop = asyncio.run(main())
    assert titles(items) == expected and set(loops.values()) == {callers_loop}


@pytest.mark.parametrize("wait", [lambda: asyncio.sleep(0.01), lambda: asyncio.Event().wait()])
def test_without_the_setting_the_error_names_it(make, site, capsys, wait):
    class Forgetful(make):
        async def parse(self, response):
            await wait()

    site.grow(1)
    Forgetful().start()
    assert 'event_loop = "asyncio"' in capsys.readouterr().err


def test_a_blocking_callback_does_not_block_the_program(make, site):
    entered, released = threading.Event(), threading.Event()

    class Blocking(make):
        def parse(self, response):
            entered.set()
            return {"title": released.wait(60)}

    async def main():
        crawl = asyncio.create_task(Blocking().run())
        while not entered.is_set():
            await asyncio.sleep(0.01)
        released.set()
        return await crawl

    site.grow(1)
    assert titles(asyncio.run(main()).items) == [True]


@pytest.mark.parametrize("event_loop", ["trio", "asyncio"])
def test_cancelling_pauses_and_the_next_run_resumes(make, site, event_loop, monkeypatch):
    monkeypatch.setattr(from_asyncio, "_PAUSE_SECONDS", 60)  # A busy machine may need more than 5.
    expected, cancelled = site.grow(30), threading.Event()

    def hold_back(visit):
        if visit.path == "/2":
            cancelled.wait(60)

    site.intercept = hold_back

    async def main():
        crawl = asyncio.create_task(make(event_loop=event_loop).run())
        while "/2" not in site.tally:
            await asyncio.sleep(0.005)
        crawl.cancel()
        await asyncio.sleep(0)  # For the crawl's task to take the cancellation.
        cancelled.set()
        with pytest.raises(asyncio.CancelledError):
            await crawl
        return await make(event_loop=event_loop).run()

    result = asyncio.run(main())
    assert (titles(result.items), result.stats.run) == (expected, 1)
    assert set(site.tally.values()) == {1}


def test_a_program_that_ends_in_mid_callback_fails_no_page(make, site):
    entered = threading.Event()

    class Slow(make):
        event_loop = "asyncio"

        async def parse(self, response):
            entered.set()
            await asyncio.sleep(600)

    async def main():
        crawl = asyncio.create_task(Slow().run())
        while not entered.is_set() and not crawl.done():
            await asyncio.sleep(0.01)

    expected = site.grow(2)
    Slow.name = make.name = "same"
    asyncio.run(main())
    result = make().start()
    assert (titles(result.items), result.stats.run) == (expected, 1)


def test_a_stream_that_is_left_goes_on_where_it_stopped(make, site):
    async def main():
        items = []
        async for item in make().stream():
            items.append(item)
            if len(items) == 5:
                break
        return items + [item async for item in make().stream()]

    expected = site.grow(20)
    assert titles(asyncio.run(main())) == expected


def test_errors_reach_the_program(make, site):
    class Broken(make):
        event_loop = "asyncio"

        async def start_requests(self):
            yield Request(self.start_urls[0])
            raise KeyError("seed")

    async def main():
        return [item async for item in Broken().stream()]

    site.grow(1)
    with pytest.raises(Exception, match="start_requests raised KeyError"):
        asyncio.run(main())


def test_workers_can_be_forked_from_an_asyncio_program(make, site):
    expected = site.grow(10)
    spider = make(event_loop="asyncio", callback_workers=2)
    assert titles(asyncio.run(spider.run()).items) == expected


async def cancel_own_task():
    asyncio.current_task().cancel()
    await asyncio.sleep(600)


async def exit_in_another_task():
    async def leave():
        raise SystemExit(1)

    await asyncio.gather(leave())


@pytest.mark.parametrize(
    ("library", "in_a_program"),
    [(cancel_own_task, False), (cancel_own_task, True), (exit_in_another_task, False)],
)
def test_a_library_that_stops_a_task_fails_one_page(make, site, library, in_a_program):
    class Shop(make):
        event_loop = "asyncio"

        async def parse(self, response):
            if response.url.endswith("/7"):
                await library()
            return super().parse(response)

    async def main():
        result = await Shop().run()
        await asyncio.sleep(0)
        assert asyncio.all_tasks() == {asyncio.current_task()}
        return result

    expected = site.grow(8)
    result = asyncio.run(main()) if in_a_program else Shop().start()
    assert result.completed and result.stats.failed_requests_count == 1
    assert titles(result.items) == expected[:7]


def test_an_auth_flow_runs_on_the_same_loop(make, site):
    class Token(httpx.Auth):
        lock = asyncio.Lock()

        async def async_auth_flow(self, request):
            async with self.lock:
                await asyncio.sleep(0.001)
            request.headers["Authorization"] = "Bearer token"
            yield request

    expected = site.grow(8)
    assert titles(make(event_loop="asyncio", http_auth=Token()).start().items) == expected
    assert {visit.headers.get("authorization") for visit in site.visits} == {"Bearer token"}


def test_a_fastapi_route_shares_its_asyncpg_pool_with_the_spider(make, site):
    class Doubled(make):
        event_loop = "asyncio"

        async def parse(self, response):
            number = int(response.css("h1::text").get())
            title = await app.state.pool.fetchval("SELECT $1::int * 2", number)
            return [{"title": title}, *response.follow_all()]

    app = FastAPI()

    @app.post("/crawl")
    async def crawl():
        return titles((await Doubled().run()).items)

    async def main(database_url):
        async with (
            asyncpg.create_pool(database_url, min_size=1, max_size=2) as app.state.pool,
            httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client,
        ):
            return (await client.post("http://app.test/crawl")).json()

    site.grow(8)
    with postgres_server() as database:
        assert asyncio.run(main(database.url)) == list(range(0, 16, 2))
