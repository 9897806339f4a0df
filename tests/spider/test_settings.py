import datetime
from types import SimpleNamespace

import pytest

from crawlkit import Spider
from crawlkit.model.errors import UsageError
from crawlkit.spider.definition import has_login, job_arguments, keep_common_names_as_arguments
from crawlkit.spider.ignored_names import ignored_name_warnings
from crawlkit.spider.settings import near_misses, settings_of, value_from_text


def read(name, value):
    return getattr(settings_of(SimpleNamespace(**{name: value})), name)


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("max_age", "7d", 604_800),
        ("max_age", "1h 30m", 5400),
        ("max_age", "2 Weeks", 1_209_600),
        ("timeout", "250ms", 0.25),
        ("outage_wait", datetime.timedelta(minutes=1), 60),
        ("download_delay", (1, "3s"), (1, 3)),
        ("allowed_domains", "Shop.Example", {"shop.example"}),
        (
            "allowed_domains",
            ["https://a.test/", "*.b.test:81", "::1"],
            {"a.test", "b.test", "[::1]"},
        ),
        ("allowed_domains", ["bücher.example"], {"xn--bcher-kva.example"}),
        ("item_key", "id", ("id",)),
        ("max_drop", "40%", 0.4),
        ("full_every", "7d", 604_800),
        ("max_time", "2h", 7200),
        ("ignore_params", [], ()),
        ("handle_statuses", range(500, 502), {500, 501}),
        (
            "proxies",
            {"a.test": None, "*": "p.test:3128"},
            {"a.test": (), "": ("http://p.test:3128",)},
        ),
    ],
)
def test_values_as_people_write_them(name, value, expected):
    assert read(name, value) == expected


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("concurrent_requests", 0),
        ("concurrent_requests", "8"),
        ("retries", True),
        ("timeout", 0),
        ("max_age", "3 months"),
        ("max_age", float("nan")),
        ("download_delay", (3, 1)),
        ("robots_txt_obey", "no"),
        ("order", "random"),
        ("allowed_domains", ["a.test/shop"]),
        ("encoding", "klingon"),
        ("user_agent", "a\nb"),
        ("ca_file", "absent.pem"),
        ("max_drop", 50),
        ("callback_workers", "all"),
        ("event_loop", "uvloop"),
        ("http_auth", "user:password"),
        ("ignore_params", "a=b"),
        ("outputs", [3]),
    ],
)
def test_a_wrong_value_is_refused_by_name(name, value):
    with pytest.raises(UsageError, match=name):
        read(name, value)


def test_a_refusal_shows_no_password():
    with pytest.raises(UsageError) as refusal:
        read("proxies", "ftp://me:s3cret@p.test")
    assert "s3cret" not in str(refusal.value)


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("robots_txt_obey", "false", False),
        ("incremental", "1", True),
        ("item_key", "no", ("no",)),
        ("ignore_params", "utm_*, ref", ("utm_*", "ref")),
        ("max_pages", "None", None),
        ("download_delay", "1,3", (1, 3)),
        ("allowed_domains", "a.test, b.test", {"a.test", "b.test"}),
        ("handle_statuses", "404,500", {404, 500}),
        ("user_agent", "123", "123"),
        ("user_agent", "Bot (x, y)", "Bot (x, y)"),
        ("headers", '{"A": "b"}', {"A": "b"}),
    ],
)
def test_text_from_the_command_line(name, text, expected):
    assert read(name, value_from_text(name, text)) == expected


def test_near_misses_on_the_class_are_found():
    class Shouting(Spider):
        DOWNLOAD_DELAY = 1
        allowed_domain = "a.test"
        category = "books"

    assert dict(near_misses(Shouting())) == {
        "DOWNLOAD_DELAY": "download_delay",
        "allowed_domain": "allowed_domains",
    }
    assert Shouting().retries == 3


def test_a_spiders_own_names_are_not_taken_for_settings_or_hooks():
    class Own(Spider):
        def max_time(self):
            return 5

        async def authenticate(self, response):
            yield {}

    spider = Own()
    assert spider.settings.max_time is None and not has_login(spider)
    assert getattr(spider, "max_items", 100) == 100
    assert not has_login(Spider(authenticate="yes"))


def test_an_argument_with_a_common_name_can_stay_the_spiders_own():
    spider = Spider(max_items=5, retries=1)
    assert (spider.settings.max_items, job_arguments(spider)) == (5, {})
    keep_common_names_as_arguments(spider)
    assert (spider.settings.max_items, job_arguments(spider)) == (None, {"max_items": "5"})


def test_scrapys_names_draw_a_warning_with_our_spelling():
    class Ported(Spider):
        handle_httpstatus_list = [404]
        custom_settings = {"DOWNLOAD_DELAY": 1, "RETRY_TIMES": 2}
        ROBOTSTXT_OBEY = False

        def closed(self, reason):
            pass

    warnings = list(ignored_name_warnings(Ported()))
    assert len(warnings) == 4
    for ours in ("handle_statuses", "download_delay", "retries", "robots_txt_obey", "on_close"):
        assert ours in " ".join(warnings)
    assert not list(ignored_name_warnings(Spider()))


def test_a_header_can_be_added_to_a_spider_that_declares_none():
    spider = Spider()
    spider.headers["X-Token"] = "1"
    assert (spider.settings.headers, Spider().headers) == ({"X-Token": "1"}, {})
