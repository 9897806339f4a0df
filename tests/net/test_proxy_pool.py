import os

import pytest

from crawlkit.model.errors import UsageError
from crawlkit.net.proxies import FIRST_COOLDOWN, LONGEST_COOLDOWN, ProxyPool, check_proxy
from crawlkit.web.urls import parse_url

A, B, C = "http://a:1", "http://b:1", "http://c:1"
SITE, OTHER = parse_url("http://site.test/"), parse_url("http://other.test/")


@pytest.fixture
def environment(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)

    def pool(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        return ProxyPool(None)

    return pool


def picks(pool, *urls):
    return [pool.pick(parse_url(url), 0) for url in urls]


@pytest.mark.parametrize(
    ("text", "normal"),
    [
        (" Proxy.test:3128\n", "http://proxy.test:3128"),
        ("HTTPS://proxy.test/", "https://proxy.test:443"),
        ("socks5h://[::1]", "socks5://[::1]:1080"),
        ("me@x:p@s/#:%41@proxy.test:1", "http://me%40x:p%40s%2F%23%3AA@proxy.test:1"),
    ],
)
def test_normalising(text, normal):
    assert check_proxy(text) == check_proxy(normal) == normal


@pytest.mark.parametrize(
    "text",
    ["", "ftp://u:s3cret@h", "u:s3cret@h:99999", "u:s3cret@", "h:1:u:s3cret", "http://u:s3cret"],
)
def test_a_bad_proxy_is_refused_without_its_password(text):
    with pytest.raises(ValueError, match="proxy") as caught:
        check_proxy(text)
    assert "s3cret" not in str(caught.value)


def test_the_longest_domain_wins():
    pool = ProxyPool({"": (A,), "site.test": (B,), "near.site.test": ()})
    hosts = ["asite.test", "site.test:81", "x.site.test.", "x.near.site.test"]
    assert picks(pool, *(f"https://{host}/" for host in hosts)) == [A, B, B, ""]


def test_rotation_skips_proxies_that_cool_down_and_never_goes_direct():
    pool = ProxyPool({"": (A, B, C)})
    assert [pool.pick(SITE, 0) for _ in range(4)] == [A, B, C, A]
    pool.cool_down(B, 0)
    assert [pool.pick(SITE, 1) for _ in range(4)] == [C, A, C, A]
    pool.cool_down(A, 1)
    pool.cool_down(C, 1, SITE.host)
    assert (pool.has_spare(SITE, 2), pool.pick(SITE, 2)) == (False, B)
    assert (pool.has_spare(OTHER, 2), pool.pick(OTHER, 2)) == (True, C)


def test_cooldowns_grow_until_the_proxy_works():
    pool, now = ProxyPool({"": (A,)}), 0
    for failures in range(10):
        for _ in range(4):
            pool.cool_down(A, now)
        now += min(FIRST_COOLDOWN * 2**failures, LONGEST_COOLDOWN)
        assert not pool.has_spare(SITE, now - 0.1) and pool.has_spare(SITE, now)
    pool.worked(A, SITE.host)
    pool.cool_down(A, now)
    assert pool.has_spare(SITE, now + FIRST_COOLDOWN)


def test_the_environment(environment):
    assert environment().pick(SITE, 0) == "" and not environment().has_spare(SITE, 0)
    pool = environment(http_proxy="a:1", ALL_PROXY=B, no_proxy=".near.test, 10.0.0.0/8,x.test:81")
    assert picks(pool, "http://x.test/", "https://x.test/", "http://11.0.0.1/") == [A, B, A]
    assert not any(picks(pool, "http://a.near.test/", "https://10.1.1.1/", "http://x.test:81/"))
    assert environment(no_proxy="*").pick(SITE, 0) == ProxyPool({}).pick(SITE, 0) == ""


def test_a_bad_variable_is_named(environment):
    with pytest.raises(UsageError, match="HTTPS_PROXY"):
        environment(HTTPS_PROXY="socks4://a:1")
