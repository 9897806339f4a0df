"""The commands, on a job in Redis."""

import json
import shlex
import signal

import pytest

from crawlkit.cli.main import main
from tests.plugins.redis.test_workers import gate
from tests.support.project import TITLES_AND_LINKS, until
from tests.support.redis_servers import Redis
from tests.support.site import html, status


@pytest.fixture
def crawlkit(project, redis, monkeypatch, capsys):
    """Runs a command in this process, and returns what it printed."""
    monkeypatch.chdir(project.path)
    monkeypatch.setattr("sys.dont_write_bytecode", True)

    def run(command, *words, exit=0):
        code = main([command, "--job", redis.url, *words])
        printed = capsys.readouterr()
        assert code == exit, printed.err
        return printed.out + printed.err * (exit != 0)

    return run


def test_failures_are_listed_explained_retried_and_exported(project, site, crawlkit):
    expected = site.grow(12)
    site.intercept = lambda visit: status(400) if visit.path == "/2" else None
    project.spider(f"{site.url}/0")
    assert "There is no job" in crawlkit("status", exit=1)
    crawlkit("run", "spider.py", "-o", "items.jsonl", exit=3)
    assert json.loads(crawlkit("status", "--json"))["items_scraped"] == 8
    assert json.loads(crawlkit("failed", "--json"))["url"] == f"{site.url}/2"
    assert f"{site.url}/1" in crawlkit("why", f"{site.url}/4")
    assert crawlkit("log", "--json").count('"ItemEmitted"') == 8
    site.intercept = lambda visit: None
    crawlkit("retry", "-o", "items.jsonl")
    crawlkit("export", "-o", "all.csv")
    assert project.titles() == project.titles("all.csv") == expected


def test_replay_corrects_a_job_and_compact_shrinks_it(project, site, redis, crawlkit):
    expected = site.grow(30)
    project.spider(f"{site.url}/0", keep_pages=True, incremental=True)
    crawlkit("run", "spider.py", "-o", "items.jsonl")
    methods = TITLES_AND_LINKS.replace('"title": ', '"title": "new " + ')
    project.spider(f"{site.url}/0", methods=methods, keep_pages=True, incremental=True)
    crawlkit("replay", "spider.py", "--commit")
    crawlkit("compact")
    crawlkit("replay", "spider.py", "-o", "replayed.jsonl")
    assert project.titles("replayed.jsonl") == [f"new {title}" for title in expected]
    assert len(site.visits) == 30

    sizes = json.loads(crawlkit("compact", "--json", "--older-than", "0s", "--drop-pages"))
    assert (sizes["before"]["pages"], sizes["after"]["pages"]) == (30, 0)
    assert sizes["after"]["bytes"] < sizes["before"]["bytes"]
    redis.ask("del", "crawlkit:{demo}:table:items")
    crawlkit("replay", "--verify", exit=1)
    crawlkit("replay", "--rebuild")
    crawlkit("replay", "--verify")
    assert not redis.ask("keys", "*draft*")
    crawlkit("run", "spider.py", "-o", "items.jsonl", "--fresh")
    assert project.titles() == project.titles("replayed.jsonl")


def test_a_running_worker_is_shown_and_keeps_compact_away(project, site, redis, crawlkit):
    site.grow(20)
    _, opened = gate(site, "/3")
    project.spider(f"{site.url}/0")
    worker = project.spawn("run", "spider.py", "--job", redis.url)
    until(lambda: "/3" in site.tally)
    (shown,) = json.loads(crawlkit("status", "--json"))["workers"]
    assert f":{worker.pid}:" in shown["id"]
    assert "Stop its workers" in crawlkit("compact", exit=1)
    worker.send_signal(signal.SIGINT)
    until(lambda: "Pausing" in worker.output.read_text())
    opened.set()
    assert worker.wait(60) == 130
    assert json.loads(crawlkit("status", "--json"))["workers"] == []


def test_why_knows_of_the_bloom_filter(project, site, crawlkit):
    site.grow(4)
    project.spider(f"{site.url}/0", seen_filter="bloom")
    crawlkit("run", "spider.py")
    assert "Bloom filter" in crawlkit("why", f"{site.url}/2")
    crawlkit("compact")
    crawlkit("replay", "--verify")


def test_the_password_is_never_printed(project, site, tmp_path):
    site.grow(2)
    project.spider(f"{site.url}/0")
    with Redis(tmp_path, "--requirepass", "hunter22") as server:
        done = project.run("--job", server.url.replace("//", "//:hunter22@"))
    assert "--fresh" in done.stderr
    assert "hunter22" not in done.stderr + done.stdout


def test_after_redis_goes_back_to_a_snapshot_the_same_command_ends_the_run(project, site, tmp_path):
    expected = site.grow(60)
    project.spider(f"{site.url}/0", concurrent_requests=1, lease_time=1)
    with Redis(tmp_path) as server:
        project.run("--job", server.url, "-s", "max_pages=10")
        _, opened = gate(site, "/12")
        worker = project.spawn("run", "spider.py", "--job", server.url, "-o", "items.jsonl")
        until(lambda: (project.path / "items.jsonl").read_text().count("\n") == 12)
        server.ask("save")
        _, never = gate(site, "/40")
        opened.set()
        until(lambda: (project.path / "items.jsonl").read_text().count("\n") == 40)
        server.restart()
        assert worker.wait(60) == 1
        never.set()
        assert "has lost commits" in worker.output.read_text()
        project.run("--job", server.url)
    assert project.titles() == expected


def test_the_suggested_accept_publishes_the_workers_file(project, site, crawlkit):
    site.grow(12)
    project.spider(f"{site.url}/0")
    crawlkit("run", "spider.py", "-o", "items.jsonl")
    site.pages["/0"] = html("alone")
    summary = crawlkit("run", "spider.py", "-o", "items.jsonl", "--fresh", exit=5)
    assert main(shlex.split(summary.rpartition(" crawlkit ")[2])) == 0
    assert project.titles() == ["alone"]
