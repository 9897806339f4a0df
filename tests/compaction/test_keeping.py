"""What `compact` forgets, and what it must not."""

import os
from collections import namedtuple

import pytest

from crawlkit.model.events import ItemEmitted, ItemRetracted, PageDone
from crawlkit.model.pages import Difference
from tests.support.newsroom import JOB, NEWS, events_in, publish
from tests.support.project import TITLES_AND_LINKS
from tests.support.site import Answer, html, status

OUT = {"outputs": ["items.jsonl"]}


def compact(cli, *words):
    (result,) = cli("compact", "--json", *words).objects
    cli("replay", "--verify")
    return result["before"], result["after"]


@pytest.fixture
def news(cli, project, site):
    """Two nights, of 8 stories and then 2 more."""
    project.spider(
        f"{site.url}/list0", methods=NEWS, incremental=True, concurrent_requests=1, **OUT
    )
    for count in (8, 10):
        publish(site, count)
        cli.crawl()
    site.log.clear()
    return project.path / JOB


def test_by_default_it_folds_old_visits_and_nothing_else_shows(cli, site, news):
    def answers():
        (state,) = cli("status", "--json").objects
        del state["size"], state["events"]
        return state, cli("why", f"{site.url}/story1").out, cli("export", "-o", "-").out

    expected = answers()
    before, after = compact(cli)
    assert after["events"] < before["events"]
    assert after["pages"] == before["pages"]  # The old front page is the base of the new one.
    assert (after["urls"], after["items"]) == (before["urls"], 10)
    assert answers() == expected
    assert compact(cli)[1]["events"] == after["events"] + 1
    (news / "tables.mdb").unlink()
    assert answers() == expected
    cli.crawl()
    assert set(site.tally) == {"/list0"}


def test_age_is_counted_from_the_last_fetch(cli, project, site, monkeypatch):
    project.spider(f"{site.url}/list0", methods=NEWS, incremental=True, **OUT)
    with monkeypatch.context() as patch:
        clock = namedtuple("Clock", "time")(lambda: os.stat("spider.py").st_mtime - 91 * 86_400)
        patch.setattr("crawlkit.store.local.time", clock)
        publish(site, 3)
        cli.crawl()
    publish(site, 4)
    cli.crawl()
    assert compact(cli, "--older-than", "100d")[1]["urls"] == 5
    assert compact(cli, "--older-than", "1d", "--keep-last", "3")[1]["urls"] == 3
    assert compact(cli)[1] | {"bytes": 0, "events": 0} == {
        "bytes": 0,
        "events": 0,
        "urls": 2,
        "pages": 2,
        "items": 4,
    }


@pytest.mark.parametrize("words", [["--older-than", "0s"], ["--keep-last", "0"]])
def test_forgotten_urls_are_fetched_again_and_double_no_item(cli, project, site, news, words):
    before, after = compact(cli, *words)
    assert (after["urls"], after["pages"], after["items"]) == (0, 0, 10)
    assert after["bytes"] < before["bytes"]
    assert cli.crawl().stats.items_scraped == 0
    assert site.tally["/story0"] == 1 and project.titles() == publish(site, 10)


def test_keep_last_keeps_the_most_recent(cli, news):
    assert compact(cli, "--keep-last", "2")[1]["urls"] == 2
    assert [event.url[-7:] for event in events_in(news, PageDone)] == ["/story9", "/story8"]


def test_stored_pages_still_revalidate_unless_dropped(cli, project, site):
    site.pages["/"] = lambda visit: (
        status(304) if "if-none-match" in visit.headers else html("a", headers={"ETag": '"1"'})
    )
    project.spider(f"{site.url}/", incremental=True)
    cli.crawl()
    compact(cli)
    assert cli.crawl().stats.unchanged_pages_count == 1
    assert compact(cli, "--drop-pages")[1]["pages"] == 0
    stats = cli.crawl().stats
    assert (stats.pages_count, stats.unchanged_pages_count, stats.items_scraped) == (1, 0, 0)


@pytest.mark.parametrize("incremental", [False, True])
def test_an_unfinished_run_loses_nothing(cli, project, site, incremental):
    titles = site.grow(30)
    project.spider(f"{site.url}/0", incremental=incremental, item_key="title")
    cli.crawl(max_pages=9)
    events = events_in(project.path / JOB)
    before, after = compact(cli, "--older-than", "0s", "--drop-items", "--drop-pages")
    assert (after["urls"], after["items"], after["pages"]) == (before["urls"], 9, 0)
    assert events_in(project.path / JOB)[: len(events)] == events
    cli.crawl(outputs="items.jsonl")
    assert project.titles() == titles and set(site.tally.values()) == {1}


@pytest.mark.parametrize("incremental", [False, True])
def test_a_retry_after_forgetting_everything_doubles_nothing(cli, project, site, incremental):
    titles = site.grow(10)
    site.intercept = lambda visit: status(400) if visit.path == "/1" else None
    project.spider(f"{site.url}/0", incremental=incremental, **OUT)
    cli.crawl()
    assert compact(cli, "--older-than", "0s")[1]["urls"] == 1
    assert f"{site.url}/0" in cli("why", f"{site.url}/1").out
    cli("why", f"{site.url}/2")
    site.intercept = lambda visit: None
    project.crawlkit("retry")
    assert project.titles() == titles and not cli("failed", "--json").objects


def test_cookies_walks_and_carried_failures_outlast_it(cli, project, site):
    site.pages = {f"/{n}": html(n, headers={"Set-Cookie": "who=me"}) for n in (1, 3)}
    site.pages["/2"] = status(400)
    start = "async def start_requests(self):\n    yield IdWalk(self.template, max_misses=2)\n"
    project.spider(methods=start + TITLES_AND_LINKS, template=site.url + "/{}", incremental=True)
    cli.crawl()
    compact(cli, "--older-than", "0s")
    site.log.clear()
    site.pages["/2"] = html(2)
    assert cli.crawl().stats.items_scraped == 1
    assert set(site.tally) == {"/2", "/4", "/5"}
    assert {visit.headers["cookie"] for visit in site.visits} == {"who=me"}


def test_drop_items_takes_items_and_keys_and_leaves_the_file(cli, project, site, news):
    assert compact(cli, "--drop-items", "--older-than", "0s")[1]["items"] == 0
    assert len(project.items()) == 10
    assert cli.crawl().stats.items_scraped == 10


def test_what_an_output_has_not_read_stays(cli, project, site):
    titles = site.grow(10)
    project.spider(f"{site.url}/0")
    cli.crawl(max_pages=4, outputs="items.jsonl")
    cli.crawl()
    assert compact(cli, "--drop-items", "--older-than", "0s")[1]["items"] == 6
    kept = [event.item["title"] for event in events_in(project.path / JOB, ItemEmitted)]
    assert sorted(kept + project.titles()) == titles


def test_an_actor_that_is_a_run_behind_gets_every_event_and_no_table_rows(cli, project, site):
    preamble = """
    class Diary(Plugin):
        async def open(self, spider):
            self.broken = spider.broken
        async def run(self, context):
            async for event in context.events():
                if self.broken:
                    raise CrawlkitError("out of ink")
                with open("diary.txt", "a") as diary:
                    print(event.seq, type(event).__name__, file=diary)
    """
    site.grow(4)
    methods = "plugins = [Diary()]" + TITLES_AND_LINKS
    project.spider(f"{site.url}/0", methods=methods, preamble=preamble, broken=True)
    for words in ([], ["--fresh"]):
        project.crawlkit("run", "spider.py", *words, exit=1)
    unread = [f"{e.seq} {type(e).__name__}" for e in events_in(project.path / JOB)[1:]]
    compact(cli, "--older-than", "0s", "--drop-items")
    project.spider(f"{site.url}/0", methods=methods, preamble=preamble, broken=False)
    cli.crawl()
    diary = (project.path / "diary.txt").read_text()
    assert diary.splitlines()[: len(unread)] == unread and "RowsSet" not in diary


def test_retracted_items_go_once_the_outputs_know(cli, project, site):
    titles = site.grow(3)
    project.spider(f"{site.url}/0", methods=TITLES_AND_LINKS.replace("h1", "h2"), **OUT)
    cli.crawl()
    project.spider(f"{site.url}/0", **OUT)
    cli("replay", "--commit")
    compact(cli)
    events = events_in(project.path / JOB, ItemEmitted, ItemRetracted)
    assert sorted(event.item["title"] for event in events) == titles


def test_the_history_of_items_that_were_corrected_stays(cli, project, site):
    methods = """
    def parse(self, response):
        yield {"url": response.url, "title": response.css("h1::text").get()}
    """
    settings = {"item_key": "url", "incremental": True, **OUT}
    project.spider(f"{site.url}/", methods=methods, **settings)
    site.pages["/"] = html("tea")
    cli.crawl()
    cli.crawl()
    project.spider(f"{site.url}/", methods=methods.replace(".get()", ".get().upper()"), **settings)
    cli("replay", "--commit")
    history = cli("changes", "--since", "1d", "--json").objects
    assert [row["change"] for row in history] == ["added", "changed"]
    for _ in range(2):
        compact(cli)
        assert cli("changes", "--since", "1d", "--json").objects == history
        assert [item["title"] for item in cli("export", "-o", "-").objects] == ["TEA"]
    assert cli("replay", "--json").objects[0]["unchanged"] == 1


def test_a_dry_run_changes_nothing_and_foretells_the_result(cli, project, site):
    site.grow(60)
    for path, page in site.pages.items():
        site.pages[path] = Answer(page.body + os.urandom(5000).hex())
    project.spider(f"{site.url}/0")
    cli.crawl()
    log = (project.path / JOB / "log.mdb").read_bytes()
    assert "Nothing was changed" in cli("compact", "--dry-run").err
    _, foretold = compact(cli, "--dry-run", "--keep-last", "30")
    assert (project.path / JOB / "log.mdb").read_bytes() == log
    _, after = compact(cli, "--keep-last", "30")
    assert foretold.pop("bytes") == pytest.approx(after.pop("bytes"), rel=0.25)
    assert foretold == after


def test_it_refuses_to_fill_the_disk(cli, news, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: namedtuple("Usage", "free")(20_000))
    events = events_in(news)
    assert "is free" in cli("compact", exit=1).err
    assert events_in(news) == events


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--older-than", "30"], "30d"),
        (["--older-than", "soon"], "such as"),
        (["--keep-last", "-1"], "0 or more"),
    ],
)
def test_refusals(cli, words, cause):
    assert cause in cli("compact", *words, exit=2).err


def test_dropping_pages_drops_the_differences_that_events_hold(cli, project, site):
    project.spider(site.url, incremental=True)
    for token in ("first", "private"):
        site.pages["/"] = Answer(html("home").body + f"<input value={token}>")
        cli.crawl()

    def differences():
        pages = events_in(project.path / JOB, PageDone)
        return [Difference.of(event.page.body).inline for event in pages]

    assert b"private" in differences()[-1]
    cli("compact", "--drop-pages")
    assert differences() == [b""]
