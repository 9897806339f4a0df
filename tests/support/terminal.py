"""Commands and crawls run within the test's process, which is far quicker than a new one."""

import json
from typing import NamedTuple

from crawlkit.cli.loading import make_spider
from crawlkit.cli.main import main


class Said(NamedTuple):
    out: str
    err: str

    @property
    def objects(self):
        return [json.loads(line) for line in self.out.splitlines()]


class Terminal:
    def __init__(self, capture):
        self._capture = capture

    def __call__(self, *words, exit=0):
        self._capture.readouterr()
        code = main(words)
        said = Said(*self._capture.readouterr())
        assert code == exit, said.err
        return said

    def crawl(self, arguments=None, **settings):
        """Run spider.py in the working folder."""
        overrides = {name: str(value) for name, value in settings.items()}
        return make_spider("spider.py", arguments or {}, overrides).start()
