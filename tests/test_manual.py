"""The manual against the code: its reference tables and its links."""

import ast
import re
from types import SimpleNamespace

import attrs
import pytest

import crawlkit
from crawlkit.cli.options import build_parser
from crawlkit.model.settings import Settings
from crawlkit.spider.settings import SETTING_NAMES, settings_of
from tests.support.manual import ROOT, text_of

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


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
    tables = "".join(re.findall(r"^\| Command \|.*\n(?:\|.*\n)+", page, re.MULTILINE))
    rows = dict(re.findall(r"^\| `([a-z]+)` \|(.*)", tables, re.MULTILINE))
    assert rows.keys() == commands.keys()
    shared = page[: page.index("In a terminal")]
    for name, command in commands.items():
        listed = set(re.findall(r"(?<![\w-])--?[a-zA-Z][a-z-]*", rows[name]))
        assert listed <= command._option_string_actions.keys(), name
        if name in ("run", "retry", "accept"):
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


def test_the_files_that_the_architecture_names_exist():
    paths = set(re.findall(r"`([a-z_]+(?:/[a-z_]*)+(?:\.py)?)`", text_of("architecture.md")))
    absent = [p for p in paths if not ((ROOT / "crawlkit" / p).exists() or (ROOT / p).exists())]
    assert len(paths) > 40 and absent == []
