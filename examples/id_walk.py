"""Numbered pages, found without any link to them. With examples/practice_site.py running:

crawlkit run examples/id_walk.py -o walked.csv -o walked.sqlite
"""

from crawlkit import IdWalk, Response, Spider


class Walk(Spider):
    name = "walk"
    item_key = "id"
    incremental = True  # The next run goes on after the highest id that was a book.

    async def start_requests(self):
        # The shop never skips more than two ids, so five misses in a row are the end.
        yield IdWalk("http://127.0.0.1:8642/books/{}", start=1, max_misses=5, callback=self.book)

    def book(self, response: Response):
        yield {"id": int(response.url.rpartition("/")[2]), "title": response.css("h1::text").get()}
