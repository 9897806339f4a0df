import gzip
import os
import shutil
import signal
import time
from contextlib import suppress
from pathlib import Path

import pytest
from crawlkit_browser import BrowserSession
from playwright.async_api import CDPSession

from crawlkit import CrawlkitError, Request
from tests.net.origin import Origin
from tests.support.project import until
from tests.support.servers import free_port, require
from tests.support.site import Answer, html, moved, status

BLOB = b"\xef\xbb\xbf" + bytes(range(256)) * 10_000


@pytest.fixture(autouse=True)
def chromium():
    require("chromium", "apt-get install chromium")


def browser(**options):
    return BrowserSession(sandbox=False, **options)


def script(code, headers=None):
    return Answer(f"<!doctype html><body><script>{code}</script>", headers=headers)


def shows(expression):
    return f"document.body.insertAdjacentHTML('beforeend', '<h1>' + {expression} + '</h1>')"


def titles(pages):
    return {path: page.css("h1::text").get() for path, page in pages.items()}


def descendants(pid):
    """Each living process below this one, with its command line."""
    found = {}
    for children in Path(f"/proc/{pid}/task").glob("*/children"):
        try:
            for child in map(int, children.read_text().split()):
                found |= {child: Path(f"/proc/{child}/cmdline").read_text(), **descendants(child)}
        except OSError:
            continue
    return found


def kill_descendants(argument):
    victims = [pid for pid, line in descendants(os.getpid()).items() if argument in line]
    for pid in victims:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    return victims


async def test_pages_are_rendered_and_other_answers_pass_as_they_are(site, fetch_all):
    gbk = {"Content-Type": "text/html; charset=gbk", "ETag": '"shell"'}
    site.pages = {
        "/late": script(f"fetch('/data').then(r => r.json()).then(d => {shows('d.title')})"),
        "/data": Answer('{"title": "fetched"}', headers={"Content-Type": "application/json"}),
        "/gbk": Answer("<meta charset=gbk><h1>新闻</h1>".encode("gbk"), headers=gbk),
        "/form": lambda visit: html(f"{visit.method} {visit.body.decode()}"),
        "/moved": moved("/there"),
        "/there": html("there"),
        "/bomb": Answer(gzip.compress(b" " * 10**7), headers={"Content-Encoding": "gzip"}),
        "/grows": script("document.body.title = 'x'.repeat(4e6)"),
        "/cut": Answer("<h1>ha", headers={"Content-Length": 99, "Connection": "close"}),
        "/blob": Answer(BLOB, headers={"Content-Type": "application/pdf"}),
        "/empty": Answer(b"", headers={"Content-Type": "text/csv"}),
        "/short": Answer(
            "a,b", headers={"Content-Type": "text/csv", "Content-Length": 9, "Connection": "close"}
        ),
        "/locked": status(401, {"WWW-Authenticate": 'Basic realm="x"'}),
    }
    urls = [site.url + path for path in (*site.pages, "/gone") if path not in ("/form", "/there")]
    post = Request(site.url + "/form", data={"a": "1"}, sid="other")
    plain = Request(site.url + "/there")
    down = f"http://127.0.0.1:{free_port()}/down"
    settings = {"max_body_size": 3 * 10**6, "robots_txt_obey": False}
    pages, failures, _ = await fetch_all(browser(), *urls, post, plain, down, **settings)

    assert titles(pages) == {
        "/late": "fetched",
        "/data": None,
        "/blob": None,
        "/empty": None,
        "/gbk": "新闻",
        "/form": "POST a=1",
        "/moved": "there",
        "/there": "there",
    }
    assert pages["/data"].json() == {"title": "fetched"}
    assert pages["/moved"].url == site.url + "/there"
    assert "etag" not in pages["/gbk"].headers
    assert "max_body_size" in failures["/bomb"] and "max_body_size" in failures["/grows"]
    assert "LENGTH_MISMATCH" in failures["/cut"] and "before the end" in failures["/short"]
    assert (pages["/blob"].body, pages["/empty"].body) == (BLOB, b"")
    assert "404" in failures["/gone"] and "401" in failures["/locked"]
    assert "refused" in failures["/down"]
    assert not any("authorization" in name for visit in site.log for name in visit.headers)


async def test_waiting_and_acting_are_set_by_the_session_or_the_request(site, fetch_all):
    async def click(page):
        await page.click("button")

    async def broken(page):
        raise ValueError("no such thing")

    site.pages = {
        "/slow": script(f"setTimeout(() => {shows('1')}, 1500)"),
        "/click": Answer(f'<button onclick="{shows("2")}">more</button>'),
        "/submit": Answer("<form method=post action=/in><button>go</button></form>"),
        "/in": moved("/inside"),
        "/inside": html("3"),
        "/bare": Answer("<p>no heading"),
    }

    def ask(path, **meta):
        return Request(site.url + path, sid="other", meta=meta)

    pages, failures, _ = await fetch_all(
        browser(wait_for="h1", actions={"click": click, "broken": broken}),
        ask("/slow"),
        ask("/click", page_action="click"),
        ask("/submit", page_action="click"),
        ask("/bare", wait_for=None),
        ask("/inside?1", page_action="clack"),
        ask("/inside", page_action="broken"),
        ask("/bare", wait_for="h1[[").replace(method="POST"),
    )
    assert titles(pages) == {"/slow": "1", "/click": "2", "/submit": "3", "/bare": None}
    assert pages["/submit"].url == site.url + "/inside"
    assert "'clack' is not among" in failures["/inside?1"]
    assert failures["/inside"] == "ValueError: no such thing"
    assert "wait_for is wrong" in failures["/bare"]


async def test_the_encoding_setting_corrects_a_false_label(site, fetch_all):
    site.pages["/"] = Answer("<h1>新闻</h1>".encode("gbk"))
    pages, _, _ = await fetch_all(browser(wait_for="h1"), site.url, encoding="gbk")
    assert titles(pages) == {"/": "新闻"}


async def test_a_selector_that_never_comes_is_named(site, fetch_all):
    site.pages["/"] = html("only this")
    _, failures, _ = await fetch_all(browser(wait_for=".price"), site.url, timeout=6, retries=1)
    assert "nothing matched wait_for='.price'" in failures["/"]


async def test_cookies_flow_both_ways(site, fetch_all):
    site.pages = {
        "/1": html("", headers={"Set-Cookie": ["plain=1; HttpOnly", "doomed=1"]}),
        "/2": moved("/2b", headers={"Set-Cookie": "hop=1"}),
        "/2b": script(
            "document.cookie = 'script=1'; document.cookie = 'doomed=; max-age=0'",
            headers={"Set-Cookie": "served=1"},
        ),
        "/3": html(""),
    }
    own = Request(site.url + "/2", sid="other", headers={"Cookie": "once=1"})
    requests = Request(site.url + "/1"), own, Request(site.url + "/3")
    await fetch_all(browser(), *requests, concurrent_requests=1)
    sent = {visit.path: set(visit.headers.get("cookie", "").split("; ")) for visit in site.visits}
    assert sent["/2"] == {"plain=1", "doomed=1", "once=1"}
    assert sent["/3"] == {"plain=1", "hop=1", "script=1", "served=1"}


async def test_secret_headers_stay_with_their_origin(site, other_site, fetch_all):
    site.pages = {
        "/": Answer(f"<img src=/own><img src=/away><iframe src={other_site.url}/frame></iframe>"),
        "/away": moved(other_site.url + "/landed"),
    }
    await fetch_all(browser(), site.url, headers={"Authorization": "Bearer x", "X-Api-Key": "y"})
    assert {"/", "/own"} <= {v.path for v in site.visits if v.headers.get("x-api-key") == "y"}
    assert {"/frame", "/landed"} <= other_site.tally.keys()
    assert not any({"authorization", "x-api-key"} & v.headers.keys() for v in other_site.log)


async def test_navigations_pass_scope_robots_and_pacing(site, other_site, fetch_all):
    site.pages = {
        "/robots.txt": Answer("User-agent: *\nDisallow: /private"),
        "/a": script(f"location = '{other_site.url}/offsite'"),
        "/b": Answer('<meta http-equiv=refresh content="0; url=/private">'),
        "/c": script("window.open('/private/popup'); location = '/fine'"),
        "/fine": html("fine"),
    }
    urls = [site.url + path for path in ("/a", "/b", "/c")]
    settings = {"allowed_domains": {"127.0.0.1"}, "concurrent_requests": 1}
    pages, _, stats = await fetch_all(browser(), *urls, **settings)
    assert titles(pages) == {"/c": "fine"}
    assert (stats.offsite_requests_count, stats.robots_disallowed_count) == (1, 1)
    assert not other_site.log and not any("private" in path for path in site.tally)

    site.log.clear()
    began = time.monotonic()
    await fetch_all(browser(), site.url + "/c", download_delay=4, robots_txt_obey=False)
    assert next(visit.at for visit in site.visits if visit.path == "/fine") - began >= 4


async def test_a_public_page_reaches_nothing_private_and_nothing_directly(
    site, other_site, fetch_all
):
    """`site` plays the proxy, so a page that it serves under a name is public."""
    inner = other_site.url
    site.pages = {
        "http://shop.test/": Answer(
            f"<h1>shop</h1><img src={inner}/img><img src=/hop><iframe src={inner}/frame></iframe>"
            f"<img src=http://cdn.test/logo><script>fetch('{inner}/fetch');"
            f"new WebSocket('{inner.replace('http', 'ws')}/socket');"
            "new WebSocket('ws://live.test/');"
            f"new Worker(URL.createObjectURL(new Blob([`fetch('{inner}/worker')`])))</script>"
        ),
        "http://shop.test/hop": moved(inner + "/redirected"),
        "http://shop.test/leave": script(f"location = '{inner}/navigated'"),
    }
    urls = "http://shop.test/", "http://shop.test/leave"
    pages, _, stats = await fetch_all(browser(), *urls, proxies=site.url, robots_txt_obey=False)
    assert titles(pages) == {"/": "shop"}
    assert stats.dropped_requests == {"private address": 1}
    assert {"http://cdn.test/logo", "live.test:80"} <= site.tally.keys()
    assert not other_site.log and not any(other_site.address in path for path in site.tally)


async def test_a_proxy_with_a_password_is_used_and_never_passed_by(site, proxy_program, fetch_all):
    site.pages["/"] = site.pages["/wrong"] = html("through")
    wrong = Request(site.url + "/wrong", sid="other", proxy=proxy_program.replace("s3cret", "no"))
    settings = {"proxies": proxy_program, "robots_txt_obey": False}
    pages, failures, _ = await fetch_all(browser(), site.url, wrong, **settings)
    assert titles(pages) == {"/": "through"}
    assert "refused the user name or password" in failures["/wrong"]
    assert "/wrong" not in site.tally


@pytest.mark.parametrize("tls", [False, True])
async def test_data_of_no_stated_length_is_whole_or_fails(fetch_all, certified, tls):
    head = b"HTTP/1.1 200 OK\r\nContent-Type: text/csv\r\nTransfer-Encoding: chunked\r\n\r\n"
    start = head + b"3\r\na,b\r\n"
    with Origin(certified[0] if tls else None) as origin:
        origin.respond = lambda hit: [start] if hit.target == "/cut" else start + b"0\r\n\r\n"
        session = browser(arguments=["--ignore-certificate-errors"])
        urls = origin.url + "/whole", origin.url + "/cut"
        pages, failures, _ = await fetch_all(session, *urls, robots_txt_obey=False)
    assert pages["/whole"].body == b"a,b"
    assert "before the end" in failures["/cut"]


async def test_tls_is_verified(fetch_all, certified):
    with Origin(certified[0]) as origin:
        _, failures, _ = await fetch_all(browser(), origin.url, robots_txt_obey=False)
    assert "was refused" in failures["/"] and not origin.hits


@pytest.mark.parametrize("victim", ["--remote-debugging-pipe", "--type=renderer", "run-driver"])
async def test_a_crash_fails_no_page(site, fetch_all, victim):
    site.grow(4)
    killed = []

    def crash(visit):
        if visit.path == "/1" and not killed:
            killed.extend(kill_descendants(victim))

    site.intercept = crash
    urls = [f"{site.url}/{n}" for n in range(4)]
    pages, failures, _ = await fetch_all(browser(wait_for="h1"), *urls)
    assert killed and not failures and len(pages) == 4
    assert not any("chromium" in line for line in descendants(os.getpid()).values())


# The tab's own process answers the first, and the browser's the second.
@pytest.mark.parametrize("command", ["Network.enable", "Fetch.enable"])
async def test_a_crash_while_a_tab_opens_fails_no_page(site, fetch_all, monkeypatch, command):
    site.grow(1)
    killed, send = [], CDPSession.send

    async def crash_before(session, method, *fields):
        if method == command and not killed:
            killed.extend(kill_descendants("--type=renderer"))
        return await send(session, method, *fields)

    monkeypatch.setattr("crawlkit_browser.tab._OPENING_SECONDS", 5)
    monkeypatch.setattr(CDPSession, "send", crash_before)
    pages, failures, _ = await fetch_all(browser(wait_for="h1"), f"{site.url}/0")
    assert killed and not failures and len(pages) == 1


def test_no_chromium_outlives_a_kill_and_the_crawl_resumes(site, project):
    for n in range(6):
        link = f"document.write('<a href=/{min(n + 1, 5)}></a>')"
        site.pages[f"/{n}"] = script(f"{shows(n)}; {link}")
    methods = """
        def configure_sessions(self, manager):
            manager.add("js", BrowserSession(wait_for="h1", sandbox=False), default=True)

        async def parse(self, response):
            yield {"title": response.css("h1::text").get()}
            yield response.follow(response.css("a"))
    """
    preamble = "from crawlkit_browser import BrowserSession"
    project.spider(site.url + "/0", methods=methods, preamble=preamble)
    process = project.spawn("run", "spider.py", "-o", "items.jsonl")
    until(lambda: "/2" in site.tally)
    started = descendants(process.pid)
    process.kill()
    assert any("chromium" in line for line in started.values())

    def is_alive(pid):
        try:
            return bool(Path(f"/proc/{pid}/cmdline").read_text())
        except OSError:
            return False

    until(lambda: not any(map(is_alive, started)))
    project.run()
    assert project.titles() == list("012345")


async def test_mistakes_are_named(site, fetch_all):
    with pytest.raises(CrawlkitError, match="async def"):
        browser(page_action=lambda page: None)
    with pytest.raises(CrawlkitError, match="'more' is not among"):
        browser(page_action="more")
    with pytest.raises(CrawlkitError, match=r"cannot find /no/such.*playwright install chromium"):
        await fetch_all(browser(executable="/no/such"), site.url)


def test_replay_needs_no_browser_and_downloads_no_file(site, project):
    site.pages = {
        "/": script(shows("'rendered'")),
        "/a.txt": Answer("a", headers={"Content-Type": "text/plain"}),
    }
    methods = """
        plugins = [Files("out")]

        def configure_sessions(self, manager):
            manager.add("js", BrowserSession(wait_for="h1", sandbox=False), default=True)

        async def parse(self, response):
            yield {"title": response.css("h1::text").get(), "file_urls": "/a.txt"}
    """
    preamble = "from crawlkit_browser import BrowserSession\nfrom crawlkit_files import Files"
    project.spider(site.url, methods=methods, preamble=preamble)
    project.run()
    assert (project.path / "out" / project.items()[0]["files"][0]["path"]).read_text() == "a"
    shutil.rmtree(project.path / "out")
    site.log.clear()
    project.crawlkit("replay", "-o", "again.jsonl")
    assert project.items("again.jsonl") == project.items() and project.titles() == ["rendered"]
    assert not site.log and not (project.path / "out").exists()
