"""Checks a request's arguments, and turns them into what is stored."""

import datetime
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any
from urllib.parse import unquote_plus, urlencode

import msgspec
from msgspec.structs import replace

from crawlkit.model.large_values import pack_entries
from crawlkit.model.request import MAX_PRIORITY, Headers, RequestSpec
from crawlkit.model.values import digest_packed, pack, unpack, well_formed
from crawlkit.net.proxies import check_proxy
from crawlkit.rules.items.prepare import is_empty
from crawlkit.spider.callbacks import callback_name
from crawlkit.spider.cookies import set_cookie_values
from crawlkit.spider.headers import checked_headers
from crawlkit.web.urls import parse_url

FormFields = Mapping[str, Any] | Iterable[tuple[str, Any]]
Published = str | datetime.date | float | None

PROXY_IN_META = (
    'meta["proxy"] sets no proxy here, so the request would go out directly.'
    " Write Request(url, proxy=...), or set proxies on the spider."
)

_METHOD = re.compile(r"[A-Z-]+")
_MAX_VERSION_BYTES = 64
_MAX_SID_BYTES = 100
_STATUSES = range(100, 1000)
_JSON_TYPE = ("Content-Type", "application/json")
_FORM_TYPE = ("Content-Type", "application/x-www-form-urlencoded")


def with_options(spec: RequestSpec, options: dict[str, Any]) -> RequestSpec:
    """A copy with `Request`'s options applied, other than `url` and `params`.

    It takes entries out of `options`.
    """
    if "headers" in options:
        spec = _with_headers(spec, checked_headers(options.pop("headers") or {}))
    if "data" in options or "json" in options:
        spec = _with_body(spec, data=options.pop("data", None), json=options.pop("json", None))
    if "method" in options and not options["method"]:
        options["method"] = "POST" if spec.body else "GET"

    fields: dict[str, Any] = {}
    if "meta" in options:
        fields["meta"], fields["large_meta"] = pack_entries(_meta(options.pop("meta")), "meta")
    if "cb_kwargs" in options:
        cb_kwargs = _cb_kwargs(options.pop("cb_kwargs"))
        fields["cb_kwargs"], fields["large_cb_kwargs"] = pack_entries(cb_kwargs, "cb_kwargs")
    for name, value in options.items():
        if name not in _CHECKS:
            raise TypeError(f"A request has no argument {name!r}. Pass your values in meta.")
        fields[name] = _CHECKS[name](value)
    return replace(spec, **fields)


def with_params(url: str, params: FormFields) -> str:
    """The URL, which may be relative, with these parameters in its query.

    A name that the URL has already is replaced where it stands. A value of None removes it.
    """
    given = list(params.items() if isinstance(params, Mapping) else params)
    rest, hash_sign, fragment = url.partition("#")
    path, _, query = rest.partition("?")

    given_names = {str(name) for name, _ in given}
    placed: set[str] = set()
    parts = []
    for part in query.split("&"):
        name = unquote_plus(part.partition("=")[0])
        if name not in given_names:
            parts.append(part)
        elif name not in placed:
            placed.add(name)
            parts.append(encode_fields(pair for pair in given if str(pair[0]) == name))
    parts.append(encode_fields(pair for pair in given if str(pair[0]) not in placed))

    new_query = "&".join(part for part in parts if part)
    question_mark = "?" if new_query else ""
    return path + question_mark + new_query + hash_sign + fragment


def encode_fields(fields: FormFields) -> str:
    """Fields as a query or a form's body. A list gives its name several values, and None none."""
    pairs = []
    for name, given in fields.items() if isinstance(fields, Mapping) else fields:
        values = given if isinstance(given, list | tuple) else [given]
        for value in values:
            if isinstance(value, bool):
                pairs.append((name, "true" if value else "false"))
            elif value is not None:
                pairs.append((name, value))
    return urlencode(pairs, errors="xmlcharrefreplace")


def published_text(published: Published) -> str:
    """A date of publication as it is stored. Text is kept, and is read only if `max_age` asks."""
    if published is None:
        return ""
    if isinstance(published, datetime.date):
        return published.isoformat()
    if isinstance(published, int | float):
        return str(int(published))
    if not isinstance(published, str):
        raise TypeError(f"published must be text or a date, not a {type(published).__name__}.")
    return well_formed(" ".join(published.split()))


def _with_headers(spec: RequestSpec, headers: Headers) -> RequestSpec:
    """Set the headers. A Referer URL is kept apart, so that redirects can trim it."""
    referer = next((value for name, value in headers if name.lower() == "referer"), None)
    if referer is None:
        return replace(spec, headers=headers)
    url = parse_url(referer)
    if url and url.text == referer:
        others = tuple(pair for pair in headers if pair[0].lower() != "referer")
        return replace(spec, headers=others, referer=referer)
    return replace(spec, headers=headers, referer="")


def _with_body(spec: RequestSpec, *, data: Any, json: Any) -> RequestSpec:
    """Set the body and its Content-Type. Giving a body to a plain GET makes it a POST."""
    if data is None and json is None:
        return replace(spec, body=b"")
    if data is not None and json is not None:
        raise ValueError("A request takes data or json, not both.")

    # A GET that has a body already was asked for by name, as search APIs need.
    if spec.method == "GET" and not spec.body:
        spec = replace(spec, method="POST")
    if isinstance(data, str):
        return replace(spec, body=data.encode())
    if isinstance(data, bytes):
        return replace(spec, body=data)
    if json is not None:
        body, content_type = msgspec.json.encode(unpack(pack(json, "json"))), _JSON_TYPE
    else:
        body, content_type = encode_fields(data).encode(), _FORM_TYPE

    headers = spec.headers
    if spec.body:  # The Content-Type that we gave an earlier body goes with that body.
        headers = tuple(pair for pair in headers if pair not in (_JSON_TYPE, _FORM_TYPE))
    if not any(name.lower() == "content-type" for name, _ in headers):
        headers += (content_type,)
    return replace(spec, body=body, headers=headers)


def _method(method: object) -> str:
    if not isinstance(method, str) or not _METHOD.fullmatch(method.upper()):
        raise ValueError(f"{method!r} is not an HTTP method.")
    return method.upper()


def _meta(meta: object) -> Mapping[Any, Any]:
    if meta is None:
        return {}
    if not isinstance(meta, Mapping):
        raise TypeError(f"meta must be a dict, not a {type(meta).__name__}.")
    if meta.get("proxy"):
        raise ValueError(PROXY_IN_META)
    return meta


def _cb_kwargs(cb_kwargs: object) -> Mapping[str, Any]:
    if cb_kwargs is None:
        return {}
    if not isinstance(cb_kwargs, Mapping) or not all(isinstance(name, str) for name in cb_kwargs):
        raise TypeError("cb_kwargs must be a dict of the callback's argument names to values.")
    return cb_kwargs


def _errback(errback: object) -> str:
    return callback_name(errback) if errback else ""


def _priority(priority: object) -> int:
    if not isinstance(priority, int) or abs(priority) > MAX_PRIORITY:
        raise TypeError(f"priority must be a 64-bit integer, not {priority!r}.")
    return int(priority)


def _version(version: object) -> bytes:
    # An empty value comes of a selector that has broken, and says nothing of the page.
    if is_empty(version) or (isinstance(version, list | tuple) and all(map(is_empty, version))):
        return b""
    packed = pack(version, "version")
    return packed if len(packed) <= _MAX_VERSION_BYTES else pack(digest_packed(packed).hex())


def _proxy(proxy: Any) -> str:
    return check_proxy(proxy) if proxy else ""


def _sid(sid: object) -> str:
    if sid is None or sid == "default":
        return ""
    if not isinstance(sid, str) or len(sid.encode()) > _MAX_SID_BYTES:
        raise TypeError(f"sid must be text of at most {_MAX_SID_BYTES} bytes, not {sid!r}.")
    return sid


def _statuses(statuses: Any) -> tuple[int, ...]:
    if not isinstance(statuses, Collection) or not all(each in _STATUSES for each in statuses):
        raise TypeError(f"handle_statuses must be a list of HTTP statuses, not {statuses!r}.")
    return tuple(sorted(statuses))


# For each option that is one field of RequestSpec, the function that checks and converts it.
_CHECKS: dict[str, Callable[[Any], object]] = {
    "callback": callback_name,
    "errback": _errback,
    "cookies": set_cookie_values,
    "method": _method,
    "priority": _priority,
    "dont_filter": bool,
    "once": bool,
    "published": published_text,
    "version": _version,
    "proxy": _proxy,
    "sid": _sid,
    "handle_statuses": _statuses,
}
