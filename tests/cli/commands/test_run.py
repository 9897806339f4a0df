"""`crawlkit run`, as real processes."""

import json
import resource
import signal

import pytest

from tests.support.project import TITLES_AND_LINKS, until
from tests.support.site import html, status


def test_kills_lose_and_double_nothing(project, site):
    expected, site.delay = site.grow(400), 0.02
    project.spider(f"{site.url}/0", concurrent_requests=4)
    for visits in (1, 60, 90):
        project.stop_after(site, visits)
    done = project.crawlkit("run", "spider.py")
    assert project.titles() == expected and len(site.visits) < 400 + 3 * 16
    assert "Resuming run 1 of demo" in done.stderr and "400 to items.jsonl" in done.stderr


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_pauses_and_refetches_nothing(project, site, how):
    expected, site.delay = site.grow(200), 0.03
    project.spider(f"{site.url}/0")
    assert project.stop_after(site, 10, how=how) == 128 + how
    project.spider(f"{site.url}/0", retries=1)
    assert "--fresh" in project.run().stderr
    assert project.titles() == expected and len(site.visits) == 200


def test_a_second_ctrl_c_stops_even_a_blocked_callback(project, site):
    site.grow(1)
    methods = "async def parse(self, response):\n print('in', flush=True)\n time.sleep(99)\n yield"
    project.spider(f"{site.url}/0", preamble="import time", methods=methods)
    process = project.spawn("run", "spider.py")
    until(lambda: "in\n" in process.output.read_text())
    until(lambda: process.send_signal(signal.SIGINT) or process.poll() is not None, patience=30)
    assert process.returncode == 130


def test_a_full_disk_is_explained_and_loses_nothing(project, site):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    expected = site.grow(600)
    project.spider(f"{site.url}/0")
    stderr = project.run(exit=1, preexec_fn=limit_files).stderr
    assert "free some space" in stderr and "Traceback" not in stderr
    project.run()
    assert project.titles() == expected


SPIDER = "from crawlkit import Spider\nclass A(Spider):\n start_urls = ['http://127.0.0.1:1/']\n"
PARSE = " async def parse(self, response):\n  yield\n"


@pytest.mark.parametrize(
    ("source", "words", "code", "message"),
    [
        ("x = 1", [], 1, "has no spider"),
        ("def broken(:\n", [], 1, "line 1"),
        (SPIDER, [], 1, "needs `def parse"),
        (SPIDER + PARSE + " def on_start(self, resuming): pass\n", [], 1, "async def"),
        (SPIDER + PARSE + " start_urls = 'http://a.test'\n", [], 1, "must be a list"),
        (SPIDER + PARSE + " retries = 'many'\n", [], 2, "retries must be"),
        (SPIDER + PARSE + "class B(A): pass\n", [], 2, "spider.py:A, spider.py:B"),
        (SPIDER + PARSE, ["-s", "retrys=1"], 2, "Did you mean retries"),
        (SPIDER + PARSE, ["-o", "spider.py/items.csv"], 1, "spider.py/items.csv"),
        (SPIDER + PARSE, ["--job", "spider.py"], 1, "cannot be a job"),
    ],
)
def test_a_mistake_gets_a_plain_message(project, source, words, code, message):
    project.write("spider.py", source)
    stderr = project.crawlkit("run", "spider.py", *words, exit=code).stderr
    assert message in stderr and "Traceback" not in stderr


def test_an_error_while_loading_shows_only_the_users_frames(project):
    project.write("spider.py", "import neighbour")
    project.write("neighbour.py", "1 / 0")
    stderr = project.crawlkit("run", "spider.py", exit=1).stderr
    assert stderr.count('File "') == 2 and "neighbour.py" in stderr and "ZeroDivision" in stderr


def test_spiders_in_one_file_have_their_own_settings_and_jobs(project, site):
    site.grow(9)
    project.spider(f"{site.url}/0")
    with (project.path / "spider.py").open("a") as file:
        file.write("\nclass Shallow(Demo):\n    name = 'shallow'\n    max_depth = 1\n")
    for name, count in (("Demo", 9), ("shallow", 4)):
        done = project.crawlkit("run", f"spider.py:{name}", "-o", "-", "-q")
        assert (len(done.stdout.splitlines()), done.stderr) == (count, "")


def test_a_refused_output_does_not_cost_the_unfinished_run(project, site):
    site.grow(9)
    project.spider(f"{site.url}/0")
    project.run("-s", "max_pages=4")
    project.write("mine.csv", "precious")
    project.run("--fresh", "-o", "mine.csv", exit=1)
    assert project.run().stats["run"] == 1 and len(site.visits) == 9


def test_failures_are_loud_and_show_no_secret_or_escape_code(project, site):
    site.pages = {"/0": html("home", "/bad?k=hunter2x", "/boom"), "/boom": html("\x1b[2J")}
    site.pages["/bad?k=hunter2x"] = status(400)
    raising = "    if 'boom' in response.url: raise ValueError(response.text + self.login)\n"
    project.spider(f"{site.url}/0", methods=TITLES_AND_LINKS + raising, DOWNLOAD_DELAY=1)
    done = project.run("-v", "-a", "login=hunter2x", "--log-file", "log.jsonl", exit=3)
    logged = (project.path / "log.jsonl").read_text()
    for words in ("2 failed", "crawlkit retry --job", "ValueError", "download_delay?"):
        assert words in done.stderr
    assert "hunter2x" not in done.stderr + logged and "\x1b" not in done.stderr
    assert json.loads(logged.splitlines()[-1])["failed_requests_count"] == 2


def test_a_start_url_that_robots_txt_forbids_names_the_rule_and_the_setting(project, site):
    site.pages["/robots.txt"] = html("\nUser-agent: *\nDisallow: /0\n")
    project.spider(f"{site.url}/0")
    stderr = project.run(exit=3).stderr
    assert "Disallow: /0" in stderr and "robots_txt_obey" in stderr
