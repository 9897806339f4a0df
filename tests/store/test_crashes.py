"""Stops a real crawl at every step that touches the disk, by a kill and by a power cut.

However it was stopped, and however its recovery was, the outputs equal an undisturbed run's.
"""

import os
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
import trio

from crawlkit import CrawlkitError, Spider
from crawlkit.store.lmdb.job import DiskReader
from tests.support.power_cuts import Image, Recorder
from tests.support.reading import rows_in
from tests.support.site import html

# A folder each, so that no output gains from another's syncs.
OUTPUTS = [f"{kind}/out.{kind}" for kind in ("jsonl", "json", "csv", "sqlite")]


class Shop(Spider):
    name = "shop"
    concurrent_requests = 1  # So that every run has its items in one order.
    robots_txt_obey = False
    unhurried = False

    async def parse(self, response):
        title = response.css("h1::text").get()
        # While it is recorded, each page's items get writes of their own.
        while self.unhurried and not self.has_written(response.meta.get("previous", "")):
            await trio.sleep(0.002)
        yield {"title": title, **({f"late in {title[:5]}": 1} if title.endswith("2") else {})}
        for link in response.css("a::attr(href)").getall():
            yield response.follow(link, meta={"previous": title})

    def has_written(self, title):
        def holds_title(file):
            with suppress(FileNotFoundError):
                return title.encode() in file.read_bytes()

        # The file itself, or the partial one beside it.
        return all(any(map(holds_title, self.folder.glob(name + "*"))) for name in self.file_names)


class Trial:
    def __init__(self, root, site, incremental):
        self.root, self.site, self.incremental = root, site, incremental
        self.file_names = OUTPUTS
        self.run = 0
        self.tried = set()
        self.expected = None

    def publish_next(self):
        self.run += 1
        for n in range(3):
            self.site.pages[f"/{n}"] = html(f"run {self.run} page {n}", f"/{(n + 1) % 3}")

    def crawl(self, *, unhurried=False):
        """What a user does after a crash, unless the run turns out to have finished."""
        if (self.root / "job/log.mdb").exists() and self._has_finished():
            return
        spider = Shop(self.root / "job")
        spider.folder, spider.unhurried = self.root / "items", unhurried
        spider.file_names = self._files_that_grow_during_the_crawl()
        spider.outputs = [str(spider.folder / name) for name in self.file_names]
        spider.start_urls, spider.incremental = [f"{self.site.url}/0"], self.incremental
        assert spider.start().completed

    def record(self, image, **options):
        image.restore(self.root)
        with Recorder(self.root, image) as recorder:
            self.crawl(**options)
        return recorder

    def outputs(self):
        # A power cut can bring back a lock's file, which the next run removes.
        paths = [p for p in (self.root / "items").glob("*/*") if p.suffix != ".lock"]
        return {p.name: rows_in(p) if p.suffix == ".sqlite" else p.read_bytes() for p in paths}

    def untried(self, images):
        """Each different disk that those steps can leave."""
        for image in images:
            for left in image.aftermaths():
                files = left.files()
                # What a draft or a lock holds is never read again.
                files.update({path: b"" for path in files if path.endswith(("part", "lock"))})
                if (key := hash(frozenset(files.items()))) not in self.tried:
                    self.tried.add(key)
                    yield left

    def require_recovery(self, images, history=""):
        for image in self.untried(images):
            try:
                image.restore(self.root)
                self.crawl()
                assert self.outputs() == self.expected
            except Exception as error:
                error.add_note(f"After {history}{image.step}")
                raise

    def _files_that_grow_during_the_crawl(self):
        """After the first run, all but the partial files wait for the verdict."""
        if self.run == 1:
            return self.file_names
        return (
            [] if self.incremental else [name for name in self.file_names if "sqlite" not in name]
        )

    def _has_finished(self):
        try:
            store = DiskReader(self.root / "job")
        except CrawlkitError:
            return False
        state = store.read_now(lambda tables: tables.state)
        store.close_now()
        return state.finished and state.run == self.run


@pytest.fixture
def root(monkeypatch):
    monkeypatch.setattr("crawlkit.spider.context._GATHER_SECONDS", 0)
    # The model says what a sync keeps. In memory, the real ones take no time.
    memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    with tempfile.TemporaryDirectory(dir=memory) as folder:
        yield Path(folder, "project")


def undisturbed(trial, nights):
    """The last night's images. Its outputs become the expected ones."""
    images = [Image()]
    for _ in range(nights):
        trial.publish_next()
        recorder = trial.record(images[-1], unhurried=True)
        images = recorder.images
    assert {"pwrite", "fsync", "replace", "LMDB commit", "SQLite commit"} <= set(recorder.calls)
    trial.expected = trial.outputs()
    for name in OUTPUTS:
        first = 1 if trial.incremental or name.endswith(".sqlite") else nights
        titles = [f"run {run} page {n}" for run in range(first, nights + 1) for n in range(3)]
        assert [row["title"] for row in rows_in(trial.root / "items" / name)] == titles
    return images


@pytest.mark.parametrize(("nights", "incremental"), [(1, False), (2, False), (2, True)])
def test_a_stop_at_any_step_changes_no_output(root, site, nights, incremental):
    trial = Trial(root, site, incremental)
    trial.require_recovery(undisturbed(trial, nights))


@pytest.mark.parametrize(
    ("step", "loss"),
    [
        ("the end of pwrite of out.json.partial", "half of each"),
        ("the end of replace of out.csv", "a kill"),
    ],
)
def test_a_second_stop_at_any_step_of_recovery_changes_no_output(root, site, step, loss):
    """The hardest first stops: in the middle of an append, and before a rename is synced."""
    trial = Trial(root, site, incremental=False)
    *_, stop = (
        left
        for image in undisturbed(trial, nights=2)
        for left in image.aftermaths()
        if f"{step} (" in left.step and loss in left.step
    )
    recovery = trial.record(stop)
    assert trial.outputs() == trial.expected
    trial.require_recovery(recovery.images, f"{stop.step}, and then ")


def test_a_stop_at_any_step_leaves_each_item_in_one_dated_file(root, site):
    trial = Trial(root, site, incremental=True)
    trial.publish_next()
    trial.file_names = ["json/monday.json", "csv/monday.csv"]
    images = trial.record(Image(), unhurried=True).images
    trial.file_names = ["json/tuesday.json", "csv/tuesday.csv"]
    for image in trial.untried(images):
        image.restore(root)
        trial.crawl()
        for kind in ("json", "csv"):
            rows = [
                row for path in sorted(root.glob(f"items/*/*day.{kind}")) for row in rows_in(path)
            ]
            titles = [row["title"] for row in rows]
            assert titles == [f"run 1 page {n}" for n in range(3)], image.step
