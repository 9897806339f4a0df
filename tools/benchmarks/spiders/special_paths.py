"""The spiders of the `paths` section. Run as a script, it times random reads of `result.items`."""

import json
import random
import time
from pathlib import Path

from crawlkit import Spider

WORK = json.loads(Path("workload.json").read_text())


class Pages(Spider):
    """Fetches the start URLs, and follows nothing."""

    name = "bench"
    start_urls = WORK["start_urls"]
    concurrent_requests_per_domain = WORK["per_host"]

    async def parse(self, response):
        yield {"url": response.url, "title": response.css("h1::text").get()}


class Dated(Pages):
    """Reads a date for each link. All are too old, so no link is fetched."""

    max_age = "1d"

    async def parse(self, response):
        yield {"url": response.url}
        for link in response.css("a"):
            yield response.follow(link, published=link.attrib["title"])


class Sitemap(Pages):
    """Reads a sitemap, queues its pages, and pauses."""

    start_urls = []
    sitemap_urls = WORK["start_urls"]
    max_pages = 1


class Browser(Pages):
    def configure_sessions(self, manager):
        from crawlkit_browser import BrowserSession

        manager.add("browser", BrowserSession(sandbox=False, tabs=WORK["per_host"]), default=True)


class Impersonating(Pages):
    def configure_sessions(self, manager):
        from crawlkit_impersonate import ImpersonatingSession

        manager.add("chrome", ImpersonatingSession(), default=True)


class Busy(Pages):
    """Spends 10 ms of CPU time on each page, and notes what the crawling process itself used."""

    async def on_start(self, resuming):
        self.began = time.monotonic()

    async def parse(self, response):
        until = time.thread_time() + 0.01
        while time.thread_time() < until:
            pass
        yield {"url": response.url}

    async def on_close(self):
        used = {"wall": time.monotonic() - self.began, "parent": time.process_time()}
        Path("used.json").write_text(json.dumps(used))


class ManyItems(Pages):
    async def parse(self, response):
        for number in range(100):
            yield {"url": response.url, "number": number, "text": "tea " * 50}


if __name__ == "__main__":
    items = ManyItems().start().items
    indexes = random.Random(1).choices(range(len(items)), k=2000)
    began = time.process_time()
    for index in indexes:
        items[index]
    each = (time.process_time() - began) / len(indexes)
    Path("used.json").write_text(json.dumps({"read": each}))
