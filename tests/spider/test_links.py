import random
import re

import pytest

from crawlkit.html.urls import LinkResolver, join_or_keep
from crawlkit.spider.request import spec_of
from crawlkit.web.urls import parse_url, without_credentials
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


def test_iframes_of_the_same_site_are_links():
    framed = page(
        """<div><iframe src=/a></iframe><iframe src=//www.site.test/b></iframe>
        <iframe id=video src=//other.test/c></iframe><iframe src=""></iframe>
        <iframe src=/no srcdoc=x></iframe><noscript><iframe src=/no></iframe></noscript></div>"""
    )
    assert paths(framed.follow_all()) == ["/a", "http://www.site.test/b"]
    assert framed.follow_all(css="div") == []
    assert paths(framed.follow_all(css="#video")) == ["http://other.test/c"]


def test_routes_are_distinct_links_and_other_fragments_are_not():
    app = page(
        "<a href=#/a></a><a href=#!/b></a><a href=#c></a><a href=#d></a>", url="http://s/#/a"
    )
    assert [request.url[9:] for request in app.follow_all()] == ["#/a", "#!/b", "#c"]
    assert (app.url, page("", url="http://s/#top").url) == ("http://s/#/a", "http://s/")


@pytest.mark.parametrize(
    ("options", "skips"),
    [
        ({}, True),
        ({"allow": "/get"}, True),
        ({"allow": ["/get", r"\.mp4"]}, True),
        ({"allow": r"\.zip"}, False),
        ({"binary": True}, False),
        ({"links": ["/get?file=a.zip"]}, False),
        ({"callback": "parse_sitemap"}, False),
    ],
)
def test_a_link_is_dropped_if_it_proves_binary_unless_it_was_asked_for(options, skips):
    [request] = page("<a href=/get?file=a.zip></a>").follow_all(**options)
    assert spec_of(request).skip_binary is skips


def test_arguments_and_errback_are_inherited_only_with_the_callback():
    parent = page("<a href=/x></a>", cb_kwargs={"n": 1}, errback="lost", cookies={"a": "1"})

    def parts(**options):
        request = parent.follow("/x", **options)
        assert parent.follow_all(binary=True, **options) == [request]
        return dict(request.cb_kwargs), request.errback, request.cookies

    assert parts() == parts(priority=1) == ({"n": 1}, "lost", {})
    assert parts(callback="other") == ({}, None, {})
    assert parts(errback=None, cookies={"b": "2"}) == ({"n": 1}, None, {"b": "2"})
    assert parts(callback="other", cb_kwargs={"m": 2}, errback="e") == ({"m": 2}, "e", {})


def test_a_large_meta_is_held_once_even_after_it_was_changed():
    parent = page("", meta={"blob": "x" * 10_000})
    parent.meta["n"] = 1
    first, second = parent.follow("/1"), parent.follow("/2")
    parent.meta["n"] = 2
    assert spec_of(first).large_meta[0] is spec_of(second).large_meta[0]
    assert (second.meta["n"], parent.follow("/3").meta["n"]) == (1, 2)


def test_a_password_reaches_requests_to_its_origin_but_no_item():
    private = page("<form action=/f></form>", url="http://u:p@site.test/")
    assert private.urljoin("/a") == "http://site.test/a"
    for request in (private.follow("/f"), private.follow(private.urljoin("/f")), private.submit()):
        assert request.url.startswith("http://u:p@site.test/f")
    assert private.follow("//other.test/").url == "http://other.test/"


def test_the_shared_cache_never_changes_an_answer():
    bases = ["http://a/", "http://a/y?q=/r/", "http://a/d/x#/f/", "http://a/d/y", "https://a/d/y"]
    resolvers = [
        LinkResolver(base, None, encoding) for base in bases for encoding in ("utf-8", "gbk")
    ]
    parts = [*"aB/.?&#:@\\中 \t\0%'", "#x", "//", "..", "http:", "http://", "ht", "tp:"]
    parts += ["http://a", "http://a/", "%2e", "/.", "a.b", "=1"]
    parts += ["http://b.c/", "https://b.c", "http://xn--a.c/", "http://b.0x1/", "-", "(!$*"]
    rng = random.Random(3)
    for _ in range(8000):
        link = "".join(rng.choices(parts, k=rng.randint(0, 5)))
        for resolver in resolvers:
            expected = parse_url(link, resolver.base, resolver.encoding)
            assert resolver.resolve(link) == expected, (link, resolver.base)
            joined = join_or_keep(resolver.base, link, resolver.encoding)
            assert resolver.absolute_url(link) == without_credentials(joined), (link, resolver.base)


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
