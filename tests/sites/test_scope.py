"""Which pages `crawlkit run URL` reads."""

import csv
import datetime

import pytest

from crawlkit import Request, Response, robots_rules
from crawlkit.site_spider import SiteSpider
from crawlkit.spider.log_source import has_failure
from crawlkit.testing import Page, Simulation
from tests.sites.conftest import doc
from tests.support.simulation import A
from tests.support.site import Answer, moved, status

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


@pytest.mark.parametrize("start", ["/docs", "/docs/", "/docs/index.html"])
async def test_a_redirect_inside_the_typed_folder_does_not_shrink_it(mirror, start):
    mirror.pages = {
        start: moved("/docs/start/intro"),
        "/docs/start/intro": doc("Intro", "/docs/api/cups", "/blog/"),
        "/docs/api/cups": doc("Cups"),
        "/blog/": doc("Blog"),
    }
    await mirror.night(start=start)
    assert mirror.paths() == ["/docs/api/cups", "/docs/start/intro"]


async def test_links_may_spell_the_site_in_other_ways(mirror):
    mirror.pages = {"/": doc("Home", "http://www.a.test/a", "https://a.test/b", "http://x.a.test/")}
    mirror.pages |= {"/a": doc("A"), "/b": doc("B")}
    await mirror.night()
    assert mirror.paths() == ["/", "/a", "/b"]


def sitemap(kind, *paths):
    entries = "".join(f"<{kind}><loc>{A}{path}</loc></{kind}>" for path in paths)
    root = "urlset" if kind == "url" else "sitemapindex"
    return Answer(f"<{root}>{entries}</{root}>", headers={"Content-Type": "application/xml"})


async def test_the_sitemaps_that_robots_txt_names_are_read(mirror):
    parts = [f"/map{n}.xml" for n in range(30)]
    mirror.pages = {
        "/robots.txt": Answer(f"Sitemap: {A}/all.xml", headers={"Content-Type": "text/plain"}),
        "/all.xml": sitemap("sitemap", *parts, "/broken.xml"),
        "/broken.xml": Answer("<urlset><url>"),
        "/docs/": doc("Start"),
    }
    mirror.pages |= {part: sitemap("url", f"/docs/{n}", "/blog") for n, part in enumerate(parts)}
    mirror.pages |= {f"/docs/{n}": doc(f"Lot {n}") for n in range(30)}
    await mirror.night(start="/docs/")
    assert len(mirror.paths()) == 31
    assert mirror.summary.stats.clean


@pytest.mark.parametrize("answer", [status(404), status(403), status(500), doc("Home")])
async def test_a_site_needs_no_sitemap(mirror, answer):
    mirror.pages = {"/": doc("Home"), "/sitemap.xml": answer}
    await mirror.night()
    assert mirror.paths() == ["/"]
    assert mirror.summary.stats.clean


@pytest.mark.parametrize(
    ("header", "rules"),
    [
        ("NoIndex, follow", {"noindex"}),
        ("none", {"noindex", "nofollow"}),
        ("max-image-preview:none, nofollow", {"nofollow"}),
        ("googlebot: noindex", set()),
        ("crawlkit: noindex", {"noindex"}),
    ],
)
def test_robots_rules(header, rules):
    response = Response(Request(A), f"{A}/", 200, [(b"x-robots-tag", header.encode())], b"")
    assert robots_rules(response) == rules


async def test_robots_rules_are_obeyed_unless_the_start_page_has_them(mirror):
    def rules(words):
        return f'<meta name="ROBOTS" content="{words}">'

    mirror.pages = {
        "/": doc("Home", "/end", head=rules("noindex")),
        "/end": doc("End", "/never", head=rules("noindex,nofollow")),
        "/never": doc("Never"),
    }
    await mirror.night()
    assert mirror.paths() == ["/", "/end"]


async def test_skipped_links_are_counted_by_reason(mirror):
    mirror.pages["/d/"] = doc("Home", "a.docx", "b.XLS", "c.zip", "/up", "http://b.test/")
    await mirror.night(start="/d/")
    expected = {"document": 2, "not a web page": 1, "outside the folder": 1, "other site": 1}
    assert mirror.summary.stats.dropped_requests == expected


@pytest.mark.parametrize(
    ("body", "is_empty"),
    [
        ("<div id=app></div>", True),
        ("<div id=root>Loading…</div>", True),
        ("<nav><a href=/>Home</a></nav><div id=app></div><footer>© Tea</footer>", True),
        ("<noscript>You need to enable JavaScript to run this app.</noscript><div></div>", True),
        ("<div id=app></div><p>Hello</p>", False),
        ("<h1>JavaScript</h1><p>An introduction.</p>", False),
        ("<img src=tea.jpg>", False),
        ("<a href=/>Home</a>", False),
    ],
)
async def test_a_page_that_scripts_build_asks_for_the_browser(mirror, body, is_empty):
    mirror.pages["/"] = Answer(f"<title>App</title>{body}<script src=app.js></script>")
    await mirror.night()
    assert has_failure(mirror.summary.notes) == is_empty


def test_the_job_remembers_its_options_until_they_are_cleared(project, site):
    site.pages = {"/": doc("Home", "/a", "/b", "/c"), **{f"/{x}": doc(x) for x in "abc"}}

    def titles(*options):
        project.crawlkit("run", f"{site.url}/", "-O", "out.csv", *options)
        with open(project.path / "out.csv") as file:
            return sorted(row["title"] for row in csv.DictReader(file))

    assert titles("--include", "/a", "--include", "/[bc]$", "--exclude", "/c$") == ["a", "b"]
    assert titles() == ["a", "b"]
    assert titles("--include", "") == ["Home", "a", "b"]
    assert "/c" not in [visit.path for visit in site.log]
    refused = project.crawlkit("run", f"{site.url}/", "--exclude", "(", exit=2)
    assert "regular expression" in refused.stderr


def dated_sitemap(dates):
    entries = [f"<url><loc>{A}{path}</loc><lastmod>{day}</lastmod></url>" for path, day in dates]
    return Answer(f"<urlset>{''.join(entries)}</urlset>", headers={"Content-Type": "text/xml"})


async def test_trust_lastmod_spares_pages_whose_date_is_over_and_unchanged(mirror):
    today = datetime.date.today()
    dates = {"/old": "2020-01-02", "/edited": "2020-01-02", "/today": today, "/undated": ""}
    mirror.pages = {path: doc(path, "/copy") for path in dates}
    mirror.pages["/"] = doc("Home", *dates, "/copy")
    mirror.pages["/copy"] = mirror.pages["/old"]
    mirror.pages["/sitemap.xml"] = dated_sitemap(dates.items())
    await mirror.night(incremental=True, trust_lastmod=True, concurrent_requests=1)
    mirror.pages["/edited"] = doc("Edited")
    mirror.pages["/sitemap.xml"] = dated_sitemap((dates | {"/edited": "2020-01-03"}).items())
    assert await mirror.night(incremental=True, trust_lastmod=True) == (0, 1, 0)
    fetched = {url.removeprefix(A) for url in mirror.web.tally}
    assert fetched & dates.keys() == {"/edited", "/today", "/undated"}


async def test_a_nofollow_link_does_not_remove_a_page_whose_list_has_failed(mirror):
    nofollow = {"X-Robots-Tag": "nofollow"}
    mirror.add_teas("/list", "/history")
    mirror.pages |= {"/list": doc("List", "/a"), "/a": doc("A")}
    mirror.pages["/history"] = doc("History", "/a", headers=nofollow)
    await mirror.night()
    mirror.pages["/list"] = status(500)
    assert await mirror.night() == (0, 0, 0)


def test_replay_and_compaction_keep_each_original(project, site):
    url = f"{site.url}/"
    copy = doc("Post")
    site.pages = {"/": doc("Home", "/b", "/a", "/news"), "/b": copy, "/a": copy}
    site.pages["/sitemap.xml"] = status(403)
    for night in range(3):
        site.pages["/news"] = doc("News", text=f"<p>Night {night}</p>")
        project.crawlkit("run", url, "-O", "out.jsonl", "-s", "concurrent_requests=1")
        site.pages["/"] = doc("Home", "/a", "/b", "/news")
        project.crawlkit("compact", url)
    assert f'"{url}b"' in (project.path / "out.jsonl").read_text()
    assert "3 unchanged, 0 changed, 0 added, 0 removed" in project.crawlkit("replay", url).stdout


async def test_a_start_url_with_a_password_reaches_its_pages_and_no_item(mirror):
    mirror.pages = {"/": doc("Home", "/a", "/b.zip"), "/a": doc("A")}
    await mirror.night(start_urls=["http://ann:secret@a.test/"])
    assert mirror.paths() == ["/", "/a"]
    assert "authorization" in mirror.web.visits[-1].headers
    assert "secret" not in str(mirror.tonight())


@pytest.mark.parametrize("label", ["text/html", "application/xhtml+xml"])
@pytest.mark.parametrize(
    "body",
    [
        "",
        '{"a": 1}',
        '<?xml version="1.0"?><rss><title>Feed</title><a href="/?utm_source=x">Tea</a></rss>',
        '<?xml version="1.0"?><html xmlns="http://www.w3.org/1999/xhtml"><p>Tea</p></html>',
        "<frameset><frame src=/></frameset>",
        "<div>" * 200 + "<a href=/>Deep",
        b"\xff\xfe\0\1",
    ],
    ids=range(7),
)
async def test_an_odd_page_is_no_failure(mirror, body, label):
    mirror.pages = {"/": doc("Home", "/odd"), "/odd": Answer(body, headers={"Content-Type": label})}
    await mirror.night()
    assert mirror.summary.stats.clean
