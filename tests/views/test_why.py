import pytest
import trio
import trio.testing

from crawlkit import PageDone
from crawlkit.model.events import RequestRetried
from crawlkit.model.queued import QueuedRequest
from crawlkit.model.request import RequestSpec
from crawlkit.store.reading import state_of
from crawlkit.views import trail
from crawlkit.views.attempts import step_line
from crawlkit.views.lookup import look_up
from crawlkit.views.printer import SafePrinter
from crawlkit.views.why import RequestHistory
from tests.support.simulation import A, World
from tests.support.site import Answer, html, moved, status


def in_order(text, *parts):
    position = 0
    for part in parts:
        assert part in text[position:], f"{part!r} is not in the rest of:\n{text}"
        position = text.index(part, position) + len(part)


@pytest.fixture
def why(cli, site):
    return lambda path: cli("why", site.url + path).out.replace(site.url, "")


def test_each_ending_is_explained(cli, project, site, other_site, why):
    elsewhere = other_site.url
    links = ["/bad", "/gone", "/private/x", "/old", "/away", "mailto:a@b.test", elsewhere + "/x"]
    site.pages = {
        "/robots.txt": Answer("User-agent: *\nDisallow: /private"),
        "/": html("home", "/list"),
        "/list": html("list", *links),
        "/bad": status(500),
        "/old": moved("/hop", 308),
        "/hop": moved("/new", 301),
        "/new": html("new", "/again"),
        "/again": moved("/new", 301),
        "/away": moved(elsewhere + "/y"),
    }
    project.spider(site.url + "/", retries=1, allowed_domains=["127.0.0.1"])
    cli.crawl()
    route = ["/  (a start request)", "-> /list"]
    in_order(why("/bad"), "Failed in run 1", *route, "-> /bad", "HTTP 500, to be", "HTTP 500")
    in_order(why("/gone"), "Missing", "404", *route)
    in_order(why("/private/x"), "Dropped", "Disallow: /private", *route)
    in_order(why("/list"), "Done", '{"title": "list"}', "5 queued", "1 dropped (offsite)")
    for path in ("/hop", "/new"):
        in_order(why(path), "redirect from /old", "Done", "308", "301", '{"title": "new"}')
    in_order(why("/again"), "a duplicate of /new", "-> /old, redirected to /new", "-> /again")
    in_order(cli("why", elsewhere + "/x").out, "127.0.0.2 is not in allowed_domains", "/list")
    in_order(cli("why", elsewhere + "/y").out, "redirect to it was not followed", "/away")
    in_order(cli("why", "mailto:a@b.test").out, "not a web link", "/list")
    assert not other_site.log


def test_spellings_and_near_misses(cli, project, site, why):
    site.pages = {"/": html("home", "/caf%C3%A9?b=2&a=1", "/articles/first-post/")}
    project.spider(site.url + "/")
    cli.crawl()
    expected = why("/caf%C3%A9?b=2&a=1")
    assert "Missing" in expected and why("/café?a=1&b=2#top ") == expected
    assert "Done" in cli("why", site.url.removeprefix("http://")).out
    for path in ("/articles/first-post", "/articles/frist-post/", "/articles"):
        in_order(why(path), "Never linked", "Similar", "/articles/first-post/")
    in_order(cli("why", "first-post").out, "Never linked", "/articles/first-post/")
    assert "Similar" not in why("/nothing/like/it")
    assert "Never linked" in cli("why", "http://[").out
    assert "Done" in cli("why", "spider.py", "--job", ".crawlkit/demo", site.url).out
    assert "Give the URL last" in cli("why", "spider.py", exit=2).err


def test_posts_sessions_fetches_and_dropped_items(cli, project, site, why):
    site.pages = {"/": html("same"), "/api": html("api")}
    methods = """
        async def start_requests(self):
            yield Request(self.start_urls[0])
            yield Request(self.start_urls[0], method="POST", data={"q": 1})
            yield Request(self.start_urls[0], sid="other")
        async def parse(self, response):
            await self.fetch(Request(response.urljoin("/api")))
            yield {"title": "same"}
    """
    project.spider(site.url + "/", methods=methods, item_key="title")
    cli.crawl()
    told = why("/")
    assert "POST /" in told and "(session other)" in told and told.count("Done in run 1") == 3
    assert told.count("had its item_key") == 2 and told.count('{"title": "same"}') == 1
    in_order(why("/api"), "self.fetch()", "HTTP 200")


def test_what_an_errback_gave(cli, project, site, why):
    site.pages = {"/": html("home")}
    methods = """
        def parse(self, response):
            yield response.follow("/gone", errback=self.dead)
        def dead(self, failure):
            yield {"dead": failure.status}
    """
    project.spider(site.url + "/", methods=methods)
    cli.crawl()
    in_order(why("/gone"), "Missing", "dead() ran", "passed to its errback", '{"dead": 404}')


def test_across_the_runs_of_an_incremental_job(cli, project, site, why):
    site.pages = {"/": html("home", "/a", "/b"), "/a": html("a"), "/b": status(400)}
    methods = """
        async def parse(self, response):
            yield {"title": response.css("h1::text").get()}
            for link in response.css("a::attr(href)").getall():
                yield response.follow(link, once=True)
    """
    project.spider(site.url + "/", methods=methods, incremental=True)
    for _ in range(4):
        cli.crawl()
    in_order(why("/a"), "Skipped in run 4", "once=True", "Last parsed in run 1", '{"title": "a"}')
    in_order(why("/"), "Done in run 4", "an earlier run delivered it unchanged")
    in_order(why("/b"), "waits for retry", "last failed in run 3: HTTP 400")


def test_pending_then_abandoned(cli, project, site, why):
    site.grow(4)
    project.spider(site.url + "/0", concurrent_requests=1)
    cli.crawl(max_pages=1)
    in_order(why("/3"), "Pending", "3 requests queued", "No process is running", "/0")
    site.pages["/0"] = html("alone")
    project.crawlkit("run", "spider.py", "--fresh")
    in_order(why("/3"), "Abandoned", "Run 2 had no link to it")


def test_after_compaction(cli, project, site, why):
    site.grow(13)
    project.spider(site.url + "/0", incremental=True)
    cli.crawl()
    cli.crawl()
    cli("compact")
    in_order(why("/12"), "Done in run 2", "/0", "-> /3", "-> /12", "HTTP 200")
    cli("compact", "--keep-last", "1")
    in_order(why("/1"), "Never linked", "compacted")


async def told_by(store, url):
    printer = SafePrinter({})
    [seen] = await look_up(store, url, printer)
    return "\n".join(await RequestHistory(store, await state_of(store), printer).describe(seen))


def on_a_mock_clock(test):
    return trio.run(test, clock=trio.testing.MockClock(autojump_threshold=0))


def test_a_long_chain_is_abridged_and_its_cost_is_bounded(monkeypatch):
    async def test():
        world = World()
        world.web.tree(100, fanout=1)
        await world.run()
        in_order(await told_by(world.store, f"{A}/99"), "start request", "76 more pages", "/98")
        for module in ("trail", "why"):
            monkeypatch.setattr(f"crawlkit.views.{module}.MAX_LINKS", 10)
        in_order(await told_by(world.store, f"{A}/99"), "… 89 earlier pages", "/89", "/98")

    on_a_mock_clock(test)


def test_any_event_may_have_been_folded_away():
    async def test():
        world = World()
        world.web.tree(3, fanout=1)
        world.web.pages[f"{A}/2"] = status(500)
        await world.run()
        store, event = world.store, world.store.event
        for folded in range(1, store.head + 1):

            async def remaining(seq, folded=folded):
                return None if seq == folded else await event(seq)

            store.event = remaining
            in_order(await told_by(store, f"{A}/2"), "Failed in run 1: HTTP 500")
            in_order(await told_by(store, f"{A}/1"), "Done in run 1")

    on_a_mock_clock(test)


def test_items_are_found_behind_thousands_of_links():
    async def test():
        world = World()
        world.web.tree(3001, fanout=3000)
        await world.run(max_pages=1)
        [done] = world.events(PageDone)
        found = await trail.results_of(world.store, done)
        assert ([event.item for event in found.items], found.queued) == ([{"title": "0"}], 3000)

    on_a_mock_clock(test)


def test_a_wait_for_a_login_is_not_told_as_an_outage():
    queued = QueuedRequest(1, RequestSpec(f"{A}/0"), b"", as_of=1)
    step = RequestRetried(2, 0.0, queued, 0.0, 0, queued, "a login came between")
    assert step_line(step).endswith("queued again: a login came between")


def test_a_tracebacks_source_lines_are_printed_as_written(project, site):
    source = 'token = response.css("input")[0]'
    site.pages["/"] = html("no form")
    project.spider(site.url, methods=f"def parse(self, response):\n    {source}\n")
    project.run(exit=3)
    assert source in project.crawlkit("why", "spider.py", site.url).stdout
    assert source in project.crawlkit("failed", "spider.py").stdout


def test_a_check_for_removal_is_told(cli, project, site, why):
    site.pages = {"/": html("home", "/sold", "/unlisted", "/kept")}
    site.pages |= {path: html(path) for path in ("/sold", "/unlisted", "/kept")}
    project.spider(site.url + "/", item_key="title", max_drop=None)
    cli.crawl()
    cli.crawl()  # A later run's items are staged first.
    site.pages |= {"/": html("home", "/kept"), "/sold": status(404)}
    cli.crawl()
    in_order(why("/sold"), "Run 3 checked it for removal: it is gone", "(removed later)")
    in_order(why("/unlisted"), "did not find it gone", "after 3 accepted runs")
    assert "(removed later)" not in why("/unlisted")
    site.pages["/"] = html("home", "/kept", "/unlisted")
    cli.crawl()
    assert "removal" not in why("/unlisted")


def test_a_spot_check_of_a_spared_page_is_not_told_as_compacted(cli, project, site, why):
    paths = [f"/{number}" for number in range(10)]
    site.pages = {"/": html("home", *paths)} | {path: html(path) for path in paths}
    methods = """
    def parse(self, response):
        yield {"title": response.css("h1::text").get()}
        yield from response.follow_all(css="a", version="1")
    """
    project.spider(site.url + "/", methods=methods, incremental=True)
    cli.crawl()
    cli.crawl()
    checked = [told for told in map(why, paths) if "Done in run 2" in told]
    in_order(checked[0], "spared by its version", "queued again", "HTTP 200")
    assert "compacted" not in checked[0]


def test_an_item_that_a_replay_corrected_is_marked(cli, project, site, why):
    site.pages = {"/": html("home")}
    methods = "def parse(self, response):\n    yield {'url': response.url, 'price': %d}\n"
    project.spider(site.url + "/", methods=methods % 1, item_key="url")
    cli.crawl()
    cli.crawl()
    assert "current version" not in why("/")
    project.spider(site.url + "/", methods=methods % 22, item_key="url")
    cli("replay", "--commit")
    assert '"price": 1}  (not its current version)' in why("/")
