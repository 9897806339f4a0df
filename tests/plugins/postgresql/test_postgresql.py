import os
import signal
from contextlib import ExitStack
from datetime import UTC, date, datetime
from decimal import Decimal

import psycopg
import pytest
import trio
from crawlkit_postgresql.output import PostgresOutput
from psycopg.rows import dict_row

from crawlkit.model.errors import StorageError
from tests.support.logged_job import LoggedJob, numbered
from tests.support.reading import without_own_columns
from tests.support.servers import free_port, pgbouncer_server, postgres_server


@pytest.fixture(scope="module")
def server():
    with postgres_server() as server:
        yield server


@pytest.fixture
def url(server):
    execute(server.url, "DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    return server.url


def execute(url, query):
    with psycopg.connect(url, row_factory=dict_row) as db:
        cursor = db.execute(query)
        return cursor.fetchall() if cursor.description else None


def items_in(url):
    return [without_own_columns(row) for row in execute(url, "SELECT * FROM shop ORDER BY n")]


def numbers_in(url, table="shop"):
    return [row["n"] for row in execute(url, f"SELECT n FROM {table} ORDER BY n")]


def type_of(url, column):
    return execute(url, f"SELECT pg_typeof({column})::text AS type FROM shop")[0]["type"]


async def test_a_key_has_one_row_through_reruns_and_retractions(job, url):
    job.set(item_key=("n",))
    await job.start([{"n": 1, "old": "a"}, {"n": 2}])
    await job.write(url)
    execute(url, "ALTER TABLE shop ADD mine text; UPDATE shop SET mine = 'kept'")
    _, second = await job.start([{"n": 1, "mine": "b"}, {"n": 2}])
    await job.write(url)
    await job.retract(second)
    await job.write(url)
    assert items_in(url) == [{"n": 1, "old": None, "mine": "kept", "mine_2": "b"}]


async def test_values_keep_their_types(job, url):
    item = {
        "n": -(2**63),
        "text": "007 \\ \u2028 '😀\"",
        "flag": False,
        "x": 52.520006599999995,
        "infinite": float("-inf"),
        "price": Decimal("1.10"),
        "big": 2**70,
        "raw": b"\0\xff",
        "day": date(2026, 1, 2),
        "local": datetime(2026, 1, 2, 3, 4, 5, 6),
        "zoned": datetime(2026, 1, 2, tzinfo=UTC),
        "tags": ["a", {"b": None}],
        "none": None,
    }
    await job.start([item])
    await job.export(url)
    assert items_in(url) == [item] and str(items_in(url)[0]["price"]) == "1.10"


@pytest.mark.parametrize("together", [False, True])
@pytest.mark.parametrize(
    ("values", "column_type", "stored"),
    [
        ([None, 5], "bigint", None),
        ([None, ["a"]], "jsonb", None),
        ([1, 0.1], "double precision", None),
        ([2**60 + 1, 0.5], "numeric", None),
        ([0.5, 2**60 + 1], "numeric", None),
        ([0.1 + 0.2, Decimal(1)], "numeric", [Decimal("0.30000000000000004"), 1]),
        ([1, 2**70], "numeric", None),
        ([1, "007"], "text", ["1", "007"]),
        (["a", [1]], "text", ["a", "[1]"]),
        ([True, 2], "text", ["true", "2"]),
        ([b"\xff" * 90, "a"], "text", ["/" * 120, "a"]),
        ([datetime(2026, 1, 2, 3), 1], "text", ["2026-01-02T03:00:00", "1"]),
        (
            [date(2026, 1, 2), datetime(2026, 1, 2, 3)],
            "timestamp without time zone",
            [datetime(2026, 1, 2), datetime(2026, 1, 2, 3)],
        ),
    ],
)
async def test_a_column_is_widened_and_loses_nothing(
    job, url, together, values, column_type, stored
):
    await job.start()
    for n, value in enumerate(values):
        await job.emit([{"n": n, "v": value}])
        if not together:
            await job.write(url)
    await job.write(url)
    assert type_of(url, "v") == column_type
    assert [item["v"] for item in items_in(url)] == (stored or values)


async def test_a_type_that_the_user_chose_is_kept(job, url):
    await job.start([{"n": 1, "price": "1.50"}])
    await job.write(url)
    execute(url, "ALTER TABLE shop ALTER price TYPE numeric USING price::numeric")
    await job.emit([{"n": 2, "price": "2.50"}, {"n": 3, "price": "Ask us"}])
    await job.write(url)
    assert [item["price"] for item in items_in(url)] == [Decimal("1.50"), Decimal("2.50")]
    assert "could not hold 1" in job.notes[0]


async def test_any_name_is_safe(job, url):
    long = "é" * 40
    names = ["a", "A", "", "_id", "_first_seen", "xmin", "%s", "%00", "$1", "a\0", 7, "cells"]
    names += ['x"); DROP TABLE shop; --', long + "1", long + "2", "b" * 63, "B" * 63, "stored"]
    odd = LoggedJob('pg_"; %s' + long)
    for sign in (1, -1):
        await odd.start([{name: sign * n for n, name in enumerate(names, 1)}])
        await odd.write(url)
    [owner] = execute(url, "SELECT DISTINCT quote_ident(owner) AS name FROM _crawlkit_columns")
    rows = execute(url, f"SELECT * FROM {owner['name']} ORDER BY a DESC")
    first, second = map(without_own_columns, rows)
    assert list(first.values()) == [-n for n in second.values()] == list(range(1, len(names) + 1))


async def test_a_refused_row_blocks_no_others_and_widens_nothing(job, url):
    await job.start([{"n": 0, "code": "a"}])
    await job.write(url)
    execute(url, "ALTER TABLE shop ADD CHECK (n <> 13), ALTER code TYPE varchar(3)")
    execute(url, "CREATE VIEW mine AS SELECT n FROM shop")
    bad = [
        {"n": 13},
        {"n": 1, "code": "long"},
        {"n": "a view depends on its type"},
        {"n": 2, "new": "a\0"},
        {"n": 3, "new": ["a\0"]},
        {"n": 4, **dict.fromkeys(range(2000), 1)},
    ]
    await job.emit([*numbered(*range(20, 40)), *bad, *numbered(40)])
    await job.write(url)
    assert numbers_in(url) == [0, *range(20, 41)] and list(items_in(url)[0]) == ["n", "code"]
    assert f"could not hold {len(bad)}" in job.notes[0] and "s3cret" not in job.notes[0]


async def test_items_that_a_view_keeps_out_are_refused_together(job, url, monkeypatch):
    await job.start([{"n": 0, "price": None, "size": 1}], incremental=True)
    await job.write(url)
    execute(url, "CREATE VIEW mine AS SELECT * FROM shop")
    batches, upsert = [], PostgresOutput.upsert

    def count_batch(output, events):
        batches.append(events)
        return upsert(output, events)

    monkeypatch.setattr(PostgresOutput, "upsert", count_batch)
    kept_out = [{"n": n, "price": n} for n in range(1, 50)]
    await job.emit([*kept_out, {"n": 50, "size": 0.5}, {"n": 51, "size": 2}])
    await job.write(url)
    assert len(batches) == 1
    assert [list(item.values()) for item in items_in(url)] == [[0, None, 1], [51, None, 2]]

    execute(url, "DROP VIEW mine")
    await job.start(incremental=True)
    await job.write(url)
    assert numbers_in(url) == list(range(52))


async def test_a_foreign_table_is_refused(job, url):
    execute(url, "CREATE TABLE shop AS SELECT 9 AS n")
    await job.start(numbered(1))
    with pytest.raises(StorageError, match="crawlkit did not make"):
        await job.write(url, overwrite=True)
    assert numbers_in(url) == [9]


async def test_a_dropped_table_is_filled_again(job, url):
    await job.start(numbered(1))
    async with job.writing(url) as deliver:
        await deliver([])
        execute(url, "DROP TABLE shop")
        await deliver(numbered(2))
    assert numbers_in(url) == [1, 2]


async def test_a_crash_of_the_server_loses_nothing_and_is_waited_out(job, server, url):
    await job.start()
    async with job.writing(url + "?options=-csynchronous_commit%3Doff") as deliver:
        await deliver(numbered(1))
        await deliver(numbered(2))
        server.kill(signal.SIGKILL)
        await job.emit(numbered(3))
        await trio.to_thread.run_sync(server.start)
    assert numbers_in(url) == [1, 2, 3]


async def test_a_frozen_server_is_waited_for_only_up_to_the_limit(job, url, monkeypatch):
    await job.start(numbered(1))
    others = {row["pid"] for row in execute(url, "SELECT pid FROM pg_stat_activity")}
    ours = "SELECT pid FROM pg_stat_activity WHERE application_name = 'crawlkit'"
    job.set(outage_wait=0)
    with ExitStack() as cleanup, pytest.raises(StorageError, match=r"not answered.*outage_wait"):
        async with job.writing(url) as deliver:
            await deliver([])
            for pid in {row["pid"] for row in execute(url, ours)} - others:
                os.kill(pid, signal.SIGSTOP)
                cleanup.callback(os.kill, pid, signal.SIGCONT)
            monkeypatch.setattr("crawlkit.outputs.databases.server._SILENCE_SECONDS", 0.1)
            await job.emit(numbered(2))


async def test_a_step_that_is_only_slow_is_not_repeated(job, url, monkeypatch):
    await job.start(numbered(1))
    await job.write(url)
    execute(
        url,
        "CREATE TABLE calls (n serial); CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS"
        " 'BEGIN INSERT INTO calls DEFAULT VALUES; PERFORM pg_sleep(0.5); RETURN NEW; END';"
        " CREATE TRIGGER slow AFTER INSERT ON shop EXECUTE FUNCTION slow()",
    )
    monkeypatch.setattr("crawlkit.outputs.databases.server._SILENCE_SECONDS", 0.1)
    await job.emit(numbered(2))
    await job.write(url)
    assert (numbers_in(url), numbers_in(url, "calls")) == ([1, 2], [1])


async def test_the_wait_ends_at_the_limit(job):
    job.set(outage_wait=0.2)
    await job.start(numbered(1))
    with pytest.raises(StorageError, match=r"refused.*outage_wait") as raised:
        await job.write(f"postgresql://jo:s3cret@127.0.0.1:{free_port()}/test")
    assert "s3cret" not in str(raised.value)


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("s3cret", "wrong-s3cret", "authentication failed.*Check the user"),
        ("/postgres?", "/absent?", '"absent" does not exist'),
        ("?", "?sslmode=nonsense", "Check the URL"),
        ("?", "?keepalives=often", "Check the URL"),
        ("?", "?connect_timeout=soon", "Check the URL"),
        ("?", "?options=-cnonsense%3D1", "Check .options="),
        ("?", "?sslmode=require", "does not support SSL"),
        ("?", "?options=-csearch_path%3Dabsent", "may not create a table"),
    ],
)
async def test_a_wrong_url_is_refused_at_once(job, url, right, wrong, message):
    job.set(outage_wait=0)
    await job.start(numbered(1))
    with pytest.raises(StorageError, match=message) as raised:
        await job.write((url + "?").replace(right, wrong))
    assert "s3cret" not in str(raised.value) and "outage_wait" not in str(raised.value)


async def test_a_refusal_by_any_host_of_several_is_reported(job, url):
    await job.start(numbered(1))
    server = url.replace("s3cret", "wrong").removesuffix("/postgres")
    with pytest.raises(StorageError, match="Check the user"):
        await job.write(f"{server},127.0.0.1:{free_port()}/postgres")


async def test_a_server_that_is_not_yet_writable_is_waited_for(job, url):
    job.set(outage_wait=0)
    await job.start(numbered(1))
    options = "?target_session_attrs=read-write&options=-cdefault_transaction_read_only%3Don"
    with pytest.raises(StorageError, match=r"session is read-only.*outage_wait"):
        await job.write(url + options)


async def test_pgbouncer_is_waited_for_when_full_and_takes_a_schema(job, server, url):
    execute(url, 'DROP SCHEMA IF EXISTS "my shop" CASCADE; CREATE SCHEMA "my shop"')
    job.set(outage_wait=0)
    await job.start(numbered(1))
    with pgbouncer_server(server, max_clients=1) as pooler:
        target = pooler.url + "?options=-csearch_path%3D%22my%5C%20shop%22"
        with psycopg.connect(pooler.url), pytest.raises(StorageError, match="outage_wait"):
            await job.write(target)
        job.set(outage_wait=60)
        await job.write(target)
        with pytest.raises(StorageError, match="Check the user"):
            await job.write(target.replace("s3cret", "wrong"))
    assert numbers_in(url, '"my shop".shop') == [1]


async def test_two_jobs_that_change_the_same_columns_change_no_value(job, url):
    await job.start([{"n": 0, "size": 1}])
    await job.write(url)
    # The server's default must not make the second job read the columns as they were.
    target = url + "?options=-cdefault_transaction_isolation%3Dserializable"
    async with trio.open_nursery() as nursery:
        with psycopg.connect(url) as reader:
            reader.execute("SELECT FROM shop")
            for n, size in enumerate(["007", Decimal("1.5")], 1):
                other = LoggedJob()
                await other.start([{"n": n, "size": size, "new": n}])
                nursery.start_soon(other.write, target)
                while len(execute(url, "SELECT pid FROM pg_locks WHERE NOT granted")) < n:
                    await trio.sleep(0.01)
    assert [(row["size"], row["new"]) for row in items_in(url)] == [
        ("1", None),
        ("007", 1),
        ("1.5", 2),
    ]


async def test_jobs_that_start_together_create_one_table(url):
    async with trio.open_nursery() as nursery:
        for n in range(6):
            job = LoggedJob()
            await job.start(numbered(n))
            nursery.start_soon(job.write, url)
    assert numbers_in(url) == list(range(6))


async def test_a_statement_timeout_halves_the_batch(job, url):
    await job.start(numbered(0))
    await job.write(url)
    execute(
        url,
        "CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS"
        " 'BEGIN PERFORM pg_sleep(0.02); RETURN NULL; END';"
        " CREATE TRIGGER slow AFTER INSERT OR DELETE ON shop FOR EACH ROW EXECUTE FUNCTION slow()",
    )
    target = url + "?options=-cstatement_timeout%3D200"
    events = await job.emit(numbered(*range(1, 13)))
    await job.write(target)
    assert numbers_in(url) == list(range(13))
    await job.retract(*events)
    await job.write(target)
    assert numbers_in(url) == [0]


async def test_a_second_role_can_use_the_schema_and_a_table_that_it_is_granted(job, url):
    await job.start(numbered(1))
    await job.write(url)
    execute(
        url,
        "CREATE ROLE second LOGIN PASSWORD 's3cret'; GRANT ALL ON SCHEMA public TO second;"
        " GRANT SELECT, INSERT, UPDATE ON shop TO second",
    )
    for name in ("news", "blog", "shop"):
        other = LoggedJob(name)
        await other.start(numbered(2))
        await other.write(url.replace("//test:", "//second:"))
    await job.emit([{"n": 3, "new": 1}])
    await job.write(url)
    assert [numbers_in(url, name) for name in ("news", "blog", "shop")] == [[2], [2], [1, 2, 3]]


def test_a_killed_crawl_leaves_each_row_once(project, site, url):
    titles, site.delay = site.grow(120), 0.02
    project.spider(f"{site.url}/0")
    project.stop_after(site, 80, "-o", url)
    done = project.crawlkit("run", "spider.py")
    assert sorted(row["title"] for row in execute(url, "SELECT title FROM demo")) == titles
    assert "s3cret" not in done.stderr
