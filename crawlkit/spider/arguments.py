"""Checks a request's arguments, and turns them into what is stored."""

import datetime
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any
from urllib.parse import urlencode

import msgspec
from msgspec.structs import replace

from crawlkit.model.request import MAX_PRIORITY, Headers, RequestSpec
from crawlkit.model.values import pack, unpack, well_formed
from crawlkit.net.proxies import check_proxy
from crawlkit.spider.callbacks import callback_name
from crawlkit.spider.cookies import set_cookie_values
from crawlkit.spider.headers import checked_headers
from crawlkit.web.urls import Url, parse_url, split_url

Fields = Mapping[str, Any] | Iterable[tuple[str, Any]]
Published = str | datetime.date | float | None

_METHOD = re.compile(r"[A-Z-]+")
_SESSION_NAME_LENGTH = 100
_JSON = ("Content-Type", "application/json")
_FORM = ("Content-Type", "application/x-www-form-urlencoded")


def published_text(published: Published) -> str:
    if isinstance(published, datetime.date):
        return published.isoformat()
    if isinstance(published, int | float):
        return str(int(published))
    if published is not None and not isinstance(published, str):
        raise TypeError(f"published must be text or a date, not a {type(published).__name__}.")
    return well_formed(" ".join((published or "").split()))


def _method(method: object) -> str:
    if not isinstance(method, str) or not _METHOD.fullmatch(method.upper()):
        raise ValueError(f"{method!r} is not an HTTP method.")
    return method.upper()


def _meta(meta: object) -> bytes:
    if meta is None:
        return b""
    if not isinstance(meta, Mapping):
        raise TypeError(f"meta must be a dict, not a {type(meta).__name__}.")
    return pack(meta, "meta") if meta else b""


def _cb_kwargs(cb_kwargs: object) -> bytes:
    if cb_kwargs is None:
        return b""
    if not isinstance(cb_kwargs, Mapping) or not all(isinstance(name, str) for name in cb_kwargs):
        raise TypeError("cb_kwargs must be a dict of the callback's argument names to values.")
    return pack(cb_kwargs, "cb_kwargs") if cb_kwargs else b""


def _errback(errback: object) -> str:
    return callback_name(errback) if errback else ""


def _priority(priority: object) -> int:
    if not isinstance(priority, int) or abs(priority) > MAX_PRIORITY:
        raise TypeError(f"priority must be a 64-bit integer, not {priority!r}.")
    return int(priority)


def _sid(sid: object) -> str:
    if sid is None or sid == "default":
        return ""
    if not isinstance(sid, str) or len(sid.encode()) > _SESSION_NAME_LENGTH:
        raise TypeError(f"sid must be text of at most {_SESSION_NAME_LENGTH} bytes, not {sid!r}.")
    return sid


_CHECKS: dict[str, Callable[[Any], object]] = {
    "callback": callback_name,
    "errback": _errback,
    "cb_kwargs": _cb_kwargs,
    "cookies": set_cookie_values,
    "method": _method,
    "meta": _meta,
    "priority": _priority,
    "dont_filter": bool,
    "once": bool,
    "published": published_text,
    "proxy": lambda proxy: check_proxy(proxy) if proxy else "",
    "sid": _sid,
}


def changed(spec: RequestSpec, changes: dict[str, Any]) -> RequestSpec:
    if "headers" in changes:
        spec = _with_headers(spec, checked_headers(changes.pop("headers") or {}))
    if "data" in changes or "json" in changes:
        spec = _with_body(spec, changes.pop("data", None), changes.pop("json", None))
    if unknown := changes.keys() - _CHECKS.keys():
        raise TypeError(f"A request has no argument {min(unknown)!r}. Pass your values in meta.")
    return replace(spec, **{name: _CHECKS[name](value) for name, value in changes.items()})


def _with_headers(spec: RequestSpec, headers: Headers) -> RequestSpec:
    """A Referer that is a URL is kept apart, so that redirects can trim it as browsers do."""
    given = next((value for name, value in headers if name.lower() == "referer"), None)
    if given is None:
        return replace(spec, headers=headers)
    url = parse_url(given)
    if url and url.text == given:
        headers = tuple(pair for pair in headers if pair[0].lower() != "referer")
        return replace(spec, headers=headers, referer=given)
    return replace(spec, headers=headers, referer="")


def _with_body(spec: RequestSpec, data: Any, json: Any) -> RequestSpec:
    if data is not None and json is not None:
        raise ValueError("A request takes data or json, not both.")
    if json is not None:
        body, kind = msgspec.json.encode(unpack(pack(json, "json"))), _JSON
    elif data is None or isinstance(data, str | bytes):
        return replace(spec, body=data.encode() if isinstance(data, str) else data or b"")
    else:
        body, kind = encode_fields(data).encode(), _FORM
    # The label that an earlier body was given here goes with that body.
    headers = tuple(pair for pair in spec.headers if not spec.body or pair not in (_JSON, _FORM))
    if not any(name.lower() == "content-type" for name, _ in headers):
        headers += (kind,)
    return replace(spec, body=body, headers=headers)


def encode_fields(fields: Fields, encoding: str = "utf-8") -> str:
    """A list gives its name several values, and None gives it none."""
    pairs = [
        (name, str(value).lower() if isinstance(value, bool) else value)
        for name, values in (fields.items() if isinstance(fields, Mapping) else fields)
        for value in (values if isinstance(values, list | tuple) else [values])
        if value is not None
    ]
    return urlencode(pairs, encoding=encoding, errors="xmlcharrefreplace")


def with_query(url: Url, params: Fields) -> Url:
    rest, hash_sign, fragment = url.text.partition("#")
    joint = "" if rest.endswith(("?", "&")) else "&" if "?" in rest else "?"
    query = encode_fields(params)
    return split_url(rest + joint + query + hash_sign + fragment) if query else url
