"""What all the reading commands have in common."""

import json
import sys

import pytest

from tests.support.project import TITLES_AND_LINKS, until
from tests.support.site import html, status

LOGIN = """
async def start_requests(self):
    print("chatter")
    yield Request(
        self.start_urls[0] + "/login?token=SECRET1", method="POST", callback=self.inside,
        data={"user": self.user, "x": "SECRET2"}, headers={"X-Odd": "SECRET3"},
        meta={"password": "SECRET4", "who": self.user},
    )
    yield Request(self.start_urls[0].replace("://", "://me:SECRET5@") + "/" + self.code)
    yield Request(self.start_urls[0] + "/far", proxy=self.start_urls[0].replace("://", "://p:SECRET6@"))

async def inside(self, response):
    yield {"text": "\\x1b[2J\\x9b\\u202e", "api_key": "SECRET7", "\\x1b]0;": self.code}
    yield response.follow("/broken", callback=self.parse)

async def parse(self, response):
    raise ValueError("\\x1b[31m " + self.code)
    yield
"""


def possible_urls(url):
    plain = [["status"], ["failed"], ["log"]]
    return [*plain, *([*words, "--json"] for words in plain), ["why", url], ["report", "-o", "-"]]


def test_no_secret_and_no_control_code_is_printed(cli, project, site):
    site.pages["/login?token=SECRET1"] = html("in", headers={"Set-Cookie": "s=SECRET8"})
    site.pages["/broken"] = html("broken")
    project.spider(site.url, methods=LOGIN, retries=0, robots_txt_obey=False)
    given = ["-a", "user=alice", "-a", "code=SECRET9x", "-s", 'headers={"X-Site": "SECRET0"}']
    project.crawlkit("run", "spider.py", *given, exit=3)
    asked = ["/login?token=SECRET1", "/login?token=***", "/SECRET9x", "/far", "/login"]
    commands = [*possible_urls(site.url + "/broken"), *(["why", site.url + path] for path in asked)]
    printed = "".join("".join(cli(*words)) for words in commands)
    assert printed.count("POST") > 5 and "ValueError" in printed and "[2J" in printed
    for unwanted in ("SECRET", "alice", "\x1b", "\x9b", "\u202e"):
        assert unwanted not in printed


def test_they_need_neither_the_spider_nor_the_tables(cli, project, site):
    site.grow(9)
    site.pages["/5"] = status(400)
    project.spider(site.url + "/0", preamble="print('chatter')")
    cli.crawl()
    commands = [*possible_urls(site.url + "/5"), ["export", "-o", "-"]]
    commands = [[name, "spider.py", *rest] for name, *rest in commands if name != "status"]
    expected = [cli(*words).out for words in commands]
    assert not any("chatter" in text for text in expected)
    (project.path / ".crawlkit/demo/tables.mdb").unlink()
    project.write("spider.py", "class (")
    assert [cli(*words).out for words in commands] == expected
    (project.path / "spider.py").unlink()
    assert [cli(*words).out for words in commands] == expected
    assert "Cannot read other.py" in cli("status", "other.py", exit=2).err


def test_finding_the_job(cli, project, site):
    site.grow(4)
    project.spider(site.url + "/0")
    assert "There is no job" in cli("status", exit=1).err
    cli.crawl({"shop": "a"})
    assert "4 done" in cli("status", "spider.py").out
    cli.crawl({"shop": "b"}, max_depth=0)
    assert cli("status", exit=2).err.count("--job .crawlkit/demo-") == 2
    assert "1 done" in cli("status", "-a", "shop=b").out
    assert "4 done" in cli("status", "spider.py", "-a", "shop=a").out
    assert "with those arguments" in cli("status", "-a", "shop=c", exit=1).err


def test_they_load_no_crawler(cli, project, site):
    project.spider(site.url + "/0")
    cli.crawl()
    script = f"""if True:
        import sys
        from crawlkit.cli.main import main
        for words in {possible_urls(site.url + "/0")}:
            assert main(words) == 0
        assert not {{"httpx", "parsel", "lxml", "structlog", "rich"}} & set(sys.modules)
    """
    assert "HTTP 404" in project.python("-c", script).stdout


def test_failed_lists_each_request_and_each_traceback_once(cli, project, site):
    site.grow(600, fanout=600)
    site.pages["/7"] = status(401)
    methods = """
        async def parse(self, response):
            for link in response.css("a::attr(href)").getall():
                yield response.follow(link, callback=self.page)
        async def page(self, response):
            yield {"n": 1 / 0}
    """
    project.spider(site.url + "/0", methods=methods)
    cli.crawl()
    failures = {failure["url"]: failure for failure in cli("failed", "--json").objects}
    assert failures.keys() == {f"{site.url}/{n}" for n in range(1, 600)}
    assert failures[site.url + "/7"]["status"] == 401
    said = cli("failed")
    assert said.out.count("Traceback") == 1 and "599 requests failed" in said.err


def test_log_filters(cli, project, site):
    site.grow(5)
    project.spider(site.url + "/0")
    cli.crawl()
    cli.crawl()

    def kinds(*words):
        return [event["kind"] for event in cli("log", "--json", *words).objects]

    assert kinds("--run", "1") + kinds("--run", "2") == kinds()
    assert kinds("--run", "2")[0] == "RunStarted"
    assert kinds("--kind", "page_done,runstarted", "--run", "1") == [
        "RunStarted",
        *["PageDone"] * 5,
    ]
    assert kinds("--url", "/4", "--run", "2") == [
        "RequestIssued",
        "ItemStaged",
        "PageDone",
        "ItemEmitted",
    ]
    assert kinds("--url", "/4", "--kind", "emitted") == ["ItemEmitted"] * 2
    assert len(cli("log").out.splitlines()) == len(kinds())
    assert "Did you mean PageDone?" in cli("log", "--kind", "PagesDone", exit=2).err
    assert "runs 1 to 2" in cli("log", "--run", "3", exit=2).err


def test_items_that_a_replay_corrected_are_traced(cli, project, site):
    site.grow(3)
    project.spider(site.url + "/0")
    cli.crawl()
    project.spider(site.url + "/0", methods=TITLES_AND_LINKS.replace('"title"', '"name"'))
    project.crawlkit("replay", "--commit")
    emitted = cli("log", "--json", "--url", "/2", "--kind", "ItemEmitted").objects
    assert [event["item"] for event in emitted] == [{"title": "2"}, {"name": "2"}]
    assert "taken back later" in cli("why", site.url + "/2").out
    assert sorted(item["name"] for item in cli("export", "-o", "-").objects) == ["0", "1", "2"]


def test_log_follows_the_next_run(cli, project, site):
    site.grow(3)
    project.spider(site.url + "/0")
    cli.crawl()
    follower = project.spawn("log", "--follow", "--json")
    until(lambda: "RunFinished" in follower.output.read_text())
    cli.crawl()
    until(lambda: follower.output.read_text().count("RunFinished") == 2)
    seen = [json.loads(line) for line in follower.output.read_text().splitlines()]
    assert seen == cli("log", "--json").objects


@pytest.mark.parametrize("command", ["log", "export -o -"])
def test_a_reader_that_leaves_early_is_no_fault(cli, project, site, command):
    site.grow(1)
    methods = "async def parse(self, response):\n    for n in range(5000): yield {'n': 'x' * 99}"
    project.spider(site.url + "/0", methods=methods)
    cli.crawl()
    pipeline = f"set -o pipefail; {sys.executable} -m crawlkit {command} | head -1"
    done = project.python("-c", f"import os; os.execlp('bash', 'bash', '-c', {pipeline!r})")
    assert len(done.stdout.splitlines()) == 1 and not done.stderr
