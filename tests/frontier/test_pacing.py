"""Who is asked what, and when."""

import pytest

from crawlkit import Request
from crawlkit.engine import backlog
from crawlkit.rules.runs import PauseReason
from tests.support.simulation import A, B, Titles
from tests.support.site import Answer, html, moved, status


def star(web, count, *origins):
    links = [f"{origin}/p{n}" for origin in origins for n in range(count)]
    web.pages.update({link: html(link) for link in links})
    web.pages[f"{A}/0"] = html("home", *links)


async def test_limits_hold_for_each_host_and_in_all(world, web):
    origins = [f"http://h{n}.test" for n in range(5)]
    star(web, 20, *origins)
    await world.run(concurrent_requests=12, concurrent_requests_per_domain=3)
    assert web.busiest["all"] == 12
    assert {web.busiest[f"h{n}.test"] for n in range(5)} == {3}


async def test_a_slow_host_holds_no_other_up(world, web):
    star(web, 40, B, A)
    web.latency = lambda sent: 30 if sent.url.startswith(B) else 0.1
    await world.run(concurrent_requests=8)
    assert max(sent.at for sent in web.visits if sent.url.startswith(A)) < 2


async def test_the_delay_is_between_starts_on_a_host(world, web):
    star(web, 5, A, B)
    await world.run(download_delay=2)
    assert set(web.gaps(A)) == set(web.gaps(B)) == {2}


async def test_a_delay_range_is_drawn_from(world, web):
    star(web, 30, A)
    await world.run(download_delay=(1, 3))
    assert 1 <= min(web.gaps()) < max(web.gaps()) <= 3.01


async def test_the_delay_holds_along_a_chain_of_single_links(world, web):
    web.tree(6, fanout=1)
    await world.run(download_delay=5)
    assert web.gaps() == [5] * 5


async def test_autothrottle_follows_latency(world, web):
    star(web, 12, A)
    web.latency = lambda sent: 3
    await world.run(autothrottle_enabled=True)
    assert min(web.gaps()[1:]) >= 3


@pytest.mark.parametrize(("order", "expected"), [("fifo", "0123456"), ("lifo", "0265143")])
async def test_one_request_at_a_time_goes_in_strict_order(world, web, order, expected):
    web.tree(7, fanout=2)
    await world.run(order=order, concurrent_requests=1)
    assert "".join(sent.url[-1] for sent in web.visits) == expected


async def test_a_late_high_priority_goes_first(world, web):
    class Urgent(Titles):
        async def parse(self, response):
            for link in response.css("a::attr(href)").getall():
                yield response.follow(link, priority=9 if "urgent" in link else -1)

    star(web, 5, A)
    web.pages[f"{A}/p1"] = html("", "/urgent")
    await world.run(Urgent, concurrent_requests=1)
    assert [sent.url for sent in web.visits][2:5] == [f"{A}/p1", f"{A}/urgent", f"{A}/p2"]


async def test_robots_txt_sets_the_pace_and_its_refusals_cost_none(world, web):
    web.pages[f"{A}/robots.txt"] = Answer("User-agent: *\nCrawl-delay: 7\nDisallow: /p1")
    star(web, 4, A)
    report = await world.run(download_delay=1)
    assert web.gaps() == [7, 7, 7]
    assert report.stats.robots_disallowed_count == 1


async def test_crawl_delay_outlives_a_restart(world, web):
    web.pages[f"{A}/robots.txt"] = Answer("User-agent: *\nCrawl-delay: 100")
    star(web, 2, A)
    await world.run(max_pages=1)
    await world.run()
    assert min(web.gaps()) >= 99.8


async def test_robots_txt_is_kept_for_a_day(world, web):
    star(web, 30, A)
    await world.run(download_delay="1h")
    assert len(web.log) - len(web.visits) == 2


async def test_a_crawl_delay_longer_than_outage_wait_pauses_the_run(world, web):
    web.pages[f"{A}/robots.txt"] = Answer("User-agent: *\nCrawl-delay: 3000")
    star(web, 2, A)
    assert (await world.run()).pause is PauseReason.OUTAGE
    assert world.titles() == ["home"]


async def test_a_redirect_waits_for_the_other_hosts_rules(world, web):
    web.pages = {
        f"{A}/0": html("home", "/open", "/shut"),
        f"{A}/open": moved(f"{B}/open"),
        f"{A}/shut": moved(f"{B}/shut"),
        f"{B}/robots.txt": Answer("User-agent: crawlkit\nDisallow: /shut"),
        f"{B}/open": html("open"),
    }
    await world.run()
    assert [sent.url for sent in web.log if B in sent.url] == [f"{B}/robots.txt", f"{B}/open"]


async def test_max_pages_counts_pages_not_attempts(world, web):
    expected = web.tree(20)
    web.pages[f"{A}/start"] = moved("/0")
    web.intercept = lambda sent: status(500) if len(web.visits) == 3 else None
    report = await world.run(start_urls=[f"{A}/start"], max_pages=5)
    assert (report.pause, len(world.titles())) == (PauseReason.MAX_PAGES, 5)
    report = await world.run(start_urls=[f"{A}/start"], max_pages=15)
    assert report.completed and world.titles() == expected


async def test_self_fetch_shares_the_hosts_pace_and_cannot_deadlock(world, web):
    class Fetching(Titles):
        async def parse(self, response):
            extra = await self.fetch(f"{A}/extra")
            yield {"title": extra.status}
            for request in response.follow_all(response.css("a::attr(href)").getall()):
                yield request

        async def is_blocked(self, response):
            if response.url.endswith("/p0"):
                await self.fetch(f"{A}/check")
            return False

    star(web, 3, A)
    await world.run(Fetching, download_delay=2, concurrent_requests_per_domain=1)
    assert world.titles() == ["404"] * 4
    assert min(web.gaps()) >= 2


async def test_endless_start_requests_are_read_lazily(world, web):
    made = 0

    class Endless(Titles):
        async def start_requests(self):
            nonlocal made
            while True:
                made += 1
                yield Request(f"{A}/{made}")

    web.intercept = lambda sent: html("page")
    await world.run(Endless, max_pages=10)
    assert len(world.titles()) == 10 and made < 15_000


async def test_priority_holds_across_hosts_and_restarts(world, web):
    ranked = {f"http://h{n % 3}.test/{n}": n * 7 % 12 - 4 for n in range(12)}

    class Ranked(Titles):
        async def parse(self, response):
            for url, priority in ranked.items():
                yield response.follow(url, priority=priority)

    web.intercept = lambda sent: html("page")
    await world.run(Ranked, concurrent_requests=1, max_pages=5)
    await world.run(Ranked, concurrent_requests=1)
    assert [ranked[sent.url] for sent in web.visits[1:]] == sorted(ranked.values(), reverse=True)


async def test_pages_with_many_results_are_committed_a_few_at_a_time(world, web, monkeypatch):
    class Prolific(Titles):
        async def parse(self, response):
            for n in range(60):
                yield {"title": n}

    monkeypatch.setattr(backlog, "MAX_RESULTS", 100)
    web.tree(20)
    await world.run(Prolific, start_urls=list(web.pages), concurrent_requests_per_domain=0)
    commits = [len(world.store.codec.events(record)) for _, record in world.job.records]
    assert len(world.items()) == 1200 and max(commits) <= 2 * 62


async def test_after_a_restart_every_host_gets_its_turn_soon_after_its_robots_txt(world, web):
    starts = [f"http://h{n}.test/0" for n in range(1200)]
    web.intercept = lambda sent: html("endless", f"{sent.url}0")
    await world.run(start_urls=starts, max_pages=40)
    await world.run(start_urls=starts, max_pages=1400)
    assert set(starts) <= web.tally.keys()
    assert web.log.index(web.visits[0]) < 100
