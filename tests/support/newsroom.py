"""A news site that grows from night to night, its spider, and ways to look into their job."""

from contextlib import closing, contextmanager

import lmdb

from crawlkit.store.lmdb.checkpoint import PREFIXES
from crawlkit.store.lmdb.job import DiskReader
from tests.support.site import html

JOB = ".crawlkit/demo"

NEWS = """
async def parse(self, response):
    for link in response.css("a::attr(href)").re("/story.*"):
        story = response.follow(link, callback=self.story, once=True)
        if await self.seen(story):
            return
        yield story
    for link in response.css("a::attr(href)").re("/list.*"):
        yield response.follow(link)

async def story(self, response):
    yield {"title": response.css("h1::text").get()}
"""


def publish(site, count):
    """Stories 0 to count-1, the newest first and four to a list. Returns the titles, sorted."""
    stories = [f"/story{n}" for n in reversed(range(count))]
    site.pages.update({path: html(path.removeprefix("/story")) for path in stories})
    for page, start in enumerate(range(0, count, 4)):
        older = [f"/list{page + 1}"] * (start + 4 < count)
        site.pages[f"/list{page}"] = html("list", *stories[start : start + 4], *older)
    site.log.clear()
    return sorted(map(str, range(count)))


def events_in(folder, *kinds):
    store = DiskReader(folder)
    try:
        records = store.log.records(0, limit=10**9)
        while more := store.log.records(records[-1][0], limit=10**9):
            records += more
        return [event for _, record in records for event in store.codec.events(record, 0, kinds)]
    finally:
        store.close_now()


def distinct_disks(images):
    """What a stop at those steps can leave. Staged files and locks do not count."""
    disks = {}
    for left in (left for image in images for left in image.aftermaths()):
        files = left.files()
        kept = {path: files[path] for path in files if not path.endswith((".new", "part", "lock"))}
        disks[frozenset(kept.items()), any(path.endswith(".new") for path in files)] = left
    return disks.values()


@contextmanager
def tampering(folder, table):
    """A write transaction on the job's tables, and the keys of one of them."""
    path, prefix = str(folder / "tables.mdb"), PREFIXES[table]
    with (
        closing(lmdb.open(path, subdir=False, lib_version=0)) as file,
        file.begin(write=True) as txn,
    ):
        yield txn, [key for key, _ in txn.cursor() if key.startswith(prefix)]
