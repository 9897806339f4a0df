"""`crawlkit repair`, with a real job and a real site."""

import pytest

from tests.support.newsroom import JOB, events_in
from tests.support.site import Answer, html, moved, status

SHOP = """
def parse(self, response):
    yield from response.follow_all(css="li.product", callback=self.product)

def product(self, response):
    return {
        "title": response.css("h1::text").get(),
        "price": response.css('.price::text').get(),  # In £.
    }
"""
ITEMS = [{"title": f"Tea {n}", "price": f"{n}.50"} for n in range(8)]


def shop(site, row="product", price="price"):
    site.pages["/"] = Answer("".join(f"<li class={row}><a href=/{n}>x</a>" for n in range(8)))
    for n in range(8):
        site.pages[f"/{n}"] = Answer(
            f"<h1>Tea {n}</h1><b>Hot</b><b itemprop={price} class={price}>{n}.50"
        )


@pytest.fixture
def source(cli, project, site):
    """The spider's file, after one good night."""
    project.spider(f"{site.url}/", methods=SHOP)
    shop(site)
    cli("run", "spider.py", "-o", "items.jsonl")
    site.log.clear()
    return project.path / "spider.py"


def test_it_proposes_and_then_changes_only_the_strings(cli, project, site, source):
    before = source.read_bytes().replace(b"\n", b"\r\n")
    source.write_bytes(b"\xef\xbb\xbf" + before)
    source.chmod(0o750)
    shop(site, row="tile", price="cost")
    events = events_in(project.path / JOB)
    said = cli("repair")
    assert "Today's copies: 0 stored, 9 fetched." in said.out
    assert "Verified: it agreed on 4 of 4 pages" in said.out and "unverified" in said.out
    assert "+++ spider.py" in said.out and said.err.endswith("crawlkit repair --apply\n")
    assert source.read_bytes()[3:] == before

    assert cli("repair", "--apply").err.endswith("crawlkit run spider.py -o items.jsonl\n")
    after = before.replace(b"li.product", b"li.tile a").replace(
        b".price::", b'b[itemprop="cost"]::'
    )
    assert source.read_bytes() == b"\xef\xbb\xbf" + after
    assert source.stat().st_mode & 0o777 == 0o750
    assert events_in(project.path / JOB) == events
    assert "finds nothing in the old pages: li.tile a" in cli("repair").out
    project.run()
    assert sorted(project.items(), key=str) == ITEMS


def test_a_held_runs_pages_are_used_and_then_committed(cli, project, site, source):
    shop(site, price="cost")
    assert "crawlkit repair" in cli("run", "spider.py", "-o", "items.jsonl", exit=5).err
    site.log.clear()
    said = cli("repair", "--apply", "--json")
    (result,) = said.objects
    assert (result["run"], result["stored"], result["fetched"]) == (1, 9, 0) and not site.log
    assert [each["status"] for each in result["queries"]] == ["intact", "intact", "repaired"]
    assert said.err.endswith("crawlkit replay --commit\n")
    project.crawlkit("replay", "--commit")
    assert sorted(project.items(), key=str) == ITEMS


def test_an_unchanged_site_needs_nothing(cli, source):
    assert "No selector is broken" in cli("repair", "--apply").err


def test_fetches_keep_to_robots_txt_and_use_the_jobs_cookies(cli, project, site):
    project.spider(f"{site.url}/", methods=SHOP)
    shop(site)
    site.pages["/"] = site.pages["/"]._replace(headers={"Set-Cookie": "currency=gbp; Max-Age=999"})
    cli.crawl()
    shop(site, price="cost")
    site.pages |= {"/robots.txt": Answer("User-agent: *\nDisallow: /7"), "/6": status(404)}
    site.pages |= {"/5": moved("/"), "/4": moved("/")}
    site.log.clear()
    assert "Not available today: 4 pages" in cli("repair").out
    assert "/7" not in site.tally
    assert {visit.headers.get("cookie") for visit in site.visits} == {"currency=gbp"}


def test_it_logs_in_and_never_touches_the_login_form(cli, project, site):
    login = """
async def authenticate(self):
    assert (await self.fetch(self.start_urls[0] + "login")).css("h1")
"""
    project.spider(f"{site.url}/", methods=SHOP + login)
    site.pages["/login"] = html("in", headers={"Set-Cookie": "id=1"})
    shop(site)
    cli.crawl()
    shop(site, price="cost")
    site.pages["/login"] = html("in", headers={"Set-Cookie": "id=2"})
    site.intercept = lambda visit: (
        status(401) if visit.path[1:].isdigit() and visit.headers.get("cookie") != "id=2" else None
    )
    (result,) = cli("repair", "--json").objects
    assert [each["status"] for each in result["queries"]] == ["intact", "intact", "repaired"]


def test_a_field_that_has_gone_is_left_with_exit_3(cli, site, source):
    before = source.read_text()
    site.pages |= {f"/{n}": html(f"Tea {n}") for n in range(8)}
    said = cli("repair", "--apply", exit=3)
    assert "finds nothing on 8 of 8 pages" in said.out and "crawlkit shell" in said.err
    assert source.read_text() == before


def test_refusals(cli, project, site, source):
    site.pages.clear()
    assert "can be had today" in cli("repair", exit=1).err
    assert "no run 7" in cli("repair", "--run", "7", exit=2).err
    cli("compact", "--drop-pages")
    assert "no stored pages" in cli("repair", exit=1).err
    shop(site)
    cli("run", "spider.py", "--job", "paused", "-s", "max_pages=1")
    assert "no accepted run" in cli("repair", "--job", "paused", exit=1).err


@pytest.mark.parametrize("settings", [{"callback_workers": 2}, {"event_loop": "asyncio"}])
def test_a_spider_with_workers_or_on_asyncio(project, site, settings):
    project.spider(f"{site.url}/", methods=SHOP, **settings)
    shop(site)
    project.run()
    shop(site, price="cost")
    project.crawlkit("repair", "--apply")
    project.run()
    assert sorted(project.items(), key=str) == ITEMS
