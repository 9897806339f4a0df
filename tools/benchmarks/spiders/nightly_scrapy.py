import os

from scrapy.spiders import SitemapSpider


class Nightly(SitemapSpider):
    name = "nightly"
    sitemap_urls = [os.environ["SITEMAP"]]
    custom_settings = {
        "CONCURRENT_REQUESTS": 32,
        "CONCURRENT_REQUESTS_PER_DOMAIN": 32,
        "ROBOTSTXT_OBEY": True,
        "LOG_LEVEL": "INFO",
        "TELNETCONSOLE_ENABLED": False,
        "REMOTE_CONTROL_ENABLED": False,
        "HTTPCACHE_ENABLED": True,
        "HTTPCACHE_POLICY": "scrapy.extensions.httpcache.RFC2616Policy",
        "HTTPCACHE_GZIP": True,
        "HTTPCACHE_DIR": os.path.abspath(".scrapy"),
    }

    def parse(self, response):
        title, price = response.css("h1::text").get(), response.css("p.price::text").get()
        yield {"url": response.url, "title": title, "price": price}
