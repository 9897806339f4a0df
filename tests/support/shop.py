"""A small site and spider, for tests of what callbacks do to real processes."""

import json
from textwrap import dedent, indent

from tests.support.site import html

PREAMBLE = """
import asyncio, ctypes, os, re, resource, signal, time, trio
import crawlkit.html.selectors  # Now, so that it does not count against a short callback_timeout.
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
"""


class Shop:
    """A list of six products, and a spider that runs some code of the test's on each."""

    def __init__(self, project, site):
        self.project, self.site = project, site
        site.pages = {f"/{n}": html(n) for n in range(6)}
        site.pages["/"] = html("list", *site.pages)

    def spider(self, on_product="pass", methods="", **settings):
        """In `on_product`, `n` is the product's number."""
        product = (
            "async def product(self, response):\n"
            "    n = int(response.css('h1::text').get())\n"
            "    item = {'title': n}\n"
            f"{indent(dedent(on_product), '    ')}\n"
            "    yield item\n"
            "def parse(self, response):\n"
            "    return response.follow_all(css='a', callback=self.product)\n"
        )
        self.project.spider(
            self.site.url + "/", methods=product + dedent(methods), preamble=PREAMBLE, **settings
        )

    def numbers(self):
        return [int(title) for title in self.project.titles()]

    def failures(self):
        lines = self.project.crawlkit("failed", "spider.py", "--json").stdout.splitlines()
        return [json.loads(line) for line in lines]
