import os
import sqlite3
from contextlib import closing
from datetime import date
from decimal import Decimal
from pathlib import Path

import pytest
import trio

from crawlkit.model.errors import StorageError
from crawlkit.spider.log_source import has_failure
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
        assert len(job.failing) == 1
        async with job.writing(OUT):
            await trio.sleep(0.2)
            db.rollback()
    assert numbers_in(OUT) == [1]
    assert not job.failing


async def test_an_export_that_fails_leaves_the_old_table(job):
    await job.start(numbered(1))
    await job.export(OUT)
    await job.emit([dict.fromkeys(range(3000))])
    with pytest.raises(StorageError):
        await job.export(OUT)
    assert numbers_in(OUT) == [1]


async def test_a_decimal_is_a_number_unless_a_float_would_change_it(job):
    numbers = ["9.99", "120.50", "1060", "-0.1", "1E+22"]
    texts = ["0.12345678901234567890", "9007199254740993", "1E+400", "NaN", "sNaN"]
    await job.start([{"price": Decimal(text)} for text in numbers + texts])
    await job.write(OUT)
    assert [row["price"] for row in rows_in(OUT)] == [*map(float, numbers), *texts]


async def test_a_table_gains_the_time_columns_that_it_lacks(job):
    execute("""
        CREATE TABLE shop (_id TEXT PRIMARY KEY, n, _changed_at);
        INSERT INTO shop VALUES ('old', 9, 'mine');
        CREATE TABLE _crawlkit_columns (owner COLLATE NOCASE, field, name);
        INSERT INTO _crawlkit_columns VALUES ('shop', NULL, '_id'), ('shop', 'n', 'n');
    """)
    await job.start(numbered(1))
    await job.write(OUT)
    with closing(sqlite3.connect(OUT)) as db:
        rows = db.execute("SELECT n, _changed_at, _changed_at_2 IS NULL FROM shop").fetchall()
    assert rows == [(9, "mine", True), (1, None, False)]


async def test_a_row_that_the_users_index_refuses_blocks_no_others(job):
    await job.start(numbered(1))
    await job.write(OUT)
    execute("CREATE UNIQUE INDEX mine ON shop (n)")
    await job.emit([{"n": 2}, {"n": 1, "again": True}, {"n": 3}])
    await job.write(OUT)
    assert numbers_in(OUT) == [1, 2, 3] and "could not hold 1" in job.notes[0]


async def test_a_retraction_in_mid_run_touches_only_its_own_row(job):
    await job.start(numbered(1, 2))
    async with job.writing(OUT) as deliver:
        [wrong] = await job.emit(numbered(3))
        await deliver([])
        execute("DELETE FROM shop WHERE n = 2")
        await job.retract(wrong)
    assert numbers_in(OUT) == [1]


def refuse(condition):
    execute(f"""
        CREATE TRIGGER mine BEFORE INSERT ON shop WHEN {condition}
        BEGIN SELECT raise(ABORT, 'not today'); END
    """)


@pytest.mark.parametrize("listed", [1, 100])
async def test_refused_items_arrive_in_their_latest_state_once_the_table_is_fixed(
    job, monkeypatch, listed
):
    monkeypatch.setattr("crawlkit.outputs.databases.base._MAX_LISTED_REFUSALS", listed)
    job.set(item_key=("n",))

    async def night(items):
        events = await job.start(items, incremental=True)
        await job.write(OUT)
        return events

    await night([{"n": 0, "v": "good"}])
    refuse("new.v = 'bad'")
    replaced, _, removed, retracted = await night([{"n": n, "v": "bad"} for n in (1, 2, 3, 4)])
    assert "could not hold 4 items" in job.notes[0]
    await job.start([{"n": replaced.item["n"], "v": "good"}], incremental=True)
    await job.remove(removed)
    await job.retract(retracted)
    await job.write(OUT)
    assert "could not hold 2 items" in job.notes[0]

    execute("DROP TRIGGER mine")
    await night([])
    with closing(sqlite3.connect(OUT)) as db:
        rows = db.execute("SELECT n, v, _removed_at IS NOT NULL FROM shop ORDER BY n").fetchall()
    assert rows == [(0, "good", False), (1, "good", False), (2, "bad", False), (3, "bad", True)]
    assert job.notes == []


async def test_an_item_that_is_always_refused_fails_only_its_own_run(job):
    await job.start(numbered(0), incremental=True)
    await job.write(OUT)
    refuse("new.n = 1")
    failures = []
    for items in (numbered(1, 2), numbered(3)):
        execute("DELETE FROM shop WHERE n = 2")  # As a reader that consumes rows does.
        await job.start(items, incremental=True)
        await job.write(OUT)
        failures.append(has_failure(job.notes))
        assert len(job.failing) == 1
    assert failures == [True, False]
    assert numbers_in(OUT) == [0, 3]


async def test_many_refusals_draw_few_warnings(job, capsys):
    await job.start(numbered(0))
    await job.write(OUT)
    refuse("true")
    await job.emit(numbered(*range(1, 30)))
    await job.write(OUT)
    assert capsys.readouterr().err.count("cannot hold") == 10
    assert "could not hold 29" in job.notes[0]


async def test_a_row_that_cannot_be_deleted_is_explained(job):
    [event] = await job.start(numbered(1))
    await job.write(OUT)
    execute("CREATE TRIGGER mine BEFORE DELETE ON shop BEGIN SELECT raise(ABORT, 'in use'); END")
    await job.retract(event)
    with pytest.raises(StorageError, match=r"in use\. Let the row"):
        await job.write(OUT)
