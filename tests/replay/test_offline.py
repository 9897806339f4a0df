"""With the code unchanged, a replay is the same crawl, and touches neither site nor job."""

import pytest

from tests.support.newsroom import JOB, NEWS, events_in, publish
from tests.support.project import TITLES_AND_LINKS
from tests.support.site import Answer, html, moved, status

OUT = {"outputs": ["items.jsonl"]}


def replayed(cli, site, *words, exit=0):
    site.log.clear()
    (result,) = cli("replay", "--json", *words, exit=exit).objects
    assert not site.log
    return result


def assert_same(result, items):
    counts = [result[name] for name in ("unchanged", "changed", "added", "removed")]
    assert counts == [items, 0, 0, 0]


def test_it_changes_nothing_and_waits_for_nothing(cli, project, site):
    titles = site.grow(30)
    project.spider(f"{site.url}/0", **OUT)
    cli.crawl()
    files = sorted(path.name for path in (project.path / JOB).iterdir())
    events, written = events_in(project.path / JOB), project.items()
    project.spider(f"{site.url}/0", download_delay=600, outputs=["other.jsonl"])
    assert_same(replayed(cli, site, "-o", "again.csv"), 30)
    assert project.titles("again.csv") == titles
    assert (events_in(project.path / JOB), project.items()) == (events, written)
    assert sorted(path.name for path in (project.path / JOB).iterdir()) == files
    assert not (project.path / "other.jsonl").exists()


@pytest.mark.parametrize("compacted", [False, True])
def test_every_kind_of_ending_comes_out_as_it_did(cli, project, site, compacted):
    links = ["/far", "/near", "/page", "/gone", "/private", "/broken", "/cookie", "mailto:a@b.test"]
    site.pages = {
        "/robots.txt": Answer("User-agent: *\nDisallow: /private"),
        "/": html("home", *links),
        "/far": moved("/hop", 301),
        "/hop": moved("/target"),
        "/target": html("target"),
        "/near": moved("/page"),
        "/page": html("page"),
        "/broken": status(400),
        "/cookie": lambda visit: (
            html("cookie")
            if "cookie" in visit.headers
            else moved("/cookie", headers={"Set-Cookie": "a=1"})
        ),
    }
    with_urls = TITLES_AND_LINKS.replace('{"title"', '{"url": response.url, "title"')
    project.spider(f"{site.url}/", methods=with_urls)
    cli.crawl()
    if compacted:
        cli("compact")
    result = replayed(cli, site)
    assert_same(result, 4)
    assert result["examples"]["not_stored"] == [
        {"url": f"{site.url}/broken", "cause": "it failed: HTTP 400"}
    ]
    assert result["failed"] == result["not_reached"] == 0


def test_a_link_is_found_by_the_page_that_found_it_first(cli, project, site):
    site.pages = {"/": html("home", "/slow", "/quick"), "/shared": html("shared")}
    site.pages["/quick"] = html("quick", "/shared")
    site.pages["/slow"] = lambda visit: html("slow", "/shared")
    methods = """
    async def parse(self, response):
        title = response.css("h1::text").get()
        while title == "slow" and not self.has_shared and self.live:
            await trio.sleep(0.01)
        self.has_shared |= title == "shared"
        yield {"title": title, "from": response.meta.get("from")}
        for link in response.css("a::attr(href)").getall():
            yield response.follow(link, meta={"from": title})
    """
    shared = {"methods": methods, "preamble": "import trio", "has_shared": False}
    project.spider(f"{site.url}/", live=True, **shared)
    cli.crawl()
    project.spider(f"{site.url}/", live=False, **shared)
    assert_same(replayed(cli, site), 4)


def test_fetches_posts_and_repeated_requests_get_their_own_answers(cli, project, site):
    site.pages = {
        "/login": Answer("welcome"),
        "/": html("home"),
        "/price?key=1": lambda visit: Answer(str(len(site.visits))),
        "/search": lambda visit: moved(f"/found?q={visit.body.decode()}", 303),
        **{f"/found?q={word}": html(word) for word in "ab"},
        "/count": lambda visit: html(site.tally["/count"]),
    }
    preamble = """
    import time
    class Signer(Plugin):
        async def on_request(self, request):
            signed = request.url.endswith("/price")
            return request.replace(url=request.url + "?key=1") if signed else request
    """
    methods = """
    plugins = [Signer()]
    async def on_start(self, resuming):
        login = Request(self.start_urls[0] + "login", data={"nonce": str(time.time())})
        self.greeting = (await self.fetch(login)).text
    async def parse(self, response):
        prices = [(await self.fetch(response.urljoin("/price"))).text for _ in range(2)]
        yield {"greeting": self.greeting, "prices": prices}
        for word in "ab":
            yield response.follow("/search", method="POST", data=word, callback=self.title)
        for n in range(3):
            yield response.follow("/count", callback=self.title, dont_filter=True, meta={"n": n})
    async def title(self, response):
        yield {"title": response.css("h1::text").get(), "url": response.url, **response.meta}
    """
    project.spider(f"{site.url}/", methods=methods, preamble=preamble)
    assert cli.crawl().stats.items_scraped == 6
    assert_same(replayed(cli, site), 6)


def test_a_walk_crosses_the_gaps_and_errors_that_it_did(cli, project, site):
    site.pages = {f"/{n}": html(n) for n in (1, 3, 7)} | {f"/{n}": status(400) for n in (4, 5)}
    start = "async def start_requests(self):\n    yield IdWalk(self.template, max_misses=2)\n"
    project.spider(methods=start + TITLES_AND_LINKS, template=site.url + "/{}")
    assert cli.crawl().stats.items_scraped == 3
    result = replayed(cli, site)
    assert_same(result, 3)
    assert (result["not_stored"], result["failed"]) == (2, 0)


def test_no_session_is_opened_and_no_actor_runs(cli, project, site):
    site.grow(3)
    project.spider(f"{site.url}/0")
    cli.crawl()
    preamble = """
    from crawlkit.net.session import Session
    class Forbidden(Session):
        async def open(self, settings):
            raise AssertionError
        async def exchange(self, call):
            raise AssertionError
    class Loud(Plugin):
        async def on_item(self, item):
            return {**item, "loud": True}
        async def run(self, context):
            raise AssertionError
    """
    methods = """
    plugins = [Loud()]
    def configure_sessions(self, manager):
        manager.add("", Forbidden())
    async def is_blocked(self, response):
        return True
    """
    methods = methods.replace("\n    ", "\n") + TITLES_AND_LINKS
    project.spider(f"{site.url}/0", methods=methods, preamble=preamble)
    assert replayed(cli, site)["fields"]["loud"]["count"] == 3


def test_an_incremental_job_is_replayed_whole_with_nothing_seen_or_too_old(cli, project, site):
    project.spider(f"{site.url}/list0", methods=NEWS, incremental=True)
    for count in (9, 22):
        titles = publish(site, count)
        cli.crawl()
    dated = NEWS.replace("once=True", 'once=True, published="2001-01-01"')
    project.spider(f"{site.url}/list0", methods=dated, incremental=True, max_age="1d")
    assert_same(replayed(cli, site, "-o", "all.jsonl"), 22)
    assert project.titles("all.jsonl") == titles
    assert_same(replayed(cli, site, "--run", "1"), 9)


def test_an_earlier_run_has_its_own_pages_until_they_are_swept(cli, project, site):
    project.spider(f"{site.url}/")
    for night in range(3):
        site.pages["/"] = html(f"night {night}")
        cli.crawl()
    cli("compact")
    assert_same(replayed(cli, site, "--run", "2", "-o", "old.json"), 1)
    assert project.titles("old.json") == ["night 1"]
    assert "nothing to replay" in cli("replay", "--run", "1", "-o", "old.json", exit=1).err
    assert project.titles("old.json") == ["night 1"]
    assert "no run 9" in cli("replay", "--run", "9", exit=2).err


def test_endless_starts_and_endless_polling_end(cli, project, site, monkeypatch):
    monkeypatch.setattr("crawlkit.engine.actors.seeder._BATCH", 10)
    monkeypatch.setattr("crawlkit.engine.actors.seeder._AHEAD", 10)
    site.grow(1)
    methods = """
    async def start_requests(self):
        for n in itertools.count():
            yield Request(f"{self.origin}/{n}")
    async def parse(self, response):
        yield {"title": response.css("h1::text").get()}
        if self.polls:
            yield Request(response.url, dont_filter=True)
    """
    shared = {"methods": methods, "preamble": "import itertools", "origin": site.url}
    project.spider(polls=False, **shared)
    cli.crawl(max_pages=1)
    project.spider(polls=True, **shared)
    assert replayed(cli, site)["not_stored"] > 1


def test_a_run_from_a_list_starts_from_the_pages_that_it_listed(cli, project, site):
    site.grow(5)
    project.write("urls.txt", f"{site.url}/1\n")
    project.spider()
    project.run("--urls", "urls.txt")
    (project.path / "urls.txt").unlink()
    assert_same(replayed(cli, site), 5)


def test_large_pages_are_read_no_faster_than_they_are_parsed(cli, project, site, monkeypatch):
    titles = site.grow(20)
    project.spider(f"{site.url}/0")
    cli.crawl()
    counting = """
    class Counter(Plugin):
        unparsed = 0
        async def on_request(self, request):
            self.unparsed += 1
            assert self.unparsed == 1
            return request
        async def on_response(self, response):
            self.unparsed -= 1
            return response
    """
    methods = TITLES_AND_LINKS + "plugins = [Counter()]"
    project.spider(f"{site.url}/0", methods=methods, preamble=counting)
    monkeypatch.setattr("crawlkit.engine.backlog.MAX_WAITING_BYTES", 0)
    assert_same(replayed(cli, site), len(titles))
