"""What single-page applications need of the browser session: captures, scrolling and storage."""

import gzip
import os
import re
import threading

import attrs
import pytest
from crawlkit_browser import waiting
from crawlkit_browser.traffic import Traffic

from crawlkit import CrawlkitError, Drop, FetchError
from crawlkit.net.binary import refuse_binary
from tests.net.origin import Origin, answer, call, opened
from tests.net.pki import Certificate
from tests.plugins.browser.test_browser import browser, chromium, descendants, script, shows, titles  # noqa: F401
from tests.support.site import Answer, moved, status

HTML = b"Content-Type: text/html"


def data(text, **headers):
    return Answer(text, headers={"Content-Type": "application/json", **headers})


async def test_answers_to_scripts_are_captured(site):
    site.pages = {
        "/": script(
            """const xhr = new XMLHttpRequest();
            xhr.open('POST', '/api/first', false); xhr.send('a');
        const paths = ['/other', '/api/moved', '/api/gone', '/api/unread'];
        Promise.all(paths.map(path => fetch(path))).then(() => location = '/next')"""
        ),
        "/next": script(
            f"fetch('/api/zipped').then(r => r.json()).then(d => {shows('d.title')})"
            ".then(() => fetch('/api/last'))"
        ),
        "/api/first": data("1", **{"Set-Cookie": "id=1; Path=/"}),
        "/api/moved": moved("/landed"),
        "/api/gone": status(404),
        "/api/unread": data("2", **{"Cache-Control": "no-store"}),
        "/api/zipped": data(
            gzip.compress('{"title": "茶"}'.encode()), **{"Content-Encoding": "gzip"}
        ),
        "/api/last": data("3"),
        "/landed": data("4"),
    }
    request = call(site.url)
    async with opened(browser(capture="/api/", wait_for="h1")) as session:
        reply = await session.exchange(request)
    captured = {answer.url.removeprefix(site.url): answer for answer in reply.captured}
    assert {path: answer.body for path, answer in captured.items() if answer.status == 200} == {
        "/api/first": b"1",
        "/api/unread": b"2",
        "/api/zipped": '{"title": "茶"}'.encode(),
        "/api/last": b"3",
        "/landed": b"4",
    }
    assert reply.captured[0].method == "POST" and captured["/api/gone"].status == 404
    assert "<h1>茶</h1>".encode() in reply.body
    assert request.jar.header(request.url, 0) == b"id=1"
    assert b"set-cookie" not in dict(reply.captured[0].headers)


async def test_captures_have_a_limit(site):
    site.pages = {"/": script("fetch('/api?1'); fetch('/api?2')")}
    site.pages["/api?1"] = site.pages["/api?2"] = data("1" * 600)
    async with opened(browser(capture="api"), max_body_size=1000) as session:
        with pytest.raises(FetchError, match="narrower"):
            await session.exchange(call(site.url))


FEED = """<!doctype html><body><div id=feed style="%s"></div><script>
    let pages = 0, busy = false;
    const end = feed.appendChild(document.createElement('hr'));
    new IntersectionObserver(async ([entry]) => {
        if (!entry.isIntersecting || busy || pages == %d) return;
        busy = true;
        await fetch('/more');
        end.insertAdjacentHTML('beforebegin', `<p style="height: 900px">${++pages}</p>`);
        busy = false;
    }, {rootMargin: '20px'}).observe(end);
</script>"""


async def test_scrolling_goes_on_until_nothing_loads_or_its_limit(site):
    site.pages = {
        "/page": Answer(FEED % ("", 4)),
        "/pane": Answer(FEED % ("height: 500px; overflow: auto", 4)),
        "/endless": Answer(FEED % ("", -1)),
    }
    async with opened(browser(scroll=6)) as session:
        replies = [await session.exchange(call(site.url + path)) for path in site.pages]
    page, pane, endless = [(r.body.count(b'900px">') - 1, r.truncated) for r in replies]
    assert page == pane == (4, False)
    assert endless[0] >= 6 and endless[1]


async def test_local_storage_follows_the_jar_and_not_the_tab(site, other_site):
    report = shows("JSON.stringify([Object.entries(localStorage).sort(), sessionStorage.length])")
    site.pages = {
        "/1": script(
            "localStorage.token = 'é\"1'; localStorage.old = 1; sessionStorage.a = 1;"
            f"location = '{other_site.url}'"
        ),
        "/2": script("localStorage.removeItem('old'); localStorage.n = 2; location = '/3'"),
        "/3": script(report),
        "/4": script(report),
        "/moved": moved("/4"),
    }
    first, stranger = call(site.url + "/1"), call(site.url + "/4")

    def with_first_jar(path):
        return attrs.evolve(call(site.url + path), jar=first.jar)

    async with opened(browser(wait_for="h1", tabs=1)) as session:
        assert (await session.exchange(first)).status == 303
        assert first.jar.local_storage(site.url) == {"token": 'é"1', "old": "1"}
        assert b"<h1>[[],0]" in (await session.exchange(stranger)).body
        await session.exchange(with_first_jar("/moved"))
        reply = await session.exchange(with_first_jar("/2"))
    assert '<h1>[[["n","2"],["token","é\\"1"]],0]'.encode() in reply.body
    assert first.jar.local_storage(site.url) == {"token": 'é"1', "n": "2"}


@pytest.mark.parametrize("wait_for", ["h1", None])
async def test_a_page_that_was_left_need_not_report_its_end(site, monkeypatch, wait_for):
    """Chromium loses that event for about one in a hundred pages that a script leaves."""

    def deaf_to_the_first_page(handler):
        def handle(self, event):
            url = self._navigation_urls.get(event["requestId"])
            if url is None or url.path != "/":
                handler(self, event)

        return handle

    for name in ("_on_finished", "_on_failed"):
        monkeypatch.setattr(Traffic, name, deaf_to_the_first_page(getattr(Traffic, name)))
    site.pages = {"/": script("location = '/next'"), "/next": script(shows("'arrived'"))}
    async with opened(browser(wait_for=wait_for)) as session:
        assert b"<h1>arrived" in (await session.exchange(call(site.url))).body


@pytest.mark.parametrize("wait_for", ["h1", None])
async def test_navigations_that_come_to_nothing_hold_up_no_page(site, wait_for):
    site.pages = {
        "/stays": script(shows("'here'") + "; location = '/nothing'"),
        "/nothing": status(204),
        "/next": script(shows("'here'")),
    }
    for delay in (0, 10, 25):
        again = f"setTimeout(() => location = '/next?second', {delay})"
        site.pages[f"/twice/{delay}"] = script(f"location = '/next'; {again}")
    site.pages["/next?second"] = site.pages["/next"]
    async with opened(browser(wait_for=wait_for)) as session:
        for path in ("/stays", "/twice/0", "/twice/10", "/twice/25"):
            assert b"<h1>here" in (await session.exchange(call(site.url + path))).body


async def test_routes_are_pages_and_a_reused_tab_keeps_nothing_running(site, fetch_all):
    site.pages["/"] = script(f"window.n = (window.n || 0) + 1; {shows('location.hash + n')}")
    urls = [f"{site.url}/{route}" for route in ("#/tea", "#!/rice", "#top", "#bottom")]
    pages, _, _ = await fetch_all(browser(wait_for="h1", tabs=1), *urls)
    assert len(pages) == 3 and pages["/#/tea"].url == urls[0]
    assert titles(pages).items() >= {("/#/tea", "#/tea1"), ("/#!/rice", "#!/rice1")}


@pytest.mark.parametrize(("location", "shown"), [("/app/", "#/tea"), ("/app/#/home", "#/home")])
async def test_a_route_outlasts_a_redirect_that_names_none(site, fetch_all, location, shown):
    site.pages = {"/app": moved(location), "/app/": script(shows("location.hash"))}
    pages, _, _ = await fetch_all(browser(wait_for="h1"), site.url + "/app#/tea")
    assert list(titles(pages).values()) == [shown]


async def test_scripts_are_cached_but_a_repeated_page_is_not(site):
    fresh = {"Cache-Control": "max-age=999"}
    site.pages["/1"] = site.pages["/2"] = Answer("<script src=/app></script>", headers=fresh)
    site.pages["/app"] = Answer("document.write('<h1>')", headers=fresh)
    async with opened(browser(wait_for="h1")) as session:
        for path in ("/1", "/2"):
            await session.exchange(call(site.url + path))
        assert site.tally["/app"] == 1
        await session.exchange(call(site.url + "/1"))
    assert site.tally["/1"] == 2


async def test_a_click_opens_no_window(site, fetch_all):
    async def click(page):
        await page.click("a")

    site.pages["/"] = Answer("<a href=/popup target=_blank>more</a><iframe src=/frame></iframe>")
    pages, _, _ = await fetch_all(browser(page_action=click), site.url)
    assert pages and "/frame" in site.tally and "/popup" not in site.tally


async def test_ca_file_covers_pages_and_their_scripts_but_no_wrong_name(certified):
    context, ca_file = certified
    with Origin(context) as site, Origin(context) as cdn:
        site.respond = lambda hit: answer(f"<script src={cdn.url}/app></script>".encode(), HTML)
        cdn.respond = lambda hit: answer(b"document.write('<h1>in</h1>')")
        async with opened(browser(wait_for="h1"), ca_file=ca_file) as session:
            assert b"<h1>in</h1>" in (await session.exchange(call(site.url))).body
            with pytest.raises(FetchError, match="mismatch"):
                await session.exchange(call(f"https://other.localhost:{site.port}/"))


async def test_a_missing_intermediate_is_fetched(tmp_path):
    with Origin() as authority:
        root = Certificate("root")
        issuer = Certificate("issuer", root)
        leaf = Certificate("leaf", issuer, authority.url, is_site=True)
        authority.respond = lambda hit: answer(issuer.der)
        with Origin(leaf.server_context(tmp_path)) as site:
            async with opened(browser(wait_for="body"), ca_file=root.saved(tmp_path)) as session:
                assert b"ok" in (await session.exchange(call(site.url))).body


async def test_a_body_can_be_refused_or_kept_though_truncated(site):
    site.pages = {
        "/video": Answer("x", headers={"Content-Type": "video/mp4"}),
        "/cut": Answer("<h1>ha", headers={"Content-Length": 99, "Connection": "close"}),
    }
    async with opened(browser(wait_for="h1"), allow_truncated=True) as session:
        with pytest.raises(Drop, match="video"):
            await session.exchange(call(site.url + "/video", check_headers=refuse_binary))
        reply = await session.exchange(call(site.url + "/cut"))
    assert b"<h1>ha</h1>" in reply.body and reply.truncated


@pytest.mark.parametrize("options", [{"capture": "("}, {"capture": ["a"]}, {"scroll": "yes"}])
def test_a_wrong_option_is_named(options):
    with pytest.raises(CrawlkitError, match=f"{next(iter(options))} must be"):
        browser(**options)


async def test_awkward_pages_neither_hang_nor_spoil_the_tab(site):
    site.pages = {
        "/locked": Answer("<script src=/401></script><h1>"),
        "/leaving": script("onbeforeunload = event => event.preventDefault(); alert(1)"),
        "/prototype": script("Array.prototype.toJSON = () => 1; localStorage.a = '\\ud800'"),
        "/sandboxed": Answer("<h1>", headers={"Content-Security-Policy": "sandbox"}),
    }
    calls = [call(site.url + path) for path in site.pages]
    site.pages["/401"] = status(401, {"WWW-Authenticate": 'Basic realm="x"'})
    async with opened(browser(wait_for="body", tabs=1), timeout=30) as session:
        assert [(await session.exchange(each)).status for each in calls] == [200] * 4
    assert calls[2].jar.local_storage(site.url) == {"a": "?"}


BUILD = """const add = (parent, path) => path.split(" ").reduce(
    (outer, tag) => outer.appendChild(document.createElement(tag)), parent);"""
SHAPES = (
    "p div",
    "p b ul li",
    "a span a",
    "h1 h2",
    "form form",
    "li div li",
    "table div",
    "div tr td",
)


async def test_what_scripts_built_reaches_the_response(site, fetch_all):
    site.pages["/"] = script(
        f"""{BUILD} const host = add(document.body, "tea-card");
        host.innerHTML = "<i slot=price>4</i>";
        const root = host.attachShadow({{mode: "open"}});
        root.innerHTML = "<slot name=price></slot> <tea-unit></tea-unit>";
        root.lastChild.attachShadow({{mode: "open"}}).innerHTML = "<b class=unit>euros</b>";
        add(document.head, "div");
        add(document.head, "title");
        for (const path of {list(SHAPES)}) add(add(document.body, "main"), path).append(path);
        add(root, "p p").className = "inner";"""
    )
    pages, _, _ = await fetch_all(browser(wait_for=".unit"), site.url)
    assert pages["/"].css("tea-card").get_text() == "4 euros"
    assert pages["/"].css("tea-card > p > p.inner")
    assert pages["/"].css("head > div + title")
    for shape in SHAPES:
        query = " > ".join(["body > main", *shape.split()])
        assert pages["/"].css(f"{query}::text").getall() == [shape]


async def test_a_script_that_never_loads_does_not_hide_a_page(site, fetch_all, monkeypatch):
    monkeypatch.setattr(waiting, "STALLED_SECONDS", 1.0)
    released = threading.Event()
    site.pages = {
        "/deferred": Answer("<h1>Tea</h1><script defer src=/stalls?1></script><p>end"),
        "/blocking": Answer("<h1>Tea</h1><script src=/stalls?2></script><p>end"),
        "/stopped": Answer("<h1>Tea</h1><p>end<script>window.stop()</script>"),
    }
    urls = [site.url + path for path in site.pages]
    site.pages["/stalls?1"] = site.pages["/stalls?2"] = lambda _: Answer(str(released.wait(60)))
    try:
        pages, _, _ = await fetch_all(browser(wait_for="h1"), *urls, timeout=15, outage_wait=0)
    finally:
        released.set()
    assert [page.get_text() for page in pages.values()] == ["Tea\n\nend"] * 3
    assert not any(page.truncated for page in pages.values())


async def test_blocked_resources_are_not_requested(site, fetch_all):
    site.pages["/"] = Answer(
        """<link rel=preload as=image href=/early.png><link rel=stylesheet href=/a.css>
        <style>@font-face {font-family: f; src: url(/a.woff)}
        h1 {font-family: f; background: url(/back.png)}</style><h1>Tea</h1><img src=/a.png>"""
    )
    await fetch_all(browser(block=("image", "font")), site.url, robots_txt_obey=False)
    assert site.tally.keys() == {"/", "/a.css"}
    with pytest.raises(CrawlkitError, match="block takes any of"):
        browser(block="images")


def test_routes_are_followed_from_a_page_that_has_none(site, project):
    links = "<a href=#/a></a><a href=#/b></a><a href=#top></a>"
    site.pages["/"] = Answer(f"{links}<script>{shows('location.hash')}</script>")
    methods = """
        def configure_sessions(self, manager):
            manager.add("js", BrowserSession(wait_for="h1", sandbox=False), default=True)

        def parse(self, response):
            yield {"title": response.css("h1").get_text()}
            yield from response.follow_all()
    """
    preamble = "from crawlkit_browser import BrowserSession"
    project.spider(site.url, methods=methods, preamble=preamble)
    project.run()
    assert sorted(project.titles()) == ["", "#/a", "#/b"]


async def test_the_features_that_playwright_disables_stay_disabled(site):
    site.pages["/"] = Answer("<h1>Tea</h1>")
    async with opened(browser(wait_for="h1")) as session:
        await session.exchange(call(site.url))
        command = next(line for line in descendants(os.getpid()).values() if "-pipe" in line)
    *_, theirs, ours = re.findall(r"--disable-features=([\w,]+)", command)
    assert set(theirs.split(",")) <= set(ours.split(","))
