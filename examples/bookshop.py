"""Crawl a practice bookshop. Kill the crawl, run it again, and see that nothing is lost or doubled.

    python examples/bookshop.py

It serves the shop itself, on this machine, and writes books.jsonl in the current folder.
"""

import argparse
import json
import os
import sys
from collections import Counter

from practice_site import BOOKS, PORT, PracticeSite

from crawlkit import CrawlkitError, Response, Spider, parse_price


class Bookshop(Spider):
    name = "bookshop"
    start_urls = [f"http://127.0.0.1:{PORT}/books/"]
    outputs = ["books.jsonl"]
    download_delay = 0.18  # Slow enough to leave time for killing it.
    proxies = {}  # The shop is on this machine, whatever proxy the environment names.

    def parse(self, response: Response):
        yield from response.follow_all(css=".book", callback=self.book)
        yield response.follow(response.css("a.next"))  # The last page has none, which is fine.

    def book(self, response: Response):
        yield {
            "title": response.css("h1::text").get(),
            "author": response.css(".author::text").get(),
            "price": parse_price(response.css(".price").get_text()).amount,
            "url": response.url,
        }


def check_output() -> None:
    with open("books.jsonl", encoding="utf-8") as lines:
        found = Counter(json.loads(line)["title"] for line in lines)
    stocked = Counter(book.title for book in BOOKS.values())
    if found != stocked:
        lost, extra = (stocked - found).total(), (found - stocked).total()
        sys.exit(f"books.jsonl lacks {lost} of the shop's books, and has {extra} too many.")
    print(f"Checked books.jsonl: each of the shop's {len(BOOKS)} books is there exactly once.")


def main() -> None:
    parser = argparse.ArgumentParser(description="Crawl a practice bookshop into books.jsonl.")
    parser.add_argument("--port", type=int, default=PORT, help="where to serve the shop")
    parser.add_argument("--delay", type=float, default=Bookshop.download_delay, metavar="SECONDS")
    options = parser.parse_args()

    with PracticeSite(options.port) as shop:
        # A job remembers URLs, so a shop on another port is another job.
        job = None if options.port == PORT else f".crawlkit/bookshop-{options.port}"
        spider = Bookshop(job)
        spider.start_urls, spider.download_delay = [f"{shop.url}/books/"], options.delay
        print(f"Crawling {shop.url}/books/ slowly. Stop it however you like, then run it again:")
        print(f"press Ctrl-C, close this terminal, or in another type: kill -9 {os.getpid()}\n")
        sys.stdout.flush()
        result = spider.start()
    if result.completed:
        check_output()
    else:
        print("Run the same command again to continue.")


if __name__ == "__main__":
    try:
        main()
    except CrawlkitError as error:
        sys.exit(f"error: {error}")
