"""Sites that change from night to night, the spiders for them, and the lies that they can tell."""

import re
from typing import NamedTuple

from crawlkit import IdWalk, Spider
from tests.support.simulation import A
from tests.support.site import Answer, moved, status

PER_LIST = 6
NOTICE = "Down for maintenance"
MAINTENANCE = Answer("<html><body><p>Back soon</p></body></html>")


def detail_page(item):
    return Answer(f"<h1 class=title>{item['title']}</h1><p class=price>{item['price']}</p>")


def link_to(item):
    return f"<a class=item href={item['url']}>{item['price']}</a>"


def row_of(item):
    return f"<li><a class=row href={item['url']}></a>{detail_page(item).body}</li>"


def list_pages(path, items, entry=link_to):
    """Pages at path/0, path/1 and so on, each of which links to the next."""
    pages = {}
    for number, start in enumerate(range(0, len(items), PER_LIST)):
        shown = items[start : start + PER_LIST]
        links = [entry(item) for item in shown]
        if start + PER_LIST < len(items):
            links.append(f"<a class=more href={path}/{number + 1}>more</a>")
        pages[f"{A}{path}/{number}"] = Answer("".join(links))
    return pages


class Details(Spider):
    name = "nights"
    robots_txt_obey = False
    outage_wait = 600
    # A careful spider yields nothing from a page that it does not recognise.
    careful = False

    async def detail(self, response):
        title, price = response.css(".title::text").get(), response.css(".price::text").get()
        if title or not self.careful:
            yield {"url": response.url, "title": title, "price": price}


class ShopSpider(Details):
    start_urls = [f"{A}/"]
    uses_versions = False

    async def parse(self, response):
        for link in response.css("a.item"):
            version = link.css("::text").get() if self.uses_versions else None
            yield response.follow(link, callback=self.detail, version=version)
        for link in response.css("a.more"):
            yield response.follow(link)


class RowsSpider(ShopSpider):
    async def parse(self, response):
        for link in response.css("a.more"):
            yield response.follow(link, callback=self.rows)

    async def rows(self, response):
        for row in response.css("li:has(a.row)"):
            title, price = row.css(".title::text").get(), row.css(".price::text").get()
            yield {"url": row.css("a::attr(href)").get(), "title": title, "price": price}
        for link in response.css("a.more"):
            yield response.follow(link)


class NewsSpider(Details):
    start_urls = [f"{A}/list/0"]

    async def parse(self, response):
        links = response.css("a.item")
        stories = [response.follow(link, callback=self.detail, once=True) for link in links]
        for story in stories:
            yield story
        if stories and not await self.seen(stories[-1]):
            for link in response.css("a.more"):
                yield response.follow(link)


class WalkSpider(Details):
    async def start_requests(self):
        yield IdWalk(A + "/item/{}", max_misses=4, callback=self.detail)


class Site:
    """`items` is the truth, by URL."""

    home = f"{A}/"
    items_are_removed = False
    items_place = "items"  # Where its items' values are.

    def __init__(self, rng):
        self.rng, self.items, self.last_id = rng, {}, 0
        self.ever_withdrawn = set()
        self.add(rng.randint(24, 40))

    def add(self, count, price=None):
        for _ in range(count):
            self.last_id += 1
            url = f"{A}/item/{self.last_id}"
            title = f"item {self.last_id}"
            self.items[url] = {"url": url, "title": title, "price": price or self.any_price()}

    def items_on(self, url):
        return {url}

    def may_linger(self, url):
        """Whether an item has gone, but the site gives no proof of that."""
        return False

    def any_price(self):
        return f"{self.rng.uniform(20, 60):.2f}"

    def pages(self):
        return {url: detail_page(item) for url, item in self.items.items()} | self.lists()


class Shop(Site):
    """Each night a few prices change, and a few products come, go and come back.

    Some nights have a sale, a batch of new products at one price, or a list that turns over.
    """

    spider = ShopSpider
    items_are_removed = True
    entry = staticmethod(link_to)

    def __init__(self, rng):
        super().__init__(rng)
        self.withdrawn = {}

    def next_day(self):
        rng = self.rng
        for url in rng.sample(sorted(self.items), rng.randint(0, 5)):
            self.items[url] = {**self.items[url], "price": self.any_price()}
        occasion = rng.choice([None, None, None, "sale", "batch", "turnover"])
        if occasion == "sale":
            for url, item in self.items.items():
                self.items[url] = {**item, "price": f"{float(item['price']) * 0.9:.2f}"}
        elif occasion == "batch":
            self.add(6, price="29.99")
        elif occasion == "turnover":
            self.withdraw(10)
            self.add(10)
        if self.withdrawn and rng.random() < 0.3:
            self.items.update([self.withdrawn.popitem()])
        self.withdraw(rng.randint(0, 2))
        self.add(rng.randint(0, 3))

    def withdraw(self, count):
        for url in self.rng.sample(sorted(self.items), count):
            self.withdrawn[url] = self.items.pop(url)
            self.ever_withdrawn.add(url)

    def lists(self):
        urls = sorted(self.items)
        shelves = {name: [url for url in urls if int(url[-1]) % 2 == name] for name in (0, 1)}
        home = "".join(f"<a class=more href=/list/{name}/0>shelf</a>" for name in shelves)
        pages = {self.home: Answer(home)}
        for name, shelf in shelves.items():
            pages |= list_pages(f"/list/{name}", [self.items[url] for url in shelf], self.entry)
        return pages


class Rows(Shop):
    """Its products have no pages. Each is a row of a list."""

    spider = RowsSpider
    items_place = "lists"
    entry = staticmethod(row_of)

    def items_on(self, url):
        # A row may have been on that page last night, and be on another now.
        return set(self.items)

    def pages(self):
        return self.lists()


class RedirectingShop(Shop):
    """A product that has gone redirects to the home page, which proves nothing."""

    def may_linger(self, url):
        return url in self.withdrawn

    def pages(self):
        return dict.fromkeys(self.withdrawn, moved(self.home)) | super().pages()


class News(Site):
    """New stories push the old ones down the list. Some nights are quiet."""

    spider = NewsSpider
    home = f"{A}/list/0"

    def next_day(self):
        self.add(self.rng.choice([0, 0, 1, 3, 8, 20]))

    def lists(self):
        return list_pages("/list", list(reversed(self.items.values())))


class Archive(News):
    """Numbered pages with no list, and a few gaps among the numbers."""

    spider = WalkSpider
    home = f"{A}/"

    def add(self, count):
        for _ in range(count):
            self.last_id += self.rng.choice([0, 0, 0, 0, 2])
            super().add(1)

    def lists(self):
        return {self.home: Answer("<p>Welcome</p>")}


def without(css_class):
    return lambda page, site: Answer(page.body.replace(f"class={css_class}", "class=renamed"))


def with_prices(change):
    def answer(page, site):
        return Answer(re.sub(r"(?<=class=price>)[\d.]+", lambda old: change(old[0]), page.body))

    return answer


# Each takes the honest page and the site, and gives the answer.
ANSWERS = {
    "maintenance page": lambda page, site: MAINTENANCE,
    "empty page": lambda page, site: Answer(""),
    "404": lambda page, site: status(404),
    "redirect home": lambda page, site: moved(site.home),
    "redirect to a notice": lambda page, site: moved("/notice"),
    "503": lambda page, site: status(503),
    "403": lambda page, site: status(403),
    "redesign": lambda page, site: Answer(re.sub(r"class=\w+", "class=renamed", page.body)),
    "no price": without("price"),
    "notice": lambda page, site: Answer(f"<h1 class=title>{NOTICE}</h1>"),
    "shifted list": lambda page, site: Answer(
        re.sub("<a class=item.*?</a>", "", page.body, count=1)
    ),
    "zero prices": with_prices(lambda price: "0.00"),
    "lost point": with_prices(lambda price: price.replace(".", "")),
}
# Only known items show these, and a few wrong values are believed. So they last a shop's night.
WRONG_VALUES = ("zero prices", "lost point")
# These change the honest page, so they need one.
ALTERED = ("redesign", "no price", "shifted list", *WRONG_VALUES)
PLACES = {"everywhere": "", "items": "/item/", "lists": "/list/"}


class Lie(NamedTuple):
    answer: str
    place: str
    share: float  # Of the pages in that place.
    begins: float  # In seconds from the start of the night.
    lasts: float

    @property
    def is_on_every_item(self):
        return self.place != "lists" and self.share == 1 and (self.begins, self.lasts) == (0, 1e6)

    @classmethod
    def choose(cls, rng, site):
        # Stories that are fetched once are never looked for again.
        for_shops = ("shifted list", *WRONG_VALUES)
        answer = rng.choice(
            [one for one in ANSWERS if site.items_are_removed or one not in for_shops]
        )
        if answer in WRONG_VALUES:
            return cls(answer, site.items_place, 1, 0, 1e6)
        begins, lasts = rng.choice([(0, 1e6), (0, 1e6), (0.3, 1e6), (0, 0.5), (0.3, 0.4)])
        share = rng.choice([1, 1, 0.6, 0.2])
        return cls(answer, rng.choice(list(PLACES)), share, begins, lasts)
