"""Odd responses: what we make of each, and that Chromium makes the same of it."""

import gzip
import json
import zlib

import brotli
import pytest
import zstandard

from crawlkit.model.errors import FetchError
from crawlkit.web.cookies import Jar
from crawlkit.web.urls import parse_url
from tests.net.origin import Origin, answer, ask_chromium, call, opened

OK = b"HTTP/1.1 200 OK\r\n"
SIZED = b"Content-Length: 5\r\n\r\nwhole"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"
WHOLE = [200, "whole"]


def encoded(body, label):
    return answer(body, b"Content-Encoding: " + label)


CASES = {
    "no-colon": (OK + b"stray line\r\n" + SIZED, WHOLE),
    "no-name": (OK + b": value\r\n" + SIZED, WHOLE),
    "odd-name": (OK + b"X Powered\xff By: php\r\n" + SIZED, WHOLE),
    "space-before-colon": (OK + b"Content-Length : 5\r\n\r\nwhole, and more", WHOLE),
    "bare-lf": (b"HTTP/1.1 200 OK\nContent-Length: 5\n\nwhole", WHOLE),
    "bare-cr": (OK + b"A: b\rContent-Length: 5\r\n\r\nwhole, and more", WHOLE),
    "folded": (OK + b"Content-Length:\r\n 5\r\n\r\nwhole, and more", WHOLE),
    "indented-first": (OK + b" Content-Length: 2\r\n\r\nwhole", WHOLE),
    "second-status-line": (OK + OK + SIZED, WHOLE),
    "length-twice": (OK + b"Content-Length: 5\r\n" + SIZED, WHOLE),
    "length-listed": (OK + b"Content-Length: 5, 5\r\n\r\nwhole", WHOLE),
    "lengths-differ": (OK + b"Content-Length: 4\r\n" + SIZED, None),
    "length-negative": (OK + b"Content-Length: -1\r\n\r\nwhole", WHOLE),
    "length-in-words": (OK + b"Content-Length: 2 bytes\r\n\r\nwhole", WHOLE),
    "length-too-long": (OK + b"Content-Length: 50\r\n\r\nwhole", None),
    "no-length": (OK + b"\r\nwhole", WHOLE),
    "continue": (b"HTTP/1.1 100 Continue\r\n\r\n" + OK + SIZED, WHOLE),
    "early-hints": (b"HTTP/1.1 103 Hints\r\nContent-Length: 9\r\n\r\n" * 2 + OK + SIZED, WHOLE),
    "no-reason": (b"HTTP/1.1 404\r\n" + SIZED, [404, "whole"]),
    "no-status": (b"HTTP/1.1\r\n" + SIZED, WHOLE),
    "status-in-words": (b"HTTP/1.1 OK\r\n" + SIZED, WHOLE),
    "status-999": (b"HTTP/1.1 999 Denied\r\n" + SIZED, [999, "whole"]),
    "lower-case": (b"http/1.1  404 x\r\n" + SIZED, [404, "whole"]),
    "version-2": (b"HTTP/2 404\r\n" + SIZED, [404, "whole"]),
    "blank-line-first": (b"\r\n" + OK + SIZED, WHOLE),
    "not-http": (b"SSH-2.0-OpenSSH_9.2\r\n", None),
    "nothing": (b"", None),
    "no-content": (b"HTTP/1.1 204 X\r\n" + SIZED, [204, ""]),
    "large-head": (OK + b"A: " + b"a" * 200_000 + b"\r\n" + SIZED, WHOLE),
    "huge-head": (OK + b"A: " + b"a" * 300_000 + b"\r\n" + SIZED, None),
    "chunks": (CHUNKED + b"2;x=y\r\nwh\r\n003 \r\nole\r\n0\r\nA: b\r\n\r\n", WHOLE),
    "chunks-bare-lf": (CHUNKED + b"5\nwhole\n0\n\n", WHOLE),
    "chunks-beat-length": (
        OK + b"Content-Length: 2\r\nTransfer-Encoding: Chunked\r\n\r\n5\r\nwhole\r\n0\r\n\r\n",
        WHOLE,
    ),
    "chunks-in-1.0": (b"HTTP/1.0 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nwhole", WHOLE),
    "chunks-cut-off": (CHUNKED + b"5\r\nwhole\r\n", None),
    "chunk-too-long": (CHUNKED + b"4\r\nwhole\r\n0\r\n\r\n", None),
    "chunk-size-signed": (CHUNKED + b"+5\r\nwhole\r\n0\r\n\r\n", None),
    "x-gzip": (encoded(gzip.compress(b"whole"), b"X-GZIP"), WHOLE),
    "gzip-junk": (encoded(gzip.compress(b"whole") + b"\r\njunk", b"gzip"), WHOLE),
    "gzip-empty": (encoded(b"", b"gzip"), [200, ""]),
    "zlib": (encoded(zlib.compress(b"whole"), b"deflate"), WHOLE),
    "raw-deflate": (encoded(zlib.compress(b"whole")[2:-4], b"deflate"), WHOLE),
    "brotli": (encoded(brotli.compress(b"whole"), b"br"), WHOLE),
    "brotli-newline": (encoded(brotli.compress(b"whole") + b"\r\n", b"br"), WHOLE),
    "zstd": (encoded(zstandard.compress(b"who") + zstandard.compress(b"le"), b"zstd"), WHOLE),
    "stacked": (encoded(brotli.compress(gzip.compress(b"whole")), b"gzip, br"), WHOLE),
    "charset-as-encoding": (encoded(b"whole", b"UTF-8"), WHOLE),
}


@pytest.mark.parametrize("case", CASES)
async def test_we_read(origin, case):
    data, expected = CASES[case]
    origin.respond = lambda hit: [data]
    async with opened() as session:
        try:
            reply = await session.exchange(call(origin.url))
        except FetchError:
            assert expected is None
        else:
            assert [reply.status, reply.body.decode()] == expected


def test_chromium_reads_the_same(origin, tmp_path):
    origin.respond = lambda hit: [CASES.get(hit.target[1:], [answer()])[0]]
    script = f"""const seen = {{}};
        for (const name of {json.dumps(list(CASES))})
            seen[name] = await fetch(name).then(async r => [r.status, await r.text()])
                                          .catch(() => null);
        return seen"""
    assert ask_chromium(origin, script, tmp_path) == {name: CASES[name][1] for name in CASES}


SET_COOKIES = [
    *(
        b'plain=1| spaced = a b |empty=|nameless|quoted="a,b"|equals=a=b|text=\xe4\xb8\xad|'
        b"root=1; Path=/|folder=1; path=/a/|deeper=1; Path=/a/b|relative=1; Path=a|"
        b"last=1; Path=/z; Path=/|wide=1; Domain=.SITE.test; Path=/|no=1; Domain=test|"
        b"no=2; Domain=other.test|no=3; Domain=x.www.site.test|no=4; Secure|no=5; SameSite=None|"
        b"__Secure-no=6|__host-no=7; Path=/|no=8; Max-Age=0|no=9; Max-Age=-1|no=a\x01|"
        b"no=b; Expires=Thu, 01-Jan-70 00:00:01 GMT|no=c; expires=Jan 5 2001 1:2:3|"
        b"bad-date=1; Expires=soon|bad-age=1; Max-Age=1x|"
        b"age-wins=1; Max-Age=999; Expires=Thu, 01 Jan 1970 00:00:00 GMT|"
        b"gone=1|gone=; Max-Age=0|twice=1|twice=2"
    ).split(b"|"),
    b"large=" + b"x" * 4091,
    b"no=" + b"x" * 4095,
]


def test_chromium_sends_the_same_cookies(tmp_path):
    paths = ["/x", "/a", "/a/", "/ab", "/a/b", "/a/b/c", "/a/bc"]
    lines = [b"Set-Cookie: " + line for line in SET_COOKIES]
    with Origin() as origin:
        origin.respond = lambda hit: answer(b"", *lines) if hit.target == "/a/set" else answer()
        script = f"for (const path of {['/a/set', *paths]}) await fetch(path); return 0"
        ask_chromium(origin, script, tmp_path, "www.site.test")
    theirs = {hit.target: hit.headers.get("cookie", "").encode("latin-1") for hit in origin.hits}
    jar, now = Jar(), 1.8e9
    jar.receive(parse_url("http://www.site.test/a/set"), SET_COOKIES, now)
    for path in paths:
        ours = jar.header(parse_url("http://www.site.test" + path), now)
        assert sorted(ours.split(b"; ")) == sorted(theirs[path].split(b"; ")), path
