"""`authenticate` and `is_logged_out`, and the other ways of sending credentials."""

import httpx
import pytest
import trio

from crawlkit import Request
from crawlkit.engine.fetching.login import LOGGED_OUT
from crawlkit.model.events import RequestFailed, RequestRetried
from crawlkit.rules.runs import PauseReason
from tests.support.simulation import REFUSED, A, B, Titles
from tests.support.site import Answer, html, moved, status

FORM = Answer("<form id=login></form>")


class MembersOnly:
    """Answers as Django's admin does. Sessions expire after every `lifetime` pages."""

    def __init__(self, web, lifetime):
        self.lifetime, self.logins, self.served, self.session = lifetime, 0, 0, None
        web.intercept = self.answer

    def answer(self, sent):
        path, logged_in = sent.url.removeprefix(A), sent.headers.get("cookie", "") == self.session
        if sent.method == "POST" and path == "/login":
            self.logins += 1
            self.session = f"id={self.logins}"
            return moved("/index", headers={"Set-Cookie": self.session})
        if path.startswith("/login"):
            return moved("/index") if logged_in else FORM
        if path == "/robots.txt":
            return None
        if not logged_in:
            return moved(f"/login?next={path}", headers={"Set-Cookie": "id=; Max-Age=0"})
        if path == "/index":
            return html("index")
        self.served += 1
        if self.served % self.lifetime == 0:
            self.session = None
        return None


class Member(Titles):
    async def authenticate(self):
        await self.fetch(Request(f"{A}/login", data={"user": "u"}))

    async def is_logged_out(self, response):
        return bool(response.css("form#login"))


class Bearer(Titles):
    async def authenticate(self):
        self.headers = {"Authorization": (await self.fetch(f"{A}/token")).text}


def failures(world):
    return sorted(event.url for event in world.events(RequestFailed))


@pytest.mark.parametrize("per_host", [1, 4, 0])
@pytest.mark.parametrize("uneven", [False, True])
async def test_each_expiry_costs_one_login_and_no_page(world, web, per_host, uneven):
    expected = web.tree(100, fanout=20)
    site = MembersOnly(web, lifetime=30)
    if uneven:
        web.latency = lambda sent: 0.05 + len(web.log) * 7919 % 13 / 10
    report = await world.run(Member, retries=0, concurrent_requests_per_domain=per_host)
    assert report.stats.clean and world.titles() == expected
    assert site.logins == 1 + site.served // 30


@pytest.mark.parametrize("tenths", range(8, 24))
async def test_a_kill_during_an_expiry_loses_no_page(world, web, tenths):
    expected = web.tree(30, fanout=30)
    MembersOnly(web, lifetime=18)
    await world.run(Member, kill_after=tenths / 10 + 0.05)
    if not world.store.txn.state.finished:
        await world.run(Member)
    assert world.titles() == expected


async def test_requests_that_waited_for_a_login_keep_the_hosts_pace(world, web):
    web.tree(12, fanout=12)
    MembersOnly(web, lifetime=5)
    await world.run(Member, download_delay=2)
    assert min(web.gaps()) >= 2


async def test_self_fetch_logs_in_again_too(world, web):
    class Fetching(Member):
        async def parse(self, response):
            yield {"title": (await self.fetch(response.url)).css("h1::text").get()}
            for link in response.css("a"):
                yield response.follow(link)

    expected = web.tree(40, fanout=10)
    MembersOnly(web, lifetime=11)
    assert (await world.run(Fetching, retries=0)).stats.clean and world.titles() == expected


async def test_a_401_renews_a_token_in_the_headers(world, web):
    expected = web.tree(40)
    web.pages[f"{A}/token"] = lambda sent: Answer(f"t{int(sent.at)}")
    web.intercept = lambda sent: (
        status(401)
        if sent.url[-1].isdigit() and sent.headers.get("authorization") != f"t{int(sent.at)}"
        else None
    )
    assert (await world.run(Bearer, retries=0)).stats.clean and world.titles() == expected


async def test_a_caught_request_is_requeued_ahead_of_those_that_only_waited(world, web):
    web.tree(40, fanout=40)
    MembersOnly(web, lifetime=10)
    await world.run(Member)
    caught = [event for event in world.events(RequestRetried) if event.cause == LOGGED_OUT]
    assert {event.then.due for event in caught} == {0}


@pytest.mark.parametrize("delay", [0, 3])
@pytest.mark.parametrize("closed", [f"{A}/2", f"{A}/29", f"{B}/elsewhere"])
async def test_a_page_that_no_login_opens_fails_alone(world, web, closed, delay):
    web.tree(30)
    web.pages |= {f"{A}/token": Answer("t"), closed: status(401)}
    web.pages[f"{A}/28"] = html(28, closed)
    report = await world.run(Bearer, download_delay=delay)
    assert report.completed and failures(world) == [closed] and web.tally[f"{A}/token"] == 4


@pytest.mark.parametrize(("size", "every"), [(30, 4), (200, 3), (200, 10)])
@pytest.mark.parametrize("per_host", [4, 16])
async def test_closed_pages_among_open_ones_do_not_pause_the_run(world, web, size, every, per_host):
    web.tree(size, fanout=size)
    closed = sorted(f"{A}/{n}" for n in range(1, size, every))
    web.pages |= {f"{A}/token": Answer("t")} | dict.fromkeys(closed, status(401))
    report = await world.run(Bearer, concurrent_requests_per_domain=per_host)
    assert report.completed and failures(world) == closed


@pytest.mark.parametrize("starts", [1, 3, 30])
async def test_a_wrong_password_pauses_the_run_with_its_queue_whole(world, web, starts):
    web.pages = {f"{A}/{n}": html(n) for n in range(starts)}
    urls = list(web.pages)
    web.pages[f"{A}/token"] = Answer("t")
    web.intercept = lambda sent: status(401) if sent.url in urls else None
    for night in (1, 2, 3):
        report = await world.run(Bearer, start_urls=urls)
        assert report.pause is PauseReason.ERROR and "authenticate()" in str(report.error)
        assert report.stats.pending == starts and web.tally[f"{A}/token"] == 4 * night
    web.intercept = lambda sent: None
    assert (await world.run(Bearer, start_urls=urls)).stats.clean and len(world.items()) == starts


async def test_a_login_that_raises_pauses_the_run(world, web):
    class Failing(Member):
        async def authenticate(self):
            if trio.current_time() > 0.5:
                raise KeyError("PASSWORD")
            await super().authenticate()

    web.tree(60)
    MembersOnly(web, lifetime=20)
    report = await world.run(Failing)
    assert "authenticate raised KeyError" in str(report.error) and not failures(world)


async def test_a_login_waits_out_an_outage(world, web):
    expected = web.tree(40)
    site = MembersOnly(web, lifetime=15)
    web.intercept = lambda sent: (
        REFUSED
        if site.served >= 15 and sent.at < 200 and any(s.method == "POST" for s in web.log[6:])
        else site.answer(sent)
    )
    assert (await world.run(Member)).stats.clean and world.titles() == expected


@pytest.mark.parametrize("hook", ["on_start", "parse"])
async def test_headers_that_the_spider_sets_take_effect(world, web, hook):
    class Setting(Titles):
        headers = {"X-Old": "1"}

        async def on_start(self, resuming):
            if hook == "on_start":
                self.headers = {"X-API-key": "k"}

        async def parse(self, response):
            if hook == "parse":
                self.headers = {"X-API-key": "k"}
            for link in response.css("a"):
                yield response.follow(link)

    web.pages[f"{A}/0"] = html("", "/1", f"{B}/1")
    await world.run(Setting)
    sent = {each.url: each.headers for each in web.visits}
    assert sent[f"{A}/1"]["x-api-key"] == "k" and "x-old" not in sent[f"{A}/1"]
    assert "x-api-key" not in sent[f"{B}/1"]


async def test_http_auth_answers_a_challenge_only_on_the_spiders_hosts(world, web):
    challenge = status(401, {"WWW-Authenticate": 'Digest realm="r", nonce="n", qop="auth"'})
    web.pages[f"{A}/0"] = html("in", f"{B}/0")
    web.intercept = lambda sent: None if "authorization" in sent.headers else challenge
    await world.run(http_auth=httpx.DigestAuth("user", "secret"))
    assert world.titles() == ["in"] and failures(world) == [f"{B}/0"]
    assert not any("authorization" in sent.headers for sent in web.log if B in sent.url)


async def test_http_auth_may_fetch_a_token_and_its_outage_is_retried(world, web):
    class TokenFlow(httpx.Auth):
        def auth_flow(self, request):
            answer = yield httpx.Request("POST", f"{B}/token", data={"grant": "x"})
            answer.raise_for_status()
            request.url = request.url.copy_add_param("key", answer.text)
            yield request

    web.pages[f"{A}/0?key=k"] = html("in")
    web.pages[f"{B}/token"] = lambda sent: status(503) if sent.at < 2 else Answer("k")
    report = await world.run(http_auth=TokenFlow())
    assert report.stats.clean and world.titles() == ["in"]
    assert "key=k" not in repr(world.events())


SEED_LISTS = {
    "the spider names one host": ({}, [A, B], {A}),
    "it names none, and the list has one": ({"start_urls": []}, [B, B], {B}),
    "it names none, and the list has two": ({"start_urls": []}, [A, B], set()),
    "it names another host": ({}, [B], set()),
}


@pytest.mark.parametrize("case", SEED_LISTS)
def test_secret_headers_and_a_seed_list(project, site, other_site, case):
    settings, origins, trusted = SEED_LISTS[case]
    sites = {A: site, B: other_site}
    lines = [f"{sites[origin].url}/{n}" for n, origin in enumerate(origins)]
    for each in sites.values():
        each.pages.update({"/0": html(0), "/1": html(1)})
    starts = settings.get("start_urls", [site.url + "/0"])
    project.spider(*starts, headers={"Authorization": "Bearer abc"})
    (project.path / "urls.txt").write_text("\n".join(lines))
    project.run("--urls", "urls.txt")
    got = {o for o, each in sites.items() if any("authorization" in v.headers for v in each.log)}
    assert got == trusted


class SignOnHost(MembersOnly):
    """Sends a visitor whose session has expired to another host."""

    def __init__(self, web, lifetime, path):
        super().__init__(web, lifetime)
        self.path = path

    def answer(self, sent):
        answer = super().answer(sent) if sent.url.startswith(A) else None
        is_turned_away = answer and "/login?next" in str(answer.headers)
        return moved(f"{B}{self.path}?next={sent.url}") if is_turned_away else answer


@pytest.mark.parametrize("path", ["/sso/start", "/gate"])
@pytest.mark.parametrize("allowed_domains", [["a.test"], None], ids=["offsite", "robots"])
async def test_a_redirect_to_a_sign_on_host_leads_to_a_login(world, path, allowed_domains):
    titles = world.web.tree(60)
    world.web.pages[f"{B}/robots.txt"] = Answer("User-agent: *\nDisallow: /")
    SignOnHost(world.web, 20, path)
    await world.run(Member, allowed_domains=allowed_domains)
    assert world.titles() == titles


async def test_outbound_redirects_cost_few_logins_and_fail_nothing(world):
    links = [f"/out/{n}" for n in range(40)]
    world.web.pages[f"{A}/0"] = html("0", *links)
    world.web.pages |= {A + link: moved(f"http://shop{link[5:]}.test/") for link in links}
    site = MembersOnly(world.web, 1000)
    report = await world.run(Member, allowed_domains=["a.test"])
    assert report.completed
    assert not failures(world)
    assert site.logins <= 6


async def test_a_link_that_logs_out_is_named(world):
    site = MembersOnly(world.web, 1000)

    def leave(sent):
        site.session = None
        return FORM

    members = {f"{A}/{n}": html(n) for n in range(1, 30)}
    world.web.pages = {**members, f"{A}/0": html("0", "/leave", *members), f"{A}/leave": leave}
    report = await world.run(Member)
    assert f"{A}/leave" in str(report.error)
