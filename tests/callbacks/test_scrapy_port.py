"""The port in docs/coming-from-scrapy.md, with its diffs applied, against the practice shop."""

import re

from examples.practice_site import BOOKS, PracticeSite
from tests.support.manual import examples, text_of

PAGE = "coming-from-scrapy.md"


def patched(source, diff):
    for removed, added in re.findall(r"^-(.*\n)((?:\+.*\n)+)", diff, re.MULTILINE):
        assert removed in source
        source = source.replace(removed, re.sub(r"(?m)^\+", "", added))
    return source


def test_the_port_works_at_each_step(project):
    imports, names = re.findall(r"```diff\n(.*?)```", text_of(PAGE), re.DOTALL)
    warnings = re.findall(r"^warning: .*", text_of(PAGE), re.MULTILINE)
    with PracticeSite(port=0) as shop:
        source = patched(examples(PAGE)[0], imports).replace("http://127.0.0.1:8642", shop.url)
        for text, expected in [(source, warnings), (patched(source, names), [])]:
            project.write("spider.py", text)
            assert re.findall(r"warning: .*", project.run().stderr) == expected
            assert project.titles() == sorted(book.title for book in BOOKS.values())


def test_scrapys_spellings_in_a_callback_say_what_to_write(shop):
    shop.spider(
        """
        if n == 0: self.settings.getint("RETRY_TIMES")
        if n == 1: response.headers.getlist("Link")
        if n == 2: response.request.copy()
        if n == 3: yield Request(response.url, method="POST", body="a=1")
        if n == 4: yield response.follow("/gone", errback=self.lost)
        """,
        methods="def lost(self, failure): return failure.value.response",
    )
    said = shop.project.run(exit=3).stderr
    for words in ("settings.name", "Write get_list", "replace()", "data= or", "error and response"):
        assert words in said
