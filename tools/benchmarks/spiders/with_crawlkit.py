from extractors import WORK, extract

from crawlkit import Spider


class Bench(Spider):
    name = "bench"
    start_urls = WORK["start_urls"]
    allowed_domains = WORK["hosts"]
    concurrent_requests = WORK["at_once"]
    concurrent_requests_per_domain = WORK["per_host"]
    ca_file = WORK["ca_file"]

    async def parse(self, response):
        for found in extract(response):
            yield found if isinstance(found, dict) else response.follow(found)
