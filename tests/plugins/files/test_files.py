import errno
import os
import tracemalloc
from pathlib import Path

import pytest
import trio
from crawlkit_files import Files, path_for
from crawlkit_files.replacements import Replacements
from crawlkit_files.web_pages import is_web_page
from hypothesis import given, settings
from hypothesis import strategies as st

from crawlkit import CrawlkitError, Spider
from crawlkit.extend.sessions import HttpSession
from crawlkit.testing import Simulation, redirect
from tests.net.origin import Origin, answer
from tests.support.project import until
from tests.support.site import Answer, html, moved, status

HEAD = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n"


class Gallery(Spider):
    retry_delay = 0.01

    async def parse(self, response):
        yield {"file_urls": response.css("a::attr(href)").getall()}

    async def is_blocked(self, response):
        return not response.css("h1")


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "files"


@pytest.fixture
def crawl(tmp_path, folder):
    async def run(url, files=None, **options):
        spider = Gallery(tmp_path / "job")
        vars(spider).update(start_urls=[url], plugins=[files or Files(folder)], **options)
        return await spider.run()

    return run


def file(body, **headers):
    return Answer(body, headers={"Content-Type": "application/octet-stream", **headers})


def saved(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.glob("*/*") if p.is_file()}


async def test_each_item_names_its_files_and_none_is_fetched_twice(site, crawl, folder):
    links = "a.pdf", "/x/a.pdf", "/x/a.pdf#2", "/latest", "mailto:x", "/gone.pdf"
    site.pages = {
        "/docs/": html("docs", *links, headers={"Set-Cookie": "login=1"}),
        "/docs/a.pdf": file(b"one"),
        "/x/a.pdf": file(b"two"),
        "/latest": moved("/x/a.pdf"),
    }
    result = await crawl(site.url + "/docs/", incremental=True, concurrent_requests=1)
    on_disk, listed = saved(folder), result.items[0]["files"]
    assert [on_disk.get(f["path"]) for f in listed] == [b"one", b"two", b"two", b"two", None, None]
    assert listed[0]["url"] == site.url + "/docs/a.pdf" and len(on_disk) == 3
    sent = next(visit.headers for visit in site.visits if visit.path == "/docs/a.pdf")
    assert (sent["referer"], sent["cookie"]) == (site.url + "/docs/", "login=1")

    site.log.clear()
    site.pages["/docs/"] = html("docs", *links[:4])
    (folder / listed[0]["path"]).unlink()
    await crawl(site.url + "/docs/", incremental=True)
    assert site.tally == {"/docs/": 1, "/docs/a.pdf": 1, "/gone.pdf": 1}  # A 404 is carried.
    assert saved(folder) == on_disk


async def test_a_file_that_a_redirect_has_passed_is_still_asked_for(folder, autojump_clock):
    async def later(request):
        await trio.sleep(10)
        return "<h1></h1><a href=/v2></a>"

    home = "https://a.example/"
    pages = {
        home: "<h1></h1><a href=/latest></a>",
        home + "later": later,
        home + "latest": redirect("/v2"),
        home + "v2": "",
    }
    starts = [home, home + "later"]
    result = await Simulation(Gallery, pages, plugins=[Files(folder)], start_urls=starts).run()
    assert result.urls.count(home + "v2") == 2


async def test_nothing_but_a_whole_file_is_saved(site, crawl, folder):
    site.pages = {
        "/cut.zip": Answer("ha", headers={"Content-Length": 9, "Connection": "close"}),
        "/part.zip": Answer("part", status=206),
        "/secret.pdf": moved("/login"),
        "/big.zip": Answer("x" * 1001),
        "/error.zip": status(400),
    }
    site.pages |= {"/": html("", *site.pages, "/page.html"), "/login": html("log in")}
    site.pages["/page.html"] = html("wanted")
    result = await crawl(site.url, Files(folder, max_size=1000), retries=0)
    assert not saved(folder) and result.stats.failed_requests_count == 6

    await crawl(site.url, Files(folder, max_size=1000, allow_html=True), retries=0)
    assert saved(folder).keys() == {path_for(site.url + p) for p in ("/page.html", "/secret.pdf")}


async def test_a_download_may_outlast_the_timeout_but_not_stall(
    crawl, folder, mock_clock, monkeypatch
):
    size, timeout, stream = 2**22, 600, HttpSession.stream

    async def stream_slowly(session, call, write):
        async def write_and_wait(piece):
            await write(piece)
            share = 1 if call.url.path == "/stalls" else len(piece) / size
            mock_clock.jump(2 * timeout * share)

        return await stream(session, call, write_and_wait)

    mock_clock.rate = 1
    monkeypatch.setattr(HttpSession, "stream", stream_slowly)
    answers = {"/long": answer(b"x" * size), "/stalls": answer(b"x" * 4096)[:-1]}
    page = answer(b"<h1></h1><a href=/long></a><a href=/stalls></a>")
    with Origin() as origin:
        origin.respond = lambda hit: answers.get(hit.target, page)
        result = await crawl(origin.url, timeout=timeout, retries=0, concurrent_requests=1)
    assert list(map(len, saved(folder).values())) == [size]
    assert result.stats.failed_requests_count == 1


async def test_a_large_file_takes_little_memory_and_a_probe_does_not_fetch_it(crawl, folder):
    piece, pieces, sent = b"x" * 2**20, 100, []

    def huge():
        sent.append(0)
        yield HEAD % (pieces * len(piece))
        for _ in range(pieces):
            sent[-1] += 1
            yield piece

    others = {"/": answer(b"<h1></h1><a href=/huge></a><a href=/bad></a>")}
    others["/bad"] = answer(status=500)
    with Origin() as origin:
        origin.respond = lambda hit: others.get(hit.target) or huge()
        tracemalloc.start()
        await crawl(origin.url, concurrent_requests=1, retries=0, robots_txt_obey=False)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert (folder / path_for(origin.url + "/huge")).stat().st_size == pieces * len(piece)
    assert peak < 40 * 2**20
    assert sent[0] == pieces and len(sent) > 1 and max(sent[1:]) < pieces / 2


def test_a_kill_leaves_no_part_under_a_files_name_and_refetches_no_whole_one(project):
    def held():
        yield HEAD % 2**22 + b"x" * 2**21
        until(lambda: resumed)
        yield b"x" * 2**21

    resumed = []
    methods = """
        plugins = [Files("out")]

        async def parse(self, response):
            yield {"file_urls": ["/small", "/held"]}
    """
    with Origin() as origin:
        origin.respond = lambda hit: held() if hit.target == "/held" else answer()
        preamble = "from crawlkit_files import Files"
        project.spider(origin.url, methods=methods, preamble=preamble, concurrent_requests=1)
        out = project.path / "out"
        process = project.spawn("run", "spider.py", "-o", "items.jsonl")
        until(lambda: any(part.stat().st_size for part in out.glob(".partial/held*")))
        process.kill()
        process.wait()
        assert [path.name[:5] for path in out.glob("127*/*")] == ["small"]
        resumed.append(True)
        project.run()
    paths = [entry["path"] for entry in project.items()[0]["files"]]
    assert saved(out) == dict(zip(paths, [b"ok", b"x" * 2**22], strict=True))
    assert [hit.target for hit in origin.hits].count("/small") == 1


async def test_a_file_outside_allowed_domains_is_warned_of(site, other_site, crawl, capsys):
    site.pages["/"] = html("", other_site.url + "/a.png")
    await crawl(site.url, allowed_domains={"127.0.0.1"})
    assert "Files(file_urls) skips a file on 127.0.0.2" in capsys.readouterr().err
    assert not other_site.log


async def test_a_folder_that_cannot_be_written_loses_nothing(site, crawl, folder):
    site.pages = {"/": html("", "/a"), "/a": file("a")}
    folder.write_text("in the way")
    with pytest.raises(CrawlkitError, match="Files cannot write to"):
        await crawl(site.url)
    folder.unlink()
    await crawl(site.url)
    assert list(saved(folder).values()) == [b"a"]


async def test_odd_fields_are_named_and_a_simulation_writes_nothing(folder, autojump_clock):
    items = [{"image": "a.png"}, {"image": None}, {}, {"image": 5}, {"image": "b", "files": 1}]
    result = await Simulation.of_items(items, plugins=[Files(folder, field="image")]).run()
    assert [len(item.get("files", [])) for item in result.items] == [1, 0, 0]
    number, clash = result.failures.values()
    assert "must hold a URL" in number and "into=" in clash
    assert "https://items.example/a.png" in result.urls and not folder.exists()


PIECES = ["..", "/", "\\", "%2e", "%2F", "%00", "%5c", ".", "a", "A", "é" * 150, "?", " ", "-", "~"]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    st.sampled_from(["..", "a.example", "[::1]:81", ".partial"]), st.lists(st.sampled_from(PIECES))
)
def test_no_url_names_a_path_outside_the_folder_or_anothers(host, pieces):
    url = f"http://{host}/" + "".join(pieces)
    path = path_for(url)
    parts = Path(path).parts
    assert len(parts) == 2 and os.path.normpath(path) == path
    assert all(p[0] not in ".-/" and len(p.encode()) < 200 and p.isprintable() for p in parts)
    others = {path_for(url + "a"), path_for(url + "A"), path_for("https" + url[4:]), path}
    assert len({other.lower() for other in others}) == 4


def test_downloads_fail_while_the_plugin_is_removed(project, site):
    site.pages = {"/": html("docs"), **{f"/{n}.pdf": file(b"pdf") for n in range(3)}}
    methods = """
    async def parse(self, response):
        yield {"file_urls": ["0.pdf", "1.pdf", "2.pdf"]}
    """
    project.spider(site.url + "/", methods=methods, concurrent_requests=1)
    plugin = "--plugin", "crawlkit_files:Files"
    assert project.run(*plugin, "-s", "max_pages=2").stats["pending"] == 2
    assert "put back the plugin" in project.run(exit=3).stderr
    project.crawlkit("retry", *plugin)
    assert list(saved(project.path / "files").values()) == [b"pdf"] * 3


@pytest.mark.parametrize(
    ("kind", "disposition", "body", "expected"),
    [
        (b"text/html", b"", b"Session expired", True),
        (b"text/csv", b"", b"\xef\xbb\xbf\n<!-- x --><!DOCTYPE html>", True),
        (b"text/html", b"attachment", b"<h1>Log in</h1>", True),
        (b"text/html", b"attachment", b"a,b", False),
        (b"text/html", b"", b"%PDF-1.4", False),
        (b"text/html", b"", "<p>Log in".encode("utf-16"), True),
        (b"text/xml", b"", b"<?xml version='1.0'?><head-office/>", False),
        (b"text/html", b"", b"PK\3\4", False),
        (b"image/svg+xml", b"", b"<?xml version='1.0'?><svg><title>a</title>", False),
    ],
)
def test_what_counts_as_a_web_page(kind, disposition, body, expected):
    headers = [(b"content-type", kind), (b"content-disposition", disposition)]
    assert is_web_page(headers, body) == expected


@pytest.mark.parametrize("incremental", [False, True])
async def test_an_unchanged_item_gets_its_changed_and_late_files(site, crawl, folder, incremental):
    version, bodies_sent = ["1"], []

    def tagged(visit):
        if visit.headers.get("if-none-match") == version[0]:
            return status(304)
        bodies_sent.append(version[0])
        return file(version[0], ETag=version[0])

    site.pages = {"/": html("", "/latest", "/late"), "/latest": moved("/a"), "/a": tagged}
    for _ in range(2):
        await crawl(site.url, incremental=incremental)
    assert list(saved(folder).values()) == [b"1"] and bodies_sent == ["1"]

    version[0], site.pages["/late"] = "2", file("late")
    await crawl(site.url, incremental=incremental)
    assert sorted(saved(folder).values()) == [b"2", b"late"]

    site.pages["/a"] = html("Please log in")
    result = await crawl(site.url, incremental=incremental)
    assert sorted(saved(folder).values()) == [b"2", b"late"]
    assert result.stats.failed_requests_count == 1


async def test_validators_of_another_version_are_not_used(site, crawl, folder):
    """A kill just before the rename leaves the old file beside the new version's validators."""
    site.pages = {"/": html("", "/a"), "/a": file("new", ETag="2")}
    await crawl(site.url)
    (folder / path_for(site.url + "/a")).write_text("older")
    await crawl(site.url)
    assert list(saved(folder).values()) == [b"new"]


async def test_a_urls_password_reaches_the_server_and_not_the_list(site, crawl):
    site.pages = {"/": html("", "/a", site.url.replace("//", "//b:s3cret@") + "/b")}
    site.pages["/a"] = site.pages["/b"] = file("x")
    result = await crawl(site.url.replace("//", "//a:s3cret@"))
    assert "s3cret" not in str(result.items[0]["files"])
    logins = {visit.path: visit.headers["authorization"] for visit in site.visits}
    assert logins["/a"] == logins["/"] != logins["/b"]


async def test_a_login_that_expires_among_the_downloads_is_renewed(
    site, crawl, folder, monkeypatch
):
    downloads_left = []

    async def authenticate(self):
        downloads_left[:] = [1, 2]

    async def is_logged_out(self, response):
        return not response.css("h1")

    def guarded(visit):
        return file("x") if downloads_left and downloads_left.pop() else Answer("<form></form>")

    monkeypatch.setattr(Gallery, "authenticate", authenticate)
    monkeypatch.setattr(Gallery, "is_logged_out", is_logged_out)
    site.pages = {f"/{n}": guarded for n in range(7)}
    site.pages["/"] = html("", *site.pages)
    await crawl(site.url, concurrent_requests=1)
    assert list(saved(folder).values()) == [b"x"] * 7


@pytest.mark.parametrize("validators", [{}, {"ETag": '"none"'}])
async def test_files_that_led_to_one_placeholder_are_carried(site, crawl, folder, validators):
    paths = "/a.png", "/b.png", "/c.png"
    site.pages = {"/": html("", *paths), "/none.png": file(b"none", **validators)}
    site.pages |= dict.fromkeys(paths, moved("/none.png"))
    await crawl(site.url, incremental=True)

    site.pages = {"/": html(""), **{path: file(path) for path in paths}}
    await crawl(site.url, incremental=True)
    assert saved(folder) == {path_for(site.url + path): path.encode() for path in paths}


async def test_a_file_that_a_placeholder_replaced_comes_back(site, crawl, folder):
    site.pages = {"/": html("", "/a.png"), "/none.png": file(b"none")}
    for tonight in (file(b"real", ETag='"1"'), moved("/none.png"), file(b"real", ETag='"1"')):
        site.pages["/a.png"] = tonight
        await crawl(site.url)
    assert list(saved(folder).values()) == [b"real"]


async def test_two_links_to_one_file_are_believed_in_the_end(site, crawl, folder):
    site.pages = {"/": html("", "/latest", "/stable"), "/v2": file(b"two")}
    site.pages |= dict.fromkeys(["/latest", "/stable"], moved("/v2"))
    for _ in range(4):
        site.log.clear()
        result = await crawl(site.url, incremental=True)
        assert result.accepted and list(saved(folder).values()) == [b"two", b"two"]
    assert site.tally == {"/": 1}


def photos(content, version, count=6):
    paths = [f"/{n}.png" for n in range(count)]
    pages = {path: file(content(path), ETag=f'"{version}"') for path in paths}
    return {"/": html("", *paths), **pages}


async def test_a_placeholder_replaces_no_good_copy_until_it_has_lasted(site, crawl, folder):
    site.pages = photos(str, 1)
    await crawl(site.url)
    good = saved(folder)
    site.pages = photos(lambda path: "news" if path == "/0.png" else "none", 2)
    for _ in range(3):
        await crawl(site.url)
        assert saved(folder) == good | {path_for(site.url + "/0.png"): b"news"}
    await crawl(site.url)
    assert sorted(saved(folder).values()) == [b"news"] + [b"none"] * 5
    assert not [path for path in folder.glob(".waiting/**/*") if path.is_file()]


async def test_copies_of_one_file_change_together(site, crawl, folder):
    for logo in ("old", "new"):
        site.pages = photos(lambda path, logo=logo: logo, logo)
        await crawl(site.url)
    assert set(saved(folder).values()) == {b"new"}


async def test_a_stop_among_the_discards_lets_no_placeholder_in(site, crawl, folder, monkeypatch):
    def discard_some(self, paths):
        discard(self, paths[:3])
        raise OSError(errno.EIO, "stopped")

    site.pages = photos(str, 1)
    await crawl(site.url)
    good, discard = saved(folder), Replacements.discard
    site.pages = photos(lambda path: "none", 2)
    with monkeypatch.context() as patch, pytest.raises(CrawlkitError, match="stopped"):
        patch.setattr(Replacements, "discard", discard_some)
        await crawl(site.url)
    await crawl(site.url)
    assert saved(folder) == good


async def test_a_run_with_no_downloads_deletes_what_a_kill_left(site, crawl, folder):
    left = folder / ".partial/big.part"
    left.parent.mkdir(parents=True)
    left.write_text("half")
    site.pages = {"/": html("")}
    await crawl(site.url)
    assert not left.exists()
