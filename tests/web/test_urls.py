import itertools
import random

import pytest

from crawlkit.model.request import RequestSpec, fingerprint
from crawlkit.web.urls import (
    DEFAULT_IGNORED_PARAMS,
    canonical_target,
    inherit_credentials,
    parse_url,
    split_url,
    url_key,
    without_credentials,
)

PARTS = [
    *[
        "a",
        "B",
        "/",
        "//",
        ".",
        "..",
        "%2e",
        "%2F",
        "%25",
        "%",
        "?",
        "&",
        "=",
        "#",
        ":",
        "@",
        "\\",
        ";",
        "+",
        "中",
        "é",
        "http:",
        "https:",
        "HTTP:",
        "http://",
        "https://",
    ],
    *[" ", "\t", "\n", "\0", "site.test", ":81", "[::1]", "ht", "tp:"],
]


def links(seed, count):
    rng = random.Random(seed)
    return ["".join(rng.choices(PARTS, k=rng.randint(0, 5))) for _ in range(count)]


def key(link):
    return parse_url(link, "http://site.test/").key


def test_normalising_is_idempotent():
    for link in links(1, 10_000):
        if url := parse_url(link, "https://site.test/d/page?q"):
            assert parse_url(url.text) == split_url(url.text) == url, link
            assert parse_url(url.bare).key == url.key, link
            canonical = canonical_target(url.target)
            assert canonical_target(canonical) == canonical, link
            assert url.target.startswith("/") and url.target.isascii() and " " not in url.target


def test_equal_keys_mean_the_same_resource():
    resources = {}
    for link in links(2, 20_000):
        if url := parse_url(link, "https://site.test/d/"):
            values = {}
            for pair in filter(None, url.target.partition("?")[2].split("&")):
                values.setdefault(pair.partition("=")[0], []).append(pair)
            resource = (url.origin, url.path, values)
            assert resources.setdefault(url.key, resource) == resource, link


def test_distinct_resources_stay_distinct():
    distinct = """/a /A /a/ /a// /a/b /a%2Fb /a%252Fb /a%23b /a?b /a%3Fb /a?b= /a?b=1&b=2 /a?b=2&b=1
        /a?b=1%26b=2 /a?b=+ /a?b=%2B /a;b https://site.test/a //site.test:81/a //www.site.test/a"""
    assert len(set(map(key, distinct.split()))) == len(distinct.split())


@pytest.mark.parametrize(
    "spellings",
    [
        "/a /a#top /b/../a /./a HTTP://SITE.test:80/a //user:secret@site.test/a",
        "/?a=1&b=2&a=0 /?b=2&a=1&a=0",
        "/中 /%E4%B8%AD",
        "//bücher.test //xn--bcher-kva.test/",
    ],
)
def test_spellings_of_one_resource_share_a_key(spellings):
    assert len(set(map(key, spellings.split()))) == 1


def test_fingerprints_cover_method_body_and_session():
    choices = itertools.product(["GET", "POST"], [b"", b"a", b"ab"], ["", "a", "b"])
    specs = [RequestSpec("http://a/", method, body=body, sid=sid) for method, body, sid in choices]
    assert len(set(map(fingerprint, specs))) == len(specs)
    assert fingerprint(RequestSpec("http://a/", callback="other", priority=1)) == fingerprint(
        specs[0]
    )


def test_credentials_pass_only_to_their_own_origin():
    def login_for(link, source="http://u:p@a/"):
        return inherit_credentials(parse_url(link), parse_url(source)).userinfo

    links = ["http://a/b", "https://a/b", "http://x:y@a/", "http://a:81/", "http://b/"]
    assert list(map(login_for, links)) == ["u:p", "u:p", "x:y", "", ""]
    assert not login_for("http://a/b", "https://u:p@a/")
    assert without_credentials("ftp://u:p@a/b@c?d@e") == "ftp://a/b@c?d@e"


@pytest.mark.parametrize(
    ("link", "same_as"),
    [
        ("/a?utm_source=x&UTM_Medium=y", "/a"),
        ("/a?z=1&fbclid=x&b=2&gclid", "/a?b=2&z=1"),
        ("/a;JSESSIONID=1F.node2?phpsessid=3&q=1", "/a?q=1"),
        ("/a;jsessionid=1;v=2/b", "/a;v=2/b"),
        ("/a?sid=1&ref=2&xutm_a=3&gclid2=4&q=utm_a", "/a?sid=1&ref=2&xutm_a=3&gclid2=4&q=utm_a"),
    ],
)
def test_ignored_parameters_are_left_out_of_the_key(link, same_as):
    url = parse_url(link, "http://site.test/")
    assert url_key(url, DEFAULT_IGNORED_PARAMS) == key(same_as)
    assert url_key(url, ()) == url.key


def test_only_routes_are_part_of_a_key():
    urls = [parse_url("http://a/" + end) for end in ("", "#top", "#/a", "#!/a", "#/b")]
    assert len({url_key(url, ()) for url in urls}) == 1
    assert len({url_key(url, (), with_route=True) for url in urls}) == 4
