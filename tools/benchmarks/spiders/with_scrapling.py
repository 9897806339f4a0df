import json
import logging
from pathlib import Path
from urllib.parse import urlsplit

from scrapling.spiders import Spider

WORK = json.loads(Path("workload.json").read_text())


class Bench(Spider):
    name = "bench"
    start_urls = WORK["start_urls"]
    allowed_domains = {urlsplit(url).netloc for url in start_urls}  # It compares the port too.
    concurrent_requests = WORK["at_once"]
    concurrent_requests_per_domain = WORK["per_host"]
    robots_txt_obey = True
    logging_level = logging.WARNING  # At INFO it writes a line for each page.

    async def parse(self, response):
        fields = {name: response.css(query).get() for name, query in WORK["fields"].items()}
        yield {"url": response.url.partition("#")[0], **fields}
        for link in response.css("a::attr(href)").getall():
            yield response.follow(link)


Bench().start().items.to_jsonl("items.jsonl")
