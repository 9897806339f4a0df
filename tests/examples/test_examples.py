"""Each example, run by the command in its own docstring, but on the test's ports."""

import re
import shlex
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pymongo
import pytest

from examples.practice_site import BOOKS, PAGES_PER_LOGIN, PORT, STORIES_A_DAY
from tests.support.project import until
from tests.support.servers import Server, free_port, require

EXAMPLES = Path(__file__).parents[2] / "examples"
TITLES = sorted(book.title for book in BOOKS.values())


@pytest.fixture
def run(project, practice):
    def run(name, exit=0, mongodb=""):
        source = (EXAMPLES / name).read_text().replace(f"http://127.0.0.1:{PORT}", practice.url)
        project.write(f"examples/{name}", source)
        command = re.search("crawlkit (run .*)", source)[1].replace("mongodb://127.0.0.1", mongodb)
        return project.crawlkit(*shlex.split(command), exit=exit)

    return run


def test_the_bookshop_resumes_after_a_kill(project):
    words = [EXAMPLES / "bookshop.py", "--port", str(free_port())]
    books = project.path / "books.jsonl"
    with subprocess.Popen([sys.executable, *words], cwd=project.path, env=project.env) as first:
        try:
            until(lambda: books.exists() and books.read_text().count("\n") >= 3)
        finally:
            first.kill()
    second = project.python(*words, "--delay", "0")
    assert "Resuming run 1" in second.stderr
    assert "100 books is there exactly once" in second.stdout
    assert project.titles("books.jsonl") == TITLES


def test_a_port_that_is_taken_gets_a_plain_message(project, site):
    done = project.python(EXAMPLES / "bookshop.py", "--port", str(site.port), exit=1)
    assert done.stderr.startswith(f"The practice site cannot use port {site.port}")
    assert site.log == []


def test_whole_site(run, project, practice):
    run("whole_site.py")
    assert {*TITLES, "Story 1", "Log in"} <= set(project.titles("pages.csv"))
    assert len(practice.asked) == len(set(practice.asked))
    assert not {"/private/", "/catalogue.pdf"} & set(practice.asked)


def test_news_over_two_days(run, project, practice):
    run("news.py")
    first = project.items("news.jsonl")
    assert 3 * STORIES_A_DAY <= len(first) <= 5 * STORIES_A_DAY
    practice.day, practice.asked = 2, []
    run("news.py")
    new = list(practice.stories)[:STORIES_A_DAY]
    assert sorted(practice.asked) == sorted(["/news/", *(f"/news/{n}" for n in new)])
    assert project.titles("news.jsonl") == sorted(
        [*(story["title"] for story in first), *(f"Story {n}" for n in new)]
    )


def test_articles(run, project):
    run("articles.py")
    stories = project.items("articles.jsonl")
    assert len(stories) == 10
    assert all(
        "has sold" in story["markdown"] and "Home" not in story["markdown"] for story in stories
    )


def test_id_walk(run, project, practice):
    run("id_walk.py")
    assert project.titles("walked.csv") == TITLES
    with closing(sqlite3.connect(project.path / "walked.sqlite")) as database:
        assert [n for (n,) in database.execute("select id from walk order by id")] == list(BOOKS)
    practice.asked.clear()
    run("id_walk.py")
    assert sorted(practice.asked) == [f"/books/{max(BOOKS) + n}" for n in range(1, 6)]


def test_login(run, project, practice):
    run("login.py")
    prices = sorted((row["title"], float(row["price"])) for row in project.items("prices.csv"))
    assert prices == sorted((book.title, book.price - 2) for book in BOOKS.values())
    assert len(practice.sessions) > len(BOOKS) / PAGES_PER_LOGIN
    project.env["SHOP_PASSWORD"] = "wrong"
    assert "refused the login" in run("login.py", exit=1).stderr


def test_json_api(run, project):
    run("json_api.py")
    assert project.items("api.json") == [book._asdict() for book in BOOKS.values()]


def test_javascript(run, project):
    require("chromium", "apt-get install chromium")
    run("javascript.py")
    expected = [book.title for book in BOOKS.values()][:10]
    assert [row["title"] for row in project.items("charts.csv")] == expected


def test_mongodb_upsert(run, tmp_path_factory, monkeypatch):
    mongod = [require("mongod", "install conda-forge's mongodb"), "--nounixsocket"]
    mongod += ["--dbpath", tmp_path_factory.mktemp("mongodb"), "--bind_ip", "127.0.0.1"]
    with Server(lambda port: [*mongod, "--port", port]) as server:
        url = f"mongodb://127.0.0.1:{server.port}"
        run("mongodb_upsert.py", mongodb=url)
        monkeypatch.setitem(BOOKS, 1, BOOKS[1]._replace(price=99))
        run("mongodb_upsert.py", mongodb=url)
        with pymongo.MongoClient(url) as client:
            books = list(client.practice.books.find())
    assert sorted(book["title"] for book in books) == TITLES
    assert [book["title"] for book in books if str(book["price"]) == "99.00"] == [BOOKS[1].title]
