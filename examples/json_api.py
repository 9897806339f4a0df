"""A paged JSON API. With examples/practice_site.py running:

crawlkit run examples/json_api.py -o api.json
"""

from crawlkit import Response, Spider


class Api(Spider):
    name = "api"
    start_urls = ["http://127.0.0.1:8642/api/books"]
    headers = {"Accept": "application/json"}
    item_key = "id"  # If the list shifts under the crawl, a book can come on two pages.

    async def parse(self, response: Response):
        page = response.json()
        for book in page["results"]:
            yield book
        if page["next"]:
            yield response.follow(page["next"])
