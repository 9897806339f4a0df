"""A packed log is small, and gives the events that were committed, in every kind of store."""

import random
from functools import partial
from itertools import count

import pytest
import trio

from crawlkit.model import events
from crawlkit.model.errors import StorageError
from crawlkit.model.values import digest, pack
from crawlkit.rules.retention import Policy
from crawlkit.rules.runs import StartMode
from crawlkit.store import packing
from crawlkit.store.compaction import compact
from crawlkit.store.lmdb.job import DiskReader, DiskWriter
from crawlkit.store.memory import MemoryStore
from crawlkit.store.packing import pack_log
from crawlkit.store.reading import all_events, silent
from tests.store.test_contract import begin, issuing, job  # noqa: F401
from tests.store.test_disk import crawl

ITEMS = 300


def item(number, edits):
    data = {"id": number, "text": random.Random(number).randbytes(500).hex() + " edited" * edits}
    return pack(data), 0, digest(number), digest(data), b""


class Nights:
    """Logs nights on which a few items change, and remembers what it logged."""

    def __init__(self):
        self.logged = []
        self._rng = random.Random(1)
        self._edits = [0] * ITEMS

    async def log(self, store, *, order=sorted, accepted=True):
        self._edits[self._rng.randrange(ITEMS)] += 1
        after = store.head if self.logged else 0
        await store.commit(partial(begin, mode=StartMode.FRESH))
        numbers = order(range(ITEMS))
        for start in range(0, len(numbers), 50):
            await store.commit(partial(self._pages, numbers[start : start + 50]))
        if accepted:
            await store.commit(lambda txn: txn.emit(events.RunAccepted, txn.state.run, 0, 0, 0))
        await store.commit(lambda txn: txn.emit(events.RunFinished, {}))
        self.logged += await read(store, after)

    def shuffled(self, numbers):
        return self._rng.sample(numbers, len(numbers))

    def _pages(self, numbers, txn):
        issuing(*(f"a/{number}" for number in numbers))(txn)
        for number in numbers:
            txn.emit(events.ItemEmitted, *item(number, self._edits[number]))


async def read(store, after=0, kinds=()):
    return [event async for batch in all_events(store, after, store.head, kinds) for event in batch]


async def log_bytes(store):
    size = after = 0
    while records := await store.maintenance.read_records(after, 64):
        size += sum(len(record) for _, record in records)
        after = records[-1][0]
    return size


@pytest.mark.parametrize("is_shuffled", [False, True], ids=["in order", "shuffled"])
async def test_a_later_night_costs_little_and_reads_as_before(job, is_shuffled):  # noqa: F811
    nights, sizes = Nights(), []
    for _ in range(4):
        async with job() as store:
            await nights.log(store, order=nights.shuffled if is_shuffled else sorted)
            await pack_log(store)
            sizes.append(await log_bytes(store))
    assert sizes[3] - sizes[2] < sizes[0] / 20

    async with job() as store:
        by_seq = {event.seq: event for event in await read(store)}
        assert [by_seq[event.seq] for event in nights.logged] == nights.logged
        for event in nights.logged[::97]:
            assert await store.event(event.seq) == event
        middle = nights.logged[-100].seq
        later = [e for e in nights.logged if e.seq > middle and type(e) is events.ItemEmitted]
        assert await read(store, middle, [events.ItemEmitted]) == later


async def test_a_bad_night_does_not_make_the_next_one_dear():
    nights, store, sizes = Nights(), MemoryStore(), []
    for is_good in (True, True, False, True):
        await nights.log(store, order=sorted if is_good else lambda numbers: [], accepted=is_good)
        await pack_log(store)
        sizes.append(await log_bytes(store))
    assert sizes[3] - sizes[2] < sizes[0] / 20


async def test_one_event_takes_two_records_however_old_the_job(monkeypatch):
    nights, store, reads = Nights(), MemoryStore(), []
    for _ in range(8):
        await nights.log(store, order=nights.shuffled)
        await pack_log(store)
    records = MemoryStore.records

    def counted(*arguments, **options):
        reads.append(arguments)
        return records(*arguments, **options)

    monkeypatch.setattr(MemoryStore, "records", counted)
    store = MemoryStore(store.job)
    for event in nights.logged[::50]:
        reads.clear()
        assert await store.event(event.seq) == event
        assert len(reads) <= 2


async def test_compaction_keeps_the_log_packed(job):  # noqa: F811
    nights = Nights()
    async with job() as store:
        for _ in range(4):
            await nights.log(store)
        await pack_log(store)
        items, size = await read(store, kinds=[events.ItemEmitted]), await log_bytes(store)
        await compact(store, Policy(), silent, dry_run=False)
        assert await log_bytes(store) < 1.5 * size
        await nights.log(store)
        await pack_log(store)
        assert await log_bytes(store) < 1.6 * size
        assert (await read(store, kinds=[events.ItemEmitted]))[: len(items)] == items


async def test_packing_that_stops_at_any_step_is_finished_later(job, monkeypatch):  # noqa: F811
    monkeypatch.setattr(packing, "_STEP_BYTES", 200_000)
    nights = Nights()
    async with job() as store:
        for _ in range(3):
            await nights.log(store)
        log, replace = store.maintenance, store.maintenance.replace_records

        async def replace_and_fail(*arguments):
            await replace(*arguments)
            raise StorageError("The disk is full.")

        monkeypatch.setattr(log, "replace_records", replace_and_fail)
        for steps in count():
            assert await read(store) == nights.logged
            if await log.packed_until() == store.head:
                assert steps > 3
                break
            await pack_log(store)


@pytest.mark.parametrize("job", ["redis"], indirect=True)
async def test_workers_that_finish_together_pack_once(job, monkeypatch):  # noqa: F811
    monkeypatch.setattr(packing, "_STEP_BYTES", 200_000)
    nights = Nights()
    async with job() as first, job() as second:
        await first.refresh()
        for _ in range(3):
            await nights.log(first)
        await second.refresh()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(pack_log, first)
            nursery.start_soon(pack_log, second)
            assert await read(second) == nights.logged
        assert await first.maintenance.packed_until() == first.head
        assert await read(second) == nights.logged


async def test_a_reader_goes_on_while_the_log_is_packed(tmp_path):
    nights, writer = Nights(), DiskWriter(tmp_path / "job")
    await nights.log(writer)
    reader, first_night = DiskReader(tmp_path / "job"), list(nights.logged)
    await nights.log(writer)
    size = await writer.size()
    await pack_log(writer)
    assert await writer.size() < 0.9 * size
    assert await read(reader) == first_night
    await reader.refresh()
    assert await read(reader) == nights.logged
    await reader.close()
    await writer.close()


async def test_a_crawl_packs_its_job_but_not_on_the_first_night(tmp_path):
    marks = []
    for _ in range(2):
        await crawl(tmp_path / "job", 5)
        reader = DiskReader(tmp_path / "job")
        marks.append(reader.log.packed_until)
        await reader.close()
    assert marks == [0, reader.head]
