"""The manual against the code: its reference tables, its links and its examples."""

import ast
import re
from pathlib import Path
from textwrap import indent
from types import SimpleNamespace

import attrs
import pytest

import crawlkit
from crawlkit.cli.options import build_parser
from crawlkit.core.settings import Settings
from crawlkit.spider.settings import SETTING_NAMES, settings_of
from tests.support.simulation import World
from tests.support.site import Answer, html, moved, status

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def text_of(page):
    return (ROOT / "docs" / page).read_text()


def examples(page):
    return re.findall(r"```python\n(.*?)```", text_of(page), re.DOTALL)


def spider_from(*methods, **attributes):
    body = "".join(f"{name} = {value!r}\n" for name, value in attributes.items())
    return defined(
        "class Example(Spider):\n" + indent(body + "\n".join(methods), "    "), "Example"
    )


def defined(source, name):
    namespace = {name: getattr(crawlkit, name) for name in crawlkit.__all__}
    exec(f"import os\n{source}", namespace)
    return namespace[name]


def test_every_setting_is_listed_with_its_default():
    rows = dict(re.findall(r"^\| `(\w+)` \| `(.*?)` \|", text_of("settings.md"), re.MULTILINE))
    assert rows.keys() == SETTING_NAMES
    listed = SimpleNamespace(**{name: ast.literal_eval(value) for name, value in rows.items()})
    assert settings_of(listed) == Settings()


def test_every_stat_is_listed():
    page = text_of("spiders.md")
    assert [f.name for f in attrs.fields(crawlkit.Stats) if f"`{f.name}`" not in page] == []


def test_every_command_and_option_is_listed():
    page = text_of("commands.md")
    commands = build_parser()._subparsers._group_actions[0].choices
    rows = dict(re.findall(r"^\| `([a-z]+)` \|(.*)", page, re.MULTILINE))
    assert rows.keys() == commands.keys()
    shared = page[: page.index("In a terminal")]
    for name, command in commands.items():
        listed = set(re.findall(r"(?<![\w-])--?[a-zA-Z][a-z-]*", rows[name]))
        assert listed <= command._option_string_actions.keys(), name
        if name in ("run", "retry"):
            listed |= set(re.findall(r"--?[a-zA-Z][a-z-]*", shared))
        for action in command._actions:
            if action.option_strings and action.dest not in ("help", "job", "arguments"):
                assert listed & set(action.option_strings), (name, action.option_strings)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            slugs = [re.sub(r"\(.*\)|[^\w -]", "", t).lower().replace(" ", "-") for t in titles]
            assert anchor in slugs, (path, anchor)


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


@pytest.fixture
def world():
    return World()


@pytest.mark.parametrize("page", ["spiders.md", "../README.md"])
async def test_the_first_spider(world, autojump_clock, page):
    world.web.pages = {
        "https://shop.example/": Answer('<p class="product"><a href="/tea">Tea</a>'),
        "https://shop.example/tea": html("Tea"),
    }
    assert (await world.run(defined(examples(page)[0], "Shop"))).stats.clean
    assert world.items() == [{"url": "https://shop.example/tea", "title": "Tea"}]


async def test_the_news_spider_and_the_walk(world, autojump_clock):
    news, walk = examples("incremental.md")
    row = '<p class="story"><a href="/{}">x</a><time>{} days ago</time>'
    world.web.pages = {
        "https://news.example/latest": Answer(row.format("new", 1) + row.format("old", 30)),
        "https://news.example/new": Answer("<article>Rain</article>"),
        "https://shop.example/item/4": html("4"),
    }
    for _ in range(2):
        assert (await world.run(defined(news, "News"))).stats.clean
    item = "async def item(self, response):\n    yield {'text': response.url[-1]}"
    await world.run(spider_from(walk, item, incremental=True))
    assert [item["text"] for item in world.items()] == ["Rain", "4"]


async def test_the_login_that_expires(world, autojump_clock, monkeypatch):
    monkeypatch.setenv("PASSWORD", "tea")
    form = Answer('<form id="login" method="post"><input name="user"><input name="password">')
    logins = []

    def log_in(sent):
        if sent.body != b"user=ann&password=tea":
            return form
        logins.append(sent)
        return html("in", headers={"Set-Cookie": f"login={len(logins)}"})

    world.web.pages = {
        "https://shop.example/login": log_in,
        "https://shop.example/": lambda sent: (
            html("Tea") if sent.headers["cookie"] == "login=2" else moved("/login")
        ),
    }
    methods = [*examples("sessions.md")[:2], "parse = product"]
    await world.run(spider_from(*methods, user="ann", start_urls=["https://shop.example/"]))
    assert world.titles() == ["Tea"]


async def test_two_sessions_and_a_challenge_page(world, autojump_clock):
    answers = [status(404), status(404), Answer('<p id="captcha">')]
    world.web.pages["https://shop.example/account"] = lambda sent: answers.pop()
    parse = "async def parse(self, response):\n    yield {}"
    await world.run(spider_from(examples("sessions.md")[2], *examples("failures.md"), parse))
    failed = [event.task.ask for event in world.events(crawlkit.RequestFailed)]
    assert {ask.sid for ask in failed} == {"buyer", "seller"}
    assert {ask.proxy for ask in failed} == {"", "http://proxy.example:8080"}
