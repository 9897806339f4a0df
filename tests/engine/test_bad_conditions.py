"""Unusual bans, our own network, a wrong clock, refreshes, and the limits of one command."""

import pytest
import trio

from crawlkit import Request
from crawlkit.engine import backlog
from crawlkit.model.events import RequestFailed
from crawlkit.net.errors import NetworkDown
from crawlkit.rules.runs import PauseReason
from crawlkit.store.memory import MemoryStore
from tests.support.simulation import REFUSED, A, B, Titles
from tests.support.site import Answer, html, moved, status

OFFLINE = NetworkDown("no DNS")


@pytest.mark.parametrize("code", [400, 401, 405, 418, 451])
async def test_a_ban_by_any_refusal_is_waited_out(world, web, code):
    expected = web.tree(60)
    web.between(0.5, 100, status(code))
    assert (await world.run()).stats.clean and world.titles() == expected


async def test_self_fetch_still_gives_the_spider_a_400(world, web):
    class Asking(Titles):
        async def parse(self, response):
            yield {"title": (await self.fetch(f"{A}/bad")).status}

    web.pages = {f"{A}/0": html(0), f"{A}/bad": status(400)}
    await world.run(Asking)
    assert world.titles() == ["400"]


async def test_a_refused_hook_fails_at_once_and_does_not_wait_for_its_host(world, web):
    class Checking(Titles):
        async def on_start(self, resuming):
            if resuming:
                await self.fetch(f"{A}/account")

    web.tree(9)
    await world.run(Checking, max_pages=2)
    web.intercept = lambda sent: status(403)
    report = await world.run(Checking)
    assert report.pause is PauseReason.ERROR and trio.current_time() < 5


async def test_self_fetch_backs_off_as_the_frontier_does(world, web):
    class Fetching(Titles):
        async def on_start(self, resuming):
            await self.fetch(f"{B}/x")

    web.pages[f"{B}/x"] = status(500)
    await world.run(Fetching, retry_delay=20)
    for gap, least in zip(web.gaps(B), (20, 40, 80), strict=True):
        assert least <= gap <= least * 1.25 + 0.2


@pytest.mark.parametrize("robots", [True, False])
async def test_new_hosts_wait_for_our_network_and_a_dead_one_then_fails(world, web, robots):
    starts = [f"http://h{n}.test/" for n in range(20)]
    web.pages = {url: html(url) for url in starts}
    web.intercept = lambda sent: (
        OFFLINE if sent.at < 300 else REFUSED if "h7." in sent.url else None
    )
    report = await world.run(start_urls=starts, robots_txt_obey=robots)
    assert report.completed and len(world.items()) == 19
    assert [event.url for event in world.events(RequestFailed)] == ["http://h7.test/"]


async def test_a_network_that_stays_away_pauses_the_run(world, web):
    web.intercept = lambda sent: OFFLINE
    report = await world.run()
    assert (report.pause, report.stats.pending) == (PauseReason.OUTAGE, 1)


LEFT_BY_A_FAST_CLOCK = {
    "a Retry-After": status(429, {"Retry-After": 20}),
    "retries": status(500),
    "an outage": REFUSED,
    "held requests": status(403),
    "only a Crawl-delay": None,
}


@pytest.mark.parametrize("ahead", [200, 8 * 3600, 3e8])
@pytest.mark.parametrize("killed_after", [2.2, 12])
@pytest.mark.parametrize("case", LEFT_BY_A_FAST_CLOCK)
async def test_a_clock_that_was_ahead_stalls_nothing(
    world, web, monkeypatch, case, ahead, killed_after
):
    expected = web.tree(40)
    web.pages[f"{A}/robots.txt"] = Answer("User-agent: *\nCrawl-delay: 0.5")
    web.between(1.5, 15, LEFT_BY_A_FAST_CLOCK[case])
    monkeypatch.setattr(MemoryStore, "_calendar_time", lambda _: 1e9 + ahead)
    await world.run(kill_after=killed_after)
    await trio.sleep(15)
    monkeypatch.setattr(MemoryStore, "_calendar_time", lambda _: 1e9 + 30)
    assert (await world.run(kill_after=60)).stats.clean and world.titles() == expected


def refresh(target, seconds=0):
    return Answer(f'<meta http-equiv=refresh content="{seconds};url={target}"><h1>stub</h1>')


@pytest.mark.parametrize(
    ("answer", "settings", "title"),
    [
        (refresh("/new"), {}, "new"),
        (Answer("<h1>stub</h1>", headers={"Refresh": "5; url=/new"}), {}, "new"),
        (refresh("/new", 6), {}, "stub"),
        (refresh("/0"), {}, "stub"),
        (refresh("/new"), {"follow_refresh": False}, "stub"),
        (refresh("/new")._replace(status=404), {"handle_statuses": [404]}, "stub"),
    ],
)
@pytest.mark.parametrize("direct", [False, True], ids=["queued", "self.fetch"])
async def test_a_prompt_refresh_is_a_redirect(world, web, answer, settings, title, direct):
    class Posting(Titles):
        async def start_requests(self):
            yield Request(f"{A}/home" if direct else f"{A}/0", method="PUT")

        async def parse(self, response):
            page = await self.fetch(f"{A}/0") if direct else response
            yield {"title": page.css("h1::text").get()}

    web.pages = {f"{A}/0": answer, f"{A}/new": html("new"), f"{A}/home": html("home")}
    await world.run(Posting, **settings)
    assert world.titles() == [title]
    assert all(sent.method == "GET" for sent in web.visits if sent.url.endswith("/new"))


async def test_a_challenge_that_refreshes_is_a_block_and_not_a_redirect(world, web):
    class Wary(Titles):
        async def is_blocked(self, response):
            return "stub" in response.text

    expected = web.tree(20)
    web.between(0.3, 50, refresh("/challenge"))
    assert (await world.run(Wary)).stats.clean and world.titles() == expected


async def test_max_time_pauses_each_command_in_turn(world, web):
    expected = web.tree(10, fanout=1)
    report = await world.run(max_time=25, download_delay=10)
    assert report.pause is PauseReason.MAX_TIME and trio.current_time() < 26
    assert (await world.run(max_time=250, download_delay=10)).completed
    assert world.titles() == expected


async def test_max_time_ends_the_wait_for_a_host_that_is_down(world, web):
    web.tree(50)
    web.between(0.3, 1e9, REFUSED)
    assert (await world.run(max_time=100)).pause is PauseReason.MAX_TIME
    assert trio.current_time() < 101


async def test_max_items_counts_only_this_commands_items(world, web):
    web.tree(12, fanout=1)
    for total in (5, 10):
        report = await world.run(max_items=5)
        assert (report.pause, len(world.items())) == (PauseReason.MAX_ITEMS, total)
    assert (await world.run(max_items=2)).completed


async def test_no_page_is_requested_while_large_bodies_wait_for_a_parser(world, web, monkeypatch):
    class Slow(Titles):
        async def parse(self, response):
            await trio.sleep(10)
            yield {"title": len(web.visits)}

    monkeypatch.setattr(backlog, "MAX_WAITING_BYTES", 2500)
    web.pages = {f"{A}/{n}": Answer("x" * 1000) for n in range(40)}
    await world.run(Slow, start_urls=list(web.pages), concurrent_requests_per_domain=1)
    assert world.items()[0] == {"title": 3} and len(world.items()) == 40


@pytest.mark.parametrize("probe_takes", [0.1, 5])
async def test_self_fetch_tries_once_more_if_an_outage_may_have_just_ended(world, web, probe_takes):
    class Fetching(Titles):
        async def on_start(self, resuming):
            await self.fetch(f"{B}/probe")
            await self.fetch(f"{B}/broken")

    web.pages = {f"{B}/probe": html(""), f"{B}/broken": status(500)}
    web.latency = lambda sent: probe_takes if "probe" in sent.url else 0.1
    await world.run(Fetching, retries=0)
    assert web.tally[f"{B}/broken"] == (2 if probe_takes > 1 else 1)


@pytest.mark.parametrize("direct", [False, True], ids=["queued", "self.fetch"])
async def test_a_post_is_not_sent_again_when_its_redirect_fails(world, web, direct):
    class Ordering(Titles):
        async def start_requests(self):
            order = Request(f"{A}/order", data={"item": 1})
            if direct:
                assert (await self.fetch(order)).url == f"{A}/thanks"
            yield Request(f"{A}/thanks") if direct else order

    web.pages[f"{A}/order"] = moved("/thanks")
    web.pages[f"{A}/thanks"] = lambda sent: status(503) if sent.at < 2 else html("thanks")
    await world.run(Ordering)
    assert world.titles() == ["thanks"] and web.tally[f"{A}/order"] == 1
