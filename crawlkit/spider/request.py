"""A request, as a spider writes it."""

from collections.abc import Mapping
from hashlib import blake2b
from types import MappingProxyType
from typing import Any, Self

from msgspec.structs import replace

from crawlkit.model.request import RequestSpec, fingerprint
from crawlkit.model.values import unpack, well_formed
from crawlkit.spider.arguments import Fields, Published, changed, with_query
from crawlkit.spider.callbacks import Callback
from crawlkit.spider.cookies import Cookies, cookie_dicts
from crawlkit.spider.headers import HeaderMap
from crawlkit.text.redaction import redact
from crawlkit.web.urls import parse_url, split_url


class Request:
    """Frozen: `replace` makes a changed copy.

    A URL that cannot be fetched is no error here. The crawl drops the request, and counts it.
    """

    __slots__ = ("_fingerprint", "_owner", "_spec", "_task")

    _spec: RequestSpec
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
        cookies: Cookies | None = None,
        cb_kwargs: Mapping[str, Any] | None = None,
        errback: Callback | None = None,
    ) -> None:
        self._owner, self._task = None, 0
        self._change(
            RequestSpec(""),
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
            cookies=cookies,
            cb_kwargs=cb_kwargs,
            errback=errback,
        )

    def _change(self, spec: RequestSpec, **changes: Any) -> None:
        self._owner = getattr(changes.get("callback"), "__self__", self._owner)
        if "url" in changes:
            text = changes.pop("url")
            if text is not None and not isinstance(text, str):
                raise TypeError(not_a_link(text))
            parsed = parse_url(text or "")
            url, spec = parsed, replace(spec, url=parsed.text if parsed else well_formed(str(text)))
        else:
            url = split_url(spec.url) if self._fingerprint else None
        if (params := changes.pop("params", None)) and url:
            url = with_query(url, params)
            spec = replace(spec, url=url.text)
        self._spec = changed(spec, changes) if changes else spec
        self._fingerprint = fingerprint(self._spec, url) if url else b""

    def replace(self, **changes: Any) -> Self:
        copy = object.__new__(type(self))
        copy._owner, copy._task, copy._fingerprint = self._owner, self._task, self._fingerprint
        copy._change(self._spec, **changes)
        return copy

    @property
    def url(self) -> str:
        return self._spec.url

    @property
    def callback(self) -> Callback:
        """The method, or its name if the request has not met its spider."""
        return getattr(self._owner, self._spec.callback, self._spec.callback)

    @property
    def errback(self) -> Callback | None:
        """The method, or its name if the request has not met its spider."""
        name = self._spec.errback
        return getattr(self._owner, name, name) if name else None

    @property
    def cb_kwargs(self) -> Mapping[str, Any]:
        return MappingProxyType(unpack(self._spec.cb_kwargs) if self._spec.cb_kwargs else {})

    @property
    def cookies(self) -> dict[str, str]:
        """The cookies that it puts into the jar, by name."""
        return {cookie["name"]: cookie["value"] for cookie in cookie_dicts(self._spec.cookies)}

    @property
    def method(self) -> str:
        return self._spec.method

    @property
    def headers(self) -> HeaderMap:
        referer = (("Referer", self._spec.referer),) if self._spec.referer else ()
        return HeaderMap({**dict(referer), **dict(self._spec.headers)}.items())

    @property
    def body(self) -> bytes:
        return self._spec.body

    @property
    def meta(self) -> Mapping[str, Any]:
        return MappingProxyType(unpack(self._spec.meta) if self._spec.meta else {})

    @property
    def priority(self) -> int:
        return self._spec.priority

    @property
    def dont_filter(self) -> bool:
        return self._spec.dont_filter

    @property
    def once(self) -> bool:
        return self._spec.once

    @property
    def published(self) -> str | None:
        return self._spec.published or None

    @property
    def proxy(self) -> str | None:
        return self._spec.proxy or None

    @property
    def sid(self) -> str:
        return self._spec.sid

    @property
    def fingerprint(self) -> bytes:
        """Requests that share this are duplicates."""
        return self._fingerprint or blake2b(self.url.encode(), digest_size=15).digest()

    def to_dict(self) -> dict[str, Any]:
        """The arguments that make an equal request, with the callback by name."""
        plain = ("url", "method", "priority", "dont_filter", "once", "published", "proxy", "sid")
        return {
            **{name: getattr(self, name) for name in plain},
            "callback": self._spec.callback,
            "headers": dict(self.headers),
            "data": self.body or None,
            "meta": dict(self.meta),
            "cookies": cookie_dicts(self._spec.cookies),
            "cb_kwargs": dict(self.cb_kwargs),
            "errback": self._spec.errback or None,
        }

    @classmethod
    def from_dict(cls, arguments: Mapping[str, Any]) -> Self:
        return cls(**arguments)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Request) and self._spec == other._spec

    def __hash__(self) -> int:
        return hash(self._spec)

    def __repr__(self) -> str:
        return f"<Request {self.method} {redact(self.url)}>"


def request_of(spec: RequestSpec, key: bytes, owner: object = None, queued: int = 0) -> Request:
    """Wraps an ask that has been checked already."""
    request = object.__new__(Request)
    request._spec, request._fingerprint = spec, key
    request._owner, request._task = owner, queued
    return request


def spec_of(request: Request) -> RequestSpec:
    """The plain data behind a request."""
    return request._spec


def key_of(request: Request) -> bytes:
    """The request's fingerprint, or empty if its URL cannot be fetched."""
    return request._fingerprint


def owner_of(request: Request) -> object:
    """The spider whose method the callback is, or None if that is not known."""
    return request._owner


def queued_id_of(request: Request) -> int:
    """The id that the request had in the queue, if it came back with a response, or else 0."""
    return request._task


def not_a_link(value: object) -> str:
    return f"A URL must be text, not a {type(value).__name__}."


def check_owner(request: Request, spider: object) -> None:
    """A callback is stored by name, so another object's method would become the spider's."""
    owner = request._owner
    if owner is not None and owner is not spider and owner is not type(spider):
        raise TypeError(
            f"The callback {type(owner).__name__}.{request._spec.callback} cannot be stored,"
            " because it is not a method of the spider."
        )
