import itertools
import random
from datetime import UTC, datetime

import msgspec
import pytest

from crawlkit.web.cookies import (
    MAX_PER_DOMAIN,
    MAX_PER_SITE,
    TOMBSTONE_SECONDS,
    Cookie,
    Jar,
    merge,
    site_of,
)
from crawlkit.web.set_cookie import MAX_LIFETIME, parse_cookie_date
from crawlkit.web.urls import parse_url

NOW = 1.8e9
WWW = parse_url("https://www.shop.co.uk/")
API = parse_url("https://api.shop.co.uk/")
PLAIN = parse_url("http://www.shop.co.uk/")


def jar_with(*lines, url=WWW, now=NOW):
    jar = Jar()
    jar.receive(url, list(lines), now)
    return jar


def restored(stored):
    jar = Jar()
    jar.merge_stored(stored)
    return jar


def restarted(jar):
    return restored(merge(b"", jar.take_changes(), NOW))


def test_sites():
    assert site_of("a.b.shop.co.uk") == "shop.co.uk"
    assert site_of("a.me.github.io") == "me.github.io"
    assert site_of("www.site.test") == "site.test"
    for own in ("co.uk", "localhost", "127.0.0.1", "[::1]"):
        assert site_of(own) == own


@pytest.mark.parametrize(
    ("line", "reaches"),
    [
        (b"a=1", [WWW, PLAIN]),
        (b"a=1; Domain=", [WWW, PLAIN]),
        (b"a=1; Domain=.Shop.co.uk", [WWW, API, PLAIN]),
        (b"a=1; Domain=co.uk", []),
        (b"a=1; Domain=hop.co.uk", []),
        (b"a=1; Domain=api.shop.co.uk", []),
        (b"a=1; secure", [WWW]),
        (b"__Secure-a=1; Secure; Domain=shop.co.uk", [WWW, API]),
        (b"__Secure-a=1", []),
        (b"__Host-a=1; Secure; Path=/", [WWW]),
        (b"__Host-a=1; Secure", []),
        (b"__Host-a=1; Secure; Path=/; Domain=www.shop.co.uk", []),
        (b"=__Host-a=1", []),
        (b"a=1\r\nX: y", []),
    ],
)
def test_where_a_cookie_goes(line, reaches):
    jar = restarted(jar_with(line))
    assert [url for url in (WWW, API, PLAIN) if jar.header(url, NOW)] == reaches


def test_an_address_has_no_parent_domain():
    url = parse_url("http://127.0.0.1:81/")
    jar = jar_with(b"a=1; Domain=0.0.1", b"b=2; Domain=127.0.0.1", url=url)
    assert jar.header(parse_url("http://127.0.0.1:82/"), NOW) == b"b=2"


def test_plain_http_cannot_set_or_replace_a_secure_cookie():
    jar = jar_with(b"a=1; Secure")
    jar.receive(PLAIN, [b"a=2", b"a=3; Domain=shop.co.uk", b"b=1; Secure"], NOW + 1)
    assert jar.header(WWW, NOW + 1) == b"a=1"


def test_longer_paths_then_older_cookies_come_first():
    jar = jar_with(b"z=\xff", b"a=1", b"m=1; Path=/x")
    jar.receive(WWW, [b"z=\xfe"], NOW + 1)
    assert restarted(jar).header(parse_url("/x/y?z", WWW.text), NOW + 1) == b"m=1; z=\xfe; a=1"


def test_expiry():
    jar = jar_with(b"a=1; Max-Age=10", b"b=1; Max-Age=" + b"9" * 999, b"c=1")
    assert jar.header(WWW, NOW + 9) == b"a=1; b=1; c=1"
    assert jar.header(WWW, NOW + 10) == b"b=1; c=1"
    assert jar.header(WWW, NOW + MAX_LIFETIME) == b"c=1"


def test_dates():
    moment = datetime(2031, 11, 6, 8, 49, 37, tzinfo=UTC).timestamp()
    for text in (b"Thursday, 06-Nov-31 08:49:37 GMT", b"Thu Nov  6 8:49:37 2031"):
        assert parse_cookie_date(text) == moment
    for text in (b"", b"0", b"31 Feb 2031 00:00:00", b"6 Nov 2031", b"6 Nov 2031 24:00:00"):
        assert parse_cookie_date(text) is None


def test_only_changes_are_logged():
    jar = jar_with(b"a=1", b"gone=; Max-Age=0")
    assert jar.take_changes() and not jar.take_changes()
    jar.receive(WWW, [b"a=1", b"gone=x; Max-Age=0"], NOW + 1)
    assert not jar.take_changes()


def test_a_change_wins_even_if_the_clock_went_back():
    jar = jar_with(b"a=old")
    first = jar.take_changes()
    jar.receive(WWW, [b"a=new"], NOW - 99)
    stored = merge(merge(b"", jar.take_changes(), NOW), first, NOW)
    assert restored(stored).header(WWW, NOW) == b"a=new"


def test_any_order_of_commits_gives_the_same_jar():
    rng = random.Random(1)
    attributes = [b"", b"; Max-Age=0", b"; Max-Age=5", b"; Domain=shop.co.uk", b"; Path=/x"]
    for _ in range(200):
        jar, changes, now = Jar(), [], NOW
        for step in range(15):
            now += rng.choice([0, 1])
            name, url = rng.choice([b"a", b"b"]), rng.choice([WWW, API])
            if rng.random() < 0.2:
                jar.import_header(url, name + b"=pasted", now)
            else:
                jar.receive(url, [b"%s=%d%s" % (name, step, rng.choice(attributes))], now)
            changes.append(jar.take_changes())
        results = set()
        for _ in range(3):
            stored = b""
            for change in rng.sample(changes * 2, len(changes) * 2):
                stored = merge(stored, change, now)
            results.add(stored)
        assert len(results) == 1
        assert set(restored(stored).cookies(now)) == set(jar.cookies(now))


def test_absorbing_keeps_what_is_not_yet_committed():
    jar = jar_with(b"a=1")
    stored = merge(b"", jar.take_changes(), NOW)
    jar.receive(WWW, [b"a=2"], NOW + 2)
    jar.merge_stored(merge(stored, jar_with(b"b=1", now=NOW + 1).take_changes(), NOW + 1))
    jar.merge_stored(stored)
    assert jar.header(WWW, NOW + 2) == b"a=2; b=1"


def test_a_deletion_reaches_a_worker_that_missed_its_tombstone():
    stored = merge(b"", jar_with(b"a=1").take_changes(), NOW)
    idle, later = restored(stored), NOW + TOMBSTONE_SECONDS + 2
    stored = merge(stored, jar_with(b"a=; Max-Age=0", now=NOW + 1).take_changes(), later)
    assert msgspec.msgpack.decode(stored)[0] == []
    idle.merge_stored(stored)
    assert idle.header(WWW, later) == b""


@pytest.mark.parametrize(
    ("line", "sent"),
    [
        (b"sid=new", b"sid=new"),
        (b"sid=new; Domain=shop.co.uk", b"sid=new"),
        (b"sid=; Max-Age=0; Domain=shop.co.uk", b""),
    ],
)
def test_the_server_outranks_an_old_paste_but_not_a_new_one(line, sent):
    jar = Jar()
    jar.import_header(WWW, b"sid=pasted", NOW)
    assert jar.header(WWW, NOW) == b"sid=pasted" and not jar.header(API, NOW)
    jar.receive(WWW, [line], NOW + 1)
    jar = restarted(jar)
    jar.import_header(WWW, b"sid=pasted", NOW + 2)
    assert jar.header(WWW, NOW + 2) == sent and not jar.take_changes()
    for header in (b"sid=fresh; extra=1", b"sid=pasted"):
        jar.import_header(WWW, header, NOW + 3)
        assert jar.header(WWW, NOW + 3) == header


def test_pasting_for_a_second_host_does_not_undo_a_rotation():
    jar = Jar()
    jar.import_header(WWW, b"sid=pasted; b=1", NOW)
    jar.receive(WWW, [b"sid=new; Domain=shop.co.uk"], NOW + 1)
    jar.import_header(API, b"sid=pasted; b=1", NOW + 2)
    for url in (WWW, API):
        assert set(jar.header(url, NOW + 2).split(b"; ")) == {b"sid=new", b"b=1"}


def test_a_paste_as_people_copy_it():
    jar = Jar()
    jar.import_header(WWW, b" Cookie: a=1;b=x=y;\r\n  __Host-c=\xff; ;\n", NOW)
    assert jar.header(WWW, NOW) == b"a=1; b=x=y; __Host-c=\xff"


def test_a_flood_of_cookies_spares_the_login():
    jar = jar_with(b"login=1; HttpOnly")
    jar.receive(WWW, [b"t%d=1" % n for n in range(250)], NOW + 1)
    assert len(jar.cookies(NOW)) == MAX_PER_DOMAIN
    stored = merge(b"", jar.take_changes(), NOW)
    for host in range(8):
        url = parse_url(f"https://h{host}.shop.co.uk/")
        flood = jar_with(*(b"t%d=1" % n for n in range(150)), url=url, now=NOW + 2)
        stored = merge(stored, flood.take_changes(), NOW + 2)
    assert len(restored(stored).cookies(NOW)) == MAX_PER_SITE
    assert restored(stored).header(WWW, NOW).startswith(b"login=1")


def test_sharing_with_a_browser():
    jar, cookie = Jar(), Cookie(b"a", b"s3cret", "shop.co.uk", host_only=False, set_at=NOW)
    jar.put(cookie)
    jar.put(Cookie(b"b", b"1\r\nX: y", WWW.hostname))
    assert restarted(jar).cookies(NOW) == [cookie]
    assert "s3cret" not in repr(cookie)


def test_no_input_breaks_a_header():
    rng = random.Random(2)
    words = b"a|=|;| |\r|\n|\0|\xff|Max-Age=|Expires=|Domain=|Path=|/|.|-|9|1:1:1|jan".split(b"|")
    for _ in range(3000):
        line = b"".join(rng.choices(words, k=rng.randint(0, 12)))
        jar = jar_with(line)
        jar.import_header(API, line, NOW)
        jar = restarted(jar)
        assert not set(jar.header(WWW, NOW) + jar.header(API, NOW)) & set(b"\r\n\0")


def test_the_stored_form_stays_readable():
    row = [b"a", b"1", "shop.co.uk", "/x", False, True, True, "lax", 9.0, 2.0, 1.0, False]
    fields = [[row], [[1.0, b"digest", "www.shop.co.uk"]], 2.0]
    stored = msgspec.msgpack.encode(fields)
    no_local_storage = []
    assert merge(stored, b"", 2.0) == msgspec.msgpack.encode([*fields, no_local_storage])
    url = parse_url("/x", API.text)
    assert [restored(stored).header(url, now) for now in (8, 9)] == [b"a=1", b""]


def test_given_cookies_replace_their_namesakes():
    jar, url = Jar(), parse_url("https://www.shop.test/a/b")
    jar.receive(url, [b"lang=en; Domain=shop.test; Path=/", b"id=1; Path=/"], 1.0)
    jar.add_given(url, ["lang=de; Path=/"], 2.0)
    assert jar.header(url, 3.0) == b"id=1; lang=de"


def test_local_storage_merges_in_any_order_and_within_its_limit():
    jar, origin, commits = Jar(), "https://shop.test", []
    steps = [{"token": "a", "cart": "1"}, {"token": "b", "cache": "x" * 6_000_000}, {"cart": None}]
    for changes in steps:
        jar.change_local_storage(origin, changes, 1.0)
        commits.append(jar.take_changes())
    for order in itertools.permutations(commits):
        stored, resumed = b"", Jar()
        for changes in order:
            stored = merge(stored, changes, 2.0)
        resumed.merge_stored(stored)
        assert resumed.local_storage(origin) == {"token": "b"}
        assert not resumed.local_storage("https://www.shop.test")
