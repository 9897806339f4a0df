"""`crawlkit new --example`, with a real site."""

import pytest

from tests.support.site import Answer, moved, status

ITEMS = [{"title": f"Tea {n}", "price": f"{n}.50"} for n in range(6)]
EXAMPLE = ["--example", "title=tea 1", "--example", "price=1.50", "-s", "download_delay=0"]


def shop(site, price="price"):
    links = "".join(f"<li><a href=/p/{n}>View</a>" for n in range(6))
    site.pages["/"] = Answer(f"<a href=/cart>Cart</a><ul>{links}</ul>")
    for n in range(6):
        site.pages[f"/p/{n}"] = Answer(f"<h1>Tea {n}</h1><p class={price}>Price: £{n}.50</p>")


def items(project):
    found = ({name: item[name] for name in ITEMS[0]} for item in project.items())
    return sorted(found, key=str)


def test_it_writes_a_spider_that_runs_and_can_be_repaired(cli, project, site):
    shop(site)
    said = cli("new", "spider", f"{site.url}/", *EXAMPLE).err
    assert '"price": "2.50"' in said
    assert "price  in 6" in said
    assert said.endswith("crawlkit run spider.py -o spider.jsonl -s download_delay=0\n")
    assert [path.name for path in project.path.iterdir()] == ["spider.py"]
    cli("run", "spider.py", "-o", "items.jsonl", "-s", "download_delay=0")
    assert items(project) == ITEMS

    for design in ("cost", "amount"):
        shop(site, price=design)
        cli("run", "spider.py", "-o", "items.jsonl", "-s", "download_delay=0", exit=5)
        assert f"p.{design}::text" in cli("repair", "--apply").out
        project.crawlkit("replay", "--commit")
        assert items(project) == ITEMS


def test_a_value_that_is_nowhere_is_sought_by_the_crawls_rules(cli, project, site):
    shop(site)
    site.pages["/robots.txt"] = Answer("User-agent: *\nDisallow: /cart")
    site.pages["/p/1"] = Answer("<h1>Tea 1</h1><p>1.55\x1b[2J</p><a href=/deeper>More</a>")
    said = cli("new", "spider", f"{site.url}/", *EXAMPLE, exit=3).err
    assert "price: nowhere" in said
    assert "\x1b" not in said
    assert not {"/cart", "/deeper"} & set(site.tally)
    assert not list(project.path.iterdir())


def test_a_start_url_that_redirects(cli, project, site):
    shop(site)
    site.pages["/old"] = moved("/")
    cli("new", "spider", f"{site.url}/old", *EXAMPLE)
    cli("run", "spider.py", "-o", "items.jsonl", "-s", "download_delay=0")
    assert items(project) == ITEMS


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (status(404), "HTTP 404"),
        (Answer("{}", headers={"Content-Type": "text/json"}), "not an HTML"),
    ],
)
def test_a_page_that_cannot_be_read(cli, site, answer, cause):
    site.pages["/"] = answer
    assert cause in cli("new", "spider", f"{site.url}/", *EXAMPLE, exit=1).err


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        (["--example", "title=Tea"], "needs the URL"),
        (["URL", "--example", "title= "], "has no value"),
        (["URL", "--example", "title=" + "x" * 10_001], "over 10,000"),
        (["URL", "--page", "URL"], "for use with --example"),
    ],
)
def test_usage_errors(cli, site, words, advice):
    words = [word.replace("URL", site.url) for word in words]
    assert advice in cli("new", "spider", *words, exit=2).err
    assert not site.log
