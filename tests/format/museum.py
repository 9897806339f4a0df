"""Writes the log of a small job in today's format, beside those of earlier formats.

    python -m tests.format.museum

Run it once for each new format. A file that a release wrote is never written again.
"""

import gzip
import logging
import shutil
import tempfile
from contextlib import chdir
from pathlib import Path

import trio

from crawlkit.cli.loading import make_spider
from crawlkit.cli.main import main
from crawlkit.launch.config import RunConfig
from crawlkit.launch.launcher import launch
from crawlkit.spider.logs import make_log
from crawlkit.store.codec import FORMAT
from tests.support.simulation import A, Web
from tests.support.site import Answer, html, moved, status

HERE = Path(__file__).parent
LOG = Path(".crawlkit/museum/log.mdb")


def log_of(number):
    return HERE / f"format-{number}.mdb.gz"


def web(new_pages=()):
    site = Web()
    site.latency = lambda sent: 0
    links = ["/1", "/old", "/gone", "/broken", "/private", "http://b.test/", *new_pages]
    pages = {
        "/robots.txt": Answer("User-agent: *\nDisallow: /private"),
        "/login": Answer("welcome", headers={"Set-Cookie": "who=guest"}),
        "/0": html("home", *links),
        "/old": moved("/2"),
        "/broken": status(400),
        **{path: html(path[1:]) for path in ("/1", "/2", "/room/1", *new_pages)},
    }
    site.pages = {A + path: answer for path, answer in pages.items()}
    return site


def crawl(site, **attributes):
    spider = make_spider("spider.py", {}, {})
    vars(spider).update(attributes)
    return trio.run(
        launch, RunConfig(spider=spider, log=make_log(level=logging.ERROR), network=site)
    )


def write():
    """A run that was compacted and then corrected by replay, and a second that is paused."""
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        shutil.copy(HERE / "spider.py", "spider.py")
        crawl(web(), mended=False)
        assert main(["compact"]) == main(["replay", "--commit"]) == 0
        crawl(web(["/3", "/4", "/5"]), max_items=1)
        log_of(FORMAT).write_bytes(gzip.compress(LOG.read_bytes(), mtime=0))


if __name__ == "__main__":
    write()
