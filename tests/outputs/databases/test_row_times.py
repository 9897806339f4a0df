"""`_first_seen`, `_changed_at` and `_removed_at`, which are the same in every database."""

import itertools
import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import psycopg
import pymongo
import pytest
from psycopg.rows import dict_row

from tests.support.logged_job import LoggedJob
from tests.support.servers import mongodb_server, postgres_server

TIMES = ("_first_seen", "_changed_at", "_removed_at")


def sqlite_rows(target):
    with closing(sqlite3.connect(target)) as db:
        db.row_factory = sqlite3.Row
        return [dict(row) for row in db.execute("SELECT * FROM shop")]


def postgres_rows(target):
    with psycopg.connect(target, row_factory=dict_row) as db:
        return db.execute("SELECT * FROM shop").fetchall()


def mongodb_rows(target):
    with pymongo.MongoClient(target, tz_aware=True) as client:
        return list(client.get_default_database().shop.find())


@pytest.fixture(params=["sqlite", "postgresql", "mongodb"])
def database(request, tmp_path):
    """A target, and the function that reads its rows."""
    if request.param == "sqlite":
        yield "out.sqlite", sqlite_rows
    elif request.param == "postgresql":
        with postgres_server() as server:
            yield server.url, postgres_rows
    else:
        with mongodb_server(tmp_path) as server:
            yield server.url, mongodb_rows


async def test_rows_show_when_they_came_changed_and_went(job, database):
    target, read_rows = database
    night_numbers = itertools.count(1)

    async def night(job, items):
        time = datetime(2026, 1, next(night_numbers), tzinfo=UTC).timestamp()
        job.store.now = lambda: time
        return await job.start(items)

    def night_of(time):
        time = datetime.fromisoformat(time) if isinstance(time, str) else time
        return time and time.astimezone(UTC).day

    def nights():
        return {row["n"]: tuple(night_of(row[name]) for name in TIMES) for row in read_rows(target)}

    job.set(item_key=("n",), volatile_fields=frozenset({"views"}))
    _, _, third = await night(job, [{"n": n, "price": 1, "views": 1} for n in (1, 2, 3)])
    await job.write(target)
    *_, brief = await night(job, [{"n": 1, "price": 1, "views": 2}, {"n": 2, "price": 2}, {"n": 4}])
    await job.remove(third, brief)
    await job.write(target)
    assert nights() == {1: (1, 1, None), 2: (1, 2, None), 3: (1, 1, 2), 4: (2, 2, 2)}

    await night(job, [{"n": 3, "price": 2, "_first_seen": "the site's own"}])
    await job.write(target)
    assert nights()[3] == (1, 3, None)
    assert "the site's own" in [row.get("_first_seen_2") for row in read_rows(target)]

    # A job that is begun again knows nothing, and the table keeps what it knew.
    new_job = LoggedJob()
    new_job.set(item_key=("n",))
    await night(new_job, [{"n": 1, "price": 3}])
    await new_job.write(target)
    assert nights()[1] == (1, 4, None)
