"""Redirects, scope, secrets, cookies and callbacks."""

import dataclasses

import pytest
import trio

from crawlkit import CrawlkitError, Drop, Request
from crawlkit.engine.user_code import collector
from crawlkit.model.events import RequestFailed
from crawlkit.rules.runs import PauseReason, StartMode
from tests.support.simulation import A, B, Titles
from tests.support.site import html, moved, status


def starting_with(*requests, base=Titles):
    class Started(base):
        async def start_requests(self):
            for request in requests:
                yield request

    return Started


def causes(world):
    return [event.cause for event in world.events(RequestFailed)]


@pytest.mark.parametrize(
    ("method", "code", "then", "body"),
    [
        ("POST", 301, "GET", b""),
        ("POST", 302, "GET", b""),
        ("PUT", 302, "PUT", b"a=1"),
        ("PUT", 303, "GET", b""),
        ("POST", 307, "POST", b"a=1"),
        ("POST", 308, "POST", b"a=1"),
    ],
)
async def test_a_redirect_changes_the_method_as_browsers_do(world, web, method, code, then, body):
    web.pages = {f"{A}/form": moved("/end", code), f"{A}/end": html("end")}
    await world.run(starting_with(Request(f"{A}/form", method=method, data={"a": 1})))
    last = web.visits[-1]
    assert (last.method, last.body, "content-type" in last.headers) == (then, body, bool(body))


async def test_a_redirect_loop_fails(world, web):
    web.pages = {f"{A}/0": moved("/1"), f"{A}/1": moved("/0")}
    await world.run()
    assert causes(world) == ["more than 20 redirects"] and len(web.visits) == 21


async def test_posts_that_end_on_one_page_are_each_parsed(world, web):
    web.pages = {f"{A}/search": moved("/results", 303), f"{A}/results": html("found")}
    await world.run(starting_with(*(Request(f"{A}/search", data={"q": q}) for q in "ab")))
    assert world.titles() == ["found", "found"]


async def test_a_post_is_not_sent_again_when_the_page_after_it_is_retried(world, web):
    web.pages = {f"{A}/order": moved("/thanks", 303), f"{A}/thanks": html("thanks")}
    web.intercept = lambda sent: status(500) if len(web.visits) == 2 else None
    await world.run(starting_with(Request(f"{A}/order", data={"n": 1})))
    assert world.titles() == ["thanks"] and web.tally[f"{A}/order"] == 1


async def test_secrets_reach_only_those_they_are_for(world, web):
    web.pages = {
        "https://a.test/0": html("home", "/in", f"{A}/clear", f"{B}/out", "/away"),
        "https://a.test/away": moved(f"{B}/landed"),
    }
    headers = {"Authorization": "s3cret", "X-Api-Key": "s3cret", "Cookie": "id=s3cret"}
    await world.run(start_urls=["https://a.test/0"], headers={**headers, "Accept-Language": "de"})
    for sent in web.log:
        secrets = [name for name in ("authorization", "x-api-key") if name in sent.headers]
        assert len(secrets) == (2 if sent.url.startswith("https://a.test") else 0)
        assert ("cookie" in sent.headers) == sent.url.startswith("https://a.test")
        assert sent.headers["accept-language"] == "de"


@pytest.mark.parametrize("start_urls", [[f"{A}/0"], []])
async def test_a_hook_that_fetches_elsewhere_takes_no_secrets_along(world, web, start_urls):
    class Notifying(starting_with(Request(f"{A}/0"))):
        async def on_start(self, resuming):
            await self.fetch(f"{A}/login")
            if self.start_urls:
                await self.fetch(f"{B}/list")

        async def on_error(self, request, error):
            await self.fetch(f"{B}/failed")

        async def on_close(self):
            await self.fetch(f"{B}/closed")

    await world.run(Notifying, start_urls=start_urls, headers={"Authorization": "s3cret"})
    assert {f"{B}/failed", f"{B}/closed"} <= set(web.tally)
    assert all(("authorization" in sent.headers) == (A in sent.url) for sent in web.log)


async def test_any_drop_can_be_logged_and_counted(world, web):
    class Dropping(Titles):
        async def on_scraped_item(self, item):
            raise Drop(f"no price in {item['title']} \ud83d")

        async def is_blocked(self, response):
            if response.url.endswith("/299"):
                raise Drop("odd", response)

    web.tree(300)
    stats = (await world.run(Dropping)).stats
    assert len(stats.dropped_items) <= 200 and sum(stats.dropped_items.values()) == 299


async def test_a_urls_password_stays_with_its_origin(world, web):
    web.pages = {f"{A}/0": moved(f"{A}/1"), f"{A}/1": html("in", "/2", f"{B}/0")}
    await world.run(start_urls=["http://me:s3cret@a.test/0"])
    assert all(("authorization" in sent.headers) == (A in sent.url) for sent in web.log)
    assert "s3cret" not in str([sent.headers.get("referer") for sent in web.log])


async def test_each_session_keeps_its_own_cookies_through_a_restart(world, web):
    web.pages[f"{A}/who"] = lambda sent: html(sent.headers.get("cookie"))
    for name in "xy":
        web.pages[f"{A}/in/{name}"] = html(
            "in", "/who", headers={"Set-Cookie": f"u={name}; Path=/"}
        )
    spider = starting_with(*(Request(f"{A}/in/{name}", sid=name) for name in "xy"))
    await world.run(spider, max_pages=2)
    await world.run(spider)
    assert world.titles() == ["in", "in", "u=x", "u=y"]


async def test_drops_are_counted_by_reason(world, web):
    web.pages = {
        f"{A}/0": html(
            "home", "mailto:a@b.test", f"{B}/x", f"{B}/x", "/" + "x" * 20_000, "/1", "/away"
        ),
        f"{A}/1": html("1", "/2", "/loop" * 6),
        f"{A}/2": html("2", "/3"),
        f"{A}/away": moved(f"{B}/y"),
    }
    report = await world.run(allowed_domains="a.test", max_depth=2)
    assert report.stats.dropped_requests == {
        "not a web link": 1,
        "offsite": 2,
        "URL too long": 1,
        "repeating path": 1,
        "too deep": 1,
    }


async def test_a_link_that_was_too_deep_is_crawled_by_a_shorter_route(world, web):
    web.pages = {
        f"{A}/0": html("0", "/1", f"{B}/slow"),
        f"{A}/1": html("1", "/2"),
        f"{A}/2": html("2", "/goal"),
        f"{B}/slow": html("slow", f"{A}/goal"),
        f"{A}/goal": html("goal"),
    }
    web.latency = lambda sent: 9 if "slow" in sent.url else 0.1
    await world.run(max_depth=2)
    assert "goal" in world.titles()


async def test_links_of_a_page_that_fails_are_still_new_to_the_next(world, web):
    web.pages = {
        f"{A}/0": html("0", "/empty", "/good"),
        f"{A}/empty": html("", "/goal"),
        f"{A}/good": html("good", "/goal"),
        f"{A}/goal": html("goal"),
    }
    await world.run(required_fields="title", concurrent_requests=1)
    assert world.titles() == ["0", "goal", "good"] and "'title' is empty" in causes(world)[0]


async def test_start_requests_are_issued_once_through_kills_in_any_order(world, web):
    order = list(range(40)) * 2

    class Shuffling(Titles):
        async def start_requests(self):
            order.reverse()
            for n in list(order):
                await trio.sleep(0.1)
                yield Request(f"{A}/{n}", dont_filter=True)

    web.pages = {f"{A}/{n}": html(n) for n in range(40)}
    for seconds in (1, 3, 5, 1e9):
        await world.run(Shuffling, kill_after=seconds)
    assert world.titles() == sorted(map(str, order))


async def test_one_dict_yielded_again_and_again_gives_each_value(world, web):
    @dataclasses.dataclass
    class Row:
        title: int

    class Reusing(Titles):
        async def parse(self, response):
            item = {}
            for item["title"] in range(3):
                yield item
            yield Row(3)

    web.tree(1)
    await world.run(Reusing)
    assert world.titles() == list("0123")


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (lambda response: {"a": [{"b": {1}}]}, "item['a'][0]['b'] is a set"),
        (lambda response: {"a": response.css("h1")[0]}, "Call .get()"),
        (lambda response: [{"a": 1}], "one by one"),
        (lambda response: response.follow("/1", meta={"r": response}), "meta['r'] is a Response"),
        (lambda response: response.follow("/1", callback=Titles().parse), "not a method of the"),
        (lambda response: response.follow("/1", callback=print), "print"),
        (lambda response: response.follow("/1", headers={"A": "b\r\nC: d"}), "line break"),
        (lambda response: response.follow("/1", headers={"A": "\ud83d"}), "surrogates"),
    ],
)
async def test_a_bad_result_fails_its_page_at_the_users_line(world, web, value, words):
    class Wrong(Titles):
        async def parse(self, response):
            yield {"title": "lost"}
            yield value(response)

    web.tree(1)
    await world.run(Wrong)
    [failure] = world.events(RequestFailed)
    assert words in failure.cause and not world.titles()
    assert "yield value(response)" in failure.traceback and "crawlkit/" not in failure.traceback


async def test_a_callback_that_hangs_or_never_stops_yielding_fails(world, web, monkeypatch):
    class Stuck(Titles):
        async def parse(self, response):
            while response.url.endswith("/1"):
                yield response.follow("/0")
            await trio.sleep_forever()

    monkeypatch.setattr(collector, "MAX_RESULTS", 100)
    web.tree(2)
    await world.run(Stuck, start_urls=[f"{A}/0", f"{A}/1"])
    assert ["results" in causes(world)[0], "callback_timeout" in causes(world)[1]] == [True, True]


async def test_a_callback_may_yield_inside_its_own_cancel_scope(world, web):
    class Scoped(Titles):
        async def parse(self, response):
            with trio.move_on_after(1):
                yield {"title": "inside"}
                await trio.sleep(5)
            yield {"title": "outside"}

    web.tree(1)
    await world.run(Scoped)
    assert world.titles() == ["inside", "outside"]


async def test_asking_again_is_bounded_and_goes_back_to_before_the_redirect(world, web):
    class Insisting(Titles):
        async def parse(self, response):
            yield response.request

    web.pages = {f"{A}/0": moved("/login"), f"{A}/login": html("login")}
    await world.run(Insisting, retries=2)
    assert web.tally == {f"{A}/0": 3, f"{A}/login": 3} and "again" in causes(world)[0]


async def test_a_resume_is_refused_if_a_pending_callback_is_gone(world, web):
    class Before(Titles):
        async def parse(self, response):
            yield response.follow("/1", callback=self.detail)

        async def detail(self, response):
            yield {"title": "detail"}

    web.tree(2)
    await world.run(Before, max_pages=1)
    with pytest.raises(CrawlkitError, match=r"detail\(\).*--fresh"):
        await world.run(Titles)
    assert (await world.run(Titles, mode=StartMode.FRESH)).stats.items_scraped == 2


async def test_hooks_run_in_order_and_an_error_in_one_loses_nothing(world, web):
    calls = []

    class Hooked(Titles):
        async def on_start(self, resuming):
            calls.append(resuming)
            if len(calls) == 3:
                raise ValueError("no password")

        async def on_scraped_item(self, item):
            if item["title"] == "2":
                self.pause()
            return None if item["title"] == "1" else {"title": item["title"] + "!"}

        async def on_close(self):
            calls.append("closed")

    web.tree(20)
    assert (await world.run(Hooked)).pause is PauseReason.ASKED
    assert "no password" in str((await world.run(Hooked)).error)
    assert (await world.run(Hooked)).stats.dropped_items == {"on_scraped_item": 1}
    assert world.titles() == sorted(f"{n}!" for n in range(20) if n != 1)
    assert calls == [False, "closed", True, "closed", True, "closed"]
    assert set(web.tally.values()) == {1}


async def test_links_as_other_crawlers_spell_them(world, web):
    class Habitual(Titles):
        async def parse(self, response):
            yield Request("1", callback=self.leaf)
            yield response.follow("/2", self.leaf)
            yield Request(None)

        async def leaf(self, response):
            yield {"title": response.url}

    web.tree(3)
    report = await world.run(Habitual)
    assert world.titles() == [f"{A}/1", f"{A}/2"] and len(web.visits) == 3
    assert report.stats.dropped_requests == {}
