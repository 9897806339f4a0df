"""Clean text with no selectors. It needs the article extra. With examples/practice_site.py running:

crawlkit run examples/articles.py -o articles.jsonl
"""

from crawlkit import Response, Spider


class Articles(Spider):
    name = "articles"
    start_urls = ["http://127.0.0.1:8642/news/feed.xml"]
    item_key = "url"

    def parse(self, response: Response):
        yield from response.follow_all(response.css("item > link"), callback=self.story)

    def story(self, response: Response):
        article = response.article()
        return {"url": response.url, "title": article.title, "markdown": article.markdown}
