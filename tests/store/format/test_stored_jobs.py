"""A job that an earlier crawlkit stored still opens, replays and goes on."""

import gzip
import shutil
from contextlib import suppress
from itertools import count

import pytest
import trio
from crawlkit_redis.writer import RedisWriter

from crawlkit.model.events import JobUpgraded
from crawlkit.model.rows import FORMAT
from crawlkit.store.changes import run_changes
from crawlkit.store.lmdb.job import DiskWriter
from crawlkit.store.opening import JobLocation, open_reader, open_writer
from tests.store.format import redis_dumps
from tests.store.format.museum import (
    HERE,
    LOG,
    NEW_PAGES,
    OLD_PAGES,
    crawl,
    held_log_of,
    log_of,
    redis_dump_of,
    web,
)
from tests.store.test_contract import logged
from tests.support.redis_servers import DURABLE, Redis
from tests.support.simulation import A
from tests.support.terminal import Terminal


@pytest.fixture(params=["folder", "redis"])
def restore(request, tmp_path, monkeypatch):
    """A function that puts the stored job of a format in place, and returns its location."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(HERE / "spider.py", "spider.py")

    def to_folder(number):
        shutil.rmtree(LOG.parent, ignore_errors=True)
        LOG.parent.mkdir(parents=True)
        LOG.write_bytes(gzip.decompress(log_of(number).read_bytes()))
        return str(LOG.parent)

    def to_redis(number):
        redis.ask("flushall")
        redis_dumps.restore(redis.url, redis_dump_of(number).read_bytes())
        return redis.url

    if request.param == "folder":
        yield to_folder
    else:
        with Redis(tmp_path, *DURABLE) as redis:
            yield to_redis


async def format_and_baseline(job):
    async with open_reader(JobLocation(job)) as store:
        return await store.stored_format(), await store.read(lambda tables: tables.baseline())


async def first_changes(job):
    async with open_reader(JobLocation(job)) as store:
        return [change.change async for change in run_changes(store, 1)]


@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_a_stored_job(number, restore, capfd):
    job, terminal = restore(number), Terminal(capfd)

    def cli(command, *words):
        return terminal(command, "spider.py", "--job", job, *words)

    (state,) = cli("status", "--json").objects
    assert (state["run"], state["state"], state["pending"]) == (2, "paused", 2)
    assert [failure["url"] for failure in cli("failed", "--json").objects] == [f"{A}/broken"]
    assert len(cli("log", "--json").objects) > 50
    assert trio.run(first_changes, job) == ["added"] * 4
    (replayed,) = cli("replay", "--json").objects
    assert (replayed["unchanged"], replayed["changed"], replayed["added"]) == (5, 0, 0)
    cli("replay", "--verify")
    stored_format, baseline = trio.run(format_and_baseline, job)
    assert (stored_format, baseline.found) == (number, 4)  # Readers have migrated nothing.

    site = web(["/3", "/4", "/5"])
    assert crawl(site, job).state.is_accepted
    assert set(site.tally) - {f"{A}/gone"} == {A + path for path in ("/login", "/4", "/5")}
    assert site.visits[0].headers["cookie"] == "who=guest"
    assert trio.run(format_and_baseline, job) == (FORMAT, baseline)
    cli("compact")
    cli("replay", "--verify")
    items = cli("export", "-o", "-").objects
    assert sorted(item["title"] for item in items) == ["1", "2", "3", "4", "5", "home", "room/1"]
    assert items[0]["kinds"][::3] == ["2026-01-02", "文"]


@pytest.mark.parametrize("number", range(2, FORMAT + 1))
@pytest.mark.parametrize("way_out", ["accept", "replay", "next night"])
def test_a_held_run_keeps_what_it_withheld(number, way_out, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    shutil.copy(HERE / "spider.py", "spider.py")
    LOG.parent.mkdir(parents=True)
    LOG.write_bytes(gzip.decompress(held_log_of(number).read_bytes()))
    cli = Terminal(capfd)
    assert "'title'" in cli("status", "--json").objects[0]["problems"][0]

    if way_out == "next night":
        assert crawl(web(OLD_PAGES + NEW_PAGES)).state.is_accepted
    else:
        cli(*{"accept": ["accept"], "replay": ["replay", "--commit"]}[way_out])
    added = [row["item"] for row in cli("changes", "--json").objects if row["change"] == "added"]
    assert {item["url"]: item["title"] for item in added} == {
        A + path: None if way_out == "accept" else path[1:] for path in NEW_PAGES
    }
    cli("replay", "--verify")


class Killed(Exception):
    pass


async def open_for_writing(job):
    async with open_writer(JobLocation(job, "museum")) as store:
        return len(await logged(store, JobUpgraded))


def test_a_migration_that_is_stopped_before_any_commit_is_done_again(restore, monkeypatch, capfd):
    expected = trio.run(format_and_baseline, restore(1))[1]

    def dying(commit):
        async def commit_or_die(*arguments):
            if next(commits) == fatal:
                raise Killed
            return await commit(*arguments)

        return commit_or_die

    for writer in (DiskWriter, RedisWriter):
        monkeypatch.setattr(writer, "commit", dying(writer.commit))
    for fatal in count():
        job, commits, survived = restore(1), count(), False
        with suppress(Killed):
            survived = trio.run(open_for_writing, job)
        assert trio.run(format_and_baseline, job) == (FORMAT, expected)
        assert trio.run(open_for_writing, job) == 1
        Terminal(capfd)("replay", "--verify", "--job", job)
        if survived:
            assert fatal > 3
            break


def test_workers_that_start_together_migrate_once(restore):
    job, upgrades = restore(1), []

    async def work():
        upgrades.append(await open_for_writing(job))

    async def together():
        async with trio.open_nursery() as nursery:
            for _ in range(3):
                nursery.start_soon(work)

    trio.run(together)
    assert upgrades == [1, 1, 1]
