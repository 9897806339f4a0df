"""One document a book, however often it runs. It needs the mongodb extra, and a server.

With examples/practice_site.py running:

    crawlkit run examples/mongodb_upsert.py -o mongodb://127.0.0.1/practice
"""

from crawlkit import Response, Spider, parse_price


class Books(Spider):
    name = "books"  # The collection's name too.
    sitemap_urls = ["http://127.0.0.1:8642/robots.txt"]
    item_key = "url"  # A book with a new price replaces its document.
    required_fields = ["title", "price"]  # A broken selector cannot overwrite good documents.

    def parse(self, response: Response):
        yield {
            "url": response.url,
            "title": response.css("h1::text").get(),
            "price": parse_price(response.css(".price").get_text()).amount,
        }
