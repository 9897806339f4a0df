"""A page that JavaScript fills in. It needs the browser extra, and Chromium.

With examples/practice_site.py running:

    crawlkit run examples/javascript.py -o charts.csv
"""

from crawlkit_browser import BrowserSession

from crawlkit import Request, Response, SessionManager, Spider


class Charts(Spider):
    name = "charts"

    def configure_sessions(self, manager: SessionManager):
        manager.add("js", BrowserSession(wait_for="#chart li"))

    async def start_requests(self):
        # Only requests that name the session pay for a browser.
        yield Request("http://127.0.0.1:8642/charts", sid="js")

    def parse(self, response: Response):
        for rank, title in enumerate(response.css("#chart li::text").getall(), start=1):
            yield {"rank": rank, "title": title}
