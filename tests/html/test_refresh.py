"""Which refreshes are redirects."""

import pytest

from crawlkit.html.refresh import refresh_target
from crawlkit.web.urls import split_url

HERE = split_url("http://site.test/a/b")


def meta(content):
    return f'<meta http-equiv="refresh" content="{content}">'


def target(body, kind="text/html", **headers):
    raw = [(name.encode(), value.encode()) for name, value in headers.items()]
    body = body.encode() if isinstance(body, str) else body
    url = refresh_target(HERE, [*raw, (b"content-type", kind.encode())], body)
    return url and url.text.removeprefix("http://site.test")


@pytest.mark.parametrize(
    "content",
    ["0; url=new", "5;URL=new", " 0 , Url = 'new' x", "0.5;new", "1 url=new ", "0;url=&quot;new"],
)
def test_every_spelling_of_a_prompt_refresh_is_read(content):
    assert target(meta(content)) == "/a/new"
    assert target("", refresh=content.replace("&quot;", '"')) == "/a/new"


@pytest.mark.parametrize(
    "body",
    [
        meta("6; url=new"),
        meta("9" * 5000 + "; url=new"),
        meta("0"),
        meta("0; url="),
        meta("0; url=b#top"),
        meta("soon; url=new"),
        meta("0; url=javascript:go()"),
        f"<!-- {meta('0; url=new')} -->",
        f"<script>'{meta('0; url=new')}'</script>",
        f"<template>{meta('0; url=new')}</template>",
        f"<head><noscript>{meta('0; url=new')}</noscript>",
        f"<head><noscript><img src=pixel>{meta('0; url=new')}</noscript>",
        f"<p><noscript><div>{meta('0; url=new')}</div></noscript>",
    ],
    ids=lambda body: body[:60],
)
def test_other_refreshes_are_not_redirects(body):
    assert target(body) is None


def test_the_tag_is_read_as_a_browser_reads_it():
    assert target(f"<base href=/d/>{meta('300')}{meta('0;url=new?a&amp;b')}") == "/d/new?a&b"
    assert target("<META CONTENT=0;url=new HTTP-EQUIV = REFRESH>") == "/a/new"
    assert target(meta("0;url=new").encode("utf-16")) == "/a/new"
    assert target(meta("0;url=?q=é").encode("cp1252"), "text/html;charset=latin1") == "/a/b?q=%E9"
    assert target(meta("0;url=new"), "text/plain") is None


@pytest.mark.parametrize(
    ("kind", "disposition"), [("text/csv", "inline"), ("text/html", "Attachment; filename=a.html")]
)
def test_a_download_is_not_left(kind, disposition):
    headers = {"refresh": "2; url=thanks", "content-disposition": disposition}
    assert target("a,b", kind, **headers) is None
