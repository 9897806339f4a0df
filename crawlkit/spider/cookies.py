"""Turns a request's `cookies=` into Set-Cookie values, which is what the jar reads."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

# A dict of names to values, or a list of dicts with `name` and `value`, as Scrapy takes them.
Cookies = Mapping[str, Any] | Iterable[Mapping[str, Any]]

_NAME = re.compile(r"[^\0-\x20\x7f;=]+")
_ENDS_THE_VALUE = re.compile(r"[\0-\x08\x0a-\x1f\x7f;]")
_USAGE = "cookies must be a dict of names to values, or a list of dicts with a name and a value."


def set_cookie_values(cookies: Cookies | None) -> tuple[str, ...]:
    """One value for each cookie. One that names no path is for the whole site."""
    if not cookies:
        return ()
    if isinstance(cookies, Mapping):
        return tuple(_set_cookie({"name": name, "value": cookies[name]}) for name in cookies)
    if isinstance(cookies, str | bytes) or not isinstance(cookies, Iterable):
        raise TypeError(_USAGE)
    return tuple(map(_set_cookie, cookies))


def cookie_dicts(values: Iterable[str]) -> list[dict[str, Any]]:
    """The reverse of `set_cookie_values`."""
    cookies = []
    for text in values:
        pair, *attributes = text.split("; ")
        name, _, value = pair.partition("=")
        cookie: dict[str, Any] = {"name": name, "value": value}
        for attribute in attributes:
            key, _, setting = attribute.partition("=")
            cookie[key.lower()] = setting or True
        cookies.append(cookie)
    return cookies


def _set_cookie(cookie: object) -> str:
    if not isinstance(cookie, Mapping) or "name" not in cookie or "value" not in cookie:
        raise TypeError(_USAGE)
    name = _text(cookie["name"])
    if not _NAME.fullmatch(name):
        raise ValueError(f"{name!r} is not a cookie name.")
    if cookie["value"] is None:
        raise ValueError(f"The cookie {name} has no value. Give it text, or leave it out.")

    parts = [f"{name}={_text(cookie['value'])}", f"Path={_text(cookie.get('path') or '/')}"]
    if cookie.get("domain"):
        parts.append(f"Domain={_text(cookie['domain'])}")
    if cookie.get("secure"):
        parts.append("Secure")
    if any(map(_ENDS_THE_VALUE.search, parts)):
        raise ValueError(f"The cookie {name} holds a semicolon or a control character.")
    return "; ".join(parts)


def _text(value: object) -> str:
    text = value.decode() if isinstance(value, bytes) else str(value)
    text.encode()  # Half a surrogate pair can be neither stored nor sent.
    return text
