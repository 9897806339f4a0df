"""Many nights of one job, with random lies, kills and compactions.

Once the site is honest again, the outputs must hold the truth exactly once, and no honest night may
be held. NIGHTS_SEEDS=500 makes it a long hunt, and NIGHTS_FIRST chooses where that begins.
"""

import json
import logging
import os
import random
import sqlite3
from collections import Counter
from contextlib import closing

import pytest
import trio
import trio.testing

from crawlkit.launch.config import RunConfig
from crawlkit.launch.launcher import launch
from crawlkit.rules.retention import Policy
from crawlkit.rules.runs import StartMode
from crawlkit.spider.logs import make_log
from crawlkit.store.changes import accepted_runs, run_changes
from crawlkit.store.compaction import compact
from crawlkit.store.memory import MemoryJob
from crawlkit.store.reading import silent
from crawlkit.testing.killable import KillableStore
from tests.rules.audit.sites import (
    ALTERED,
    ANSWERS,
    MAINTENANCE,
    NOTICE,
    PLACES,
    Archive,
    Lie,
    News,
    RedirectingShop,
    Rows,
    Shop,
)
from tests.support.simulation import A, Web
from tests.support.site import status

NIGHTS = 10
DAY = 86_400
FIRST = int(os.environ.get("NIGHTS_FIRST", 0))
SEEDS = range(FIRST, FIRST + int(os.environ.get("NIGHTS_SEEDS", 2)))
JOBS = {
    "shop": (Shop, {"item_key": "url"}),
    "incremental shop": (Shop, {"item_key": "url", "incremental": True}),
    "versioned shop": (Shop, {"item_key": "url", "incremental": True, "uses_versions": True}),
    "rows": (Rows, {"item_key": "url"}),
    "incremental rows": (Rows, {"item_key": "url", "incremental": True}),
    "redirecting shop": (RedirectingShop, {"item_key": "url", "incremental": True}),
    "news": (News, {"incremental": True}),
    "keyed news": (News, {"item_key": "url", "incremental": True}),
    "id walk": (Archive, {"incremental": True}),
}


class Store(KillableStore):
    def __init__(self, job, steps=None):
        super().__init__(job, {"steps": steps, "commits": None, "items": None})

    def _calendar_time(self):
        return 1.8e9 + trio.current_time()


class Nights:
    def __init__(self, kind, seed, folder):
        self.rng = rng = random.Random(f"{kind} {seed}")
        site, settings = JOBS[kind]
        self.site, self.job, self.web = site(rng), MemoryJob(), Web()
        self.file, self.database = folder / "items.jsonl", folder / "items.sqlite"
        self.settings = {
            **settings,
            "careful": rng.random() < 0.5,
            "concurrent_requests": rng.choice([1, 4, 16]),
            "outputs": [str(self.file), str(self.database)],
        }
        self.web.latency = lambda sent: 0.05
        self.said_missing = set()  # Items whose page was a 404 though it exists.
        self.had_no_price = set()
        self.removed = set()  # As of the last check.
        self.ever_removed = set()
        print(kind, self.settings)

    async def live(self):
        await self.honest_night()
        bad_nights = 0
        for _ in range(NIGHTS):
            await trio.sleep(DAY)
            self.site.next_day()
            # The same lie on three nights would rightly be believed.
            if bad_nights < 2 and self.rng.random() < 0.55:
                bad_nights += 1
                await self.bad_night(Lie.choose(self.rng, self.site))
            else:
                bad_nights = 0
                await self.honest_night()
        await trio.sleep(DAY)
        await self.honest_night()

    def publish(self):
        self.web.pages, self.web.intercept = self.site.pages(), lambda sent: None
        return self.web.pages

    async def bad_night(self, lie):
        print(lie)
        pages = self.publish()
        chosen = {
            url for url in pages if PLACES[lie.place] in url and self.rng.random() < lie.share
        }
        begins = trio.current_time() + lie.begins

        def tell(sent):
            if sent.url == f"{A}/notice":
                return MAINTENANCE
            takes_all = lie.share == 1 and PLACES[lie.place] in sent.url
            if not (sent.url in chosen or takes_all) or not 0 <= sent.at - begins < lie.lasts:
                return None
            if lie.answer == "404":
                self.said_missing |= self.site.items_on(sent.url)
            if lie.answer in ("no price", "notice"):
                self.had_no_price.add(sent.url)
            page = pages.get(sent.url)
            if page is None and lie.answer in ALTERED:
                return status(404)
            return ANSWERS[lie.answer](page, self.site)

        self.web.intercept = tell
        notices_before = self.count_notices()
        # A night may also end in a kill that nobody follows up.
        await self.crawl(gives_up=self.rng.random() < 0.15)
        self.check_nothing_is_lost()
        assert all(item["price"] != "0.00" for item, _ in self.rows())
        if lie.is_on_every_item and self.site.items_are_removed:
            assert self.count_notices() <= notices_before

    def count_notices(self):
        return sum(item["title"] == NOTICE for item, _ in self.rows())

    async def honest_night(self):
        print("honest")
        self.publish()
        state = Store(self.job).txn.state
        if state.run and not state.finished and self.rng.random() < 0.5:
            await self.crawl()  # It finishes last night's run, which is part lie and part stale.
        elif state.finished and self.rng.random() < 0.3:
            await self.crawl(StartMode.RETRY)
        if state.run:
            self.note_removals()
        summary = await self.crawl(StartMode.FRESH)
        assert summary.completed
        assert summary.state.is_accepted, summary.state.verdict.problem_texts
        assert not summary.stats.failed_requests_count
        self.check_file()
        self.check_database()
        if "item_key" in self.settings:
            await self.check_changes()

    async def crawl(self, mode=StartMode.CONTINUE, *, gives_up=False):
        """Run the command again after each kill, and compact now and then."""
        rng = self.rng
        run_before = Store(self.job).txn.state.run
        while True:
            store = Store(self.job, steps=rng.choice([None, rng.randint(1, 70)]))
            state = store.txn.state
            if state.run and rng.random() < 0.25:
                older_than = rng.choice([None, None, 3 * DAY, 0])
                policy = Policy(older_than=older_than, drop_pages=rng.random() < 0.3)
                print("  compacting", policy)
                await compact(Store(self.job), policy, silent, dry_run=False)
                continue
            spider = self.site.spider()
            vars(spider).update(self.settings)
            if state.run > run_before:
                mode = StartMode.JOIN  # A kill at the very end must not begin another run.
            log = make_log(level=logging.CRITICAL)
            config = RunConfig(spider=spider, log=log, mode=mode, network=self.web)
            self.web.intercept, tell = self.counting(store, self.web.intercept), self.web.intercept
            with store.life:
                summary = await launch(config, store)
            self.web.intercept = tell
            if not store.life.cancel_called:
                print("  " + "\n  ".join(summary.summary()))
                return summary
            print("  killed in run", store.txn.state.run)
            if gives_up:
                return None

    @staticmethod
    def counting(store, intercept):
        def count_and_intercept(sent):
            store.count("steps")
            return intercept(sent)

        return count_and_intercept

    def rows(self):
        """The database's items, each with whether it is marked as removed."""
        with closing(sqlite3.connect(self.database)) as database:
            found = database.execute("SELECT url, title, price, _removed_at FROM nights")
            return [
                ({"url": url, "title": title, "price": price}, removed_at is not None)
                for url, title, price, removed_at in found
            ]

    def check_nothing_is_lost(self):
        """Even on a bad night, no row is blanked, and only a 404 can remove a live product."""
        for item, is_removed in self.rows():
            assert item["title"], item
            if is_removed and item["url"] in self.site.items:
                # A product that has come back was rightly missed by a list of the night before.
                came_back = self.removed | self.site.ever_withdrawn
                assert item["url"] in self.said_missing | came_back, item
        self.note_removals()

    def note_removals(self):
        self.removed = {item["url"] for item, is_removed in self.rows() if is_removed}
        self.ever_removed |= self.removed

    def check_database(self):
        live = [item for item, is_removed in self.rows() if not is_removed]
        self.note_removals()
        if "item_key" not in self.settings:
            live = self.without_priceless(live)
        live = [item for item in live if not self.site.may_linger(item["url"])]
        assert sorted(live, key=url_of) == self.truth()

    def truth(self):
        """The site's items. A walk takes an id that was a 404 for a gap, and may never go back."""
        gaps = set()
        if isinstance(self.site, Archive):
            gaps = self.said_missing - {item["url"] for item, _ in self.rows()}
        return [item for url, item in sorted(self.site.items.items()) if url not in gaps]

    def check_file(self):
        lines = [json.loads(line) for line in self.file.read_text().splitlines()]
        assert not self.file.with_name("items.jsonl.partial").exists()
        truth = self.truth()
        if not self.settings.get("incremental"):
            assert sorted(lines, key=url_of) == truth
        elif not self.site.items_are_removed:
            # A story that a false 404 removed is added again when it comes back.
            lines = self.without_priceless(lines)
            came_back = {item["url"]: item for item in lines if item["url"] in self.ever_removed}
            lines = [item for item in lines if item["url"] not in came_back]
            assert sorted([*lines, *came_back.values()], key=url_of) == truth
        else:
            latest, repeats = {}, Counter()
            for item in lines:
                repeats[item["url"]] += latest.get(item["url"]) == item
                latest[item["url"]] = item
            assert [latest.get(item["url"]) for item in truth] == truth
            # Only a product that was removed and came back is delivered again unchanged.
            assert set(+repeats) <= self.ever_removed | self.site.ever_withdrawn

    def without_priceless(self, items):
        """An accepted run publishes an item that lacks only some of its fields."""
        return [item for item in items if item["price"] or item["url"] not in self.had_no_price]

    async def check_changes(self):
        """Every accepted run's changes, applied in turn, give the truth."""
        store, items = Store(self.job), {}
        for number, _ in await store.read(accepted_runs):
            async for change in run_changes(store, number):
                url = change.item["url"]
                assert (url in items) == (change.change != "added"), change
                if change.change == "removed":
                    del items[url]
                else:
                    items[url] = change.item
        items = {url: item for url, item in items.items() if not self.site.may_linger(url)}
        assert items == self.site.items


def url_of(item):
    return item["url"]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", JOBS)
def test_the_truth_comes_out(kind, seed, tmp_path):
    random.seed(seed)
    nights = Nights(kind, seed, tmp_path)
    trio.run(nights.live, clock=trio.testing.MockClock(autojump_threshold=0))
