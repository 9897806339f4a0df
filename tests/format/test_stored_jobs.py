"""A job that an earlier crawlkit stored still opens, replays and goes on."""

import gzip
import shutil

import pytest

from crawlkit.store.codec import FORMAT
from tests.format.museum import HERE, LOG, crawl, log_of, web
from tests.support.simulation import A
from tests.support.terminal import Terminal


@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_a_stored_job(number, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    cli = Terminal(capfd)
    shutil.copy(HERE / "spider.py", "spider.py")
    LOG.parent.mkdir(parents=True)
    LOG.write_bytes(gzip.decompress(log_of(number).read_bytes()))

    (state,) = cli("status", "--json").objects
    assert (state["run"], state["state"], state["pending"]) == (2, "paused", 2)
    assert [failure["url"] for failure in cli("failed", "--json").objects] == [f"{A}/broken"]
    assert len(cli("log", "--json").objects) > 50
    (replayed,) = cli("replay", "--json").objects
    assert (replayed["unchanged"], replayed["changed"], replayed["added"]) == (5, 0, 0)

    site = web(["/3", "/4", "/5"])
    assert crawl(site).completed
    assert set(site.tally) == {f"{A}/login", f"{A}/4", f"{A}/5"}
    assert site.visits[0].headers["cookie"] == "who=guest"
    cli("compact")
    cli("replay", "--verify")
    items = cli("export", "-o", "-").objects
    assert sorted(item["title"] for item in items) == ["1", "2", "3", "4", "5", "home", "room/1"]
    assert items[0]["kinds"][::3] == ["2026-01-02", "文"]
