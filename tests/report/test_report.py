import lxml.html
import pytest
import trio
import trio.testing

from crawlkit.model import events
from crawlkit.report.figures import gather
from crawlkit.report.timeline import Timeline
from crawlkit.rules.runs import StartMode
from crawlkit.store.reading import state_of
from crawlkit.store.runs import span_of
from crawlkit.views.printer import SafePrinter
from tests.support.servers import require
from tests.support.simulation import A, World
from tests.support.site import html, status

HOSTILE = [
    "</td></style></title><script>window.ran = 1</script>",
    '"><img src="/beacon" onerror="window.ran = 1">',
    "<svg onload=alert(1)>&lt;<!--",
]
SPIDER = f"""
async def parse(self, response):
    if response.url.endswith("/1"):
        raise ValueError({HOSTILE[1]!r})
    yield {{text: text for text in {HOSTILE!r}}} | {{"w": "w" * 5000, "odd": "\\0\\uffff\\u202e"}}
    for link in response.css("a::attr(href)").getall():
        yield response.follow(link)
"""


def rows(page, section):
    found = lxml.html.fromstring(page).cssselect(f"#{section} tbody tr")
    return [[cell.text_content() for cell in row] for row in found]


def test_scraped_text_stays_text_in_chromium(cli, project, site):
    chromium = require("chromium", "apt-get install chromium")
    from playwright.sync_api import sync_playwright

    site.grow(5)
    project.spider(site.url + "/0", methods=SPIDER, name="</title><b>")
    cli.crawl()
    cli("report")
    address, asked = (project.path / "report.html").as_uri(), []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        # Without the page's policy, so that it is the escaping that is tested.
        page = browser.new_page(bypass_csp=True, viewport={"width": 380, "height": 800})
        page.on("request", lambda request: asked.append(request.url))
        page.goto(address)
        assert asked == [address] and page.evaluate("window.ran") is None
        assert page.locator("script, img, a, b, [onload], [onerror]").count() == 0
        assert page.title() == "</title><b>, run 1"
        assert all(text in page.inner_text("#fields") for text in HOSTILE)
        assert HOSTILE[1] in page.inner_text("#failures")
        assert page.locator(".timeline rect.done").first.bounding_box()["height"] > 1
        assert page.evaluate("document.documentElement.scrollWidth") <= 380
        browser.close()


def test_a_field_that_has_emptied_comes_first(cli, project, site):
    site.grow(4)
    methods = """
        async def parse(self, response):
            yield {"url": response.url, "n": 0, "title": response.css("h1::text").get()}
            for link in response.css("a::attr(href)").getall():
                yield response.follow(link)
    """
    project.spider(site.url + "/0", methods=methods)
    cli.crawl()
    site.pages["/3"] = html(" ")
    cli.crawl()
    page = cli("report", "-o", "-").out
    assert [[row[0], *row[2:5]] for row in rows(page, "fields")] == [
        ["title", "75.0%", "100%", "-25.0 points"],
        ["url", "100%", "100%", ""],
        ["n", "100%", "100%", ""],
    ]
    assert rows(page, "statuses") == [["200 OK", "", "5"]]  # The doubtful page had a second try.
    assert rows(page, "hosts")[0][2:4] == ["5", "5"]
    cli("compact", "--keep-last", "1", "--drop-items")
    assert "Compaction has removed" in cli("report", "-o", "-", "--run", "1").out


def test_a_run_that_crawled_nothing_and_a_wrong_name(cli, project, site):
    project.spider("mailto:a@b.test")
    cli.crawl()
    assert "no page crawled" in cli("report", "-o", "-").out
    assert "Name an .html file" in cli("report", "-o", "spider.py", exit=2).err


def test_restarts_outages_and_retried_failures():
    async def crawl():
        world = World()
        world.web.tree(100)
        world.web.pages |= {f"{A}/{n}": status(400) for n in (97, 98, 99)}
        await world.run(kill_after=0.75)
        await trio.sleep(86_400)
        world.web.between(0.5, 60, status(503))
        await world.run()
        world.web.pages[f"{A}/99"] = html(99)
        await world.run(mode=StartMode.RETRY)
        job = await state_of(world.store)
        return job, await gather(
            world.store, job, await span_of(world.store, job, 1), SafePrinter({})
        )

    job, figures = trio.run(crawl, clock=trio.testing.MockClock(autojump_threshold=0))
    timeline = figures.timeline
    assert timeline.seconds == pytest.approx(job.elapsed, abs=0.01)
    assert [restart.after for restart in timeline.restarts] == ["", "finished"]
    [outage] = timeline.outages
    assert outage.host == "a.test" and 55 < outage.end - outage.offset < 95
    assert sum(counts["done"] for counts in timeline.bars) == 98
    [cause] = figures.causes.values()
    assert (cause.text, cause.count, figures.hosts["a.test"]["failed"]) == ("HTTP 400", 2, 2)
    assert sorted(cause.urls.values()) == [f"{A}/97", f"{A}/98"]


def test_a_year_of_events_fits_the_chart_and_none_is_lost():
    timeline = Timeline()
    for n in range(2000):
        timeline.add(events.PageMissing(n, 1 + 8.0 * n * n, None, 0.0, 404))
    assert 30 < len(timeline.bars) <= 96
    assert sum(counts["missing"] for counts in timeline.bars) == 2000
