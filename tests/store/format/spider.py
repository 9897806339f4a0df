"""The spider of the stored jobs. They remember it, so change it only together with them."""

from datetime import date
from decimal import Decimal

from crawlkit import IdWalk, Plugin, Request, Spider


class Counter(Plugin):
    async def run(self, context):
        async for _ in context.events():
            context.state["events"] = context.state.get("events", 0) + 1


class Museum(Spider):
    name = "museum"
    allowed_domains = {"a.test"}
    incremental = True
    item_key = "url"
    concurrent_requests = 1
    retries, retry_delay = 1, 0.01
    plugins = [Counter()]
    mended = True

    async def on_start(self, resuming):
        await self.fetch(Request("http://a.test/login", data={"user": "guest"}))

    async def start_requests(self):
        yield Request("http://a.test/0")
        yield IdWalk("http://a.test/room/{}", max_misses=1)

    async def parse(self, response):
        yield {
            "url": response.url,
            "title": response.css("h1::text").get() if self.mended else None,
            "kinds": [date(2026, 1, 2), Decimal("1.50"), b"\xff", "文"],
        }
        for link in response.css("a::attr(href)").getall():
            yield response.follow(link, once=True, meta={"from": response.url})
