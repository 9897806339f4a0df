"""Retries, outages and bans."""

import pytest
import trio

from crawlkit import FetchError
from crawlkit.model.events import RequestFailed
from crawlkit.rules.runs import PauseReason, StartMode
from crawlkit.store.local import LocalWriter
from tests.support.simulation import REFUSED, A, B, Titles
from tests.support.site import Answer, html, moved, status

OUTAGES = {"refused": REFUSED, "403": status(403), "429": status(429), "503": status(503)}


def failures(world):
    return sorted(event.queued.spec.url for event in world.events(RequestFailed))


async def test_retries_back_off_by_doubling(world, web):
    web.pages[f"{A}/0"] = status(500)
    report = await world.run(retry_delay=10)
    assert report.stats.failed_requests_count == 1
    for gap, least in zip(web.gaps(), (10, 20, 40), strict=True):
        assert least <= gap <= least * 1.25 + 0.2


async def test_a_waiting_retry_holds_no_slot(world, web):
    web.tree(10)
    web.pages[f"{A}/3"] = status(500)
    await world.run(retry_delay=60, concurrent_requests=1)
    assert next(sent.at for sent in web.visits if sent.url == f"{A}/9") < 2


@pytest.mark.parametrize(("code", "attempts"), [(400, 1), (401, 1), (403, 1), (408, 4), (502, 4)])
async def test_a_broken_page_on_a_healthy_host_fails(world, web, code, attempts):
    web.tree(4)
    web.pages[f"{A}/2"] = status(code)
    assert (await world.run()).completed
    assert failures(world) == [f"{A}/2"] and web.tally[f"{A}/2"] == attempts


async def test_a_long_block_of_broken_pages_is_no_outage(world, web):
    broken = {f"{A}/bad{n}": status(500) for n in range(40)}
    web.pages = {**broken, f"{A}/0": html("home", *broken, "/last"), f"{A}/last": html("last")}
    assert (await world.run()).completed
    assert failures(world) == sorted(broken) and world.titles() == ["home", "last"]


@pytest.mark.parametrize("fanout", [1, 5])
@pytest.mark.parametrize("outage", OUTAGES)
@pytest.mark.parametrize("seconds", [0.5, 7.5, 9, 15, 500])
async def test_an_outage_burns_neither_a_queue_nor_a_chain(world, web, fanout, outage, seconds):
    expected = web.tree(100, fanout=fanout)
    web.between(1, 1 + seconds, OUTAGES[outage])
    assert (await world.run()).stats.clean
    assert world.titles() == expected
    assert len(web.visits) <= 100 + 20 + seconds / 30


async def test_a_ban_that_is_a_redirect_to_an_error_page_is_waited_out(world, web):
    expected = web.tree(60)
    web.pages[f"{A}/banned"] = status(403)
    web.intercept = lambda sent: (
        moved("/banned") if 1 < sent.at < 90 and "ban" not in sent.url else None
    )
    assert (await world.run()).stats.clean and world.titles() == expected


@pytest.mark.parametrize(
    "headers",
    [
        {"Retry-After": 40},
        {"Retry-After": "Wed, 21 Oct 2015 07:28:40 GMT", "Date": "Wed, 21 Oct 2015 07:28:00 GMT"},
    ],
)
async def test_retry_after_silences_the_host_across_a_restart(world, web, headers):
    expected = web.tree(100)
    web.between(1, 1.15, status(429, headers))
    await world.run(kill_after=10)
    await world.run()
    assert world.titles() == expected
    assert not [sent for sent in web.log if 1.25 < sent.at < 40.9]


async def test_a_long_outage_pauses_the_run_after_other_hosts_are_done(world, web):
    web.tree(30)
    web.tree(30, B)
    web.intercept = lambda sent: REFUSED if sent.at > 0.35 and A in sent.url else None
    starts = [f"{A}/0", f"{B}/0"]
    report = await world.run(start_urls=starts, outage_wait=100)
    assert report.pause is PauseReason.OUTAGE and 100 <= trio.current_time() < 135
    assert len([url for url in web.tally if B in url]) == 30
    web.intercept = lambda sent: None
    began = trio.current_time()
    report = await world.run(start_urls=starts, outage_wait=0)
    assert report.stats.clean and report.stats.items_scraped == 60
    assert trio.current_time() - began < 3


async def test_probes_slow_down_to_thirty_seconds(world, web):
    web.tree(100)
    web.between(1, 1e6, REFUSED)
    await world.run()
    assert web.gaps()[-3:] == [30.1] * 3


async def test_a_host_that_never_worked_fails_its_requests(world, web):
    web.intercept = lambda sent: REFUSED
    report = await world.run(start_urls=[f"{A}/{n}" for n in range(20)])
    assert report.completed and report.stats.failed_requests_count == 20


async def test_after_three_days_down_requests_fail_unsent(world, web, monkeypatch):
    monkeypatch.setattr(LocalWriter, "_calendar_time", lambda _: 1e9 + trio.current_time())
    expected = web.tree(200)
    web.between(1, 4 * 86_400, REFUSED)
    assert (await world.run()).pause is PauseReason.OUTAGE
    await trio.sleep(3 * 86_400)
    web.log.clear()
    report = await world.run()
    assert report.completed and report.stats.failed_requests_count > 20 > len(web.log)
    await trio.sleep(86_400)
    assert (await world.run(mode=StartMode.RETRY)).stats.clean and world.titles() == expected


async def test_a_host_recovers_even_if_the_pages_used_as_probes_are_gone(world, web):
    web.tree(12, fanout=1)
    worked = set()

    def outage(sent):
        if sent.at < 0.55:
            worked.add(sent.url)
            return None
        return status(500) if sent.at < 60 or sent.url in worked else None

    web.intercept = outage
    assert (await world.run()).stats.clean and len(world.titles()) == 12


async def test_a_page_that_always_crashes_its_server_fails_in_the_end(world, web):
    web.tree(3)
    crashed_at = [-100]

    def crash(sent):
        if sent.url == f"{A}/2" and sent.at > crashed_at[0] + 20:
            crashed_at[0] = sent.at
        return REFUSED if sent.at <= crashed_at[0] + 20 else None

    web.intercept = crash
    assert (await world.run()).completed
    assert failures(world) == [f"{A}/2"]


async def test_a_failing_robots_txt_holds_the_host_then_counts_as_down(world, web):
    expected = web.tree(5)
    web.pages[f"{A}/robots.txt"] = status(503)
    assert (await world.run()).pause is PauseReason.OUTAGE and not web.visits
    web.pages[f"{A}/robots.txt"] = Answer("")
    assert (await world.run()).stats.clean and world.titles() == expected


async def test_a_dead_scheme_does_not_take_the_live_one_down(world, web):
    web.pages = {f"{A}/0": html("home", "https://a.test/x", "/1"), f"{A}/1": html(1)}
    web.intercept = lambda sent: REFUSED if sent.url.startswith("https") else None
    assert (await world.run()).completed
    assert failures(world) == ["https://a.test/x"] and world.titles() == ["1", "home"]


class Wary(Titles):
    async def is_blocked(self, response):
        return "captcha" in response.text


async def test_a_spiders_own_ban_test_is_waited_out(world, web):
    expected = web.tree(60)
    web.between(0.5, 100, html("captcha"))
    assert (await world.run(Wary)).stats.clean and world.titles() == expected


@pytest.mark.parametrize("ban", [html("captcha"), status(403)])
async def test_a_blocked_request_can_be_changed(world, web, ban):
    class Mending(Wary):
        async def retry_blocked_request(self, request, response):
            return request.replace(headers={"X-Pass": "1"})

    web.pages[f"{A}/0"] = lambda sent: html("in") if "x-pass" in sent.headers else ban
    assert (await world.run(Mending)).stats.clean and world.titles() == ["in"]


async def test_a_page_whose_self_fetch_meets_an_outage_is_requeued(world, web):
    class Twice(Titles):
        async def parse(self, response):
            await self.fetch(response.url)
            async for result in super().parse(response):
                yield result

    expected = web.tree(30)
    web.between(0.7, 200, REFUSED)
    assert (await world.run(Twice)).stats.clean and world.titles() == expected


async def test_on_error_gets_each_failure_and_what_was_raised(world, web):
    errors = {}

    class Listening(Titles):
        async def parse(self, response):
            if response.url.endswith("/1"):
                raise KeyError("price")
            async for result in super().parse(response):
                yield result

        async def on_error(self, request, error):
            errors[request.url] = error

    web.tree(4)
    web.pages[f"{A}/2"] = status(500)
    await world.run(Listening)
    assert {url: type(error) for url, error in errors.items()} == {
        f"{A}/1": KeyError,
        f"{A}/2": FetchError,
    }
    assert errors[f"{A}/2"].status == 500


async def test_an_answer_that_never_ends_times_out(world, web):
    web.pages[f"{A}/0"] = html("slow")
    web.latency = lambda sent: 0 if "robots" in sent.url else 1e5
    await world.run(timeout=5, retries=0)
    assert "timeout" in world.events(RequestFailed)[0].cause and trio.current_time() < 6


@pytest.mark.parametrize("outage", [REFUSED, status(429, {"Retry-After": 2000})])
async def test_a_login_waits_out_an_outage_or_pauses_the_run(world, web, outage):
    class LoggingIn(Titles):
        async def on_start(self, resuming):
            await self.fetch(f"{A}/login")

    expected = web.tree(9)
    await world.run(LoggingIn, max_pages=2)
    web.between(0, 900, outage)
    report = await world.run(LoggingIn)
    assert (report.pause, report.error) == (PauseReason.OUTAGE, None)
    assert (await world.run(LoggingIn, outage_wait="1h")).completed and world.titles() == expected
