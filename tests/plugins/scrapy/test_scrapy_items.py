"""A Scrapy spider gives the items that it gives under Scrapy."""

import gzip

from tests.support.scrapy_project import items_of_both, write_spider
from tests.support.site import Answer, html, moved, status


def echo(*names):
    """A page whose title is the method, these request headers and the body."""

    def answer(visit):
        values = [visit.headers.get(name, "-") for name in names]
        return html("|".join([visit.method, *values, visit.body.decode()]))

    return answer


def answers(*series):
    """A page that gives these answers in turn, and then begins again."""
    remaining = []

    def answer(visit):
        remaining[:] = remaining or series
        return remaining.pop(0)

    return answer


def test_scrapys_rules_decide_which_pages_are_parsed(project, site):
    refresh = '<meta http-equiv="refresh" content="30; url=/later"><h1>early</h1>'
    site.pages = {
        "/": html("home", "/", "/a", "/a?utm_source=x", "/refresh", "/" + "long" * 600),
        "/a": html("a", "/deep"),
        "/a?utm_source=x": html("tracked"),
        "/refresh": Answer(refresh),
        "/later": html("later"),
        "/deep": html("deep"),
    }
    members = """
    start_urls, allowed_domains = [URL], ["127.0.0.1", None]
    custom_settings = {"DEPTH_LIMIT": 1}
    def parse(self, response):
        yield {
            "url": response.url,
            "title": response.css("h1::text").get(),
            "from": "later" in response.url or str(response.request.headers.get("Referer")),
            "meta": [*map(response.meta.get, ("depth", "redirect_reasons", "is_start_request"))],
        }
        yield from response.follow_all(css="a")
    """
    write_spider(project, site, members)
    titles = sorted(item["title"] for item in items_of_both(project))
    assert titles == ["a", "home", "home", "later", "tracked"]


def test_start_may_yield_items_and_local_urls_and_ignores_allowed_domains(project, site):
    site.pages = {"/": moved("/home"), "/home": html("home", "/offsite"), "/allowed": html("yes")}
    project.write("page.html", "<html><h1>file</h1></html>")
    members = """
    allowed_domains = ["elsewhere.example"]
    async def start(self):
        for n in range(501):
            yield {"n": n % 500}
        yield Request(URL + "/", dont_filter=True)
        yield Request("data:text/html,<h1>data</h1>", dont_filter=True)
        yield Request(pathlib.Path("page.html").absolute().as_uri(), dont_filter=True)
    def parse(self, response):
        yield {"title": response.css("h1::text").get(), "url": response.url}
        yield from response.follow_all(css="a")
        yield Request(URL + "/allowed", meta={"allow_offsite": True})
    """
    write_spider(project, site, members, before="import pathlib")
    assert len(items_of_both(project)) == 505


def test_allowed_domains_may_change_in_mid_crawl(project, site):
    by_name = site.url.replace("127.0.0.1", "localhost")
    site.pages = {"/": html("home", "/a", by_name + "/b"), "/a": html("a"), "/b": html("b")}
    members = """
    def __init__(self, allowed_domains):
        self.allowed_domains = [allowed_domains]
    async def start(self):
        self.allowed_domains[0] = "127.0.0.1"
        yield Request(URL + "/")
    def parse(self, response):
        yield {"title": response.css("h1::text").get()}
        yield from response.follow_all(css="a")
    """
    write_spider(project, site, members)
    assert len(items_of_both(project, "-a", "allowed_domains=localhost")) == 2
    project.crawlkit("replay", "-o", "replayed.jsonl")
    assert project.titles("replayed.jsonl") == ["a", "home"]


def test_a_request_comes_back_as_it_was_made(project, site):
    site.pages = dict.fromkeys(["/0", "/1", "/2", "/3"], echo("accept-language", "cookie", "x-a"))
    site.pages |= {"/post": moved("/3", 303), "/zip": Answer(gzip.compress(b'{"a": 1}'))}
    site.pages["/zip"] = site.pages["/zip"]._replace(
        headers={"Content-Encoding": "gzip", "Content-Type": "application/json"}
    )
    before = """
    import dataclasses, datetime, functools
    @dataclasses.dataclass
    class Shop:
        tags: set
        opens: datetime.time
    def outside(response):
        return {"json": response.json(), "class": type(response).__name__}
    """
    members = """
    timeout = headers = "the spider's own"
    async def start(self):
        meta = {"shop": Shop({"tea"}, datetime.time(9)), 7: b"key", "spider": self}
        yield scrapy.http.JsonRequest(URL + "/0", self.parse_sitemap, data={"page": 0}, meta=meta)
        yield Request(URL + "/1", functools.partial(self.fetch, n=1), body="get", flags=["f"],
                      headers={"X-A": "é", "Cookie": "ignored=1"})
        yield Request(URL + "/2#part", self.fetch, cookies={"a": 1}, cb_kwargs={"n": (2,)},
                      meta={"cookiejar": ("any", "key")})
        yield Request(URL + "/post", self.fetch, method="POST", body="a=1", cb_kwargs={"n": 3})
        yield Request(URL + "/zip", outside)
    def parse_sitemap(self, response):
        meta = response.meta
        yield {"echo": response.text, "shop": meta["shop"], "key": repr(meta[7]),
               "same": meta["spider"] is self}
        yield response.request.replace(data={"page": 1})
    def fetch(self, response, n):
        request = response.request
        return {"echo": response.text, "n": repr(n), "url": response.url, "asked": request.url,
                "method": request.method, "flags": request.flags, "cookies": request.cookies,
                "via": response.meta.get("redirect_urls"), "max_pages": self.max_pages}
    """
    write_spider(project, site, members, before=before)
    assert len(items_of_both(project, "-a", "max_pages=1")) == 6


def test_statuses_retries_and_errbacks(project, site):
    site.pages = {
        "/flaky": answers(status(503), html("handled")),
        "/banned": answers(status(403), html("retried")),
        "/stay": moved("/away"),
        "/again": answers(html("captcha"), html("solved")),
        "/teapot": status(418),
    }
    members = """
    handle_httpstatus_list = [418]
    custom_settings = {"RETRY_HTTP_CODES": [403, 503]}
    async def start(self):
        yield Request(URL + "/flaky", meta={"handle_httpstatus_all": True})
        yield Request(URL + "/stay", errback=self.lost, meta={"dont_redirect": True})
        yield Request(URL + "/teapot?1", errback=self.lost, meta={"handle_httpstatus_list": []})
        for path in ("/banned", "/again", "/teapot"):
            yield Request(URL + path)
    def parse(self, response):
        if "captcha" in response.text:
            return get_retry_request(response.request, spider=self)
        return {"title": response.css("h1::text").get(), "status": response.status}
    async def lost(self, failure):
        yield {"lost": failure.request.url, "status": failure.value.response.status}
    """
    before = "from scrapy.downloadermiddlewares.retry import get_retry_request"
    write_spider(project, site, members, before=before)
    assert len(items_of_both(project, exit=3)) == 6


def test_downloader_middlewares_may_change_answer_replace_or_refuse(project, site):
    site.pages = {"/signed?key=1": echo("x-key"), "/hop": moved("/end"), "/end": echo("x-key")}
    site.pages["/token"] = lambda visit: html("in") if "token" in visit.headers else status(401)
    before = """
    class Before:
        async def process_request(self, request):
            request.headers["X-Key"] = request.meta["key"] = "k"
            if request.url.endswith("/cached"):
                return scrapy.http.HtmlResponse(request.url, body="<h1>é</h1>", encoding="latin-1")
            if request.url.endswith("/signed"):
                return request.replace(url=request.url + "?key=1")
            if "/refused" in request.url:
                raise IgnoreRequest("no")
    class After:
        def process_response(self, request, response):
            if response.status == 401:
                return request.replace(headers={"Token": "t"}, dont_filter=True)
            if response.status == 404:
                return response.replace(status=200, body=b"<h1>was 404</h1>")
            return response
    """
    members = """
    custom_settings = {"DOWNLOADER_MIDDLEWARES": {
        Before: 543, After: 544, "scrapy.downloadermiddlewares.robotstxt.RobotsTxtMiddleware": 545}}
    async def start(self):
        yield Request("data:,", self.first)
    def first(self, response):
        for path in ("/cached", "/signed", "/refused", "/hop", "/token", "/gone"):
            yield Request(URL + path, errback=self.lost)
    def parse(self, response):
        yield {"title": response.css("h1::text").get(), "key": response.meta["key"],
               "via": response.meta.get("redirect_urls")}
    def lost(self, failure):
        yield {"title": failure.type.__name__}
    """
    write_spider(project, site, members, before=before)
    assert len(items_of_both(project, exit=3)) == 6
    assert not {"/cached", "/refused", "/signed"} & set(site.tally)


def test_pipelines_spider_middlewares_and_signals(project, site):
    site.pages = {"/": html("home", "/moved", "/a", "/bad", "/raises"), "/moved": moved("/a")}
    site.pages |= {"/a": html("a"), "/bad": html("bad"), "/raises": html("raises")}
    before = """
    import asyncio
    class Page(scrapy.Item):
        title, depth, secret = scrapy.Field(serializer=str.upper), scrapy.Field(), scrapy.Field()
    class Once:
        seen = set()
        async def process_item(self, item):
            await asyncio.sleep(0)
            if item["title"] in self.seen:
                raise DropItem("again")
            self.seen.add(item["title"])
            assert item["title"] != "bad"
            return item
    class Rescue:
        async def process_start(self, start):
            async for request in start:
                yield request.replace(url=URL + "/")
        def process_spider_exception(self, response, exception):
            return [Page(title=type(exception).__name__)]
    """
    members = """
    start_urls = [URL + "/replaced"]
    custom_settings = {"ITEM_PIPELINES": {Once: 1}, "SPIDER_MIDDLEWARES": {Rescue: 543},
                       "FEED_EXPORT_FIELDS": {"title": "name", "depth": "depth"}}
    def parse(self, response):
        title = response.css("h1::text").get()
        if title == "raises":
            raise KeyError(title)
        for _ in range(2):
            yield Page(title=title, depth=response.meta["depth"], secret=1)
        yield from response.follow_all(css="a")
    """
    write_spider(project, site, members, before=before)
    assert [item["name"] for item in items_of_both(project)] == ["HOME", "A", "KEYERROR"]


def test_sitemap_and_crawl_spiders(project, site):
    def sitemap(*paths):
        urls = "".join(f"<url><loc>{site.url}{path}</loc></url>" for path in paths)
        return Answer(f"<urlset>{urls}</urlset>", headers={"Content-Type": "text/xml"})

    site.grow(5)
    site.pages |= {"/a.xml": sitemap("/3"), "/b.xml": sitemap("/4")}
    site.pages["/robots.txt"] = Answer(f"Sitemap: {site.url}/b.xml\n")
    members = """
    custom_settings = {"ROBOTSTXT_OBEY": True}
    sitemap_urls = [URL + "/robots.txt", URL + "/a.xml"]
    def parse(self, response):
        yield {"url": response.url}
    """
    write_spider(project, site, members, base="scrapy.spiders.SitemapSpider")
    assert len(items_of_both(project)) == 2

    members = """
    start_urls = [URL + "/0"]
    rules = [Rule(LinkExtractor(allow="/1$")), Rule(LinkExtractor(allow="/[2-4]$"), "parse")]
    def parse(self, response):
        yield {"url": response.url}
    """
    before = "from scrapy.spiders import Rule\nfrom scrapy.linkextractors import LinkExtractor"
    write_spider(project, site, members, base="scrapy.spiders.CrawlSpider", before=before)
    (project.path / "items.jsonl").unlink()
    project.crawlkit("run", "spider.py", "-o", "items.jsonl", "--job", "rules")
    assert len(project.items()) == 3
    log = project.crawlkit("log", "--job", "rules", "--kind", "RequestIssued", "--json").stdout
    assert '"rule_0"' in log, "each rule has a baseline of its own"
    assert '"rule_parse"' in log


def test_built_in_components_can_be_turned_off(project, site):
    offsite = site.url.replace("127.0.0.1", "localhost") + "/echo"
    long = "/" + "long" * 600
    site.pages = dict.fromkeys(["/echo", "/private", long], echo("cookie", "accept-language"))
    site.pages["/"] = html(
        "home", "/gone", "/private", long, offsite, headers={"Set-Cookie": "a=1"}
    )
    site.pages["/robots.txt"] = Answer("User-agent: *\nDisallow: /private")
    before = """
    def off(kind, *names):
        return {f"scrapy.{kind}middlewares.{n.lower()}.{n}Middleware": None for n in names}
    """
    members = """
    start_urls, allowed_domains = [URL + "/"], ["127.0.0.1"]
    custom_settings = {
        "ROBOTSTXT_OBEY": True,
        "SPIDER_MIDDLEWARES": off("spider", "HttpError", "UrlLength"),
        "DOWNLOADER_MIDDLEWARES": off(
            "downloader", "Offsite", "Cookies", "RobotsTxt", "DefaultHeaders"),
    }
    def parse(self, response):
        yield {"status": response.status, "title": response.css("h1::text").get()}
        yield from response.follow_all(css="a")
    """
    write_spider(project, site, members, before=before)
    assert len(items_of_both(project)) == 5


def test_loosely_written_spiders(project, site):
    site.pages = dict.fromkeys(["/0", "/1", "/2", "/3"], echo("cookie", "referer"))
    before = """
    class Base(scrapy.Spider):
        def parse(self, response):
            yield {"by": "the base class", "agent": response.request.headers["User-Agent"].decode()}
    """
    members = """
    start_urls, allowed_domains = [URL + "/0"], "127.0.0.1"
    custom_settings = {"USER_AGENT": "mine", "DEFAULT_REQUEST_HEADERS": {"Cookie": "unsent=1"}}
    def parse(self, response):
        yield "no item"
        yield Request(URL + "/1", super().parse)
        yield Request(URL + "/2", self.name_, headers={"cookie": "unsent=2", "Referer": None})
        yield Request(URL + "/3", self.name_, cookies={" a": "1; b"}, meta={"cookiejar": 1})
    def name_(self, response):
        yield {"echo": response.text}
    """
    write_spider(project, site, members, base="Base", before=before)
    assert len(items_of_both(project)) == 3
