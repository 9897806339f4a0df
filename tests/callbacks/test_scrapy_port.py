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
