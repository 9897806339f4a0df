import random
import re

import pytest

from crawlkit.web.robots import (
    CACHE_BYTES,
    MAX_DELAY,
    MAX_ROBOTS_SIZE,
    decode_robots,
    product_token,
    rules_for,
)


def for_everyone(lines):
    return rules_for("User-agent: *\n" + lines, "crawlkit/1")


@pytest.mark.parametrize(
    ("rule", "forbidden", "allowed"),
    [
        ("/fish", "/fish /fish.html /fish/x?y /f%69sh", "/Fish /cat/fish /fis"),
        ("/", "/ /x", "/robots.txt"),
        ("", "", "/ /x"),
        ("/*.php$", "/a.php /a.php/b.php", "/a.php?x /a.phps"),
        ("/a$", "/a", "/ab /a?"),
        ("/a$b", "/a$b /a%24b", "/a"),
        ("/a%2A", "/a* /a%2a", "/ab"),
        ("/*?", "/a? /?b", "/a /a%3F"),
        ("/a%2fb", "/a%2Fb", "/a/b /a%252Fb"),
        ("/中 文", "/%E4%B8%AD%20%e6%96%87", "/"),
        ("/%7Eme", "/~me /%7eme", "/me"),
        ("/go?to=https://x", "/go?to=https://x /go?to=https%3A%2F%2Fx", "/go?to=y"),
        ("private/", "/private/a", "/a/private/"),
        ("https://site.test/a", "/a", "/b"),
    ],
)
def test_patterns(rule, forbidden, allowed):
    rules = for_everyone(f"Disallow: {rule}")
    for target in forbidden.split():
        assert rules.forbids(target) == f"Disallow: {rule}"
    assert not any(map(rules.forbids, allowed.split()))


def test_the_longest_rule_decides_and_allow_wins_a_tie():
    rules = for_everyone("Disallow: /\nAllow: /a\nDisallow: /a\nDisallow: /*.gif\nAllow: /$")
    assert [rules.forbids(target) for target in ("/", "/a", "/a.gif", "/b")] == [
        "",
        "",
        "Disallow: /*.gif",
        "Disallow: /",
    ]


def test_wildcards_agree_with_regular_expressions():
    rng = random.Random(1)
    for _ in range(3000):
        pattern = "/" + "".join(rng.choices("ab*", k=rng.randint(0, 6))) + rng.choice(["", "$"])
        target = "/" + "".join(rng.choices("ab", k=rng.randint(0, 6)))
        expected = re.match(pattern.replace("*", ".*"), target)
        assert bool(for_everyone(f"Disallow: {pattern}").forbids(target)) == bool(expected)


def test_many_wildcards_do_not_backtrack():
    assert not for_everyone("Disallow: /" + "*a" * 500 + "b").forbids("/" + "a" * 16_000)


@pytest.mark.parametrize(
    ("user_agent", "token"),
    [
        ("crawlkit/0.1", "crawlkit"),
        ("MJ12bot (+https://site.test/bot)", "mj12bot"),
        ("Mozilla/5.0 (compatible; MyBot/1.0; +https://site.test/bot)", "mybot"),
        (
            "Mozilla/5.0 AppleWebKit/537.36 (KHTML, like Gecko; compatible; my-bot) Chrome/9",
            "my-bot",
        ),
        ("Mozilla/5.0 (X11; Linux) Gecko/20100101 Firefox/140.0 my_bot/2", "my_bot"),
        ("Mozilla/5.0 (X11; Linux) AppleWebKit/537.36 Chrome/140.0 Safari/537.36", ""),
        ("", ""),
    ],
)
def test_product_tokens(user_agent, token):
    assert product_token(user_agent) == token


def test_groups():
    text = """Disallow: /orphan
        User-agent: crawl\r\nUser-agent: crawlkit-news\rUser-agent: Mozilla
        Disallow: /others
        user-AGENT : CrawlKit/2 # us
        Sitemap: https://site.test/map.xml

        User-agent: friend
        disallow /one
        User-agent: *
        Disallow: /all
        User agent: crawlkit
        Disallow:/two#comment
        User-agent: free"""

    def forbidden(user_agent):
        targets = ["/orphan", "/others", "/one", "/two", "/all"]
        return list(filter(rules_for(text, user_agent).forbids, targets))

    assert forbidden("crawlkit/1") == ["/one", "/two"]
    assert forbidden("Mozilla/5.0 (compatible; friend/1)") == ["/one"]
    assert forbidden("Mozilla/5.0") == forbidden("craw") == ["/all"]
    assert forbidden("free") == []
    assert rules_for(text, "x").sitemaps == ("https://site.test/map.xml",)


def test_a_group_with_only_a_delay_does_not_join_the_next():
    rules = for_everyone("Crawl-delay: 2\n\nUser-agent: bad\nDisallow: /\nCrawl-delay: 99")
    assert (rules.delay, rules.forbids("/")) == (2, "")


@pytest.mark.parametrize(
    ("lines", "delay"),
    [
        ("Crawl-delay: .5", 0.5),
        ("Crawl-delay: 1,5 seconds", 1.5),
        ("Crawl-delay: 1\nRequest-rate: 2/10", 5),
        ("Request-rate: 30/1m 0600-0800", 2),
        ("Request-rate: 2/h", 1800),
        ("Crawl-delay: 99999999", MAX_DELAY),
        ("Crawl-delay: nan\nCrawl-delay: -1\nRequest-rate: 0/5\nRequest-rate: x", 0),
    ],
)
def test_delays(lines, delay):
    assert for_everyone(lines).delay == delay


@pytest.mark.parametrize(
    ("encoding", "target"),
    [("utf-8-sig", "/%E4%B8%AD"), ("utf-16", "/%E4%B8%AD"), ("gbk", "/%D6%D0")],
)
def test_encodings(encoding, target):
    text = decode_robots("User-agent: *\nDisallow: /中".encode(encoding))
    assert rules_for(text, "x").forbids(target)


def test_a_rule_cut_by_the_size_limit_is_left_out():
    start = b"User-agent: *\nDisallow: /a\n#".ljust(MAX_ROBOTS_SIZE - 12) + b"\nDisallow: /"
    rules = rules_for(decode_robots(start + b"private\n"), "x")
    assert rules.forbids("/a") and not rules.forbids("/b")


def test_any_bytes_make_rules():
    rng = random.Random(2)
    words = b"User-agent:*|Disallow:|Crawl-delay:|Request-rate:|\n|/|*|$|%|1|.|,|m|\xff|\xc5\xbf|#"
    for _ in range(2000):
        text = decode_robots(b"".join(rng.choices(words.split(b"|"), k=20)))
        rules = for_everyone(text)
        assert 0 <= rules.delay <= MAX_DELAY and rules.forbids("/1%*").encode() is not None


def test_the_cache_is_bounded_by_size():
    first = for_everyone("Disallow: /first")
    assert for_everyone("Disallow: /first") is first
    for n in range(CACHE_BYTES // MAX_ROBOTS_SIZE):
        for_everyone(f"#{n}".ljust(MAX_ROBOTS_SIZE))
    assert for_everyone("Disallow: /first") is not first
