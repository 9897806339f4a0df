"""`--verify`, `--rebuild` and `--until`."""

import os

import pytest

from crawlkit.model.events import PageDone
from tests.support.newsroom import JOB, events_in, tampering
from tests.support.project import until


@pytest.fixture
def paused(cli, project, site):
    site.grow(40)
    project.spider(f"{site.url}/0", outputs=["items.jsonl"])
    cli.crawl(max_pages=10)
    return project.path / JOB


def assert_rebuilt(cli, project, site):
    assert "--rebuild" in cli("compact", exit=1).err
    cli("replay", "--rebuild")
    assert "match" in cli("replay", "--verify").out
    cli.crawl()
    assert project.titles() == site.grow(40) and set(site.tally.values()) == {1}


def test_rows_that_are_missing_extra_or_different(cli, project, site, paused, monkeypatch):
    monkeypatch.setattr("crawlkit.store.reading.ROWS_PER_BATCH", 4)
    with tampering(paused, "frontier") as (txn, keys):
        for key in keys[:6]:
            txn.delete(key)
    with tampering(paused, "seen") as (txn, keys):
        txn.put(keys[-1] + b"more", txn.get(keys[0]))
        txn.put(keys[5], b"\xc1")
    (verdict,) = cli("replay", "--verify", "--json", exit=1).objects
    assert verdict["faults"] == {"frontier": {"missing": 6}, "seen": {"extra": 1, "different": 1}}
    assert "frontier: 6 missing" in cli("replay", "--verify", exit=1).out
    assert_rebuilt(cli, project, site)


@pytest.mark.parametrize("damage", ["state", "cut", "overwritten"])
def test_tables_that_cannot_be_read(cli, project, site, paused, damage):
    if damage == "state":
        with tampering(paused, "state") as (txn, keys):
            txn.put(keys[0], b"\xc1")
    elif damage == "cut":
        os.truncate(paused / "tables.mdb", 8192)
    else:
        (paused / "tables.mdb").write_bytes(b"x" * 20_000)
    assert "--rebuild" in cli("replay", "--verify", exit=1).err
    cli("replay", "--rebuild")
    cli("replay", "--verify")
    cli.crawl()
    assert project.titles() == site.grow(40) and set(site.tally.values()) == {1}


def test_the_job_as_of_an_event(cli, paused):
    third = events_in(paused, PageDone)[2]
    (then,) = cli("replay", "--until", str(third.seq), "--json").objects
    assert (then["pages_count"], then["items_scraped"], then["pending"]) == (3, 3, 7)
    assert then["tables"]["frontier"] == len(then["frontier"]) == 7
    assert "3 done" in cli("replay", "--until", str(third.seq)).out
    assert "no event" in cli("replay", "--until", "99999", exit=2).err

    head = events_in(paused)[-1].seq
    (last,) = cli("replay", "--until", str(head), "--json").objects
    cli("compact")
    assert "before the last compaction" in cli("replay", "--until", str(third.seq), exit=2).err
    for seq in (head, head + 1, head + 5):
        assert cli("replay", "--until", str(seq), "--json").objects[0]["tables"] == last["tables"]


def test_beside_a_crawl_verify_and_replay_work_and_writers_are_refused(cli, project, site):
    site.grow(5000)
    site.delay = 0.05
    project.spider(f"{site.url}/0")
    project.spawn("run", "spider.py")
    until(lambda: len(site.visits) > 170)  # Up to 125 of them may be uncommitted.
    assert cli("replay", "--verify", "--json").objects[0]["rows"] > 40
    (result,) = cli("replay", "--json").objects
    assert result["unchanged"] > 0 == result["added"] + result["removed"]
    assert "in use" in cli("compact", exit=1).err
