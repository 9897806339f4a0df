import datetime
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from crawlkit import Request, Spider
from crawlkit.model.values import digest, pack, unpack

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
    )
    assert Request.from_dict(request.to_dict()) == request
    assert request.callback == spider.product and request.to_dict()["callback"] == "product"


def test_a_callback_is_stored_under_the_name_that_finds_it():
    assert Request(URL, callback=Shop()._Shop__private).to_dict()["callback"] == "_Shop__private"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"callback": lambda response: None}, "lambda"),
        ({"callback": Shop().plain}, "async generator"),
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


VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False)
    | st.text()
    | st.binary()
    | st.dates()
    | st.datetimes(timezones=st.sampled_from([None, datetime.UTC]))
    | st.decimals(allow_nan=False),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=12,
)


@given(VALUES)
@settings(derandomize=True, deadline=None, database=None, suppress_health_check=["too_slow"])
def test_values_come_back_as_they_went_in(value):
    back = unpack(pack(value))
    assert back == value and type(back) is type(value)


def test_odd_values():
    assert unpack(pack(["\ud83d", 2**80, (1,)])) == ["\ufffd", 2**80, [1]]
    assert digest({"a": 1, "b": {"c": 2, "d": 3}}) == digest({"b": {"d": 3, "c": 2}, "a": 1})
    loop = []
    loop.append(loop)
    with pytest.raises(ValueError, match="contains itself"):
        pack(loop)
