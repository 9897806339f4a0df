"""Members' prices, behind a login that keeps expiring. With examples/practice_site.py running:

crawlkit run examples/login.py -o prices.csv
"""

import os

from crawlkit import CrawlkitError, Response, Spider


class Members(Spider):
    name = "members"
    start_urls = ["http://127.0.0.1:8642/members/"]

    async def on_start(self, resuming):
        await self.log_in(await self.fetch("http://127.0.0.1:8642/login"))

    async def log_in(self, form: Response):
        secrets = {"user": "reader", "password": os.environ.get("SHOP_PASSWORD", "bookworm")}
        answer = await self.fetch(form.submit("#login", secrets))
        if answer.css("#login"):
            raise CrawlkitError("The shop refused the login. Check SHOP_PASSWORD.")

    async def parse(self, response: Response):
        if response.css("#login"):  # The login has expired, so the shop sent us to its form.
            await self.log_in(response)
            yield response.request
        elif price := response.css(".price::text").re_first(r"[\d.]+"):
            yield {"title": response.css("h1::text").get(), "price": float(price)}
        else:
            for link in response.follow_all(css=".book, .next"):
                yield link
