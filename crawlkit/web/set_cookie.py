"""Reading one cookie from a header, by the rules of RFC 6265bis."""

import re
from datetime import UTC, datetime
from functools import cache, lru_cache
from typing import Any

from crawlkit.web.record import Record
from crawlkit.web.urls import Url

MAX_COOKIE_SIZE = 4096  # Name and value together.
MAX_ATTRIBUTE_SIZE = 1024
MAX_LIFETIME = 400 * 86_400

_BLANKS = b" \t"
_CONTROL = re.compile(rb"[\0-\x08\n-\x1f\x7f]")
_IP_ADDRESS = re.compile(r"\[.*\]|[\d.]+")
_PREFIXES = (b"__secure-", b"__host-")
_MONTHS = b"jan feb mar apr may jun jul aug sep oct nov dec".split()
_DATE_DELIMITERS = re.compile(rb"[\t -/;-@\[-`{-~]+")
_DATE_PARTS = {
    "time": re.compile(rb"(\d\d?):(\d\d?):(\d\d?)(?!\d)"),
    "day": re.compile(rb"\d\d?(?!\d)"),
    "month": re.compile(b"|".join(_MONTHS)),
    "year": re.compile(rb"\d{2,4}(?!\d)"),
}


class Cookie(Record, frozen=True):
    """One cookie. Stored as an array: add fields only at the end, with a default."""

    name: bytes
    value: bytes
    domain: str  # With no leading dot.
    path: str = "/"
    host_only: bool = True
    secure: bool = False
    http_only: bool = False
    same_site: str = ""  # "strict", "lax", "none", or unsaid.
    expires: float | None = None  # None lasts as long as the job.
    set_at: float = 0.0
    created: float = 0.0  # Orders the Cookie header.
    pasted: bool = False  # It came from a Cookie header that the user pasted.

    def __repr__(self) -> str:
        return f"<Cookie {self.name!r} for {self.domain}{self.path}>"

    def is_live(self, now: float) -> bool:
        return self.expires is None or self.expires > max(now, 0.0)

    def is_well_formed(self) -> bool:
        """Whether it stays one cookie when it is written into a header."""
        pair = self.name + self.value
        return (
            0 < len(pair) <= MAX_COOKIE_SIZE
            and b";" not in pair
            and b"=" not in self.name
            and not _CONTROL.search(pair)
        )

    def covers_host(self, hostname: str) -> bool:
        return hostname == self.domain or (
            not self.host_only and hostname.endswith("." + self.domain)
        )

    def covers_path(self, path: str) -> bool:
        """Whether the path is the cookie's or lies under it. "/a" covers "/a/b", and not "/ab"."""
        own = self.path
        if own == "/":
            return True
        if not path.startswith(own):
            return False
        rest = path[len(own) :]
        return not rest or own.endswith("/") or rest.startswith("/")


@cache
def _suffix_list() -> Any:
    from publicsuffixlist import PublicSuffixList

    return PublicSuffixList()


@lru_cache(8192)
def site_of(hostname: str) -> str:
    """The registrable domain. An address, a bare name or a public suffix is its own site."""
    if "." not in hostname or _IP_ADDRESS.fullmatch(hostname):
        return hostname
    return _suffix_list().privatesuffix(hostname) or hostname


def is_secure(url: Url) -> bool:
    """Browsers trust localhost as they do TLS, so that logins work on a development server."""
    return url.scheme == "https" or url.hostname == "localhost"


def parse_set_cookie(line: bytes, url: Url, now: float) -> Cookie | None:
    """The cookie that a Set-Cookie header sets, or None if a browser would ignore it."""
    if _CONTROL.search(line):
        return None
    pair, *rest = line.split(b";")
    name, value = _split_pair(pair)
    attributes: dict[bytes, bytes] = {}
    expires = max_age = None
    for attribute in rest:
        key, _, text = attribute.partition(b"=")
        key, text = key.strip(_BLANKS).lower(), text.strip(_BLANKS)
        if len(text) > MAX_ATTRIBUTE_SIZE:
            continue
        attributes[key] = text
        if key == b"max-age" and text.removeprefix(b"-").isdigit():
            max_age = max(0, min(int(text), MAX_LIFETIME))
        elif key == b"expires":
            date = parse_cookie_date(text)
            if date is not None:
                expires = min(date, now + MAX_LIFETIME)
    domain = attributes.get(b"domain", b"").decode("latin-1").removeprefix(".").lower()
    path = attributes.get(b"path", b"").decode("latin-1")
    same_site = attributes.get(b"samesite", b"").decode("latin-1").lower()
    default_path = url.path.rpartition("/")[0] or "/"
    cookie = Cookie(
        name,
        value,
        domain or url.hostname,
        path if path.startswith("/") else default_path,
        host_only=not domain or "." not in domain or bool(_IP_ADDRESS.fullmatch(domain)),
        secure=b"secure" in attributes,
        http_only=b"httponly" in attributes,
        same_site=same_site if same_site in ("strict", "lax", "none") else "",
        expires=expires if max_age is None else now + max_age,
        set_at=now,
        created=now,
    )
    return cookie if _may_set(url, cookie, states_root_path=path == "/") else None


def _may_set(url: Url, cookie: Cookie, states_root_path: bool) -> bool:
    """Whether a response from this URL may set the cookie: its domain, prefix and flags fit."""
    if not cookie.is_well_formed() or not cookie.covers_host(url.hostname):
        return False
    if cookie.domain != url.hostname and site_of(cookie.domain) != site_of(url.hostname):
        return False
    if not cookie.name and cookie.value.lower().startswith(_PREFIXES):
        return False
    name = cookie.name.lower()
    if name.startswith(b"__host-") and not (cookie.host_only and states_root_path):
        return False
    if cookie.secure:
        return is_secure(url)
    return not name.startswith(_PREFIXES) and cookie.same_site != "none"


def parse_cookie_header(header: bytes) -> dict[bytes, bytes]:
    """The cookies in a pasted header, which may be wrapped in lines or have its name in front."""
    header = re.sub(rb"(?i)^\s*cookie:", b"", _CONTROL.sub(b"", header))
    pairs: dict[bytes, bytes] = {}
    for name, value in map(_split_pair, header.split(b";")):
        if name or value:
            pairs.setdefault(name, value)
    return pairs


def _split_pair(pair: bytes) -> tuple[bytes, bytes]:
    """A name and a value. With no "=", browsers take the text for the value."""
    name, equals, value = pair.partition(b"=")
    if not equals:
        name, value = b"", name
    return name.strip(_BLANKS), value.strip(_BLANKS)


@lru_cache(256)
def parse_cookie_date(text: bytes) -> float | None:
    """The timestamp of an Expires value, whose time, day, month and year may be in any order."""
    found: dict[str, re.Match[bytes]] = {}
    for token in _DATE_DELIMITERS.split(text.lower()):
        for part, pattern in _DATE_PARTS.items():
            if part not in found and (match := pattern.match(token)):
                found[part] = match
                break
    if len(found) < len(_DATE_PARTS):
        return None
    year = int(found["year"][0])
    if year < 100:
        year += 1900 if year >= 70 else 2000
    month, day = _MONTHS.index(found["month"][0]) + 1, int(found["day"][0])
    hour, minute, second = map(int, found["time"].groups())
    try:
        return datetime(year, month, day, hour, minute, second, tzinfo=UTC).timestamp()
    except ValueError:
        return None
