import runpy
import subprocess

import pytest

from crawlkit import Spider
from crawlkit.cli.main import main
from tests.support.servers import require
from tests.support.site import html


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_spider_runs_unedited_even_under_a_modules_name(project, site, other_site):
    site.pages["/"] = html("home", "/a", "/a.zip", other_site.url)
    site.pages["/a"] = html("a", "/")
    assert main(["new", "json", site.url.removeprefix("http://")]) == 0
    project.crawlkit("run", "json.py", "-o", "items.jsonl")
    assert [item["url"] for item in project.items()] == [f"{site.url}/", f"{site.url}/a"]
    assert (len(site.visits), other_site.log) == (2, [])


@pytest.mark.parametrize(
    ("words", "file", "url"),
    [
        (["shop.py", "www.shop.test"], "shop.py", "https://www.shop.test/"),
        (["spiders/my-shop 2", " http://shop.test "], "spiders/my-shop 2.py", "http://shop.test/"),
        (["9", "http://shop.test/?q=\\n{x}'\""], "9.py", "http://shop.test/?q=\\n{x}%27%22"),
        (["none", "shop.test:8080/é"], "none.py", "https://shop.test:8080/%C3%A9"),
        (["spider", "http://shop.test/it's"], "spider.py", "http://shop.test/it's"),
        (['书"店', "shop.test"], '书"店.py', "https://shop.test/"),
        (["https://www.shop.test/a"], "shop_test.py", "https://www.shop.test/a"),
        (["https://shop.test/", "shop"], "shop.py", "https://shop.test/"),
    ],
)
def test_odd_names_and_urls_make_a_sound_file(words, file, url):
    assert main(["new", *words]) == 0
    names = runpy.run_path(file)
    (kind,) = [v for v in names.values() if Spider in getattr(v, "__bases__", ())]
    assert (kind.start_urls, kind().settings.allowed_domains) == ([url], {"shop.test"})


@pytest.mark.parametrize(
    "words", [["..."], [""], ["a\nb"], ["crawlkit"], ["shop", "ftp://a.test"], ["shop", "a b"]]
)
def test_what_cannot_work_is_refused(words, tmp_path, capsys):
    assert main(["new", *words]) == 2
    assert capsys.readouterr().err.startswith("error: ")
    assert not list(tmp_path.iterdir())


def test_it_never_overwrites(tmp_path, capsys):
    (tmp_path / "shop.py").write_text("mine")
    assert main(["new", "shop"]) == main(["new", "shop.py/inner"]) == 1
    assert "shop.py exists already" in capsys.readouterr().err
    assert (tmp_path / "shop.py").read_text() == "mine"


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("re", ["retry", "replay", "repair", "report"]),
        ("--v", ["--version"]),
        ("run shop.py --incr", ["--incremental"]),
        ("run shop.py -s max_p", ["max_pages="]),
        ("completion z", ["zsh"]),
        ("run r", []),
    ],
)
def test_bash_completes(typed, offered, capsys):
    main(["completion", "bash"])
    press_tab = f"COMP_WORDS=(crawlkit {typed}); COMP_CWORD={len(typed.split())}; _crawlkit"
    script = f'{capsys.readouterr().out}\n{press_tab}; echo "${{COMPREPLY[@]}}"'
    bash = require("bash", "apt-get install bash")
    assert subprocess.check_output([bash, "-c", script], text=True).split() == offered
