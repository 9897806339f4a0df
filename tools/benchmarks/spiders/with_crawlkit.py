import json
from pathlib import Path

from crawlkit import Spider

WORK = json.loads(Path("workload.json").read_text())


class Bench(Spider):
    name = "bench"
    start_urls = WORK["start_urls"]
    allowed_domains = WORK["hosts"]
    concurrent_requests = WORK["at_once"]
    concurrent_requests_per_domain = WORK["per_host"]

    async def parse(self, response):
        fields = {name: response.css(query).get() for name, query in WORK["fields"].items()}
        yield {"url": response.url.partition("#")[0], **fields}
        for link in response.css("a::attr(href)").getall():
            yield response.follow(link)
