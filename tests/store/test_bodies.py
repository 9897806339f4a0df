"""Bodies that are stored as differences read back whole, cost little, and go when they should."""

import gzip
import random

import pytest

from crawlkit.model.pages import base_key
from crawlkit.model.rows import Invocation
from crawlkit.rules.runs import StartMode, open_run
from crawlkit.store.bodies import Bodies, forget_old_pages
from crawlkit.store.memory import MemoryStore
from crawlkit.store.reading import state_of
from tests.store.test_contract import issuing, job  # noqa: F401

BOTH_KINDS = pytest.mark.parametrize("incremental", [False, True], ids=["plain", "incremental"])


def text(seed, size=20_000):
    return random.Random(seed).randbytes(size // 2).hex().encode()


class Page:
    """One URL's versions, stored one a night."""

    def __init__(self, store, *, incremental):
        self.store, self.incremental = store, incremental
        self.versions = []

    async def night(self, body, *, gzipped=b""):
        """Store the body in a new run, and return the bytes that this took."""
        store = self.store
        await store.commit(
            lambda txn: open_run(
                txn, Invocation("shop"), StartMode.FRESH, incremental=self.incremental
            )
        )
        await forget_old_pages(store)
        earlier = self.versions[-1][0] if self.versions else b""
        key, stored = await Bodies(store).pack(
            body, await state_of(store), gzipped=gzipped, earlier=earlier
        )
        await store.commit(issuing("a/1", dont_filter=True), {key: stored} if stored else {})
        self.versions.append((key, body))
        return len(key) + len(stored)

    async def unreadable(self):
        """The nights whose bodies do not read back as they were."""
        bodies = Bodies(self.store)
        return [n for n, (key, body) in enumerate(self.versions) if await bodies.read(key) != body]


@BOTH_KINDS
async def test_any_series_of_versions_reads_back(job, incremental):  # noqa: F811
    rng, body = random.Random(1), text(0)
    async with job() as store:
        page = Page(store, incremental=incremental)
        for night in range(40):
            at = rng.randrange(len(body) + 1)
            edit = text(night, rng.choice([8, 100, 2000]))
            edited = body[:at] + edit + body[at:]
            body = rng.choice([body, body, edited, edited, edited, text(0), text(night), b""])
            await page.night(body, gzipped=gzip.compress(body) if night % 2 else b"")
            kept_from = 0 if incremental else night - 1
            assert all(lost < kept_from for lost in await page.unreadable())


@BOTH_KINDS
@pytest.mark.parametrize("size", [300, 20_000, 3_000_000])
async def test_a_new_token_costs_little_more_than_itself(incremental, size):
    page, body = Page(MemoryStore(), incremental=incremental), text(0, size)
    costs = [await page.night(body[:100] + text(night, 32) + body[100:]) for night in range(1, 9)]
    assert max(costs[1:]) < 150 + size // 5000


async def test_an_unchanged_body_keeps_its_key():
    page = Page(MemoryStore(), incremental=True)
    for body in (text(0), text(0), text(0) + b"new", text(0) + b"new", text(0)):
        await page.night(body)
    keys = [key for key, _ in page.versions]
    assert [keys.index(key) for key in keys] == [0, 0, 2, 2, 0]


async def test_an_edit_is_not_paid_for_every_night():
    page = Page(MemoryStore(), incremental=True)
    whole = await page.night(text(0))
    edited = text(0) + text("edit", 6000)
    costs = [await page.night(edited + text(night, 32)) for night in range(1, 30)]
    assert sum(costs) < 3 * whole


async def test_a_plain_job_keeps_an_old_base_only_while_it_is_used(job):  # noqa: F811
    async with job() as store:
        page = Page(store, incremental=False)
        for night in range(5):
            await page.night(text(0) + text(night, 32))
        first = page.versions[0][0]
        assert {base_key(key) for key, _ in page.versions} == {first}
        assert await page.unreadable() == [1, 2]
        for night in range(1, 4):
            await page.night(text(night))
        assert await page.unreadable() == [0, 1, 2, 3, 4, 5]
