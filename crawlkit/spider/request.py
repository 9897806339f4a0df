"""A request, as a spider writes it."""

import datetime
import inspect
import re
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from functools import lru_cache
from hashlib import blake2b
from types import MappingProxyType
from typing import Any, Self
from urllib.parse import urlencode

import msgspec
from msgspec.structs import replace

from crawlkit.core.masking import mask
from crawlkit.core.tasks import MAX_PRIORITY, Ask, Headers, fingerprint
from crawlkit.core.urls import Url, parse_url, split_url
from crawlkit.core.values import pack, unpack, well_formed
from crawlkit.net.proxies import check_proxy
from crawlkit.spider.headers import HeaderMap, checked_headers

Callback = Callable[[Any], AsyncIterator[Any]] | str
Fields = Mapping[str, Any] | Iterable[tuple[str, Any]]
Published = str | datetime.date | float | None

_METHOD = re.compile(r"[A-Z-]+")
_SESSION_NAME_LENGTH = 100
_JSON = ("Content-Type", "application/json")
_FORM = ("Content-Type", "application/x-www-form-urlencoded")


class Request:
    """Frozen: `replace` makes a changed copy.

    A URL that cannot be fetched is no error here. The crawl drops the request, and counts it.
    """

    __slots__ = ("_ask", "_fingerprint", "_owner", "_task")

    _ask: Ask
    _fingerprint: bytes  # Empty if the URL cannot be fetched.
    _owner: object  # The spider whose method the callback is, if that is known.
    _task: int  # The task that this is the request of, if it came back with a response.

    def __init__(
        self,
        url: str | None,
        *,
        callback: Callback | None = None,
        method: str | None = None,
        params: Fields | None = None,
        headers: Mapping[str, Any] | None = None,
        data: Fields | str | bytes | None = None,
        json: Any = None,
        meta: Mapping[str, Any] | None = None,
        priority: int = 0,
        dont_filter: bool = False,
        once: bool = False,
        published: Published = None,
        proxy: str | None = None,
        sid: str = "",
    ) -> None:
        self._owner, self._task = None, 0
        self._change(
            Ask(""),
            url=url,
            callback=callback,
            method=method or ("GET" if data is None and json is None else "POST"),
            params=params,
            headers=headers,
            data=data,
            json=json,
            meta=meta,
            priority=priority,
            dont_filter=dont_filter,
            once=once,
            published=published,
            proxy=proxy,
            sid=sid,
        )

    def _change(self, ask: Ask, **changes: Any) -> None:
        self._owner = getattr(changes.get("callback"), "__self__", self._owner)
        if "url" in changes:
            text = changes.pop("url")
            if text is not None and not isinstance(text, str):
                raise TypeError(not_a_link(text))
            parsed = parse_url(text or "")
            url, ask = parsed, replace(ask, url=parsed.text if parsed else well_formed(str(text)))
        else:
            url = split_url(ask.url) if self._fingerprint else None
        if (params := changes.pop("params", None)) and url:
            url = _with_query(url, params)
            ask = replace(ask, url=url.text)
        self._ask = _changed(ask, changes) if changes else ask
        self._fingerprint = fingerprint(self._ask, url) if url else b""

    def replace(self, **changes: Any) -> Self:
        copy = object.__new__(type(self))
        copy._owner, copy._task, copy._fingerprint = self._owner, self._task, self._fingerprint
        copy._change(self._ask, **changes)
        return copy

    @property
    def url(self) -> str:
        return self._ask.url

    @property
    def callback(self) -> Callback:
        """The method, or its name if the request has not met its spider."""
        return getattr(self._owner, self._ask.callback, self._ask.callback)

    @property
    def method(self) -> str:
        return self._ask.method

    @property
    def headers(self) -> HeaderMap:
        referer = (("Referer", self._ask.referer),) if self._ask.referer else ()
        return HeaderMap({**dict(referer), **dict(self._ask.headers)}.items())

    @property
    def body(self) -> bytes:
        return self._ask.body

    @property
    def meta(self) -> Mapping[str, Any]:
        return MappingProxyType(unpack(self._ask.meta) if self._ask.meta else {})

    @property
    def priority(self) -> int:
        return self._ask.priority

    @property
    def dont_filter(self) -> bool:
        return self._ask.dont_filter

    @property
    def once(self) -> bool:
        return self._ask.once

    @property
    def published(self) -> str | None:
        return self._ask.published or None

    @property
    def proxy(self) -> str | None:
        return self._ask.proxy or None

    @property
    def sid(self) -> str:
        return self._ask.sid

    @property
    def fingerprint(self) -> bytes:
        """Requests that share this are duplicates."""
        return self._fingerprint or blake2b(self.url.encode(), digest_size=15).digest()

    def to_dict(self) -> dict[str, Any]:
        """The arguments that make an equal request, with the callback by name."""
        plain = ("url", "method", "priority", "dont_filter", "once", "published", "proxy", "sid")
        return {
            **{name: getattr(self, name) for name in plain},
            "callback": self._ask.callback,
            "headers": dict(self.headers),
            "data": self.body or None,
            "meta": dict(self.meta),
        }

    @classmethod
    def from_dict(cls, arguments: Mapping[str, Any]) -> Self:
        return cls(**arguments)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Request) and self._ask == other._ask

    def __hash__(self) -> int:
        return hash(self._ask)

    def __repr__(self) -> str:
        return f"<Request {self.method} {mask(self.url)}>"


def request_of(ask: Ask, key: bytes, owner: object = None, task: int = 0) -> Request:
    """Wraps an ask that has been checked already."""
    request = object.__new__(Request)
    request._ask, request._fingerprint, request._owner, request._task = ask, key, owner, task
    return request


def not_a_link(value: object) -> str:
    return f"A URL must be text, not a {type(value).__name__}."


def callback_name(callback: object) -> str:
    if callback is None or isinstance(callback, str):
        return callback or "parse"
    if not inspect.ismethod(callback):
        name = getattr(callback, "__qualname__", None) or type(callback).__name__
        raise TypeError(
            f"The callback {name} cannot be stored, because it is not a method of the spider."
            " Make it one, and pass values to it in meta."
        )
    owner: type = type(callback.__self__)
    return _method_name(owner, callback.__func__)


@lru_cache(1024)
def _method_name(owner: type, function: Any) -> str:
    names = (name for base in owner.__mro__ for name, v in vars(base).items() if v is function)
    name = next(names, function.__name__)
    check_generator(name, function)
    return name


def check_generator(name: str, function: Any) -> None:
    is_generator = inspect.isasyncgenfunction
    if not (is_generator(function) or is_generator(inspect.unwrap(function))):
        raise TypeError(
            f"{name}() must be an async generator: write `async def {name}(...)`,"
            " and give its results with `yield`, not `return`."
        )


def check_owner(request: Request, spider: object) -> None:
    """A callback is stored by name, so another object's method would become the spider's."""
    owner = request._owner
    if owner is not None and owner is not spider and owner is not type(spider):
        raise TypeError(
            f"The callback {type(owner).__name__}.{request._ask.callback} cannot be stored,"
            " because it is not a method of the spider."
        )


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
    if meta is not None and not isinstance(meta, Mapping):
        raise TypeError(f"meta must be a dict, not a {type(meta).__name__}.")
    return pack(meta, "meta") if meta else b""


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
    "method": _method,
    "meta": _meta,
    "priority": _priority,
    "dont_filter": bool,
    "once": bool,
    "published": published_text,
    "proxy": lambda proxy: check_proxy(proxy) if proxy else "",
    "sid": _sid,
}


def _changed(ask: Ask, changes: dict[str, Any]) -> Ask:
    if "headers" in changes:
        ask = _with_headers(ask, checked_headers(changes.pop("headers") or {}))
    if "data" in changes or "json" in changes:
        ask = _with_body(ask, changes.pop("data", None), changes.pop("json", None))
    if unknown := changes.keys() - _CHECKS.keys():
        raise TypeError(f"A request has no argument {min(unknown)!r}. Pass your values in meta.")
    return replace(ask, **{name: _CHECKS[name](value) for name, value in changes.items()})


def _with_headers(ask: Ask, headers: Headers) -> Ask:
    """A Referer that is a URL is kept apart, so that redirects can trim it as browsers do."""
    given = next((value for name, value in headers if name.lower() == "referer"), None)
    if given is None:
        return replace(ask, headers=headers)
    url = parse_url(given)
    if url and url.text == given:
        headers = tuple(pair for pair in headers if pair[0].lower() != "referer")
        return replace(ask, headers=headers, referer=given)
    return replace(ask, headers=headers, referer="")


def _with_body(ask: Ask, data: Any, json: Any) -> Ask:
    if data is not None and json is not None:
        raise ValueError("A request takes data or json, not both.")
    if json is not None:
        body, kind = msgspec.json.encode(unpack(pack(json, "json"))), _JSON
    elif data is None or isinstance(data, str | bytes):
        return replace(ask, body=data.encode() if isinstance(data, str) else data or b"")
    else:
        body, kind = encode_fields(data).encode(), _FORM
    # The label that an earlier body was given here goes with that body.
    headers = tuple(pair for pair in ask.headers if not ask.body or pair not in (_JSON, _FORM))
    if not any(name.lower() == "content-type" for name, _ in headers):
        headers += (kind,)
    return replace(ask, body=body, headers=headers)


def encode_fields(fields: Fields, encoding: str = "utf-8") -> str:
    """A list gives its name several values, and None gives it none."""
    pairs = [
        (name, str(value).lower() if isinstance(value, bool) else value)
        for name, values in (fields.items() if isinstance(fields, Mapping) else fields)
        for value in (values if isinstance(values, list | tuple) else [values])
        if value is not None
    ]
    return urlencode(pairs, encoding=encoding, errors="xmlcharrefreplace")


def _with_query(url: Url, params: Fields) -> Url:
    rest, hash_sign, fragment = url.text.partition("#")
    joint = "" if rest.endswith(("?", "&")) else "&" if "?" in rest else "?"
    query = encode_fields(params)
    return split_url(rest + joint + query + hash_sign + fragment) if query else url
