"""Callbacks of every kind, errbacks, and what `on_error` is given."""

import dataclasses
import json

import pytest
import trio

from crawlkit import Drop, FetchError, Plugin, Request, RequestFailed, Spider
from crawlkit.engine.user_code.errors import failure_from, rebuild_error
from crawlkit.model.values import pack
from crawlkit.spider.ignored_names import MetaKeyWarner
from tests.support.simulation import REFUSED, A, B, World
from tests.support.site import html, status


@pytest.fixture
def world():
    world = World()
    world.web.pages = {f"{A}/": html("home", "/a"), f"{A}/a": html("a")}
    return world


@dataclasses.dataclass
class Page:
    title: str


class Base(Spider):
    start_urls = [f"{A}/"]

    def results(self, response):
        return [{"title": response.css("h1::text").get()}, *response.follow_all(css="a")]


class PlainGenerator(Base):
    def start_requests(self):
        yield Request(f"{A}/", self.parse)

    def parse(self, response):
        yield from self.results(response)


class ReturnsAList(Base):
    def start_requests(self):
        return [Request(f"{A}/")]

    def parse(self, response):
        return self.results(response)


class ReturnsOneThing(Base):
    async def parse(self, response):
        await trio.sleep(1)
        return response.follow("/a", callback=self.detail, cb_kwargs={"before": "home"})

    def detail(self, response, before):
        return self.rows(before)

    def rows(self, before):
        yield Page(before)
        return Page("a")


@pytest.mark.parametrize("kind", [PlainGenerator, ReturnsAList, ReturnsOneThing])
async def test_any_kind_of_function_is_a_callback(world, kind):
    await world.run(kind)
    assert world.titles() == ["a", "home"]


async def test_a_wrong_result_is_reported_at_its_yield(world):
    class Wrong(Base):
        def parse(self, response):
            yield {"title": "kept only if all goes well"}
            yield "a string"

    await world.run(Wrong)
    [failure] = world.events(RequestFailed)
    assert "not a str" in failure.cause and 'yield "a string"' in failure.traceback
    assert world.items() == []


async def test_following_no_link_is_no_drop(world):
    class LastPage(Base):
        def parse(self, response):
            return [{"title": "last"}, response.follow(response.css("a.next")), Request(None)]

    assert (await world.run(LastPage)).stats.dropped_requests == {}


class Panic(BaseException):
    pass


@pytest.mark.parametrize("error", [Panic("no"), SystemExit(2), GeneratorExit()])
@pytest.mark.parametrize("place", ["callback", "step", "is_blocked"])
async def test_a_base_exception_fails_one_page(world, error, place):
    def check(here, response):
        if here == place and response.url.endswith("/a"):
            raise error
        return response

    class Step(Plugin):
        async def on_response(self, response):
            return check("step", response)

    class Panicking(Base):
        plugins = [Step()]

        def parse(self, response):
            return self.results(check("callback", response))

        async def is_blocked(self, response):
            return not check("is_blocked", response)

    await world.run(Panicking)
    assert world.titles() == ["home"]
    assert type(error).__name__ in world.events(RequestFailed)[0].cause


class WithErrback(Spider):
    retries = 1

    def start_requests(self):
        for url in self.urls:
            yield Request(url, errback=self.lost, cb_kwargs={"shelf": 4})

    def parse(self, response, shelf):
        yield {"title": f"{response.css('h1::text').get()} on {shelf}"}
        yield from response.follow_all(css="a")

    def lost(self, failure):
        body = failure.response and failure.response.text
        shelf = failure.request.cb_kwargs["shelf"]
        yield {"title": f"{failure.status} {type(failure.error).__name__} {body} {shelf}"}


async def test_an_errback_gets_a_missing_page_and_a_failure(world):
    world.web.pages[f"{A}/"] = html("home", "/gone", "/bad")
    world.web.pages[f"{A}/bad"] = html("x")._replace(status=400, body="refused")
    world.web.pages[f"{B}/"] = REFUSED
    summary = await world.run(WithErrback, urls=[f"{A}/", f"{B}/"], robots_txt_obey=False)
    assert world.titles() == [
        "400 FetchError refused 4",
        "404 FetchError  4",
        "None FetchError None 4",
        "home on 4",
    ]
    assert (summary.stats.missing_count, summary.stats.failed_requests_count) == (1, 2)


async def test_an_errback_that_raises_fails_its_request_and_one_that_drops_does_not(world):
    class Picky(WithErrback):
        def lost(self, failure):
            raise Drop() if failure.request.url.endswith("1") else KeyError("price")

    world.web.pages[f"{A}/"] = html("home", "/1", "/2")
    await world.run(Picky, urls=[f"{A}/"])
    [failure] = world.events(RequestFailed)
    assert failure.url == f"{A}/2" and "errback" in failure.cause


async def test_on_error_gets_the_type_and_message_however_far_it_lags(world):
    errors = []

    class Failing(Spider):
        start_urls = [f"{A}/{n}" for n in range(150)]

        def parse(self, response):
            return {}["price"]

        async def on_error(self, request, error):
            await trio.sleep(10)
            errors.append((type(error), str(error)))

    world.web.intercept = lambda sent: status(200)
    await world.run(Failing)
    assert errors == [(KeyError, "'price'")] * 150


class NeedsArguments(Exception):
    def __init__(self, sku, reason):
        super().__init__(f"{sku} is {reason}")


@pytest.mark.parametrize(
    "error",
    [
        KeyError(("a", 1)),
        ValueError(),
        NeedsArguments("A1", "sold out"),
        FileNotFoundError(2, "No such file", "x.txt"),
        UnicodeDecodeError("utf-8", b"\xff", 0, 1, "invalid start byte"),
        json.JSONDecodeError("Expecting value", "", 0),
        FetchError("HTTP 500"),
    ],
    ids=lambda error: type(error).__name__,
)
def test_an_exception_is_rebuilt_from_what_the_log_keeps(error):
    rebuilt = rebuild_error(failure_from(error))
    assert isinstance(rebuilt, type(error)) and str(rebuilt) == str(error)
    assert type(rebuilt).__name__ == type(error).__name__


async def test_a_callback_that_waits_too_long_fails_with_its_stack(world):
    class Stuck(Base):
        async def parse(self, response):
            if response.url.endswith("/a"):
                await trio.sleep_forever()
            return self.results(response)

    await world.run(Stuck, callback_timeout=30)
    [failure] = world.events(RequestFailed)
    assert "callback_timeout" in failure.cause and "sleep_forever()" in failure.traceback
    assert world.titles() == ["home"]


async def test_an_is_blocked_that_waits_too_long_fails_its_page(world):
    class Stuck(Base):
        async def parse(self, response):
            return self.results(response)

        async def is_blocked(self, response):
            if response.url.endswith("/a"):
                await trio.sleep_forever()

    await world.run(Stuck, callback_timeout=30)
    [failure] = world.events(RequestFailed)
    assert "callback_timeout" in failure.cause


async def test_a_password_in_the_start_url_reaches_requests_but_no_item(world):
    class LoggedIn(Spider):
        start_urls = ["http://me:s3cret@a.test/"]

        async def parse(self, response):
            yield {"title": response.urljoin("/a")}
            yield Request(response.urljoin("/a"))
            await self.fetch(response.urljoin("/b"))

    await world.run(LoggedIn)
    assert all("authorization" in sent.headers for sent in world.web.visits)
    assert "s3cret" not in str(world.items())


def test_scrapys_meta_keys_are_warned_of_once():
    warnings = []
    warner = MetaKeyWarner(warnings.append)
    for meta in ({"note": "dont_retry"}, {"cookiejar": 1}, {"cookiejar": 2}):
        warner.check(pack(meta))
    assert len(warnings) == 1 and "sid=" in warnings[0]
