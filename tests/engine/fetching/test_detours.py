"""Outages and bans that reach a request by way of a redirect, robots.txt, a proxy or self.fetch."""

from contextlib import suppress

import pytest
import trio

from crawlkit import Drop, FetchError
from crawlkit.engine.fetching import client
from crawlkit.model.errors import ProxyError
from crawlkit.net.proxies import ProxyPool
from crawlkit.rules.runs import PauseReason
from tests.support.simulation import REFUSED, A, B, Titles
from tests.support.site import html, moved, status

DAY = 86_400


def down(web, origin, start, end, answer=REFUSED):
    web.intercept = lambda sent: answer if start < sent.at < end and origin in sent.url else None


class Asking(Titles):
    """Each page needs an answer from `helper`."""

    helper = f"{B}/price"

    async def parse(self, response):
        await self.fetch(self.helper)
        async for result in super().parse(response):
            yield result


async def test_robots_txt_that_fails_in_two_ways_is_one_outage(world, web):
    expected = web.tree(3)
    await world.run(robots_txt_obey=False, max_pages=1)
    web.intercept = lambda sent: status(503) if sent.at < 1 else REFUSED
    assert (await world.run(kill_after=DAY)).pause is PauseReason.OUTAGE
    web.intercept = lambda sent: None
    assert (await world.run()).stats.clean and world.titles() == expected


async def test_a_redirect_into_a_host_that_is_down_lets_the_run_pause(world, web):
    web.pages = {f"{B}/0": html("b", f"{A}/go"), f"{A}/go": moved(f"{B}/1"), f"{B}/1": html(1)}
    down(web, B, 0.35, 1e9)
    assert (await world.run(start_urls=[f"{B}/0"], kill_after=3600)).pause is PauseReason.OUTAGE


async def test_a_ban_that_redirects_to_another_host_is_waited_out(world, web):
    expected = web.tree(60)
    web.pages[f"{B}/captcha"] = status(403)
    down(web, A, 0.5, 90, moved(f"{B}/captcha"))
    assert (await world.run()).stats.clean and world.titles() == expected


async def test_a_redirect_from_a_ban_that_has_since_ended_burns_nothing(world, web):
    expected = web.tree(3, fanout=1)
    web.pages[f"{B}/captcha"] = status(403)
    down(web, A, 0.15, 0.25, moved(f"{B}/captcha"))
    assert (await world.run()).stats.clean and world.titles() == expected


async def test_redirects_to_a_dead_host_fail_and_hold_nothing_up(world, web):
    ways_out = {f"{A}/out{n}": moved(f"{B}/{n}") for n in range(12)}
    web.pages = {**ways_out, f"{A}/0": html("home", *ways_out, "/last"), f"{A}/last": html("last")}
    down(web, B, 0, 1e9)
    report = await world.run()
    assert report.completed and report.stats.failed_requests_count == 12
    assert world.titles() == ["home", "last"] and trio.current_time() < 60


async def test_a_host_that_only_redirects_is_waited_for(world, web):
    for n in range(40):
        web.pages |= {f"{A}/{n}": moved(f"{B}/{n}", 301), f"{B}/{n}": html(n)}
    starts = [f"{A}/{n}" for n in range(40)]
    await world.run(start_urls=starts, kill_after=0.65)
    down(web, A, 0, 90)
    assert (await world.run(start_urls=starts)).stats.clean and len(world.titles()) == 40


async def test_a_ban_that_begins_before_the_first_page_is_parsed_burns_nothing(world, web):
    class Slow(Titles):
        async def parse(self, response):
            await trio.sleep(1)
            yield {"title": response.url}

    web.pages = {f"{A}/{n}": html(n) for n in range(40)}
    down(web, A, 0.15, 60, status(403))
    assert (await world.run(Slow, start_urls=list(web.pages))).stats.clean


async def test_probes_back_off_even_with_no_retry_delay(world, web):
    web.tree(100)
    down(web, A, 0.5, 1e9)
    assert (await world.run(retry_delay=0, kill_after=700)).pause is PauseReason.OUTAGE
    assert len(web.log) < 100


@pytest.mark.parametrize("outage", [REFUSED, status(403), status(429, {"Retry-After": 2000})])
@pytest.mark.parametrize("outage_wait", [600, 3600])
async def test_an_outage_of_the_host_that_self_fetch_asks_burns_no_page(
    world, web, outage, outage_wait
):
    expected = web.tree(60)
    web.pages[f"{B}/price"] = html("")
    down(web, B, 0.7, 1500, outage)
    report = await world.run(Asking, outage_wait=outage_wait, download_delay=0.2)
    assert report.pause is (PauseReason.OUTAGE if outage_wait == 600 else None)
    if report.pause:
        await trio.sleep(2000)
        report = await world.run(Asking, outage_wait=3600)
    assert report.stats.clean and world.titles() == expected


async def test_a_self_fetch_that_is_broken_on_a_healthy_host_fails_its_page(world, web):
    web.tree(2)
    web.pages[f"{B}/price"] = lambda sent: html("") if sent.at < 0.45 else status(500)
    web.pages[f"{B}/0"] = html("b")

    class Both(Asking):
        async def on_start(self, resuming):
            await self.fetch(f"{B}/0")

    report = await world.run(Both)
    assert report.completed and report.stats.failed_requests_count == 1


async def test_waiting_for_a_turn_does_not_use_up_a_callbacks_time(world, web):
    expected = web.tree(40, fanout=40)
    web.pages[f"{B}/robots.txt"] = html("\nUser-agent: *\nCrawl-delay: 30\n")
    assert (await world.run(Asking)).stats.clean and world.titles() == expected


async def test_a_login_that_is_banned_too_is_not_tried_without_end(world, web):
    class LoggingIn(Titles):
        async def retry_blocked_request(self, request, response):
            await self.fetch(f"{A}/login")
            return request

    expected = web.tree(30)
    down(web, A, 0.35, 100, status(403))
    assert (await world.run(LoggingIn)).stats.clean and world.titles() == expected
    assert len(web.log) < 80


@pytest.mark.parametrize("route", ["self.fetch", "is_blocked"])
async def test_a_cookie_that_came_with_a_failure_survives_a_restart(world, web, route):
    class Trying(Titles):
        async def on_start(self, resuming):
            if route == "self.fetch" and not resuming:
                with pytest.raises(FetchError):
                    await self.fetch(f"{A}/gate")

        async def is_blocked(self, response):
            if route == "is_blocked" and response.status == 403:
                raise Drop("gate")

    web.pages = {
        f"{A}/0": html("home", *(["/gate"] if route == "is_blocked" else []), "/1", "/who"),
        f"{A}/1": html(1),
        f"{A}/gate": status(403, {"Set-Cookie": "pass=1"}),
        f"{A}/who": lambda sent: html(sent.headers.get("cookie")),
    }
    await world.run(Trying, max_pages=2, concurrent_requests=1)
    await world.run(Trying)
    assert "pass=1" in world.titles()


async def test_callbacks_that_can_do_without_a_dead_host_wait_for_it_only_once(world, web):
    class Coping(Titles):
        async def parse(self, response):
            with suppress(FetchError):
                await self.fetch(f"{B}/price")
            async for result in super().parse(response):
                yield result

    expected = web.tree(10, fanout=1)
    web.pages[f"{B}/price"] = html("")
    down(web, B, 0.5, 1e9)
    assert (await world.run(Coping)).stats.clean and world.titles() == expected
    assert trio.current_time() < 800


@pytest.fixture
def proxies(monkeypatch):
    """A simulated crawl has none as a rule."""
    urls = tuple(f"http://proxy.test:{port}" for port in range(1000, 1100))
    monkeypatch.setattr(client, "ProxyPool", lambda _: ProxyPool({"": urls}))
    return urls


@pytest.mark.parametrize("patience", [0.01, 15])
async def test_a_whole_list_of_proxies_going_dead_is_an_outage(world, web, proxies, patience):
    expected = web.tree(10, fanout=1)
    down(web, A, 0.35, 1e9, ProxyError("connection refused"))
    web.latency = lambda sent: patience if sent.at > 0.35 else 0.1
    assert (await world.run(kill_after=DAY)).pause is PauseReason.OUTAGE
    web.intercept = lambda sent: None
    assert (await world.run()).stats.clean and world.titles() == expected


async def test_a_block_of_banned_proxies_burns_no_page(world, web, proxies):
    expected = web.tree(40, fanout=1)
    web.intercept = lambda sent: status(403) if sent.proxy in proxies[5:9] else None
    assert (await world.run()).stats.clean and world.titles() == expected
