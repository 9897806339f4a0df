import json
from pathlib import Path

import scrapy

WORK = json.loads(Path("workload.json").read_text())


class Bench(scrapy.Spider):
    name = "bench"
    start_urls = WORK["start_urls"]
    allowed_domains = WORK["hosts"]
    custom_settings = {
        "CONCURRENT_REQUESTS": WORK["at_once"],
        "CONCURRENT_REQUESTS_PER_DOMAIN": WORK["per_host"],
        "ROBOTSTXT_OBEY": True,
        "LOG_LEVEL": "INFO",
        "TELNETCONSOLE_ENABLED": False,
        "REMOTE_CONTROL_ENABLED": False,
    }

    async def start(self):
        # By default a start URL is not remembered, and is crawled again when a page links to it.
        for url in self.start_urls:
            yield scrapy.Request(url)

    def parse(self, response):
        fields = {name: response.css(query).get() for name, query in WORK["fields"].items()}
        yield {"url": response.url.partition("#")[0], **fields}
        for link in response.css("a::attr(href)").getall():
            if not link.startswith("mailto:"):  # Scrapy would raise, or try to fetch it.
                yield response.follow(link)
