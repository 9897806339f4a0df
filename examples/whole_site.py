"""Every page of a site. With examples/practice_site.py running:

crawlkit run examples/whole_site.py -o pages.csv
"""

from crawlkit import Spider


class WholeSite(Spider):
    start_urls, allowed_domains = ["http://127.0.0.1:8642/"], {"127.0.0.1"}

    def parse(self, response):
        yield {"url": response.url, "title": response.css("title::text").get()}
        yield from response.follow_all()
