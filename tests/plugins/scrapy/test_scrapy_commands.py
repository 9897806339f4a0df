"""A Scrapy spider under our commands and guarantees, and what is refused."""

import json

import pytest

from tests.support.scrapy_project import WALK, in_order, write_spider
from tests.support.site import Answer, html, moved

NOTE_CLOSING = """
def closed(self, reason):
    count = self.crawler.stats.get_value("pages")
    with open("closed.json", "w") as file:
        json.dump([reason, count], file)
"""
ONCE = """
class Once:
    seen = set()
    def process_item(self, item):
        if item["url"] in self.seen:
            raise DropItem("again")
        self.seen.add(item["url"])
        return item
"""


def test_a_project_is_found_by_name_by_file_and_from_its_job(project, site):
    titles = site.grow(6)
    project.write("app/scrapy.cfg", "[settings]\ndefault = shop.settings")
    settings = """
    SPIDER_MODULES = ["shop.spiders"]
    FEEDS = {"%(name)s.csv": {"format": "csv", "fields": ["title"]}}
    CRAWLKIT_CSV_RAW = True
    """
    project.write("app/shop/settings.py", settings)
    project.write("app/shop/__init__.py", "class Marker: pass")
    project.write("app/shop/spiders/__init__.py", "")
    members = WALK.replace('css="a"', 'css="a", meta={"pickled": Marker()}')
    before = "from .. import Marker"
    write_spider(project, site, members, before=before, path="app/shop/spiders/walk.py")
    inside = {"cwd": project.path / "app"}

    project.crawlkit("run", "demo", "-s", "CLOSESPIDER_PAGECOUNT=2", **inside)
    project.crawlkit("run", "shop/spiders/walk.py", **inside)
    assert in_order(project.items("app/demo.csv")) == [{"title": title} for title in titles]
    assert set(site.tally.values()) == {1}
    project.crawlkit("replay", "--job", "app/.crawlkit/demo", "-o", "replayed.jsonl")
    assert project.titles("replayed.jsonl") == titles
    assert "one of: demo" in project.crawlkit("run", "dem", exit=2, **inside).stderr


def test_a_kill_loses_and_repeats_nothing(project, site):
    titles, site.delay = site.grow(60), 0.02
    members = WALK.replace("yield Request(", 'yield {"title": "start"}\n    yield Request(')
    write_spider(project, site, members)
    project.stop_after(site, 20)
    project.run()
    assert project.titles() == [*titles, "start"]


def test_a_replay_gives_the_same_redirects_and_statuses(project, site):
    site.pages = {"/": moved("/end"), "/end": html("end"), "/down": Answer("no", status=403)}
    members = """
    async def start(self):
        yield Request(URL + "/")
        yield Request(URL + "/down", meta={"handle_httpstatus_list": [403]})
    def parse(self, response):
        yield {"status": response.status, "via": response.meta.get("redirect_urls")}
    """
    write_spider(project, site, members)
    project.run()
    project.crawlkit("replay", "-o", "replayed.jsonl")
    expected = [{"status": 200, "via": [site.url + "/"]}, {"status": 403, "via": None}]
    assert in_order(project.items("replayed.jsonl")) == expected
    assert "by hand" in project.crawlkit("repair", exit=2).stderr


@pytest.mark.parametrize("workers", [1, 2])
def test_close_spider_ends_the_run_and_pipelines_and_stats_see_all(project, site, workers):
    site.pages = {f"/{n}": html(n, f"/{n + 1}") for n in range(6)}
    members = """
    custom_settings = {"ITEM_PIPELINES": {Once: 1}}
    start_urls = [URL + "/0"]
    def parse(self, response):
        self.crawler.stats.inc_value("pages")
        yield {"url": "the same", "title": "first"}
        yield {"url": response.url, "title": response.css("h1::text").get()}
        yield from response.follow_all(css="a")
        if response.url.endswith("/2"):
            raise CloseSpider("enough")
    """
    write_spider(project, site, members, NOTE_CLOSING, before=ONCE)
    for run in (1, 2):
        stats = project.run("-s", f"callback_workers={workers}").stats
        assert (stats["run"], stats["completed"]) == (run, False)
        assert project.titles() == ["0", "1", "2", "first"]
        assert project.items("closed.json") == ["enough", 3]


def test_a_pipeline_that_drops_repeats_loses_nothing_to_a_second_try(project, site):
    site.pages = {"/0": html("home", "/a", "/b"), "/a": moved("/c"), "/b": moved("/c")}
    site.pages["/c"] = html("c")
    settings = 'custom_settings = {"ITEM_PIPELINES": {Once: 1}}'
    write_spider(project, site, WALK, settings, before=ONCE)
    project.run("-s", "retry_delay=0.01")
    assert project.titles() == ["c", "home"]


def test_a_second_try_of_an_unchanged_page_is_not_counted_twice(project, site):
    site.grow(12)
    members = """
    start_urls = [f"{URL}/{n}" for n in range(12)]
    async def start(self):
        for url in self.start_urls:
            yield Request(url)
    def parse(self, response):
        self.crawler.stats.inc_value("pages")
        return [{"title": title} for title in response.css("h1::text").getall()]
    """
    write_spider(project, site, members, NOTE_CLOSING)
    project.run()
    site.pages["/11"] = html("")
    project.run("-s", "retry_delay=0.01")
    assert site.tally["/11"] == 3
    assert project.items("closed.json") == ["finished", 12]


def test_an_incremental_job_delivers_only_what_is_new(project, site):
    site.grow(3)
    write_spider(project, site, WALK, 'custom_settings = {"CRAWLKIT_ITEM_KEY": "url"}')
    project.run("--incremental")
    titles = site.grow(4)
    assert project.run("--incremental").stats["items_scraped"] == 1
    assert project.titles() == titles


def test_an_incremental_job_does_not_carry_a_closed_runs_queue(project, site):
    site.intercept = lambda visit: None if visit.path == "/0" else html(visit.path[1:])
    members = """
    custom_settings = {"CONCURRENT_REQUESTS": 1, "ROBOTSTXT_OBEY": False}
    start_urls = [URL + "/0"]
    def parse(self, response):
        yield from response.follow_all(css="a", callback=self.story)
    def story(self, response):
        if "old" in response.url:
            raise CloseSpider("old enough")
        yield {"title": response.css("h1::text").get()}
    """
    write_spider(project, site, members)
    for newest in (["/a"], ["/b", "/a"]):
        site.pages["/0"] = html("news", *newest, "/old1", "/old2", "/old3")
        project.run("--incremental")
    assert project.titles() == ["a", "b"]


def test_a_pipeline_may_use_a_connection_that_the_spider_opened(project, site):
    site.grow(3)
    before = """
    import sqlite3
    class Save:
        def open_spider(self, spider):
            spider.db.execute("create table pages (url)")
        def process_item(self, item, spider):
            spider.db.execute("insert into pages values (:url)", item)
            return {"title": spider.db.execute("select count(*) from pages").fetchone()[0]}
    """
    members = """
    custom_settings = {"ITEM_PIPELINES": {Save: 1}}
    db = sqlite3.connect(":memory:")
    """
    write_spider(project, site, WALK, members, before=before)
    project.run()
    assert project.titles() == ["1", "2", "3"]


def test_a_proxys_password_goes_to_the_proxy(project, site, other_site):
    other_site.intercept = lambda visit: html(visit.headers["proxy-authorization"])
    members = f"""
    async def start(self):
        headers = {{"proxy-authorization": "Basic YTpi"}}
        yield Request(URL + "/", headers=headers, meta={{"proxy": {other_site.url!r}}})
    def parse(self, response):
        yield {{"title": response.css("h1::text").get()}}
    """
    write_spider(project, site, members)
    project.run()
    assert project.titles() == ["Basic YTpi"]


def test_cookies_can_be_turned_off_and_a_page_cannot_lead_to_a_file(project, site):
    project.write("secret.html", "<h1>secret</h1>")
    links = ("/1", (project.path / "secret.html").as_uri())
    site.pages["/0"] = html("home", *links, headers={"Set-Cookie": "id=1"})
    site.pages["/1"] = lambda visit: html(visit.headers.get("cookie", "none"))
    write_spider(project, site, WALK)
    project.run("-s", "COOKIES_ENABLED=0")
    assert project.titles() == ["home", "none"]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"DOWNLOAD_HANDLERS": {"https": "browser.Handler"}}, "browser.Handler"),
        ({"SCHEDULER": "shared.Scheduler"}, "--job redis://"),
        ({"ITEM_PIPELINES": {"scrapy.pipelines.files.FilesPipeline": 1}}, "Files plugin"),
        ({"FEEDS": {"out.xml": {"format": "xml"}}}, "the format xml"),
    ],
)
def test_what_cannot_work_is_refused_before_any_request(project, site, settings, words):
    write_spider(project, site, WALK, f"custom_settings = {settings}")
    assert words in project.run(exit=2).stderr
    assert site.log == []


def test_a_script_that_starts_scrapy_is_refused(project, site):
    write_spider(project, site, WALK, before="from scrapy.crawler import CrawlerProcess")
    with (project.path / "spider.py").open("a") as script:
        script.write("CrawlerProcess()")
    assert "starts a crawl of its own" in project.run(exit=1).stderr


def test_a_feed_gets_the_ending_of_its_format_and_old_style_signals_arrive(project, site):
    site.grow(1)
    members = """
    custom_settings = {"FEEDS": {"out.json": {"format": "jsonlines", "encoding": "cp1252"}}}
    def __init__(self):
        dispatcher.connect(self.scraped, signals.item_scraped)
    def scraped(self, item):
        self.logger.info("Got page %s", item["title"])
    """
    write_spider(project, site, WALK, members, before="from pydispatch import dispatcher")
    said = project.run().stderr
    assert project.titles("out.json.jsonl") == ["0"]
    assert "no effect under crawlkit: encoding in FEEDS." in said
    assert "Got page 0" in said


def test_nothing_is_ignored_in_silence(project, site):
    site.grow(5)
    members = """
    custom_settings = {"HTTPCACHE_ENABLED": True, "BOT_NAME": "quiet"}
    start_urls = [f"{URL}/{n}" for n in range(5)]
    def __init__(self):
        self.logger.warning("Made with token=%s", "s3cret")
    @classmethod
    def from_crawler(cls, crawler):
        spider = super().from_crawler(crawler)
        crawler.signals.connect(spider.parse, signals.spider_idle)
        return spider
    def parse(self, response):
        n = int(response.url[-1])
        if n == 0: self.crawler.engine.crawl(Request(URL))
        if n == 1: yield Request(URL, lambda response: None)
        if n == 2: yield Request(URL, meta={"row": response.css("h1")})
        if n == 3: reactor.callLater(1, print)
        if n == 4: yield Request(URL + "/4", self.closed, meta={"download_timeout": 5})
    def closed(self, reason):
        pass
    """
    write_spider(project, site, members, before="from twisted.internet import reactor")
    said = project.run("-q", "--log-file", "log.jsonl", exit=3).stderr
    expected = [
        "no effect under crawlkit: HTTPCACHE_ENABLED.",
        "sends no spider_idle signal",
        "Demo.parse will fail if it gets to crawler.engine",
        "crawler.engine.crawl does not exist here",
        "<lambda> cannot be stored",
        "meta['row'] cannot be stored",
        "Demo.parse needs Twisted's reactor",
        'meta["download_timeout"] has no effect',
    ]
    assert [words for words in expected if words not in said] == []
    assert project.items("log.jsonl")[0]["event"] == "Made with token=***"
    assert json.loads(project.crawlkit("status", "--json").stdout)["failed_requests_count"] == 4
