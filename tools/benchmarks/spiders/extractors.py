"""What a spider takes from each kind of page: items, as dicts, and links, as text.

crawlkit's spider and Scrapling's both run these, since their selectors have the same API.
"""

import json
from pathlib import Path

WORK = json.loads(Path("workload.json").read_text())


def fields(response):
    values = {name: response.css(query).get() for name, query in WORK["fields"].items()}
    yield {"url": response.url.partition("#")[0], **values}
    yield from response.css("a::attr(href)").getall()


def listing(response):
    category = response.css("h1::text").get()
    for book in response.css("article.book"):
        yield {
            "category": category,
            "isbn": book.attrib["data-isbn"],
            "title": book.css("h2 a::text").get(),
            "url": book.css("h2 a::attr(href)").get(),
            "cover": book.css("figure img::attr(src)").get(),
            "author": book.css(".byline .author::text").get(),
            "stars": book.css(".stars::attr(aria-label)").get(),
            "votes": book.css(".stars small::text").get(),
            "blurb": book.css(".blurb::text").get(),
            "format": book.xpath(".//dd[@class='format']/text()").get(),
            "genres": list(book.css(".genres li::text").getall()),
            "price": book.css(".buy .now::text").get(),
            "delivery": book.css(".delivery::text").get(),
        }
    yield from response.css("header a::attr(href)").getall()


def manual(response):
    if response.status != 200:
        return  # Scrapling hands a 404 to the callback too.
    yield {
        "title": response.css("title::text").get(),
        "headings": list(response.css("h2::attr(class), section::attr(id)").getall()),
        "examples": len(response.css("pre")),
        "terms": [
            {
                "id": term.attrib.get("id"),
                "name": term.css("code::text, .descname .pre::text").get(),
                "links": list(term.css("a::attr(href)").getall()),
                "parameters": len(term.css("em")),
            }
            for term in response.css("dl > dt")
        ],
    }
    for link in response.css("a::attr(href)").getall():
        if ".html" in link and "//" not in link:
            yield link


def api(response):
    answer = response.json()
    yield from answer["books"]
    yield from answer["more"]


def story(response):
    yield {
        "title": response.css("meta[property='og:title']::attr(content)").get(),
        "author": response.xpath("//*[contains(@class, 'author')]/text()").get(),
        "text": list(response.css("article p::text").getall()),
    }
    yield from response.css("nav.more a::attr(href)").getall()


extract = globals()[WORK["extractor"]]
