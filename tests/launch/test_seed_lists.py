import os
import subprocess
import sys

import pytest

from crawlkit import Request
from crawlkit.launch.seeds import SeedList
from crawlkit.spider.logs import make_log
from tests.support.project import until
from tests.support.site import html, status

ONE, TWO = "http://a.test/1?x=1,2;y=3#top", "https://b.test/%C3%A9"
TITLES = """
async def parse(self, response):
    yield {"title": response.css("h1::text").get()}
"""


async def read(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    seeds = [seed async for seed in SeedList(str(path), make_log()).requests()]
    return [seed.url if isinstance(seed, Request) else seed.drop_reason.detail for seed in seeds]


@pytest.mark.parametrize(
    "content",
    [
        f"{ONE}\n{TWO}",
        f"\ufeff{ONE}\r\n\r\n  \r\nHTTPS://B.test/é\r\n\x1a",
        f"{ONE}\r{TWO}\r",
        f"# shops\n  {ONE}  # the first\n\t\xa0{TWO}\u200b\n #{ONE}",
        f'"{ONE}";;\n;;\n<{TWO}>,\n',
        f"1\t{ONE}\tShop\n2\t{TWO}\t\n",
        f"{ONE}\r\n{TWO}\r\n".encode("utf-16"),
        f"\ufeff{ONE}\n{TWO}".encode("utf-16-be"),
        f"#{'é' * 100_000}\n{ONE}\n{' ' * 30_000}{TWO}\n",
    ],
    ids=range(9),
)
async def test_a_list_as_people_save_it(tmp_path, content):
    assert await read(tmp_path / "urls.txt", content) == [ONE, TWO]


async def test_an_empty_list_is_warned_of(tmp_path, capsys):
    assert await read(tmp_path / "urls.txt", "# nothing today\n") == []
    assert "There are no URLs in" in capsys.readouterr().err


@pytest.mark.parametrize("separator", ",;")
async def test_a_csv_gives_each_rows_url(tmp_path, separator):
    rows = f'1|"{ONE}"|"A, ""shop"""\n||\n2|{TWO}|Other\n'.replace("|", separator)
    assert await read(tmp_path / "urls.CSV", rows) == [ONE, TWO]


TABLES = {
    "semicolons": ("Name;URL\nTea;@/52.5,13.4\nRice;@/?ids=1,2,3", ["/52.5,13.4", "/?ids=1,2,3"]),
    "both fit": ("@/a,1,b;Tea\n@/a,2,b;Rice", ["/a,1,b", "/a,2,b"]),
    "tab first": ("@/a;1\tTea\n@/a;2\tRice", ["/a;1", "/a;2"]),
    "commas": ("@/a,Tea\n@/b,Rice", ["/a", "/b"]),
    "bars": ("n|url\n1|@/a,b", ["/a,b"]),
    "path parameters": ("@/a;id=1,Tea\n@/b;id=2,Rice", ["/a;id=1", "/b;id=2"]),
    "one column": ("Product page\n@/1,2\n@/3,4", ["/1,2", "/3,4"]),
    "one column with no header": ("@/1,2\n@/3", ["/1,2", "/3"]),
    "hashes": ("#,url\n#1001,@/a\nShop #3,@/b\n#@/c,x\n# a note", ["/a", "/b"]),
    "titles": ("sep=,\nShops; 2026\n\nproduct.url,name\n@/a,Tea\n,\n@/b", ["/a", "/b"]),
    "a cell of several lines": ('note,url\n"see\n@/x\n""it""",@/a\nx,@/b', ["/a", "/b"]),
    "a site's name as a title": ("sku,amazon.de,Product URL\n1,2,@/a", ["/a"]),
    "inch marks": ('name,url\n27" screen,@/a\n32" screen,@/b', ["/a", "/b"]),
    "a stray quote": ('name,url\n"Tea,@/a\nRice,@/b\n"Salt",@/c', ["/a", "/b", "/c"]),
    "two columns of URLs": ("@/a,@/a.png\n@/b,@/b.png", ["/a", "/b"]),
    "spaces after commas": ('name, url\nTea, "@/a,b"\nRice, @/c', ["/a,b", "/c"]),
}


@pytest.mark.parametrize(("content", "paths"), TABLES.values(), ids=TABLES)
async def test_a_csv_is_read_with_its_real_separator(tmp_path, content, paths):
    urls = await read(tmp_path / "urls.csv", content.replace("@", "http://a.test"))
    assert urls == [f"http://a.test{path}" for path in paths]


async def test_a_table_under_another_name_is_known_by_its_header(tmp_path):
    assert await read(tmp_path / "list", "url,name\nhttp://a/1,Tea\n") == ["http://a/1"]
    assert await read(tmp_path / "list", "http://a/1,2\n") == ["http://a/1,2"]


@pytest.mark.parametrize("last_host", ["a", "b"])
async def test_looking_for_a_sole_host_takes_nothing_from_a_pipe(last_host):
    urls = ["http://a/1", "http://a/2", f"http://{last_host}/3"]
    reader, writer = os.pipe()
    os.write(writer, "\n".join(urls).encode())
    os.close(writer)
    seeds = SeedList(f"/dev/fd/{reader}", make_log())
    origin = await seeds.sole_origin()
    assert (origin and origin.text) == ("http://a/1" if last_host == "a" else None)
    assert [request.url async for request in seeds.requests()] == urls
    os.close(reader)


@pytest.mark.parametrize(
    "line",
    [
        b"url",
        b"a.test/1",
        b"ftp://a.test",
        b"http://",
        b"http://a.test/\xe9",
        b"http://a http://b",
        b"http://a.test/" + b"x" * 200_000,
    ],
    ids=range(7),
)
async def test_a_bad_line_is_named_and_the_rest_are_read(tmp_path, line):
    first, bad, last = await read(
        tmp_path / "urls", b"%s\r\n\r\n%s\r\n%s" % (b"http://a/", line, b"http://b/")
    )
    assert (first, last) == ("http://a/", "http://b/")
    assert bad.startswith("line 3 of ")


@pytest.fixture
def listed(project, site):
    """A spider with no start of its own, and a way to write lists of the site's pages."""
    project.spider(methods=TITLES)
    site.pages.update({f"/{n}": html(n) for n in range(60)})

    def write(numbers):
        project.write("urls.txt", text := "".join(f"{site.url}/{n}\n" for n in numbers))
        return text

    return write


def titles(numbers):
    return sorted(map(str, numbers))


def test_a_list_replaces_the_spiders_start_and_bad_lines_are_counted(project, site, listed):
    project.spider(f"{site.url}/9", methods=TITLES, sitemap_urls=[f"{site.url}/map"])
    done = project.run("--urls", "-", input=listed([1, 2, 1]) + "\x1b[2Joops\n")
    assert (project.titles(), len(site.visits)) == (["1", "2"], 2)
    assert "line 4 of standard input" in done.stderr and r"\x1b[2Joops" in done.stderr
    assert done.stats["dropped_requests"] == {"not a web link": 1}


def test_after_a_kill_a_changed_list_adds_its_new_urls(project, site, listed):
    listed(range(40))
    site.delay = 0.1
    project.stop_after(site, 12, "--urls", "urls.txt")
    site.delay = 0
    listed(range(59, 20, -1))
    assert "is not the list that the run had" in project.run("--urls", "urls.txt").stderr
    assert project.titles() == titles(range(60))


def test_a_pipe_is_crawled_as_it_comes_and_must_be_given_again(project, site, listed):
    command = [sys.executable, "-m", "crawlkit", "run", "spider.py", "--urls", "-", "-q"]
    with subprocess.Popen(command, cwd=project.path, stdin=subprocess.PIPE, text=True) as process:
        print(listed(range(5)), file=process.stdin, flush=True)
        until(lambda: len(site.visits) == 5)
        process.kill()
        # The crawling process dies with its supervisor. Until then it could read the pipe's end.
        process.wait()
    assert "Give it the list again" in project.run(exit=1).stderr
    assert "now has none" in project.run("--urls", "-", input="", exit=1).stderr
    project.run("--urls", "-", input=listed(range(10)))
    assert project.titles() == titles(range(10))


def test_a_restart_after_a_crash_loses_no_piped_url(project, site, listed):
    methods = """
        async def parse(self, response):
            if response.url.endswith("/3"):
                os._exit(70)
            yield {"title": response.css("h1::text").get()}
    """
    project.spider(methods=methods, preamble="import os")
    project.run("--urls", "-", input=listed(range(20)), exit=3)
    assert project.titles() == titles(set(range(20)) - {3})


def test_a_named_pipe_is_waited_for(project, site, listed):
    os.mkfifo(pipe := project.path / "pipe")
    process = project.spawn("run", "spider.py", "-o", "items.jsonl", "--urls", "pipe")
    pipe.write_text(listed(range(3)))
    assert (process.wait(60), project.titles()) == (0, titles(range(3)))


def test_later_commands_need_no_list(project, site, listed):
    listed(range(4))
    site.pages["/3"] = status(400)
    assert "--urls urls.txt" in project.run("--urls", "urls.txt", "-s", "max_pages=1").stderr
    (project.path / "urls.txt").unlink()
    project.run(exit=3)
    site.pages["/3"] = html(3)
    project.crawlkit("retry")
    assert project.titles() == titles(range(4))


def test_refusals_name_the_next_step_and_leave_no_job(project, site, listed):
    (project.path / "urls.xlsx").write_bytes(b"PK\x03\x04")
    assert "Cannot read absent.txt" in project.run("--urls", "absent.txt", exit=2).stderr
    assert "plain text" in project.run("--urls", "urls.xlsx", exit=2).stderr
    assert "--urls" in project.run(exit=1).stderr
    assert not (project.path / ".crawlkit").exists()
    project.spider(f"{site.url}/1", f"{site.url}/2", methods=TITLES)
    project.run("-s", "max_pages=1")
    assert "begun without --urls" in project.run("--urls", "-", input=listed([3]), exit=1).stderr
