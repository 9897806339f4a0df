"""`replay --commit` leaves the job as if today's code had done the crawl."""

import gzip
import random

import pytest
import trio

from crawlkit.model import schema
from crawlkit.rules.tables import NEXT_BASELINE
from crawlkit.store.opening import JobLocation, open_reader
from tests.format import museum
from tests.support.newsroom import JOB, NEWS, distinct_disks, events_in, publish
from tests.support.power_cuts import Image, Recorder
from tests.support.project import TITLES_AND_LINKS
from tests.support.reading import rows_in
from tests.support.site import Answer, html, status

OUTPUTS = ["items.jsonl", "items.csv", "items.json", "items.sqlite"]
WRONG = TITLES_AND_LINKS.replace(".get()}", '.get() + "?"}')
RAISES_AT_1 = TITLES_AND_LINKS + '    assert not response.url.endswith("/1")\n'
FEED = """
async def parse(self, response):
    for row in response.json():
        yield ROW
"""


def commit(cli, *words, exit=0):
    (result,) = cli("replay", "--commit", "--json", *words, exit=exit).objects
    cli("replay", "--verify")
    return result


def is_idle(result):
    return not any(result[name] for name in ("changed", "added", "removed", "recovered", "queued"))


def titles_in(path):
    return sorted(row["title"] for row in rows_in(path, "demo"))


@pytest.mark.parametrize("settings", [{}, {"item_key": "title"}, {"incremental": True}])
def test_every_output_is_corrected_and_a_second_commit_does_nothing(cli, project, site, settings):
    titles = site.grow(10)
    project.spider(f"{site.url}/0", methods=WRONG, outputs=OUTPUTS, **settings)
    cli.crawl()
    (before,) = cli("status", "--json").objects
    project.spider(f"{site.url}/0", outputs=OUTPUTS, **settings)
    assert commit(cli)["changed"] == 10
    cli("export", "-o", "exported.jsonl")
    assert all(titles_in(project.path / name) == titles for name in [*OUTPUTS, "exported.jsonl"])
    (after,) = cli("status", "--json").objects
    assert {name for name in before if before[name] != after[name]} <= {
        "events",
        "size",
        "last_accepted_at",
    }
    events = events_in(project.path / JOB)
    assert is_idle(commit(cli)) and events_in(project.path / JOB) == events
    cli.crawl()
    assert all(titles_in(project.path / name) == titles for name in OUTPUTS)


def test_pages_that_raise_lack_a_fetch_or_are_not_reached_keep_their_items(cli, project, site):
    site.grow(7)
    project.spider(f"{site.url}/0", methods=WRONG, outputs=OUTPUTS[:1])
    cli.crawl()
    fetches = '    if response.url.endswith("/2"):\n        await self.fetch(response.url + "x")\n'
    project.spider(f"{site.url}/0", methods=RAISES_AT_1 + fetches, outputs=OUTPUTS[:1])
    result = commit(cli, exit=3)
    assert (result["failed"], result["not_stored"], result["not_reached"]) == (1, 1, 3)
    assert project.titles() == ["0", "1?", "2?", "3", "4?", "5?", "6?"]


@pytest.mark.parametrize("incremental", [False, True])
def test_a_page_that_had_failed_is_done_and_its_links_are_queued(cli, project, site, incremental):
    titles = site.grow(7)
    settings = {"outputs": OUTPUTS[:1], "incremental": incremental}
    project.spider(f"{site.url}/0", methods=RAISES_AT_1, **settings)
    cli.crawl()
    project.spider(f"{site.url}/0", **settings)
    result = commit(cli)
    assert (result["recovered"], result["added"], result["queued"]) == (1, 1, 3)
    assert not cli("failed", "--json").objects and is_idle(commit(cli))
    site.log.clear()
    assert cli.crawl().stats.clean
    assert project.titles() == titles
    assert incremental or set(site.tally) == {"/4", "/5", "/6"}


def test_a_failed_page_that_is_queued_again_is_not_doubled(cli, project, site):
    site.pages = {"/0": html(0, "/1", "/2"), "/1": html(1), "/2": html(2)}
    project.spider(f"{site.url}/0", methods=RAISES_AT_1, outputs=OUTPUTS[:1])
    cli.crawl()
    stops = "async def on_start(self, resuming):\n    self.pause()\n"
    project.spider(f"{site.url}/0", methods=stops + TITLES_AND_LINKS, outputs=OUTPUTS[:1])
    project.crawlkit("retry")
    project.spider(f"{site.url}/0", outputs=OUTPUTS[:1])
    assert commit(cli)["not_compared"] == 1
    cli.crawl()
    assert project.titles() == ["0", "1", "2"]


def test_a_paused_run_is_corrected_and_goes_on(cli, project, site):
    titles = site.grow(20)
    project.spider(f"{site.url}/0", methods=WRONG, outputs=OUTPUTS)
    cli.crawl(max_pages=6)
    project.spider(f"{site.url}/0", outputs=OUTPUTS)
    assert commit(cli)["queued"] == 0
    assert cli.crawl().stats.items_scraped == 20
    assert all(titles_in(project.path / name) == titles for name in OUTPUTS)


def test_stories_are_corrected_across_runs_and_compactions(cli, project, site):
    settings = {"incremental": True, "outputs": OUTPUTS, "content_key": "title"}
    project.spider(f"{site.url}/list0", methods=NEWS.replace(".get()}", ".get() * 3}"), **settings)
    for count in (6, 11):
        publish(site, count)
        cli.crawl()
    cli("compact")
    project.spider(f"{site.url}/list0", methods=NEWS, **settings)
    assert commit(cli)["changed"] == 11
    cli("compact")
    assert is_idle(commit(cli))
    titles = publish(site, 13)
    assert cli.crawl().stats.items_scraped == 2
    assert all(titles_in(project.path / name) == titles for name in OUTPUTS)


def test_a_keys_history_stays_and_only_its_latest_version_is_replaced(cli, project, site):
    def night(price):
        site.pages["/"] = Answer(f'[{{"id": 1, "price": {price}}}]')
        return cli.crawl().stats.items_scraped

    settings = {"incremental": True, "item_key": "id", "outputs": OUTPUTS}
    project.spider(f"{site.url}/", methods=FEED.replace("ROW", "row"), **settings)
    assert [night(price) for price in (10, 12, 12)] == [1, 1, 0]
    project.spider(f"{site.url}/", methods=FEED.replace("ROW", '{**row, "unit": "$"}'), **settings)
    commit(cli)
    assert project.items() == [{"id": 1, "price": 10}, {"id": 1, "price": 12, "unit": "$"}]
    assert rows_in(project.path / "items.sqlite", "demo") == project.items()[1:]
    assert [night(price) for price in (12, 13)] == [0, 1]

    project.spider(f"{site.url}/", methods=FEED.replace("ROW", "None"), **settings)
    assert commit(cli)["removed"] == 1
    project.spider(f"{site.url}/", methods=FEED.replace("ROW", '{**row, "unit": "$"}'), **settings)
    assert night(12) == 0


def test_equal_items_from_a_broken_selector_are_all_replaced_nights_later(cli, project, site):
    titles, settings = site.grow(9), {"incremental": True, "outputs": OUTPUTS}
    project.spider(f"{site.url}/0", methods=TITLES_AND_LINKS.replace("h1", "h2"), **settings)
    assert [cli.crawl().stats.items_scraped for _ in range(2)] == [9, 0]
    cli("compact")
    project.spider(f"{site.url}/0", **settings)
    assert commit(cli)["changed"] == 9
    assert all(titles_in(project.path / name) == titles for name in OUTPUTS)


@pytest.mark.parametrize("seed", range(12))
def test_random_feeds_replay_unchanged_and_are_not_delivered_again(cli, project, site, seed):
    """Items move between pages, repeat, change and vanish, over several nights."""
    chance = random.Random(seed)
    keys = [{}, {"item_key": "id"}, {"item_key": "id", "content_key": "text"}][seed % 3]
    incremental = seed % 4 > 0
    settings = {
        "incremental": incremental,
        "outputs": OUTPUTS[:1],
        "concurrent_requests": 1,
        **keys,
    }
    urls = [f"{site.url}/{n}" for n in range(3)]
    project.spider(*urls, methods=FEED.replace("ROW", "row"), **settings)
    for _ in range(4):
        for n in range(3):
            ids = chance.choices(range(8), k=4)
            rows = [{"id": i, "text": f"t{i // 2 * 2 + chance.randrange(2)}"} for i in ids]
            site.pages[f"/{n}"] = Answer(str(rows).replace("'", '"'))
        cli.crawl()
        if chance.random() < 0.3:
            cli("compact")
    before = project.items()
    assert is_idle(commit(cli)) and project.items() == before

    project.spider(*urls, methods=FEED.replace("ROW", '{**row, "new": 1}'), **settings)
    assert commit(cli)["changed"] and is_idle(commit(cli))
    corrected = project.items()
    cli.crawl()
    if "content_key" in keys and incremental:
        # An item that is retracted or removed frees its text for one that was dropped before.
        assert not [item for item in project.items()[len(corrected) :] if item in corrected]
    else:
        assert sorted(map(str, project.items())) == sorted(map(str, corrected))


def test_a_page_of_format_1_is_counted_once(cli, project):
    async def items_found():
        async with open_reader(JobLocation(str(museum.LOG.parent))) as store:
            return await store.read(
                lambda tables: tables.get(schema.BASELINES, NEXT_BASELINE).found
            )

    museum.LOG.parent.mkdir(parents=True)
    museum.LOG.write_bytes(gzip.decompress(museum.log_of(1).read_bytes()))
    source = (museum.HERE / "spider.py").read_text()
    project.write("spider.py", source.replace('"kinds"', '"sorts"'))
    before = trio.run(items_found)
    assert commit(cli)["changed"] == 5
    assert trio.run(items_found) == before > 0


def test_an_edited_output_is_refused_before_the_job_changes(cli, project, site):
    site.grow(2)
    project.spider(f"{site.url}/0", methods=WRONG, outputs=OUTPUTS[:1])
    cli.crawl()
    project.write("items.jsonl", "mine\n")
    project.spider(f"{site.url}/0", outputs=OUTPUTS[:1])
    events = events_in(project.path / JOB)
    assert "was changed" in cli("replay", "--commit", exit=1).err
    assert events_in(project.path / JOB) == events


def test_pages_whose_items_were_compacted_away_are_not_delivered_again(cli, project, site):
    titles = site.grow(3)
    project.spider(f"{site.url}/0", outputs=OUTPUTS[:1])
    cli.crawl()
    cli("compact", "--drop-items")
    assert commit(cli, "-o", "again.jsonl")["not_compared"] == 3
    assert project.titles() == project.titles("again.jsonl") == titles


def test_the_latest_copy_outlasts_a_night_on_which_its_page_was_down(cli, project, site):
    settings = {"incremental": True, "outputs": OUTPUTS[:1]}
    project.spider(f"{site.url}/", methods=WRONG, **settings)
    for answer in (html("up"), status(404)):
        site.pages["/"] = answer
        cli.crawl()
    project.spider(f"{site.url}/", **settings)
    assert commit(cli, exit=5)["recovered"] == 0
    assert project.titles() == ["up"] and cli("failed", "--json").objects


def test_a_stop_at_any_step_is_finished_by_the_same_command(cli, project, site, monkeypatch):
    monkeypatch.setattr("crawlkit.replay.patching.BATCH_EVENTS", 2)
    titles, root = site.grow(2), project.path / "root"
    outputs = ["root/items.jsonl"]
    image = Image()
    for methods in (WRONG, TITLES_AND_LINKS):
        project.spider(f"{site.url}/0", methods=methods, outputs=outputs, crawldir="root/job")
        image.restore(root)
        with Recorder(root, image) as recorder:
            cli.crawl() if methods is WRONG else cli("replay", "spider.py", "--commit")
        image = recorder.images[-1]
    halfway = 0
    for left in distinct_disks(recorder.images):
        left.restore(root)
        found = sorted(item["title"] for item in cli("export", "spider.py", "-o", "-").objects)
        assert [title[0] for title in found] == titles, left.step
        halfway += 0 < sum("?" in title for title in found) < 2
        cli("replay", "spider.py", "--commit")
        assert [project.titles(name) for name in outputs] == [titles], left.step
    assert halfway


def test_a_held_nights_value_is_not_published_once_its_page_has_gone(cli, project, site):
    methods = """
def parse(self, response):
    yield from response.follow_all(callback=self.product)
def product(self, response):
    yield {"url": response.url, "price": response.css("h1::text").get()}
"""
    settings = {"incremental": True, "item_key": "url", "outputs": ["items.jsonl"]}
    project.spider(f"{site.url}/", methods=methods, **settings)
    prices = {n: 100 + n for n in range(20)}
    for night in (prices, dict.fromkeys(prices, "0.00"), {n: prices[n] for n in range(1, 20)}):
        site.pages = {f"/p/{n}": html(price) for n, price in night.items()}
        site.pages["/"] = html("Shop", *site.pages)
        cli.crawl()
    project.spider(f"{site.url}/", methods=methods.replace("{", '{"new": 1, '), **settings)
    commit(cli)
    assert len(project.items()) >= 19
    assert "0.00" not in {item["price"] for item in project.items()}
