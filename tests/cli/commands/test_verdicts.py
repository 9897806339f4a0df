"""What the commands say of doubtful pages, held runs and changes."""

import json

import lxml.html
import pytest

from tests.support.site import Answer, html

SHOP = """
async def parse(self, response):
    for link in response.css("a::attr(href)").getall():
        yield response.follow(link, callback=self.product)

async def product(self, response):
    number = int(response.url.rpartition("/")[2].partition("?")[0])
    price = response.css(".price::text").get()
    yield {"sku": number, "shop": "north", "price": price, "note": response.css("p::text").get()}
"""
RUN = ("run", "spider.py", "-o", "items.jsonl")


def stock(site, prices, price_class="price", note=""):
    site.pages = {"/": html("shop", *(f"/p/{n}?token=hunter2" for n in prices))}
    for n, price in prices.items():
        page = f"<b class={price_class}>{price}</b><p>{note}</p>"
        site.pages[f"/p/{n}?token=hunter2"] = Answer(page)


@pytest.fixture
def shop(cli, project, site):
    """A job whose first run found ten products. Returns what that run printed."""
    stock(site, dict.fromkeys(range(10), 5))
    project.spider(site.url + "/", methods=SHOP, item_key="sku")
    return cli(*RUN)


@pytest.fixture
def held(cli, site, shop):
    """The same job after a redesign has hidden the prices. Returns what the held run printed."""
    stock(site, dict.fromkeys(range(10), 6), price_class="amount")
    return cli(*RUN, "-q", "--json", exit=5)


def test_a_first_run_names_a_field_that_was_never_filled(shop):
    assert "note" in shop.err and "held" not in shop.err


def test_a_held_run_is_explained_everywhere_and_without_secrets(cli, site, held):
    [result] = held.objects
    [problem] = result["problems"]
    assert result["accepted"] is False and "'price' fell from 100% to 0%" in problem
    status = cli("status")
    for text in (held.err, status.out + status.err):
        assert problem in text and f"{site.url}/p/" in text and "hunter2" not in text
        assert all(f"crawlkit {name}" in text for name in ("accept", "repair", "retry", "replay"))
    [shown] = cli("status", "--json").objects
    assert (shown["accepted"], shown["problems"]) == (False, [problem])
    assert shown["last_accepted_run"] == 1 and " held " in cli("status", "--all").out
    assert cli("log", "--kind", "RunJudged", "--json").objects[-1]["problems"] == [problem]
    report = lxml.html.fromstring(cli("report", "-o", "-").out)
    assert problem in report.get_element_by_id("verdict").text_content()
    assert "of the 10 items" in report.get_element_by_id("fields").text_content()
    assert "hunter2" not in report.text_content()
    assert [row[2].text_content() for row in report.cssselect("#trend tbody tr")] == [
        "held",
        "accepted",
    ]
    assert "add --run 1" in cli("export", "-o", "-").err
    assert "Run 2 is held" in cli("changes").err


def test_doubtful_pages_are_listed_apart_from_failures(cli, site, held):
    assert cli("failed", "--json").out == ""
    assert "--doubtful" in cli("failed").err
    doubts = cli("failed", "--doubtful", "--json").objects
    assert len(doubts) == 10 and all("price" in doubt["cause"] for doubt in doubts)
    why = cli("why", f"{site.url}/p/3?token=hunter2").out
    assert "Doubtful" in why and '"sku": 3' in why and "withheld" in why
    assert "() gave 1 withheld item." in why
    kinds = [event["kind"] for event in cli("log", "--run", "2", "--url", "/p/3", "--json").objects]
    assert {"ItemStaged", "DoubtSet"} <= set(kinds)


def test_accept_publishes_without_fetching_and_only_once(cli, project, site, held):
    visits = len(site.visits)
    [result] = cli("accept", "--json").objects
    assert result["accepted"] and result["changes"]["changed"] == 10
    assert [item["price"] for item in project.items()] == [None] * 10
    assert len(site.visits) == visits
    assert "accepted already" in cli("accept").err


def test_accept_refuses_an_unfinished_run(cli, shop):
    cli(*RUN, "-s", "max_pages=2")
    assert "not finished" in cli("accept", exit=1).err


def test_retry_fetches_doubtful_pages_and_judges_again(cli, project, site, held):
    stock(site, dict.fromkeys(range(10), 6))
    assert "Retrying 10 doubtful pages" in cli("retry").err
    assert [item["price"] for item in project.items()] == ["6"] * 10


def test_failures_take_precedence_in_the_exit_code(cli, site, shop):
    stock(site, dict.fromkeys(range(10), 6), price_class="amount")
    site.pages["/p/0?token=hunter2"] = Answer("", status=400)
    assert "is held" in cli(*RUN, exit=3).err
    cli("accept", exit=0)


@pytest.mark.parametrize(
    ("file", "statement"),
    [
        ("limits.py", "from limits import MOST"),
        ("config/limits.py", "from config import limits\nMOST = limits.MOST"),
    ],
)
def test_a_change_to_an_imported_module_is_an_edit(project, site, file, statement):
    (project.path / "config").mkdir()
    stock(site, dict.fromkeys(range(10), 5))
    methods = SHOP.replace(".getall()", ".getall()[:MOST]")
    project.spider(site.url + "/", methods=methods, preamble=statement)
    for most in (10, 2):
        project.write(file, f"MOST = {most}")
        assert project.run().stats["items_scraped"] == most


def test_a_page_that_stays_away_is_believed(cli, site, shop):
    del site.pages["/p/4?token=hunter2"]
    summaries = [cli(*RUN).err for _ in range(3)]
    assert "doubtful" in summaries[0] and "/p/4" in summaries[0]
    assert "believed" in summaries[2] and "/p/4" in summaries[2]
    assert "Believed" in cli("why", f"{site.url}/p/4?token=hunter2").out


@pytest.fixture
def changed(cli, site, shop):
    """The job after a night in which 3 changed its price, 5 left and 10 came."""
    stock(site, {n: 7 if n == 3 else 5 for n in range(11) if n != 5})
    return cli(*RUN)


def test_changes_for_a_person_and_in_the_summary(cli, changed):
    assert "1 added, 1 changed, 1 removed" in changed.err
    shown = cli("changes")
    assert '~ changed sku=3\n    price: "5" -> "7"\n' in shown.out
    assert "+ added   sku=10" in shown.out and "- removed sku=5" in shown.out
    assert shown.err == "1 added, 1 changed, 1 removed in run 2.\n"


def test_changes_are_selected_by_run_age_and_key(cli, changed):
    def rows(*words):
        found = cli("changes", "--json", *words).objects
        return [(row["run"], row["change"], row["item"]["sku"]) for row in found]

    assert sorted(rows("--run", "1")) == [(1, "added", n) for n in range(10)]
    assert [run for run, _, _ in rows("--since", "1h")] == [1] * 10 + [2] * 3
    assert rows("--key", "3") == rows("--key", "sku=3") == [(1, "added", 3), (2, "changed", 3)]
    assert rows("--key", "3", "--run", "1") == [(1, "added", 3)]
    assert "No item with that key" in cli("changes", "--key", "[").err
    assert "needs a unit" in cli("changes", "--since", "7", exit=2).err
    assert "no run 9" in cli("changes", "--run", "9", exit=2).err


def test_changes_go_to_a_file_but_not_over_the_jobs_own(cli, project, changed):
    cli("changes", "-o", "changes.csv", "-o", "changes.jsonl")
    assert project.items("changes.jsonl") == cli("changes", "--json").objects
    befores = [row["before"] for row in project.items("changes.csv") if row["change"] == "changed"]
    assert [json.loads(before) for before in befores] == [{"price": "5"}]
    assert "own outputs" in cli("changes", "-o", "items.jsonl", exit=2).err


def test_changes_that_compaction_took_are_not_denied(cli, changed):
    cli("compact", "--drop-items")
    for words in ([], ["--json"]):
        said = cli("changes", *words).err
        assert "3 changes in run 2 cannot be shown" in said and "Nothing" not in said


def test_a_field_that_is_now_volatile_is_left_out_of_earlier_changes(cli, project, site, changed):
    project.spider(site.url + "/", methods=SHOP, item_key="sku", volatile_fields=["price"])
    cli(*RUN)
    said = cli("changes", "--run", "2", "--json")
    assert sorted(row["change"] for row in said.objects) == ["added", "removed"]
    assert "1 change in run 2 cannot be shown" in said.err and "volatile_fields" in said.err


def test_a_key_of_several_fields_and_a_long_text(cli, project, site):
    project.spider(site.url + "/", methods=SHOP, item_key=("sku", "shop"))
    for word in ("old", "new"):
        stock(site, {1: 5}, note=f"{'before ' * 50}{word}{' after' * 50}")
        cli(*RUN)
    shown = cli("changes", "--key", "shop=north", "--key", "sku=1").out
    assert "before old after" in shown and "before new after" in shown
    assert max(map(len, shown.splitlines())) < 250
    assert "--key shop=VALUE" in cli("changes", "--key", "1", exit=2).err


def test_a_new_item_key_is_not_summed_up_as_a_change_of_the_site(cli, project, site):
    stock(site, dict.fromkeys(range(10), 5))
    for settings in ({}, {"item_key": "sku"}):
        project.spider(site.url + "/", methods=SHOP, **settings)
        assert "added" not in cli(*RUN).err


def test_changes_need_an_item_key(cli, project, site):
    site.grow(1)
    project.spider(site.url + "/0")
    cli(*RUN)
    assert "item_key" in cli("changes", exit=1).err
