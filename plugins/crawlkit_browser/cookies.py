"""Cookies from the job's jar into the browser, and what changed there back again."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

from crawlkit.extend.sessions import Call, Cookie, site_of

DevtoolsCookie = Mapping[str, Any]  # A cookie as the DevTools protocol writes it.


def for_browser(call: Call) -> list[DevtoolsCookie]:
    """The site's cookies, and any that only this request's Cookie header has."""
    now, hostname = time.time(), call.url.hostname
    kept = call.jar.cookies(now)
    from_jar = call.jar.header(call.url, now).split(b"; ")
    sent = [pair.strip() for pair in (call.header(b"cookie") or b"").split(b";")]
    given = [pair.partition(b"=") for pair in sent if pair and pair not in from_jar]
    names = {name for name, _, _ in given}
    cookies = [cookie for cookie in kept if cookie.name not in names]
    cookies += [Cookie(name, value, hostname) for name, _, value in given]
    return [_to_devtools(cookie) for cookie in cookies]


def save_changes(
    call: Call, before: Sequence[DevtoolsCookie], after: Sequence[DevtoolsCookie]
) -> None:
    """Puts a page's changes into the jar. Its other cookies may be older than the jar's by now."""
    now, site = time.time(), site_of(call.url.hostname)
    old = {_key(cookie): cookie for cookie in before}
    new = {_key(cookie): cookie for cookie in after}
    changed = [cookie for key, cookie in new.items() if _state(cookie) != _state(old.get(key))]
    deleted = [{**cookie, "expires": 0} for key, cookie in old.items() if key not in new]
    for described in (*deleted, *changed):
        cookie = _from_devtools(described, now)
        if site_of(cookie.domain) == site:
            call.jar.put(cookie)


def _from_devtools(described: DevtoolsCookie, now: float) -> Cookie:
    return Cookie(
        name=described["name"].encode(errors="replace"),
        value=described["value"].encode(errors="replace"),
        domain=described["domain"].lstrip("."),
        path=described["path"],
        host_only=not described["domain"].startswith("."),
        secure=described["secure"],
        http_only=described["httpOnly"],
        same_site=described.get("sameSite", "").lower(),
        expires=None if described["expires"] < 0 else described["expires"],
        set_at=now,
        created=now,
    )


def _to_devtools(cookie: Cookie) -> DevtoolsCookie:
    # A pasted header does not say that such a cookie is secure, and Chromium insists.
    secure = cookie.secure or cookie.name.lower().startswith((b"__secure-", b"__host-"))
    described: dict[str, Any] = {
        "name": cookie.name.decode(errors="replace"),
        "value": cookie.value.decode(errors="replace"),
        "domain": cookie.domain if cookie.host_only else f".{cookie.domain}",
        "path": cookie.path,
        "secure": secure,
        "httpOnly": cookie.http_only,
    }
    if cookie.expires is not None:
        described["expires"] = cookie.expires
    # Chromium refuses SameSite=None on a cookie that is not secure.
    if cookie.same_site and (secure or cookie.same_site != "none"):
        described["sameSite"] = cookie.same_site.title()
    return described


def _key(cookie: DevtoolsCookie) -> tuple[str, str, str]:
    return cookie["domain"], cookie["path"], cookie["name"]


def _state(cookie: DevtoolsCookie | None) -> object:
    """The parts of a cookie whose change is worth saving."""
    return cookie and (cookie["value"], cookie["expires"], cookie["secure"], cookie["httpOnly"])
