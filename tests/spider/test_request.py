import datetime
from decimal import Decimal

import pytest

from crawlkit import Request, Spider
from crawlkit.model.request import Fingerprinter, fingerprint
from crawlkit.spider.request import spec_of

URL = "http://a.test/p"


class Shop(Spider):
    async def product(self, response):
        yield {}

    async def __private(self, response):
        yield {}

    def plain(self, response):
        yield {}


def test_it_is_frozen_and_replace_copies():
    request = Request(URL, meta={"a": [1]}, headers={"X-A": "1"})
    with pytest.raises(AttributeError):
        request.url = "x"
    with pytest.raises(TypeError):
        request.meta["b"] = 2
    changed = request.replace(priority=2, headers={**request.headers, "x-a": "2"})
    assert (request.priority, request.headers["x-a"]) == (0, "1")
    assert (changed.priority, changed.headers["X-A"], changed.meta) == (2, "2", {"a": [1]})


def test_params_and_bodies():
    assert Request(URL + "?a=1#top", params={"q": "é &", "n": [1, 2], "z": None}).url == (
        URL + "?a=1&q=%C3%A9+%26&n=1&n=2#top"
    )
    form, api = Request(URL, data={"a": "b c"}), Request(URL, json={"a": Decimal("1.5")})
    assert (form.method, form.body, api.body) == ("POST", b"a=b+c", b'{"a":"1.5"}')
    assert api.headers["content-type"] == "application/json"


@pytest.mark.parametrize(
    ("url", "params", "expected"),
    [
        (URL + "?cursor=0&size=5", {"cursor": 1}, URL + "?cursor=1&size=5"),
        (URL + "?t=a&x=%7e&t=b#top", {"t": ["c", "d"]}, URL + "?t=c&t=d&x=%7e#top"),
        (URL + "?f%5Ba+b%5D=1", [("f[a b]", 2), ("f[a b]", 3)], URL + "?f%5Ba+b%5D=2&f%5Ba+b%5D=3"),
        (URL + "?page=2", {"page": None}, URL),
        ("/search?q=old", {"q": "tea", "all": True}, "/search?q=tea&all=true"),
    ],
)
def test_params_replace_the_names_that_a_url_has(url, params, expected):
    assert Request(url, params=params).url == expected
    assert Request(url).replace(params=params).url == expected


@pytest.mark.parametrize(
    ("first", "change", "method"),
    [
        ({}, {"data": {"a": 1}}, "POST"),
        ({}, {"json": []}, "POST"),
        ({}, {"data": "a", "method": "GET"}, "GET"),
        ({"method": "PUT"}, {"data": "a"}, "PUT"),
        ({"method": "GET", "json": 1}, {"json": 2}, "GET"),
        ({}, {"data": None}, "GET"),
    ],
)
def test_a_body_makes_a_post_unless_the_method_was_named(first, change, method):
    assert Request(URL, **first).replace(**change).method == method


def test_assigning_a_proxy_to_meta_is_refused_with_the_right_spelling():
    with pytest.raises(TypeError, match="proxy="):
        Request(URL).meta["proxy"] = "http://p.test:1"


def test_a_large_meta_that_many_requests_are_given_is_held_once():
    meta = {"catalogue": "x" * 100_000}
    one, other = (spec_of(Request(f"{URL}/{n}", meta={**meta, "n": n})) for n in range(2))
    assert one.large_meta[0] is other.large_meta[0]

    many_small_entries = dict.fromkeys(range(10_000))
    one, other = (spec_of(Request(f"{URL}/{n}", meta=many_small_entries)) for n in range(2))
    assert one.meta is other.meta


def test_a_jobs_rules_decide_which_parts_of_a_url_name_its_page():
    def key(fingerprinter, url, **options):
        return fingerprint(fingerprinter.mark(spec_of(Request(url, **options))))

    ignoring, plain = Fingerprinter(("utm_*",), frozenset({"js"})), Fingerprinter()
    assert key(ignoring, URL + "?utm_source=a") == key(ignoring, URL) == key(plain, URL)
    assert key(plain, URL + "?utm_source=a") != key(plain, URL)
    assert key(ignoring, URL + "#/a") == key(ignoring, URL)
    assert key(ignoring, URL + "#/a", sid="js") != key(ignoring, URL, sid="js")


def test_a_new_body_of_another_kind_gets_its_own_label():
    request = Request(URL, data={"a": 1}).replace(json={"a": 1})
    assert request.headers["content-type"] == "application/json"


def test_a_dict_makes_an_equal_request():
    spider = Shop()
    request = Request(
        URL,
        callback=spider.product,
        json=[1],
        headers={"Referer": "http://a.test/"},
        meta={"day": datetime.date(2026, 1, 2)},
        published=datetime.date(2026, 1, 2),
        sid="x",
        errback=spider.plain,
        cb_kwargs={"shelf": 4},
        cookies=[{"name": "a", "value": "b=c", "domain": "a.test", "secure": True}],
    )
    assert Request.from_dict(request.to_dict()) == request
    assert request.callback == spider.product and request.to_dict()["callback"] == "product"


def test_a_callback_is_stored_under_the_name_that_finds_it():
    assert Request(URL, callback=Shop()._Shop__private).to_dict()["callback"] == "_Shop__private"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"callback": lambda response: None}, "lambda"),
        ({"errback": print}, "not a method of the spider"),
        ({"callback": Shop().product, "errback": Shop().plain}, "both be methods"),
        ({"meta": {"proxy": "http://p.test:1"}}, r"Request\(url, proxy="),
        ({"cb_kwargs": {1: 2}}, "argument names"),
        ({"cookies": "a=1"}, "dict of names to values"),
        ({"cookies": {"a": "1; Domain=b.test"}}, "semicolon"),
        ({"method": "GET /x"}, "not an HTTP method"),
        ({"priority": 1.5}, "integer"),
        ({"data": "a", "json": 1}, "not both"),
        ({"headers": {"a b": "c"}}, "not a header name"),
    ],
)
def test_a_wrong_argument_is_refused_where_it_is_given(options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        Request(URL, **options)


def test_what_sets_requests_apart():
    same = [Request(URL + "?a=1&b=2"), Request("HTTP://A.test:80/p?b=2&a=1#x", meta={"n": 1})]
    assert same[0].fingerprint == same[1].fingerprint
    others = [Request(URL, **o) for o in ({}, {"method": "HEAD"}, {"data": "a"}, {"sid": "a"})]
    assert len({request.fingerprint for request in others}) == 4


def test_its_repr_holds_no_secret():
    request = Request("http://me:s3cret@a.test/?token=s3cret", headers={"Cookie": "s3cret"})
    assert "s3cret" not in f"{request!r} {request.headers!r}"
