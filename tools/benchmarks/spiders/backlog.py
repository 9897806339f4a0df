"""Reads all of a shop's listings before its books, so that the books wait in the frontier."""

import json
from pathlib import Path

from crawlkit import Spider

WORK = json.loads(Path("workload.json").read_text())


class Backlog(Spider):
    name = "backlog"
    start_urls = WORK["start_urls"]
    concurrent_requests = WORK["at_once"]
    concurrent_requests_per_domain = WORK["per_host"]

    async def parse(self, response):
        for link in response.css("a::attr(href)").getall():
            yield response.follow(link, callback=self.listing, priority=1)

    async def listing(self, response):
        for link in response.css("a::attr(href)").getall():
            yield response.follow(link, callback=self.book, priority=0)

    async def book(self, response):
        fields = {name: response.css(query).get() for name, query in WORK["fields"].items()}
        yield {"url": response.url, **fields}
        for link in response.css("a::attr(href)").getall():
            yield response.follow(link)
