"""A paged JSON API. With examples/practice_site.py running:

crawlkit run examples/json_api.py -o api.json
"""

from crawlkit import Response, Spider


class Api(Spider):
    name = "api"
    start_urls = ["http://127.0.0.1:8642/api/books"]
    headers = {"Accept": "application/json"}
    item_key = "id"  # If the list shifts under the crawl, a book can come on two pages.

    def parse(self, response: Response):
        yield from response.jmespath("results[*]").getall()
        yield response.follow(response.jmespath("next").get())
