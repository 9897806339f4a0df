"""The spider behind `crawlkit run URL`."""

import pytest

from crawlkit.site_spider import SiteSpider
from crawlkit.testing import Page, Simulation

SITE = "http://site.test"


def guide(title, *links):
    anchors = "".join(f'<a href="{link}">menu</a>' for link in links)
    return f"<title>{title}</title><nav>{anchors}</nav><main><h1>{title}</h1></main>"


def redirect(path):
    return Page(status=301, headers={"Location": path})


PAGES = {
    f"{SITE}/latest": redirect("/guide/"),
    f"{SITE}/guide/": guide("Start", "a", "deep/b", "moved", "notes.txt", "data", "/guide-2/", "/"),
    f"{SITE}/guide/a": guide("A", "./"),
    f"{SITE}/guide/deep/b": "<h1>B</h1><a href=../c>C</a>",
    f"{SITE}/guide/c": guide("C"),
    f"{SITE}/guide/moved": redirect("/blog/"),
    f"{SITE}/guide/notes.txt": Page("a < b", headers={"Content-Type": "text/plain"}),
    f"{SITE}/guide/data": Page("{}", headers={"Content-Type": "application/json"}),
    f"{SITE}/blog/": guide("Blog", "/guide/hidden"),
    f"{SITE}/api": guide("API", "/api/x", "/guide/"),
    f"{SITE}/api/x": guide("X"),
}


async def test_it_mirrors_the_folder_that_the_start_url_leads_to_through_any_kill():
    result = await Simulation(SiteSpider, PAGES, start_urls=[f"{SITE}/latest"]).check_kills()
    pages = {item["url"].removeprefix(f"{SITE}/guide/"): item for item in result.items}
    assert {path: (item["title"], item["markdown"]) for path, item in pages.items()} == {
        "": ("Start", "# Start"),
        "a": ("A", "# A"),
        "deep/b": ("B", f"# B\n\n[C]({SITE}/guide/c)"),
        "c": ("C", "# C"),
        "notes.txt": ("notes.txt", "a < b"),
    }
    assert not result.failures


@pytest.mark.parametrize(
    ("start", "titles"),
    [("/api", {"API", "X"}), ("/guide/a", {"Start", "A", "B", "C", "notes.txt"})],
)
async def test_a_url_with_no_final_slash_is_a_folder_if_it_has_pages_inside(start, titles):
    result = await Simulation(SiteSpider, PAGES, start_urls=[SITE + start]).run()
    assert {item["title"] for item in result.items} == titles


async def test_links_may_spell_the_folder_in_any_percent_encoding():
    pages = {
        f"{SITE}/~jo/": guide("Jo", "/%7Ejo/a%20b", "/~joe/"),
        f"{SITE}/%7Ejo/a%20b": "<p>No title",
        f"{SITE}/~joe/": guide("Joe"),
    }
    result = await Simulation(SiteSpider, pages, start_urls=[f"{SITE}/~jo/"]).run()
    assert [item["title"] for item in result.items] == ["Jo", "a b"]
