import os
import shutil
import sqlite3
from contextlib import closing

from tests.support.site import html


def titles(said):
    return sorted(item["title"] for item in said.objects)


def test_the_last_run_or_a_named_one_replaces_the_file(cli, project, site):
    first = site.grow(6)
    project.spider(site.url + "/0")
    cli.crawl()
    site.pages["/0"] = html("alone")
    cli.crawl()
    project.write("out.csv", "somebody's file")
    said = cli("export", "-o", "out.csv", "-o", "new/out.json")
    assert project.titles("out.csv") == project.titles("new/out.json") == ["alone"]
    assert "Wrote 1 item of run 2 to out.csv" in said.err
    assert titles(cli("export", "-o", "-", "--run", "1")) == first
    for run in ("1", "2"):
        cli("export", "-o", "out.sqlite", "--run", run)
    with closing(sqlite3.connect("out.sqlite")) as database:
        assert database.execute("select title from demo").fetchall() == [("alone",)]
    assert "no run 0" in cli("export", "-o", "-", "--run", "0", exit=2).err
    assert "-o items.csv" in cli("export", exit=2).err


def test_an_incremental_job_gives_each_item_of_every_run_once(cli, project, site):
    site.grow(2)
    project.spider(site.url + "/0")
    cli.crawl()
    cli.crawl()
    for count in (4, 7):
        expected = site.grow(count)
        cli.crawl(incremental=True)
    assert titles(cli("export", "-o", "-")) == expected
    assert titles(cli("export", "-o", "-", "--run", "4")) == ["4", "5", "6"]


def test_the_jobs_own_outputs_are_refused(cli, project, site, monkeypatch, tmp_path_factory):
    expected = site.grow(3)
    project.spider(site.url + "/0", outputs=["own.sqlite"])
    project.run()
    os.symlink("items.jsonl", "soft.jsonl")
    os.link("items.jsonl", "hard.jsonl")
    for name in ("./items.jsonl", "own.sqlite", "soft.jsonl", "hard.jsonl"):
        assert "own outputs" in cli("export", "-o", "first.csv", "-o", name, exit=2).err
    assert not os.path.exists("first.csv") and project.titles() == expected
    monkeypatch.chdir(shutil.copytree(project.path, tmp_path_factory.mktemp("copy") / "copy"))
    assert "own outputs" in cli("export", "-o", "items.jsonl", exit=2).err
    os.remove(project.path / "own.sqlite")
    assert "own outputs" in cli("export", "-o", "own.sqlite", exit=2).err


def test_a_deleted_output_can_be_restored_and_goes_on_growing(cli, project, site):
    project.spider(site.url + "/0", incremental=True, outputs=["items.jsonl"])
    for count in (2, 4):
        site.grow(count)
        cli.crawl()
    os.remove("items.jsonl")
    cli("export", "-o", "items.jsonl")
    expected = site.grow(6)
    cli.crawl()
    assert project.titles() == expected


def test_csv_raw_is_remembered(cli, project, site):
    site.pages["/"] = html("=1+1")
    project.spider(site.url + "/", csv_raw=True)
    cli.crawl()
    os.remove("spider.py")
    cli("export", "-o", "raw.csv")
    cli("export", "-o", "safe.csv", "-s", "csv_raw=false")
    assert project.titles("raw.csv") + project.titles("safe.csv") == ["=1+1", "'=1+1"]


def test_no_file_is_emptied_for_items_that_compaction_took(cli, project, site):
    expected = site.grow(3)
    project.spider(site.url + "/0")
    cli.crawl()
    cli("export", "-o", "items.jsonl")
    cli("compact", "--drop-items")
    assert "no longer in the job" in cli("export", "-o", "items.jsonl", exit=1).err
    assert project.titles() == expected
