"""Cookies from the job's jar into the browser, and what changed there back again."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

from crawlkit.extend import Call, Cookie, header, site_of

Described = Mapping[str, Any]  # A cookie as the DevTools protocol writes it.


def for_browser(call: Call) -> list[Described]:
    """The site's cookies, and any that only this request's Cookie header has."""
    now, hostname = time.time(), call.url.hostname
    kept = call.jar.cookies(now)
    from_jar = call.jar.header(call.url, now).split(b"; ")
    sent = [pair.strip() for pair in (header(call.headers, b"cookie") or b"").split(b";")]
    given = [pair.partition(b"=") for pair in sent if pair and pair not in from_jar]
    names = {name for name, _, _ in given}
    cookies = [cookie for cookie in kept if cookie.name not in names]
    cookies += [Cookie(name, value, hostname) for name, _, value in given]
    return [_described(cookie) for cookie in cookies]


def keep_changes(call: Call, before: Sequence[Described], after: Sequence[Described]) -> None:
    """Only changes, so that a slow page cannot undo what another has set meanwhile."""
    now, site = time.time(), site_of(call.url.hostname)
    old, new = ({_key(c): c for c in cookies} for cookies in (before, after))
    changed = [cookie for key, cookie in new.items() if _state(cookie) != _state(old.get(key))]
    deleted = [{**cookie, "expires": 0} for key, cookie in old.items() if key not in new]
    for described in (*deleted, *changed):
        domain = described["domain"].lstrip(".")
        if site_of(domain) == site:
            call.jar.put(
                Cookie(
                    described["name"].encode(errors="replace"),
                    described["value"].encode(errors="replace"),
                    domain,
                    described["path"],
                    host_only=domain == described["domain"],
                    secure=described["secure"],
                    http_only=described["httpOnly"],
                    same_site=described.get("sameSite", "").lower(),
                    expires=None if described["expires"] < 0 else described["expires"],
                    set_at=now,
                    created=now,
                )
            )


def _described(cookie: Cookie) -> Described:
    # A pasted header does not say that such a cookie is secure, and Chromium insists.
    secure = cookie.secure or cookie.name.lower().startswith((b"__secure-", b"__host-"))
    described = {
        "name": cookie.name.decode(errors="replace"),
        "value": cookie.value.decode(errors="replace"),
        "domain": cookie.domain if cookie.host_only else f".{cookie.domain}",
        "path": cookie.path,
        "secure": secure,
        "httpOnly": cookie.http_only,
        "expires": cookie.expires,
        "sameSite": cookie.same_site.title() if secure or cookie.same_site != "none" else None,
    }
    return {k: v for k, v in described.items() if v is not None and (v or k != "sameSite")}


def _key(cookie: Described) -> tuple[str, str, str]:
    return cookie["domain"], cookie["path"], cookie["name"]


def _state(cookie: Described | None) -> object:
    return cookie and (cookie["value"], cookie["expires"], cookie["secure"], cookie["httpOnly"])
