import logging
from urllib.parse import urlsplit

from extractors import WORK, extract
from scrapling.fetchers import FetcherSession
from scrapling.spiders import Spider


class Bench(Spider):
    name = "bench"
    start_urls = WORK["start_urls"]
    allowed_domains = {urlsplit(url).netloc for url in start_urls}  # It compares the port too.
    concurrent_requests = WORK["at_once"]
    concurrent_requests_per_domain = WORK["per_host"]
    robots_txt_obey = True
    logging_level = logging.WARNING  # At INFO it writes a line for each page.

    def configure_sessions(self, manager):
        manager.add("default", FetcherSession(verify=WORK["ca_file"] or True))

    async def parse(self, response):
        for found in extract(response):
            yield found if isinstance(found, dict) else response.follow(found)


Bench().start().items.to_jsonl("items.jsonl")
