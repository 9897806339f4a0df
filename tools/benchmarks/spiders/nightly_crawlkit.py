import os

from crawlkit import Spider


class Nightly(Spider):
    name = "nightly"
    sitemap_urls = [os.environ["SITEMAP"]]
    item_key = "url"
    concurrent_requests = concurrent_requests_per_domain = 32

    async def parse(self, response):
        title, price = response.css("h1::text").get(), response.css("p.price::text").get()
        yield {"url": response.url, "title": title, "price": price}
