"""Replay with held runs, doubtful pages, logins, errbacks and the newer kinds of request."""

import random

import pytest

from crawlkit.cli.main import main
from tests.replay.test_commit import commit, is_idle
from tests.replay.test_offline import assert_same, replayed
from tests.support.newsroom import JOB, events_in
from tests.support.project import TITLES_AND_LINKS
from tests.support.reading import rows_in
from tests.support.site import Answer, html, moved, status

SHOP = """
def parse(self, response):
    yield from response.follow_all(css="a.product", callback=self.product)

def product(self, response):
    return {"title": response.css("h1::text").get(), "price": response.css(".price::text").get()}
"""
OUT = {"outputs": ["items.jsonl", "items.sqlite"]}


def shop(site, prices, link="product", price="price"):
    site.pages = {"/": Answer("".join(f"<a class={link} href=/{n}>x</a>" for n in prices))}
    for n, amount in prices.items():
        site.pages[f"/{n}"] = Answer(f"<h1>{n}</h1><b class={price}>{amount}</b>")


def prices_in(project):
    rows = rows_in(project.path / "items.sqlite", "demo")
    return {int(row["title"]): int(row["price"]) for row in rows}


PRICES = dict.fromkeys(range(8), 10)


@pytest.mark.parametrize("incremental", [False, True])
def test_a_held_run_is_judged_again_and_published(cli, project, site, incremental):
    settings = {"incremental": incremental, "item_key": "title", **OUT}
    project.spider(f"{site.url}/", methods=SHOP, **settings)
    shop(site, PRICES)
    cli.crawl()
    shop(site, {**PRICES, 3: 12}, price="cost")
    assert not cli.crawl().accepted
    assert_same(replayed(cli, site), 8)

    project.spider(f"{site.url}/", methods=SHOP.replace(".price", ".wrong"), **settings)
    result = commit(cli, exit=5)
    assert not result["accepted"] and "'price'" in result["problems"][0]
    assert prices_in(project) == PRICES

    project.spider(f"{site.url}/", methods=SHOP.replace(".price", ".cost"), **settings)
    result = commit(cli)
    assert result["accepted"] and result["changed"] == 8
    assert prices_in(project) == {**PRICES, 3: 12}
    assert len(project.items()) == (9 if incremental else 8)
    changes = [(row["change"], row["item"]["title"]) for row in cli("changes", "--json").objects]
    assert changes == [("changed", "3")]
    events = events_in(project.path / JOB)
    assert is_idle(commit(cli)) and events_in(project.path / JOB) == events
    assert cli.crawl().stats.items_scraped == (0 if incremental else 8)


@pytest.mark.parametrize("incremental", [False, True])
def test_the_links_that_a_held_run_missed_are_queued(cli, project, site, incremental):
    settings = {"incremental": incremental, "item_key": "title", **OUT}
    project.spider(f"{site.url}/", methods=SHOP, **settings)
    shop(site, PRICES)
    cli.crawl()
    shop(site, {**PRICES, 3: 12}, link="tile")
    assert not cli.crawl().accepted
    project.spider(f"{site.url}/", methods=SHOP.replace("a.product", "a.tile"), **settings)
    assert "Queued 8 new links" in cli("replay", "--commit", exit=5).err
    assert cli.crawl().accepted and prices_in(project) == {**PRICES, 3: 12}
    assert [row["change"] for row in cli("changes", "--json").objects] == ["changed"]


def test_a_list_page_that_is_believed_again_does_not_expose_what_lies_behind_it(cli, project, site):
    settings = {"incremental": True, "item_key": "title", **OUT}
    methods = SHOP.replace("self.product)", 'self.product) + response.follow_all(css=".more")')
    project.spider(f"{site.url}/", methods=methods, **settings)
    shop(site, dict.fromkeys(range(9), 10))
    first_eight = "".join(f"<a class=product href=/{n}>x</a>" for n in range(8))
    site.pages["/"] = Answer(first_eight + "<a class=more href=/more>x</a>")
    for name in ("product", "tile"):
        site.pages["/more"] = Answer(f"<a class={name} href=/8>x</a>")
        assert cli.crawl().accepted
    project.spider(
        f"{site.url}/", methods=methods.replace("a.product", ".product, .tile"), **settings
    )
    assert commit(cli)["queued"] == 1
    assert not cli("changes", "--json").objects


def test_a_removed_item_is_not_brought_back(cli, project, site):
    settings = {"incremental": True, "item_key": "title", **OUT}
    project.spider(f"{site.url}/", methods=SHOP, **settings)
    for prices in (PRICES, dict.fromkeys(range(7), 10)):
        shop(site, prices)
        cli.crawl()
    project.spider(f"{site.url}/", methods=SHOP.replace("{", '{"new": 1, '), **settings)
    result = commit(cli)
    assert (result["changed"], result["not_compared"]) == (7, 1)
    assert cli("changes", "--json", "--key", "7").objects[-1]["change"] == "removed"


def test_a_second_try_replaces_the_first(cli, project, site):
    project.spider(f"{site.url}/", methods=SHOP, **OUT)
    shop(site, PRICES)
    cli.crawl()
    answers = [site.pages["/2"], Answer("Back soon")]
    site.pages["/2"] = lambda visit: answers.pop()
    cli.crawl()
    assert not answers
    assert_same(replayed(cli, site), 8)


ERRBACK = """
def parse(self, response):
    for link in response.css("a"):
        yield response.follow(link, self.title, errback=self.lost, cb_kwargs={"big": "x" * 5000})

def title(self, response, big):
    yield {"title": response.css("h1::text").get(), "size": len(big)}

def lost(self, failure):
    yield {"title": f"HTTP {failure.status} {failure.response.text}"}
"""


@pytest.mark.parametrize("incremental", [False, True])
def test_errbacks_and_cb_kwargs(cli, project, site, incremental):
    site.pages = {"/": html("", "/a", "/gone", "/broken"), "/a": html("a")}
    site.pages |= {"/gone": Answer("no", 404), "/broken": Answer("oops", 500)}
    settings = {"incremental": incremental, "retries": 0, "outputs": ["items.jsonl"]}
    project.spider(f"{site.url}/", methods=ERRBACK, **settings)
    cli.crawl()
    assert project.titles() == ["HTTP 404 no", "HTTP 500 oops", "a"]
    assert_same(replayed(cli, site), 3)
    assert replayed(cli, site, "--url", f"{site.url}/a")["items"] == [{"title": "a", "size": 5000}]

    project.spider(f"{site.url}/", methods=ERRBACK.replace("HTTP", "Status"), **settings)
    assert commit(cli)["changed"] == 2 and is_idle(commit(cli))
    assert project.titles() == ["Status 404 no", "Status 500 oops", "a"]
    site.pages["/broken"] = html("b")
    cli("retry")
    assert project.titles() == ["Status 404 no", "a", "b"]
    assert_same(replayed(cli, site), 3)


@pytest.mark.parametrize("seed", range(8))
def test_whatever_the_nights_were_an_unchanged_spider_changes_nothing(cli, project, site, seed):
    chance = random.Random(seed)
    settings = {"incremental": seed % 2 == 1, "item_key": "title" if seed % 4 > 1 else (), **OUT}
    methods = SHOP.replace('"title": response.css("h1::text").get()', '"title": response.url')
    project.spider(f"{site.url}/", methods=methods, retries=0, **settings)
    for night in range(4):
        shop(site, {n: chance.choice([10, 10, 12]) for n in range(10) if chance.random() < 0.9})
        for path in list(site.pages)[1:] if night else ():
            lie = chance.choice([Answer("Back soon"), html("No price"), status(404), moved("/")])
            if chance.random() < 0.3:
                site.pages[path] = lie
        held = not cli.crawl().accepted
        if chance.random() < 0.5:
            main(["accept" if held else "retry"])
        if chance.random() < 0.3:
            cli("compact")
        before = project.items()
        (result,) = cli("replay", "--json").objects
        assert is_idle(result), result
        main(["replay", "--commit"])
        cli("replay", "--verify")
        assert project.items() == before


def test_a_login_is_answered_from_the_job(cli, project, site):
    logins = []

    def log_in(visit):
        logins.append(visit)
        return html("in", headers={"Set-Cookie": f"login={len(logins)}"})

    def page(visit):
        return html("members") if visit.headers["cookie"] == "login=2" else status(401)

    site.pages = {"/login": log_in, "/": page}
    methods = """
    async def authenticate(self):
        self.greeting = (await self.fetch(self.start_urls[0] + "login")).css("h1::text").get()
    def parse(self, response):
        return {"title": response.css("h1::text").get(), "greeting": self.greeting}
    """
    project.spider(f"{site.url}/", methods=methods)
    cli.crawl()
    assert_same(replayed(cli, site), 1)


@pytest.mark.parametrize("followed", [False, True])
def test_a_refresh_ends_as_it_did(cli, project, site, followed):
    site.pages = {"/": Answer('<meta http-equiv=refresh content="0;url=/b"><h1>a'), "/b": html("b")}
    project.spider(f"{site.url}/", follow_refresh=followed)
    cli.crawl()
    project.spider(f"{site.url}/", follow_refresh=not followed)
    assert_same(replayed(cli, site), 1)


def test_junk_parameters_find_their_page(cli, project, site):
    site.pages = {"/": html("a", "/b?utm_source=x", "/b?utm_source=y")}
    site.intercept = lambda visit: html("b") if visit.path.startswith("/b") else None
    project.spider(f"{site.url}/")
    cli.crawl()
    assert_same(replayed(cli, site), 2)
    assert replayed(cli, site, "--url", f"{site.url}/b?utm_medium=z")["items"] == [{"title": "b"}]


def test_pdb_stops_at_an_error_whatever_its_text(cli, project, site):
    site.grow(1)
    project.spider(f"{site.url}/0")
    cli.crawl()
    methods = "def parse(self, response):\n    raise KeyError('not stored')"
    project.spider(f"{site.url}/0", methods=methods)
    assert "(Pdb)" in project.crawlkit("replay", "--pdb", input="q\n", exit=3).stdout
    methods = "async def parse(self, response):\n    yield await self.fetch(response.url + 'x')"
    project.spider(f"{site.url}/0", methods=methods)
    assert "Not stored" in cli("replay", "--pdb").out


@pytest.mark.parametrize("settings", [{"callback_workers": 2}, {"event_loop": "asyncio"}])
def test_callbacks_in_workers_or_on_asyncio(project, site, settings):
    methods = """
    async def parse(self, response):
        note = await self.fetch(response.urljoin("/note"))
        yield {"title": response.css("h1::text").get(), "note": note.text}
        for link in response.follow_all():
            yield link
    """
    site.pages["/note"] = Answer("hello")
    site.grow(6)
    project.spider(f"{site.url}/0", methods=methods, **settings)
    project.run()
    assert "6 unchanged, 0 changed" in project.crawlkit("replay").stdout
    project.spider(f"{site.url}/0", methods=methods.replace("/note", "/other"), **settings)
    assert "Not stored: 1 page" in project.crawlkit("replay").stdout


def test_a_page_that_crashed_the_crawl_does_not_end_a_replay(project, site):
    crashes = TITLES_AND_LINKS + '    if response.url.endswith("/2"):\n        os.abort()\n'
    site.grow(4)
    project.spider(f"{site.url}/0", methods=crashes, preamble="import os")
    project.run(exit=3)
    said = project.crawlkit("replay").stdout
    assert "3 unchanged" in said and f"{site.url}/2  its callback crashed" in said
    said = project.crawlkit("replay", "-s", "callback_workers=2", exit=3).stdout
    assert "3 unchanged" in said and "Failed with today's code: 1 page" in said


FIXES = {
    "another selector": SHOP.replace(".price", ".cost"),
    "another name too": SHOP.replace(".price", ".cost").replace('"price"', '"cost"'),
    "no item without it": SHOP.replace(".price", ".cost").replace(
        "return {", 'if response.css(".cost"): return {'
    ),
}


@pytest.mark.parametrize(
    ("fix", "new_pages"),
    [*((fix, 2) for fix in FIXES), ("another selector", 8), ("no item without it", 8)],
)
def test_pages_from_before_a_redesign_keep_their_items(cli, project, site, fix, new_pages):
    """Eight new pages hold the run, and two do not."""

    def write_spider(methods):
        methods = methods.replace("self.product)", "self.product, once=True)")
        project.spider(f"{site.url}/", methods=methods, incremental=True, **OUT)

    write_spider(SHOP)
    shop(site, PRICES)
    cli.crawl()
    shop(site, dict.fromkeys(range(8 + new_pages), 10), price="cost")
    cli.crawl()
    write_spider(FIXES[fix])
    for _ in range(2):
        assert commit(cli)["not_compared"] == 8
        prices = [item.get("price") or item.get("cost") for item in project.items()]
        assert prices == ["10"] * (8 + new_pages)


@pytest.mark.parametrize(
    ("fields", "old_badges"),
    [
        pytest.param('"price": response.css("em::text").get()', 3, id="a wrong selector is fixed"),
        pytest.param(
            '"cost": response.css(".price::text").get(), "badge": response.css("em::text").get()',
            0,
            id="a field is renamed and a rare one is added",
        ),
    ],
)
def test_a_rare_field_is_no_sign_of_a_redesign(cli, project, site, fields, old_badges):
    methods = SHOP.replace("self.product)", "self.product, once=True)")
    project.spider(f"{site.url}/", methods=methods, incremental=True, **OUT)
    for count in (8, 9):
        shop(site, dict.fromkeys(range(count), 10))
        for n in (*range(old_badges), 8):
            site.pages[f"/{n}"] = Answer(f"<h1>{n}</h1><b class=price>10</b><em>Sale</em>")
        cli.crawl()
    methods = methods.replace('"price": response.css(".price::text").get()', fields)
    project.spider(f"{site.url}/", methods=methods, incremental=True, **OUT)
    result = commit(cli)
    assert (result["not_compared"], result["changed"]) == (0, 9)
