"""What a replay prints."""

import pytest

from tests.support.project import TITLES_AND_LINKS
from tests.support.site import Answer, html

ROWS = """
async def parse(self, response):
    for row in response.json():
        yield ROW
"""


def test_items_are_paired_and_told_field_by_field(cli, project, site):
    rows = '[{"id": 1, "price": "5"}, {"id": 2, "price": "7"}, {"id": 3, "price": "7"}]'
    site.pages["/"] = Answer(rows)
    project.spider(f"{site.url}/", methods=ROWS.replace("ROW", '{**row, "old": 1}'))
    cli.crawl()
    new = '{**row, "price": int(row["price"])} if row["id"] > 1 else None'
    project.spider(f"{site.url}/", methods=ROWS.replace("ROW", new))
    said = cli("replay")
    assert "0 unchanged, 2 changed, 0 added, 1 removed" in said.out
    assert f'price changed in 2 items:\n  "7" → 7  at {site.url}/' in said.out
    assert "1 → (absent)" in said.out and '{"id": 1, "price": "5", "old": 1}' in said.out
    assert "--commit" in said.err


def test_it_hides_secrets_and_escape_codes_and_finds_the_change_in_a_long_text(cli, project, site):
    site.pages["/"] = Answer("[1]")
    item = '{"password": "hunter%s", "text": "word " * 50 + "%s", "name": "\\x1b[2J%s"}'
    project.spider(f"{site.url}/", methods=ROWS.replace("ROW", item % (1, "before", 1)))
    cli.crawl()
    project.spider(f"{site.url}/", methods=ROWS.replace("ROW", item % (2, "after", 2)))
    for words in ([], ["--json"], ["--url", f"{site.url}/"]):
        out = cli("replay", *words).out
        assert "hunter" not in out and "\x1b" not in out
        assert "word before" in out and "word after" in out


def test_one_url_shows_what_it_yields_and_follows_nothing(cli, project, site):
    site.grow(13)
    site.pages["/1"] = html(1, "/4", "/5", "mailto:a@b.test")
    project.spider(f"{site.url}/0")
    cli.crawl()
    (result,) = cli("replay", "--url", f"{site.url}/1#top", "--json").objects
    assert (result["pages"], result["items"]) == (1, [{"title": "1"}])
    assert [link["url"][-2:] for link in result["requests"]] == ["/4", "/5", "st"]
    assert f"request  {site.url}/4 → parse" in cli("replay", "--url", f"{site.url}/1").out
    assert "crawlkit why" in cli("replay", "--url", f"{site.url}/none", exit=1).err


def test_pdb_stops_in_the_callback_with_its_locals(cli, project, site):
    site.grow(5)
    project.spider(f"{site.url}/0")
    cli.crawl()
    raising = TITLES_AND_LINKS + '    clue = response.url[-1] * 3\n    assert clue != "222"\n'
    project.spider(f"{site.url}/0", methods=raising)
    assert "Failed with today's code: 1 page" in cli("replay", exit=3).out
    done = project.crawlkit("replay", "--pdb", input="p 'clue is ' + clue\nq\n", exit=3)
    assert "clue is 222" in done.stdout


def test_items_on_standard_output_have_it_to_themselves(cli, project, site):
    site.grow(2)
    project.spider(f"{site.url}/0")
    cli.crawl()
    said = cli("replay", "-o", "-")
    assert said.objects == [{"title": "0"}, {"title": "1"}] and "2 unchanged" in said.err


@pytest.mark.parametrize(
    ("words", "exit", "cause"),
    [
        (["-o", "items.jsonl"], 2, "own outputs"),
        (["-o", "items.what"], 2, "what kind of output"),
        (["--verify", "-o", "other.jsonl"], 2, "run no spider"),
        (["--commit", "--run", "1"], 2, "Leave out --run"),
        (["--rebuild", "--job", "nowhere"], 1, "no job at"),
    ],
)
def test_refusals(cli, project, site, words, exit, cause):
    site.grow(1)
    project.spider(f"{site.url}/0", outputs=["items.jsonl"])
    cli.crawl()
    cli.crawl()
    assert cause in cli("replay", *words, exit=exit).err
    assert project.titles() == ["0"] and not (project.path / "nowhere").exists()
