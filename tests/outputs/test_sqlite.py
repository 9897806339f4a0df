import os
import sqlite3
from contextlib import closing
from datetime import date
from decimal import Decimal
from pathlib import Path

import pytest
import trio

from crawlkit.model.errors import StorageError
from tests.support.logged_job import LoggedJob, numbered
from tests.support.reading import numbers_in, rows_in

OUT = "out.sqlite"


def execute(script):
    with closing(sqlite3.connect(OUT)) as db:
        db.executescript(script)


async def test_reruns_add_no_duplicates(job):
    for numbers in [(1, 2, 1), (2, 3)]:
        await job.start(numbered(*numbers))
        await job.write(OUT)
    assert numbers_in(OUT) == [1, 2, 3]


async def test_a_keys_row_is_replaced_but_for_columns_that_the_user_added(job):
    job.set(item_key=("n",))
    await job.start([{"n": 1, "old": "a"}])
    await job.write(OUT)
    execute("ALTER TABLE shop ADD COLUMN mine; UPDATE shop SET mine = 'kept'")
    await job.start([{"n": 1, "mine": "b"}])
    await job.write(OUT)
    assert rows_in(OUT) == [{"n": 1, "old": None, "mine": "kept", "mine_2": "b"}]


async def test_any_field_name_keeps_a_column_of_its_own(job):
    names = ["a", "A", "a_2", "", "_id", "rowid", 'x"); DROP TABLE shop; --', "a\0", "select", 7]
    await job.start([{name: n for n, name in enumerate(names)}])
    await job.write(OUT)
    await job.start([dict(reversed([(name, -n) for n, name in enumerate(names)]))])
    await job.write(OUT)
    first, second = rows_in(OUT)
    assert list(first)[:5] == ["a", "A_2", "a_2_2", "_", "_id_2"]
    assert list(first.values()) == [-n for n in second.values()] == list(range(len(names)))


async def test_values(job):
    kept = {"code": "007", "n": 7, "x": 0.5, "raw": b"\xff", "none": None, "nul": "a\0b"}
    turned = {"big": 2**63, "price": Decimal("1.10"), "day": date(2026, 1, 2), "tags": ["é"]}
    await job.start([{}, {**kept, **turned}])
    await job.write(OUT)
    texts = {"big": str(2**63), "price": 1.1, "day": "2026-01-02", "tags": '["é"]'}
    assert rows_in(OUT)[1] == {**kept, **texts}


async def test_other_tables_are_left_alone_and_a_foreign_namesake_is_refused(job):
    execute("CREATE TABLE Shop (_id, n); INSERT INTO Shop VALUES (0, 9)")
    other = LoggedJob('my "other"')
    await other.start(numbered(5))
    await other.write(OUT)
    await job.start(numbered(1))
    with pytest.raises(StorageError, match="crawlkit did not make"):
        await job.write(OUT)
    assert numbers_in(OUT) == [9]
    for _ in range(2):
        await job.write(OUT, overwrite=True)
        await job.emit(numbered(2))
    assert numbers_in(OUT) == [1, 2] and rows_in(OUT, 'my ""other""') == numbered(5)


async def test_a_file_that_is_no_database_is_refused(job):
    Path(OUT).write_text("last month's work")
    await job.start(numbered(1))
    with pytest.raises(StorageError, match="not an SQLite database"):
        await job.write(OUT)
    assert Path(OUT).read_text() == "last month's work"


async def test_a_deleted_database_is_filled_from_the_start_of_the_run(job):
    await job.start(numbered(0), incremental=True)
    await job.write(OUT)
    await job.start(numbered(1), incremental=True)
    async with job.writing(OUT, ending="paused") as deliver:
        await deliver([])
        os.remove(OUT)
        await deliver(numbered(2))
    assert numbers_in(OUT) == [1, 2]
    execute("DROP TABLE shop")
    await job.write(OUT)
    assert numbers_in(OUT) == [1, 2]


async def test_a_retraction_leaves_what_still_stands(job):
    job.set(item_key=("n",))
    _, gone = await job.start([{"n": 1, "v": "first"}, {"n": 2}], incremental=True)
    await job.write(OUT)
    [update] = await job.start([{"n": 1, "v": "wrong"}], incremental=True)
    await job.write(OUT)
    await job.retract(gone, update)
    await job.emit([{"n": 3, "v": "new"}])
    await job.write(OUT)
    assert rows_in(OUT) == [{"n": 1, "v": "first"}, {"n": 3, "v": "new"}]


async def test_a_locked_database_is_waited_for_up_to_the_limit(job, monkeypatch):
    monkeypatch.setattr("crawlkit.outputs.databases.sqlite._BUSY_SECONDS", 0)
    await job.start(numbered(1))
    with closing(sqlite3.connect(OUT)) as db:
        db.execute("BEGIN EXCLUSIVE")
        job.set(outage_wait=0.2)
        with pytest.raises(StorageError, match=r"locked.*outage_wait"):
            await job.write(OUT)
        job.set(outage_wait=60)
        await job.write(OUT, ending="paused")
        assert "when the run is resumed" in job.notes[0]
        async with job.writing(OUT):
            await trio.sleep(0.2)
            db.rollback()
    assert numbers_in(OUT) == [1]


async def test_an_export_that_fails_leaves_the_old_table(job):
    await job.start(numbered(1))
    await job.export(OUT)
    await job.emit([dict.fromkeys(range(3000))])
    with pytest.raises(StorageError):
        await job.export(OUT)
    assert numbers_in(OUT) == [1]
