"""The code in the manual, run against a simulated web."""

from textwrap import indent

import pytest

import crawlkit
from tests.support.manual import defined, examples, spider_from
from tests.support.simulation import World
from tests.support.site import Answer, html, moved, status

SHOP = "https://shop.example"


@pytest.fixture
def world():
    return World()


@pytest.mark.parametrize("page", ["spiders.md", "../README.md"])
async def test_the_first_spider(world, autojump_clock, page):
    world.web.pages = {
        "https://shop.example/": Answer('<p class="product"><a href="/tea">Tea</a>'),
        "https://shop.example/tea": html("Tea"),
    }
    assert (await world.run(defined(examples(page)[0], "Shop"))).stats.clean
    assert world.items() == [{"url": "https://shop.example/tea", "title": "Tea"}]


async def test_the_news_spider_and_the_walk(world, autojump_clock):
    news, walk = examples("incremental.md")
    row = '<p class="story"><a href="/{}">x</a><time>{} days ago</time>'
    world.web.pages = {
        "https://news.example/latest": Answer(row.format("new", 1) + row.format("old", 30)),
        "https://news.example/new": Answer("<article>Rain</article>"),
        "https://shop.example/item/4": html("4"),
    }
    for _ in range(2):
        assert (await world.run(defined(news, "News"))).stats.clean
    item = "async def item(self, response):\n    yield {'text': response.url[-1]}"
    await world.run(spider_from(walk, item, incremental=True))
    assert [item["text"] for item in world.items()] == ["Rain", "4"]


async def test_the_login_that_expires(world, autojump_clock, monkeypatch):
    monkeypatch.setenv("PASSWORD", "tea")
    form = Answer('<form id="login" method="post"><input name="user"><input name="password">')
    logins = []

    def log_in(sent):
        if sent.body != b"user=ann&password=tea":
            return form
        logins.append(sent)
        return html("in", headers={"Set-Cookie": f"login={len(logins)}"})

    world.web.pages = {
        "https://shop.example/login": log_in,
        "https://shop.example/": lambda sent: (
            html("Tea") if sent.headers["cookie"] == "login=2" else moved("/login")
        ),
    }
    parse = "def parse(self, response):\n    yield {'title': response.css('h1::text').get()}"
    methods = [examples("sessions.md")[0], parse]
    await world.run(spider_from(*methods, user="ann", start_urls=["https://shop.example/"]))
    assert world.titles() == ["Tea"]


async def test_two_sessions_and_a_challenge_page(world, autojump_clock):
    answers = [status(404), status(404), Answer('<p id="captcha">')]
    world.web.pages["https://shop.example/account"] = lambda sent: answers.pop()
    parse = "async def parse(self, response):\n    yield {}"
    await world.run(spider_from(examples("sessions.md")[2], *examples("failures.md"), parse))
    failed = [event.queued.spec for event in world.events(crawlkit.RequestFailed)]
    assert {spec.sid for spec in failed} == {"buyer", "seller"}
    assert {spec.proxy for spec in failed} == {"", "http://proxy.example:8080"}


def spider_that_parses_with(code, callback):
    keyword = "async def" if "await " in code else "def"
    parse = f"{keyword} parse(self, response):\n" + indent(code, "    ")
    title = f"async def {callback}(self, r):\n    yield {{'title': r.css('h1::text').get()}}"
    return spider_from(parse, title, start_urls=[f"{SHOP}/"])


@pytest.mark.parametrize(
    ("code", "callback", "start", "leads_to"),
    [
        (
            ("links-and-forms.md", 0),
            "product",
            '<p class="products"><a href="/?sort=1"></a><a href="/tea">',
            "/tea",
        ),
        (
            ("links-and-forms.md", 1),
            "results",
            '<form id="search" action="/s"><input name="q"><input type="checkbox" name="in_stock">',
            "/s?q=tea&in_stock=on",
        ),
        (
            ("extracting.md", -1),
            "story",
            f"<rss><channel><item><link>{SHOP}/tea</link></item></channel></rss>",
            "/tea",
        ),
    ],
)
async def test_links_forms_and_feeds(world, autojump_clock, code, callback, start, leads_to):
    world.web.pages = {f"{SHOP}/": Answer(start), SHOP + leads_to: html("Tea")}
    page, number = code
    await world.run(spider_that_parses_with(examples(page)[number], callback))
    assert world.titles() == ["Tea"] and len(world.web.visits) == 2


async def test_the_sitemap_spider(world, autojump_clock):
    world.web.pages = {
        f"{SHOP}/robots.txt": Answer(f"Sitemap: {SHOP}/map"),
        f"{SHOP}/map": Answer(f"{SHOP}/about\n{SHOP}/product/tea"),
        f"{SHOP}/product/tea": html("Tea"),
    }
    product = "async def product(self, r):\n    yield {'title': r.css('h1::text').get()}"
    await world.run(defined(examples("links-and-forms.md")[2] + indent(product, "    "), "Shop"))
    assert world.titles() == ["Tea"] and len(world.web.visits) == 2
