"""What is particular to a job in a folder."""

import os
import random
import resource
import shutil
import stat

import pytest

from crawlkit import CrawlkitError
from crawlkit.launch.config import RunConfig
from crawlkit.launch.launcher import launch
from crawlkit.model.events import PageDone, RobotsRead, RunStarted
from crawlkit.model.rows import FORMAT
from crawlkit.model.schema import TABLE_NAMES, all_rows
from crawlkit.spider.logs import make_log
from crawlkit.store.bodies import Bodies
from crawlkit.store.lmdb import checkpoint, environment
from crawlkit.store.lmdb.job import DiskReader, DiskWriter
from crawlkit.store.lmdb.log import META
from crawlkit.store.memory import MemoryJob, MemoryStore
from tests.support.simulation import Titles, Web


async def crawl(path, pages=30, **settings):
    web = Web()
    web.tree(pages)
    web.latency = lambda sent: 0
    return await launch(RunConfig(spider=Titles(path, **settings), log=make_log(), network=web))


def rows_of(store):
    def read(txn):
        txn.flush()
        return {name: list(all_rows(txn.rows, name)) for name in TABLE_NAMES}

    return store.read_now(read)


def rebuilt(store):
    return MemoryStore(MemoryJob(store.log.records(0, limit=10**6)))


def add_robots(number, size):
    text = random.Random(number).randbytes(size // 2).hex()
    return lambda txn: txn.emit(RobotsRead, f"http://{number}", text)


async def test_a_job_is_private_and_ignores_itself(tmp_path):
    await crawl(tmp_path / "job")
    assert stat.S_IMODE((tmp_path / "job").stat().st_mode) == 0o700
    assert (tmp_path / "job/.gitignore").read_text() == "*\n"


@pytest.mark.parametrize("harm", ["deleted", "empty", "garbage", "cut short", "stale", "foreign"])
async def test_unusable_tables_are_rebuilt_from_the_log(tmp_path, harm):
    job, tables = tmp_path / "job", tmp_path / "job/tables.mdb"
    await crawl(job, 300, max_pages=50)
    earlier = tables.read_bytes()
    await crawl(job, 300, max_pages=100)
    await crawl(tmp_path / "other", 5)
    contents = {
        "empty": b"",
        "garbage": os.urandom(50_000),
        "cut short": tables.read_bytes()[:12_288],
        "stale": earlier,
        "foreign": (tmp_path / "other/tables.mdb").read_bytes(),
    }
    tables.unlink()
    if harm != "deleted":
        tables.write_bytes(contents[harm])
    for kind in (DiskReader, DiskWriter):
        store = kind(job)
        assert rows_of(store) == rows_of(rebuilt(store))
        assert store.read_now(lambda tables: tables.state.counts["pages"]) == 150
        await store.close()


async def test_tables_that_are_ahead_of_a_restored_log_are_discarded(tmp_path):
    job = tmp_path / "job"
    await crawl(job, max_pages=5)
    shutil.copy(job / "log.mdb", tmp_path / "backup")
    await crawl(job, max_pages=20)
    shutil.copy(tmp_path / "backup", job / "log.mdb")
    assert (await crawl(job, max_pages=1)).stats.pages_count == 6


async def test_a_log_that_was_cut_short_is_refused(tmp_path):
    await crawl(tmp_path / "job", 200)
    os.truncate(tmp_path / "job/log.mdb", 16_384)
    for kind in (DiskReader, DiskWriter):
        with pytest.raises(CrawlkitError, match="damaged"):
            kind(tmp_path / "job")


async def test_both_files_grow_while_a_reader_looks_on(tmp_path, monkeypatch):
    monkeypatch.setattr(environment, "_FIRST_MAP", 2**16)
    writer = DiskWriter(tmp_path / "job")
    reader = DiskReader(tmp_path / "job")
    for number in range(40):
        await writer.commit(add_robots(number, 100_000))
        await reader.refresh()
        assert reader.read_now(lambda tables, n=number: tables.robots(f"http://{n}"))
    assert len(rows_of(writer)["robots"]) == 40
    await writer.close()
    await reader.close()


async def test_a_rule_that_raises_changes_nothing(tmp_path):
    def half_done(txn):
        txn.emit(RunStarted, 7, False, format=FORMAT)
        raise ValueError

    writer = DiskWriter(tmp_path / "job")
    await writer.commit(add_robots(1, 10))
    with pytest.raises(ValueError):
        await writer.commit(half_done)
    await writer.commit(add_robots(2, 10))
    assert (writer.head, writer.txn.state.run) == (2, 0)
    await writer.close()


async def test_a_newer_format_is_refused(tmp_path):
    writer = DiskWriter(tmp_path / "job")
    writer.log.environment.write(lambda txn: txn.put(META + b"format", b"99"))
    await writer.close()
    with pytest.raises(CrawlkitError, match="Upgrade crawlkit"):
        DiskWriter(tmp_path / "job")


async def test_there_is_one_writer(tmp_path):
    writer = DiskWriter(tmp_path / "job")
    with pytest.raises(CrawlkitError, match=f"in use by process {os.getpid()}"):
        DiskWriter(tmp_path / "job")
    await writer.close()
    await DiskWriter(tmp_path / "job").close()


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / ".gitignore").write_text("mine")
    with pytest.raises(CrawlkitError, match="other files"):
        DiskWriter(tmp_path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


async def test_only_the_last_two_runs_keep_their_pages(tmp_path):
    for _ in range(4):
        await crawl(tmp_path / "job", 3)
    reader = DiskReader(tmp_path / "job")
    pages = [event.page for event in reader.log.replay(0) if type(event) is PageDone]
    readable = [bool(await Bodies(reader).read(page.body)) for page in pages]
    # The first run's bodies are the bases of the others.
    assert readable == [True] * 3 + [False] * 3 + [True] * 6
    await reader.close()


async def test_a_few_large_rows_are_saved_without_waiting_for_more_events(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "_CHECKPOINT_BYTES", 250_000)
    writer, saved = DiskWriter(tmp_path / "job"), []
    for number in range(6):
        await writer.commit(add_robots(number, 100_000))
        saved.append(writer._tables.saved)
    assert saved == [0, 0, 3, 3, 3, 6]
    await writer.close()


async def test_a_disk_that_fills_as_a_job_is_created_leaves_no_damage(tmp_path):
    (tmp_path / "lock").touch()
    (tmp_path / "log.mdb-lock").write_bytes(bytes(2**16))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (resource.getpagesize(), limits[1]))
    try:
        with pytest.raises(CrawlkitError, match="free some space"):
            DiskWriter(tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    DiskWriter(tmp_path).close_now()
