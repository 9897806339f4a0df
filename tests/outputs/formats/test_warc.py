import gzip
from typing import NamedTuple

import pytest
from warcio.archiveiterator import ArchiveIterator

from crawlkit.outputs.formats.warc import _Masker
from tests.support.site import Answer, html

METHODS = """
async def parse(self, response):
    await self.fetch(response.urljoin("/token"))
    yield response.follow("/1?api_key=hidden1&appid=hidden6&page=2")
"""
SECOND = "/1?api_key=hidden1&appid=hidden6&page=2"


class Record(NamedTuple):
    warc: dict
    http: dict
    body: bytes


def records_in(path, kind):
    with path.open("rb") as file:
        return [
            Record(dict(r.rec_headers.headers), dict(r.http_headers.headers), r.raw_stream.read())
            for r in ArchiveIterator(file, check_digests="raise")
            if r.rec_type == kind
        ]


@pytest.mark.parametrize("name", ["pages.warc", "pages.warc.gz"])
def test_pages_are_archived_as_they_were_read_and_without_secrets(project, site, name):
    sent = {"Content-Encoding": "gzip", "Set-Cookie": "id=hidden2", "X-Note": "caf\xe9"}
    site.pages["/0"] = Answer(gzip.compress(b"<h1>0</h1>"), headers=sent)
    site.pages[SECOND], site.pages["/token"] = Answer(b""), Answer("hidden3")
    start = site.url.replace("//", "//jo:hidden4@") + "/0"
    project.spider(start, methods=METHODS, headers={"X-Shop": "hidden5"})
    project.run()
    assert "2 pages" in project.crawlkit("export", "-o", name).stderr

    path = project.path / name
    first, second = records_in(path, "response")
    assert (first.body, second.body) == (b"<h1>0</h1>", b"")
    assert first.http["Content-Length"] == "10" and "content-encoding" not in first.http
    assert first.warc["WARC-IP-Address"] == "127.0.0.1"
    assert second.warc["WARC-Target-URI"] == f"{site.url}/1?api_key=***&appid=***&page=2"
    request, _ = records_in(path, "request")
    assert request.warc["WARC-Concurrent-To"] == first.warc["WARC-Record-ID"]
    assert "crawlkit" in request.http["User-Agent"]
    data = path.read_bytes()
    assert b"hidden" not in (gzip.decompress(data) if name.endswith(".gz") else data)


def test_an_incremental_job_archives_each_version_of_a_page_once(project, site):
    project.spider(site.url + "/0", incremental=True)
    for title in ("old", "old", "new"):
        site.pages["/0"] = html(title)
        project.run()
    project.crawlkit("export", "-o", "pages.warc")
    bodies = [record.body for record in records_in(project.path / "pages.warc", "response")]
    assert bodies == [html(title).body.encode() for title in ("old", "new")]


def test_the_summary_says_if_bodies_were_not_kept(project, site):
    site.grow(2)
    project.spider(site.url + "/0", keep_pages=False)
    project.run()
    assert "keep_pages was off" in project.crawlkit("export", "-o", "pages.warc").stderr


def test_a_run_refers_to_export(project, site):
    project.spider(site.url + "/0")
    assert "crawlkit export -o" in project.run("-o", "pages.warc.gz", exit=2).stderr
    assert not site.visits


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        (
            '</a?token=x&p=2>; rel="next", </b?token=x>',
            '</a?token=***&p=2>; rel="next", </b?token=***>',
        ),
        ("0; url=https://jo:pw@host/#access_token=x", "0; url=https://host/#access_token=***"),
        ("/list;lang=en?api_key=x", "/list;lang=en?api_key=***"),
        ("/item;jsessionid=x?id=7", "/item;jsessionid=***?id=7"),
        ("/a?next=/b?token=x;y=z&p=2", "/a?next=/b?token=***&p=2"),
        ("/a?next=%2Fb%3Fp%3D2%26token%3Dx", "/a?next=%2Fb%3Fp%3D2%26token%3D***"),
        ("/a?user%5Bpassword%5D=x&sid=730&token=", "/a?user%5Bpassword%5D=***&sid=730&token="),
        ("api_key=x&p=2", "api_key=***&p=2"),
        ('</a>; token="x"', '</a>; token="***"'),
        ("/a?u=%252Fb%253Ftoken%253Dx", "/a?u=%252Fb%253Ftoken%253D***"),
        ("/a?u=http%3A%2F%2Fjo%3Apw%40host%2F%40jo", "/a?u=http%3A%2F%2Fhost%2F%40jo"),
        (r'{"url":"/r?a=1\u0026token=x"}', r'{"url":"/r?a=1\u0026token=***"}'),
        ("/long/s3cret/outlet2026/page?k=long%2Fs3cret", "/***/outlet2026/page?k=***2"),
        ("https://host/auth/photo=s96", "https://host/auth/photo=s96"),
        ("camera=(), otp-credentials=()", "camera=(), otp-credentials=()"),
        ("text/html;charset=utf-8", "text/html;charset=utf-8"),
    ],
)
def test_a_secret_is_masked_wherever_a_url_has_it(text, masked):
    assert (
        _Masker({"token": "long/s3cret", "key": "page", "shop": "outlet2026"}).mask(text) == masked
    )


def test_pages_keep_their_own_uris_and_their_links_lead_to_them(project, site):
    for n in (7, 8):
        link = f'</story?sid=x{n + 1}>; rel="next"'
        site.pages[f"/story?sid=x{n}"] = html(n, headers={"Link": link, "Set-Cookie2": "a=b"})
    project.spider(*(site.url + path for path in site.pages), concurrent_requests=1)
    project.run()
    project.crawlkit("export", "-o", "pages.warc")
    first, second = records_in(project.path / "pages.warc", "response")
    assert first.warc["WARC-Target-URI"] == f"{site.url}/story?sid=***"
    assert second.warc["WARC-Target-URI"] == f"{site.url}/story?sid=***2"
    assert first.http["link"] == '</story?sid=***2>; rel="next"'
    assert "set-cookie2" not in first.http
