"""One session's cookies for one site, kept as browsers keep them (RFC 6265bis).

Pages commit in any order, so every cookie carries the time when it was set, and the latest wins.
A deleted cookie stays a while as an expired one, so that a late commit cannot bring it back.
`http.cookiejar` can do neither that nor follow the public suffix list.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from hashlib import blake2b

import msgspec
from msgspec.structs import replace

from crawlkit.web.local_storage import StorageEntry, StorageKey, latest_entries, trim_entries
from crawlkit.web.record import Record
from crawlkit.web.set_cookie import (
    Cookie,
    is_secure,
    parse_cookie_header,
    parse_set_cookie,
    site_of,
)
from crawlkit.web.urls import Url

__all__ = ["Cookie", "Jar", "merge", "site_of"]

MAX_PER_DOMAIN = 180
MAX_PER_SITE = 1000
TOMBSTONE_SECONDS = 3600.0  # Longer than any page takes from its fetch to its commit.

# A domain, whether it is host-only, a path and a name.
_Key = tuple[str, bool, str, bytes]


class _PasteMark(Record, frozen=True, order=True):
    """Notes that a pasted Cookie header was put into the jar for a host, so it is not put again."""

    at: float  # When this header was first seen, on any host of the site.
    digest: bytes
    hostname: str


class _StoredJar(Record, frozen=True):
    """A jar, or changes to one. Stored as an array: add fields only at the end, with a default."""

    cookies: list[Cookie] = []
    pastes: list[_PasteMark] = []
    merged_at: float = 0.0
    local_storage: list[StorageEntry] = []


_encode = msgspec.msgpack.Encoder().encode
_decoder = msgspec.msgpack.Decoder(_StoredJar)


def _decode(data: bytes) -> _StoredJar:
    return _decoder.decode(data) if data else _StoredJar()


def merge(stored: bytes, changes: bytes, now: float) -> bytes:
    """A stored jar, with the result of a `Jar.take_changes` applied."""
    old, new = _decode(stored), _decode(changes)
    now = max(now, old.merged_at)
    cookies = _latest_cookies(old.cookies + new.cookies).values()
    kept, pastes = _trim(cookies, _newest_marks(old.pastes + new.pastes), now)
    entries = latest_entries(old.local_storage + new.local_storage).values()
    local_storage = trim_entries(entries, forget_before=now - TOMBSTONE_SECONDS)
    return _encode(_StoredJar(sorted(kept, key=_key), sorted(pastes), now, local_storage))


def _key(cookie: Cookie) -> _Key:
    return cookie.domain, cookie.host_only, cookie.path, cookie.name


def _latest_cookies(cookies: Iterable[Cookie]) -> dict[_Key, Cookie]:
    """The latest cookie under each key, whatever their order."""
    latest: dict[_Key, Cookie] = {}
    for cookie in cookies:
        key = _key(cookie)
        if key not in latest or _supersedes(cookie, latest[key]):
            latest[key] = cookie
    return latest


def _supersedes(cookie: Cookie, other: Cookie) -> bool:
    if cookie.set_at != other.set_at:
        return cookie.set_at > other.set_at
    # Any tie-break will do, if it does not depend on the order of arrival.
    return cookie != other and _encode(cookie) > _encode(other)


def _newest_marks(pastes: list[_PasteMark]) -> set[_PasteMark]:
    """The marks of the newest pasted header."""
    newest = max(((mark.at, mark.digest) for mark in pastes), default=None)
    return {mark for mark in pastes if (mark.at, mark.digest) == newest}


def _trim(
    cookies: Iterable[Cookie], pastes: set[_PasteMark], now: float
) -> tuple[list[Cookie], set[_PasteMark]]:
    """Forgets old tombstones, and what exceeds the limits.

    A host that loses a pasted cookie loses its mark too, so the header is pasted again for it.
    """
    recent = [c for c in cookies if c.is_live(now) or now - c.set_at < TOMBSTONE_SECONDS]
    if len(recent) <= MAX_PER_DOMAIN:
        return recent, pastes
    # A login is set once and trackers all the time, so age alone would evict the login first.
    recent.sort(key=lambda c: (c.is_live(now), c.pasted, c.http_only, c.secure, c.set_at, _key(c)))
    kept: list[Cookie] = []
    per_domain: Counter[str] = Counter()
    to_paste_again = set()
    for cookie in reversed(recent):
        per_domain[cookie.domain] += 1
        if per_domain[cookie.domain] > MAX_PER_DOMAIN:
            continue
        if len(kept) < MAX_PER_SITE:
            kept.append(cookie)
        elif cookie.pasted and cookie.is_live(now):
            to_paste_again.add(cookie.domain)
    return kept, {mark for mark in pastes if mark.hostname not in to_paste_again}


class Jar:
    """The cookies and local storage of one session, for the hosts that share a `site_of`."""

    __slots__ = (
        "_changed",
        "_cookies",
        "_entries",
        "_new_entries",
        "_new_pastes",
        "_pastes",
        "_stored",
    )

    def __init__(self) -> None:
        self._cookies: dict[_Key, Cookie] = {}
        self._pastes: set[_PasteMark] = set()
        self._changed: set[_Key] = set()
        self._new_pastes = False
        self._entries: dict[StorageKey, StorageEntry] = {}
        self._new_entries: list[StorageEntry] = []
        self._stored = b""  # The committed jar that was last merged in.

    def header(self, url: Url, now: float) -> bytes:
        """The value of the Cookie header for a request, which is empty if there is none."""
        if not self._cookies:
            return b""
        cookies = self._sent_to(url, now)
        if self._pastes:  # A cookie that the site has renewed replaces the pasted one.
            from_server = {cookie.name for cookie in cookies if not cookie.pasted}
            cookies = [c for c in cookies if not (c.pasted and c.name in from_server)]
        # Browsers send longer paths first, and then the oldest.
        cookies.sort(key=lambda cookie: (-len(cookie.path), cookie.created))
        return b"; ".join([c.name + b"=" + c.value if c.name else c.value for c in cookies])

    def receive(self, url: Url, set_cookie_values: list[bytes], now: float) -> None:
        """Takes in the Set-Cookie headers of a response."""
        for position, line in enumerate(set_cookie_values):
            cookie = parse_set_cookie(line, url, now)
            if cookie and (is_secure(url) or not self._shadows_a_secure_one(cookie, now)):
                self.put(replace(cookie, created=_in_turn(now, position)))

    def import_header(self, url: Url, cookie_header: bytes, now: float) -> None:
        """Seeds the URL's host with a Cookie header, unless that was done since it last changed."""
        pasted_at = self._mark_paste(cookie_header, url.hostname, now)
        if pasted_at is None:
            return
        pairs = parse_cookie_header(cookie_header)
        for old in list(self._cookies.values()):
            if not old.covers_host(url.hostname):
                continue
            if old.pasted or (old.name in pairs and old.set_at < pasted_at):
                self._delete(old, now)
            elif old.path == "/":
                # The site has renewed this cookie since the paste, through another of its hosts.
                pairs.pop(old.name, None)
        for position, (name, value) in enumerate(pairs.items()):
            created = _in_turn(now, position)
            cookie = Cookie(name, value, url.hostname, set_at=now, created=created, pasted=True)
            # The header does not say which were Secure, so none may later go out in the clear.
            self._set(replace(cookie, secure=url.scheme == "https"))

    def _mark_paste(self, cookie_header: bytes, hostname: str, now: float) -> float | None:
        """When this header was first pasted for the site. None if this host has had it already."""
        digest = blake2b(cookie_header, digest_size=16).digest()
        previous = next(iter(self._pastes), None)
        if previous and previous.digest == digest:
            pasted_at = previous.at
        else:
            # A new header is later than all that the jar holds, whatever the clock says.
            times = [cookie.set_at for cookie in self._cookies.values()]
            times += [mark.at for mark in self._pastes]
            pasted_at = _after(max(times, default=-math.inf), now)
            self._pastes.clear()
        mark = _PasteMark(pasted_at, digest, hostname)
        if mark in self._pastes:
            return None
        self._pastes.add(mark)
        self._new_pastes = True
        return pasted_at

    def add_given(self, url: Url, set_cookie_values: Iterable[str], now: float) -> None:
        """Sets a request's `cookies=`, which are stored as Set-Cookie values."""
        for position, line in enumerate(set_cookie_values):
            cookie = parse_set_cookie(line.encode(), url, now)
            if cookie is None:
                continue
            # The site may have set this name for another domain or path, and both would be sent.
            for old in self._sent_to(url, now):
                if old.name == cookie.name:
                    self._delete(old, now)
            self.put(replace(cookie, created=_in_turn(now, position)))

    def cookies(self, now: float) -> list[Cookie]:
        """Every cookie that has not expired."""
        return [cookie for cookie in self._cookies.values() if cookie.is_live(now)]

    def put(self, cookie: Cookie) -> None:
        """Sets a cookie as of its `set_at`, or deletes it if it had expired by then."""
        if not cookie.is_well_formed():
            return
        if self._pastes and cookie.path == "/":
            # A pasted header does not say which domain its cookies had, so any that fits is theirs.
            for old in list(self._cookies.values()):
                replaced = old.pasted and old.name == cookie.name and cookie.covers_host(old.domain)
                if replaced and _key(old) != _key(cookie):
                    self._delete(old, cookie.set_at)
        self._set(cookie)

    def local_storage(self, origin: str) -> dict[str, str]:
        """The names and values in an origin's local storage."""
        return {
            entry.name: entry.value
            for entry in self._entries.values()
            if entry.origin == origin and entry.value is not None
        }

    def change_local_storage(
        self, origin: str, changes: Mapping[str, str | None], now: float
    ) -> None:
        """Sets these names in an origin's local storage, or removes those whose value is None."""
        for name, value in changes.items():
            old = self._entries.get((origin, name))
            entry = StorageEntry(origin, name, value, _after(old.set_at, now) if old else now)
            self._entries[entry.key] = entry
            self._new_entries.append(entry)

    def take_changes(self) -> bytes:
        """What has changed since the last call, for `merge`. Empty if nothing has."""
        if not (self._changed or self._new_pastes or self._new_entries):
            return b""
        cookies = [self._cookies[key] for key in sorted(self._changed) if key in self._cookies]
        pastes = sorted(self._pastes) if self._new_pastes else []
        self._changed.clear()
        self._new_pastes = False
        entries, self._new_entries = self._new_entries, []
        return _encode(_StoredJar(cookies, pastes, local_storage=entries))

    def merge_stored(self, stored: bytes) -> None:
        """Takes in what has been committed, by this process or another."""
        if stored == self._stored:
            return
        old, new = _decode(self._stored), _decode(stored)
        if new.merged_at >= old.merged_at:
            self._stored = stored
        if new.merged_at > old.merged_at:
            # What the store has forgotten was deleted or evicted there.
            for cookie in old.cookies:
                if self._cookies.get(_key(cookie)) == cookie:
                    del self._cookies[_key(cookie)]
            for entry in old.local_storage:
                if self._entries.get(entry.key) == entry:
                    del self._entries[entry.key]
        self._entries = latest_entries([*self._entries.values(), *new.local_storage])
        self._cookies = _latest_cookies([*self._cookies.values(), *new.cookies])
        self._pastes = _newest_marks([*self._pastes, *new.pastes])

    def _sent_to(self, url: Url, now: float) -> list[Cookie]:
        """The cookies that a request for the URL would carry."""
        hostname, path, secure = url.hostname, url.path, is_secure(url)
        return [
            cookie
            for cookie in self._cookies.values()
            if cookie.covers_host(hostname)
            and cookie.covers_path(path)
            and (secure or not cookie.secure)
            and cookie.is_live(now)
        ]

    def _delete(self, cookie: Cookie, now: float) -> None:
        self._set(replace(cookie, value=b"", expires=0.0, set_at=now))

    def _set(self, cookie: Cookie) -> None:
        """Stores a cookie, and notes it as a change unless it only repeats what is there."""
        key, now = _key(cookie), cookie.set_at
        if not cookie.is_live(now):
            cookie = replace(cookie, value=b"", expires=0.0)
        if old := self._cookies.get(key):
            if replace(cookie, created=old.created, set_at=old.set_at) == old:
                return
            created = old.created if old.is_live(now) else cookie.created
            cookie = replace(cookie, created=created, set_at=_after(old.set_at, now))
        self._cookies[key] = cookie
        self._changed.add(key)
        if old is None and len(self._cookies) > MAX_PER_DOMAIN:
            kept, self._pastes = _trim(self._cookies.values(), self._pastes, now)
            self._cookies = {_key(cookie): cookie for cookie in kept}

    def _shadows_a_secure_one(self, cookie: Cookie, now: float) -> bool:
        """Whether it would override a Secure cookie, which a plain http response may not do."""
        return any(
            old.secure
            and old.name == cookie.name
            and old.is_live(now)
            and old.covers_path(cookie.path)
            and (
                f".{old.domain}".endswith(f".{cookie.domain}")
                or cookie.domain.endswith(f".{old.domain}")
            )
            for old in self._cookies.values()
        )


def _after(earlier: float, now: float) -> float:
    """The present, made later than an earlier moment even if the clock stood still or went back."""
    return max(now, math.nextafter(earlier, math.inf))


def _in_turn(now: float, position: int) -> float:
    """Cookies that arrive together are sent in the order in which they came."""
    return now + position * 1e-6
