"""Verdicts, second tries, changes and logins, with several workers."""

import itertools
from collections import Counter

from crawlkit import Request, Spider
from crawlkit.model import events
from crawlkit.store.changes import run_changes
from crawlkit.store.opening import JobLocation, open_reader
from tests.plugins.redis.test_workers import Together, in_file, log_of, spider, together
from tests.support.site import Answer, html, status

MAINTENANCE = Answer("<p>Back soon</p>")


class Shop(Spider):
    name = "shop"
    item_key = "url"
    concurrent_requests = 2
    join_window = 0

    async def parse(self, response):
        for link in response.css("a"):
            yield response.follow(link, callback=self.product)

    async def product(self, response):
        yield {"url": response.url, "title": response.css("h1::text").get()}


def stock(site, titles):
    site.pages = {f"/{n}": html(title) for n, title in titles.items()}
    site.pages["/"] = html("home", *site.pages)
    site.log.clear()
    return sorted(titles.values())


async def night(redis, site, files, kind=Shop):
    plugins = [Together(len(files))]
    start = f"{site.url}/"
    return await together(
        *(spider(redis.url, start, kind=kind, outputs=file, plugins=plugins) for file in files)
    )


async def test_a_run_is_judged_once_and_every_workers_file_obeys(redis, site, tmp_path):
    files = [tmp_path / f"{n}.jsonl" for n in range(3)]
    titles = {n: f"tea {n}" for n in range(30)}
    expected = stock(site, titles)
    assert [result.accepted for result in await night(redis, site, files)] == [True] * 3

    site.intercept = lambda visit: MAINTENANCE if visit.path != "/" else None
    results = await night(redis, site, files)
    assert {(result.stats.run, result.accepted) for result in results} == {(2, False)}
    assert results[0].problems == results[2].problems != []
    assert [in_file(file) for file in files] == [expected] * 3

    site.intercept = lambda visit: None
    del titles[5]
    expected = stock(site, titles | {6: "coffee", 30: "cocoa"})
    assert [result.accepted for result in await night(redis, site, files)] == [True] * 3
    assert [in_file(file) for file in files] == [expected] * 3
    judged = await log_of(redis.url, events.RunJudged)
    assert [event.verdict.accepted for event in judged] == [True, False, True]
    assert len(await log_of(redis.url, events.ItemRemoved)) == 1
    async with open_reader(JobLocation(redis.url)) as store:
        changes = {(c.change, c.item["title"]) async for c in run_changes(store, 3)}
    assert changes == {("added", "cocoa"), ("changed", "coffee"), ("removed", "tea 5")}


async def test_second_tries_heal_a_maintenance_window(redis, site, tmp_path):
    files = [tmp_path / f"{n}.jsonl" for n in range(3)]
    expected = stock(site, {n: f"tea {n}" for n in range(30)})
    await night(redis, site, files)
    site.log.clear()
    visits = Counter()

    def first_visits_fail(visit):
        visits[visit.path] += 1
        return MAINTENANCE if visit.path != "/" and visits[visit.path] == 1 else None

    site.intercept = first_visits_fail
    assert [result.accepted for result in await night(redis, site, files)] == [True] * 3
    assert [in_file(file) for file in files] == [expected] * 3
    assert Counter(site.tally.values()) == {2: 30, 1: 1}


async def test_one_login_serves_all_workers_after_an_expiry(redis, site, tmp_path):
    class Member(Shop):
        async def authenticate(self):
            await self.fetch(Request(f"{site.url}/login", data={"user": "me"}))

    files = [tmp_path / f"{n}.jsonl" for n in range(3)]
    expected = stock(site, {n: f"tea {n}" for n in range(60)})
    tokens, pages, valid, late_logins = itertools.count(), itertools.count(), set(), []
    expired = False

    def guard(visit):
        nonlocal expired
        if visit.path == "/login":
            token = f"token={next(tokens)}"
            valid.add(token)
            late_logins.extend([token] if expired else [])
            return Answer("welcome", headers={"Set-Cookie": token})
        if visit.path != "/robots.txt" and next(pages) == 40:
            expired = True
            valid.clear()
        return None if visit.headers.get("cookie") in valid else status(401)

    site.intercept, site.delay = guard, 0.02
    results = await night(redis, site, files, kind=Member)
    assert [result.stats.failed_requests_count for result in results] == [0] * 3
    assert (in_file(files[0]), len(late_logins)) == (expected, 1)


POISON = """
async def parse(self, response):
    if response.url.endswith("/7"):
        os.kill(os.getpid(), signal.SIGSEGV)
    yield {"title": response.css("h1::text").get()}
    for link in response.css("a::attr(href)").getall():
        yield response.follow(link)
"""


def test_a_poison_page_fails_alone_and_takes_no_worker_out(project, site, redis):
    expected, site.delay = site.grow(20), 0.05
    project.spider(f"{site.url}/0", methods=POISON, preamble="import os, signal", lease_time=2)
    command = ("run", "spider.py", "--job", redis.url, "-o")
    workers = [project.spawn(*command, f"{n}.jsonl") for n in range(2)]
    assert [worker.wait(60) for worker in workers] == [3, 3]
    expected.remove("7")
    assert project.titles("0.jsonl") == project.titles("1.jsonl") == expected
    (failure,) = project.crawlkit("failed", "--json", "--job", redis.url).stdout.splitlines()
    assert f"{site.url}/7" in failure


async def test_workers_share_a_token_where_each_new_one_cancels_the_last(redis, site, tmp_path):
    class Bearer(Shop):
        async def authenticate(self):
            self.headers = {"Authorization": (await self.fetch(f"{site.url}/token")).text}

    files = [tmp_path / f"{n}.jsonl" for n in range(2)]
    expected = stock(site, {n: f"tea {n}" for n in range(120)})
    tokens = ["none"]

    def guard(visit):
        if visit.path == "/token":
            tokens.append(f"secret{len(tokens)}")
            return Answer(tokens[-1])
        is_open = visit.path == "/robots.txt" or visit.headers.get("authorization") == tokens[-1]
        return None if is_open else status(401)

    site.intercept, site.delay = guard, 0.02
    await night(redis, site, files, kind=Bearer)
    # Two logins are enough. If each worker logged the other out, there would be dozens.
    assert in_file(files[0]) == expected and site.tally["/token"] <= 12
    logins = await log_of(redis.url, events.LoginFinished)
    assert any(login.headers for login in logins) and "secret" not in repr(logins)
