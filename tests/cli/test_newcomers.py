"""What people do in their first days: paste hints, reuse scripts, and change their minds."""

import re
import shlex
import sqlite3
from contextlib import closing

import pytest

from crawlkit import CrawlkitError, Spider
from crawlkit.model.values import pack
from tests.support.responses import page
from tests.support.site import html, status


def test_hints_can_be_pasted_though_arguments_are_secret(project, site):
    site.pages = {"/": html("home", "/a"), "/a": status(400)}
    project.spider(site.url + "/")
    told = project.run("-a", "user=bob", exit=3).stderr
    site.pages["/a"] = html("a")
    retried = project.crawlkit(*shlex.split(told.partition("To retry them: crawlkit")[2])).stderr
    assert project.titles() == ["a", "home"] and "1 request pending" in retried
    assert "***" not in told and "bob" not in told and "crawlkit run" not in retried


def test_a_url_that_has_no_job_lists_those_that_there_are(project, site):
    site.pages = {"/guide/": html("home")}
    project.crawlkit("run", f"{site.url}/guide/")
    [job] = (project.path / ".crawlkit").glob("*_guide_*")
    told = project.crawlkit("changes", f"{site.url}/guide", exit=1).stderr
    assert f"--job .crawlkit/{job.name}" in told


def test_a_wrong_setting_after_s_is_not_taken_for_an_attribute(project, site):
    project.spider(site.url + "/")
    told = project.run("-s", "max_items=0", exit=2).stderr
    assert "max_items must be" in told and "rename" not in told


def test_a_command_does_not_set_off_a_scripts_own_crawl(project, site):
    site.pages = {"/": html("home")}
    project.spider(site.url + "/")
    script = (project.path / "spider.py").read_text()
    project.write("spider.py", f"{script}\nprint(Demo().start().items)\n")
    assert project.run().stats["run"] == 1
    project.crawlkit("replay", "spider.py")
    assert len(site.visits) == 1 and project.titles() == ["home"]


def test_a_new_item_key_doubles_no_row(project, site):
    site.pages = {"/": html("home")}
    project.spider(site.url + "/")
    project.run("-o", "items.db")
    project.spider(site.url + "/", incremental=True, item_key="title")
    assert "item_key has changed" in project.run("-o", "items.db", exit=1).stderr
    project.run("-O", "items.db")
    assert project.run("-o", "items.db").stats["items_scraped"] == 0
    project.crawlkit("export", "-o", "all.jsonl")
    assert project.titles() == project.titles("all.jsonl") == ["home"]
    with closing(sqlite3.connect(project.path / "items.db")) as database:
        assert database.execute("select title from demo").fetchall() == [("home",)]

    project.spider(site.url + "/", incremental=True)
    assert "items.jsonl would get a second copy" in project.run(exit=1).stderr


async def test_scrapys_start_is_not_silently_ignored(tmp_path):
    class Ported(Spider):
        async def start(self):
            yield

    with pytest.raises(CrawlkitError, match="start_requests"):
        await Ported(tmp_path / "job").run()


def test_a_forgotten_get_is_named():
    with pytest.raises(TypeError, match=r"Call \.get\(\)"):
        pack({"title": page("<h1>a</h1>").css("h1::text")})


@pytest.mark.parametrize("added", ["more.jsonl", "more.csv", "more.sqlite"])
def test_an_output_added_to_an_incremental_job_comes_with_a_way_to_every_item(project, site, added):
    site.pages = {"/": html("home")}
    project.spider(site.url + "/", incremental=True)
    assert "To save every item" not in project.run().stderr
    told = project.run("-o", added).stderr
    assert f"earlier runs were not written to {added}." in told
    hint = told.partition("To save every item: crawlkit")[2].splitlines()[0]
    project.crawlkit(*shlex.split(hint))
    assert "home" in (project.path / "all-items.jsonl").read_text()
    assert "To save every item" not in project.run("-o", added).stderr


def test_the_next_dated_file_is_not_taken_for_an_added_output(project, site):
    site.pages = {"/": html("home")}
    project.spider(site.url + "/", incremental=True)
    project.run("-o", "night-{run}.csv")
    assert "To save every item" not in project.run("-o", "night-{run}.csv").stderr


def test_the_items_of_an_unfinished_later_run_are_accounted_for(project, site):
    site.pages = {"/": html("home", "/a"), "/a": html("a", "/b"), "/b": html("b")}
    project.spider(site.url + "/")
    project.run()
    site.pages["/b"] = html("b", *(f"/{number}" for number in range(200)))
    site.pages |= {f"/{number}": html(str(number)) for number in range(200)}
    project.stop_after(site, 20, "-s", "download_delay=0.02")
    status = project.crawlkit("status").stdout
    withheld = re.search(r"withheld +(\d+ items), until the run is accepted", status)
    assert f"done, {withheld[1]}," in project.run().stderr


def test_changes_names_the_scrapy_spelling_of_item_key(project, site):
    site.pages = {"/": html("home")}
    project.spider(site.url + "/")
    project.run()
    assert "CRAWLKIT_ITEM_KEY" in project.crawlkit("changes", exit=1).stderr
