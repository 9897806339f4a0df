"""Writes Scrapy spiders, and runs them under both crawlkit and Scrapy."""

import json
from textwrap import dedent, indent

_IMPORTS = """\
import json, scrapy
from scrapy import Request, signals
from scrapy.exceptions import CloseSpider, DropItem, IgnoreRequest
"""
_NO_CONSOLES = ("-s", "TELNETCONSOLE_ENABLED=0", "-s", "REMOTE_CONTROL_ENABLED=0")
WALK = """
async def start(self):
    yield Request(URL + "/0")
def parse(self, response):
    yield {"url": response.url, "title": response.css("h1::text").get()}
    yield from response.follow_all(css="a")
"""


def write_spider(project, site, *members, base="scrapy.Spider", before="", path="spider.py"):
    """Write the spider `demo`, with these members. Its `URL` is the site's."""
    body = indent("\n".join(map(dedent, ("name = 'demo'", *members))), "    ")
    head = f"{_IMPORTS}URL = {site.url!r}\n{dedent(before)}\n"
    project.write(path, f"{head}class Demo({base}):\n{body}\n")


def in_order(items):
    return sorted(items, key=lambda item: json.dumps(item, sort_keys=True))


def items_of_both(project, *words, exit=0):
    """The items of spider.py, which must be the same under both."""
    theirs = ("-m", "scrapy", "runspider", "spider.py", "-O", "theirs.jsonl", "-L", "INFO")
    project.python(*theirs, *_NO_CONSOLES, *words)
    said = project.run("-s", "retry_delay=0.01", *words, exit=exit).stderr
    items = in_order(project.items())
    assert items == in_order(project.items("theirs.jsonl")), said
    return items
