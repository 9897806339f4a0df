import re

import pytest

from tests.support.responses import page

PAGE = page(
    """<nav><a href="/">Home</a><a href="/#top">Home again</a><a name="here"></a></nav>
    <ul class=books><li><a href="/book/1"><img src="/1.png"></a><li><a href="/book/2?sort=up"></a>
    <li><a href="/book/1.PDF?v=2"></a><a href="/book/all.tar.gz"></a></ul>
    <map><area href="/get?file=a.pdf"></map><a href="/v1.2/pdf"></a><a href="//other.test/"></a>
    <a href="mailto:a@b.test"></a><a href="javascript:go()"></a><a href="http://["></a>""",
    meta={"shelf": 1},
    priority=2,
)
BOOKS = ["/book/1", "/book/2?sort=up"]
FILES = ["/book/1.PDF?v=2", "/book/all.tar.gz"]


def paths(requests):
    return [request.url.removeprefix("http://site.test") for request in requests]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ["/", *BOOKS, "/get?file=a.pdf", "/v1.2/pdf", "http://other.test/"]),
        ({"css": ".books"}, BOOKS),
        ({"css": ".books a"}, BOOKS),
        ({"css": ".books a::attr(href)"}, BOOKS),
        ({"xpath": "//ul//@href"}, BOOKS),
        ({"css": ".absent"}, []),
        ({"css": ".books", "binary": True}, BOOKS + FILES),
        ({"css": "img", "binary": True}, ["/1.png"]),
        ({"allow": "/book/"}, BOOKS),
        ({"allow": r"\.(PDF|gz)"}, FILES),
        (
            {"allow": ["/book/", re.compile("OTHER", re.I)], "deny": "sort=|/1$"},
            ["http://other.test/"],
        ),
    ],
)
def test_choosing_links(options, expected):
    assert paths(PAGE.follow_all(**options)) == expected


def test_links_that_are_given_are_all_followed():
    given = ["/a.pdf", None, "mailto:a@b.test", PAGE.css("area"), "/private"]
    followed = PAGE.follow_all(given, deny="private")
    assert followed == [PAGE.follow(link) for link in given[:-1]]


def test_frames_are_links():
    assert paths(page("<frameset><frame src=/menu></frameset>").follow_all()) == ["/menu"]


def test_each_request_inherits_and_takes_options():
    for request in PAGE.follow_all(callback="book", meta={"row": 2}, once=True):
        assert (request.callback, request.priority, request.once) == ("book", 2, True)
        assert dict(request.meta) == {"shelf": 1, "row": 2}


def test_referer_is_trimmed_across_origins():
    secure = page("", url="https://u:p@site.test/a?b#c")
    referers = [
        secure.follow(link).headers.get("referer") for link in ("/", "//o.test", "http://o")
    ]
    assert referers == ["https://site.test/a?b", "https://site.test/", None]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"links": "a.next"}, "or css="),
        ({"css": "a", "xpath": "//a"}, "one of links, css and xpath"),
        ({"allow": "*.html"}, "allow takes regular expressions"),
        ({"links": [3]}, "must be text"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        PAGE.follow_all(**options)
