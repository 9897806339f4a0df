"""Members' prices, behind a login that keeps expiring. With examples/practice_site.py running:

crawlkit run examples/login.py -o prices.csv
"""

import os

from crawlkit import CrawlkitError, Response, Spider, parse_price


class Members(Spider):
    name = "members"
    start_urls = ["http://127.0.0.1:8642/members/"]

    async def authenticate(self):
        """Runs before the first request, and again each time the login expires."""
        form = await self.fetch("http://127.0.0.1:8642/login")
        secrets = {"user": "reader", "password": os.environ.get("SHOP_PASSWORD", "bookworm")}
        answer = await self.fetch(form.submit("#login", secrets))
        if answer.css("#login"):
            raise CrawlkitError("The shop refused the login. Check SHOP_PASSWORD.")

    async def is_logged_out(self, response: Response):
        """The shop sends a stranger to its form. Such a request starts again after the login."""
        return bool(response.css("#login"))

    def parse(self, response: Response):
        yield from response.follow_all(css=".book", callback=self.book)
        yield response.follow(response.css("a.next"))

    def book(self, response: Response):
        price = parse_price(response.css(".price").get_text())
        return {"title": response.css("h1::text").get(), "price": price.amount}
