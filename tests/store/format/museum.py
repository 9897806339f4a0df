"""Writes a small job in today's format, from a folder and from Redis, beside the earlier ones.

    python -m tests.store.format.museum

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
from crawlkit.model.rows import FORMAT
from crawlkit.rules.runs import StartMode
from crawlkit.spider.logs import make_log
from tests.store.format import redis_dumps
from tests.support.redis_servers import DURABLE, Redis
from tests.support.simulation import A, Web
from tests.support.site import Answer, html, moved, status

HERE = Path(__file__).parent
LOG = Path(".crawlkit/museum/log.mdb")


def log_of(number):
    return HERE / f"format-{number}.mdb.gz"


def held_log_of(number):
    return HERE / f"format-{number}-held.mdb.gz"


def redis_dump_of(number):
    return HERE / f"format-{number}.redis.gz"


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


def crawl(site, job=None, mode=StartMode.CONTINUE, **attributes):
    spider = make_spider("spider.py", {}, {})
    spider.crawldir = job
    vars(spider).update(attributes, keep_pages=True)
    return trio.run(
        launch,
        RunConfig(spider=spider, log=make_log(level=logging.ERROR), mode=mode, network=site),
    )


def fill(job=None):
    """A run that was compacted and then corrected by replay, and a second that is paused."""
    where = ["--job", job] if job else []
    crawl(web(), job, mended=False)
    assert main(["compact", *where]) == main(["replay", "--commit", *where]) == 0
    crawl(web(["/3", "/4", "/5"]), job, StartMode.FRESH, max_items=1)


OLD_PAGES, NEW_PAGES = ([f"/{n}" for n in range(first, first + 6)] for first in (10, 20))


def write_held():
    """An accepted run, and a compacted second one that is held because its titles are lost."""
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        shutil.copy(HERE / "spider.py", "spider.py")
        crawl(web(OLD_PAGES))
        assert crawl(web(OLD_PAGES + NEW_PAGES), mended=False).state.is_held
        assert main(["compact"]) == 0
        held_log_of(FORMAT).write_bytes(gzip.compress(LOG.read_bytes(), mtime=0))


def write():
    with tempfile.TemporaryDirectory() as folder, chdir(folder), Redis(folder, *DURABLE) as redis:
        shutil.copy(HERE / "spider.py", "spider.py")
        fill()
        log_of(FORMAT).write_bytes(gzip.compress(LOG.read_bytes(), mtime=0))
        fill(redis.url)
        redis_dump_of(FORMAT).write_bytes(redis_dumps.dump(redis.url))


if __name__ == "__main__":
    write()
    write_held()
