"""A nightly crawl that delivers only new stories. With examples/practice_site.py running:

    crawlkit run examples/news.py

Then restart the site with --day 2, and run the same command.
"""

from crawlkit import Response, Spider


class News(Spider):
    name = "news"
    start_urls = ["http://127.0.0.1:8642/news/"]
    outputs = ["news.jsonl"]
    incremental = True
    max_age = "3d"
    required_fields = "text"
    content_key = "text"  # A story that is posted again under another URL is not new.

    async def parse(self, response: Response):  # It is async because it awaits `seen`.
        stories = [
            response.follow(
                row.css("a"), callback=self.story, once=True, published=row.css("time::text").get()
            )
            for row in response.css(".story")
        ]
        for story in stories:
            yield story  # It is skipped if an earlier run did it, or if it is too old.
        if stories and not (await self.seen(stories[-1]) or self.too_old(stories[-1])):
            yield response.follow(response.css("a.next"))

    def story(self, response: Response):
        yield {
            "url": response.url,
            "title": response.css("h1::text").get(),
            "text": response.css("article").get_text(),
        }
