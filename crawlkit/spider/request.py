"""A request, as a spider writes it."""

from collections.abc import Collection, Iterator, Mapping
from hashlib import blake2b
from typing import Any, NoReturn, Self

from msgspec.structs import replace

from crawlkit.model.large_values import cb_kwargs_of, meta_of
from crawlkit.model.request import RequestSpec, fingerprint
from crawlkit.model.results import CandidateRequest
from crawlkit.model.values import unpack, well_formed
from crawlkit.spider.arguments import (
    PROXY_IN_META,
    FormFields,
    Published,
    with_options,
    with_params,
)
from crawlkit.spider.callbacks import Callback
from crawlkit.spider.cookies import Cookies, cookie_dicts
from crawlkit.spider.headers import HeaderMap
from crawlkit.text.redaction import redact
from crawlkit.web.urls import inherit_credentials, parse_absolute_url, split_url

_BLANK_SPEC = RequestSpec("")


class Request:
    """A page to fetch, and the callback to give it to. It is frozen: `replace` makes a copy.

    A URL that cannot be fetched is no error here. The crawl drops the request, and counts it.
    """

    # The rest of crawlkit reads these through the functions at the end of this module.
    __slots__ = ("_fingerprint", "_owner", "_queued_id", "_sent", "_spec")

    _spec: RequestSpec
    _fingerprint: bytes
    _owner: object
    _queued_id: int
    _sent: RequestSpec  # Only a response's request has this.

    def __init__(
        self,
        url: str | None,
        callback: Callback | None = None,
        *,
        method: str | None = None,
        params: FormFields | None = None,
        headers: Mapping[str, Any] | None = None,
        data: FormFields | str | bytes | None = None,
        json: Any = None,
        cookies: Cookies | None = None,
        meta: Mapping[str, Any] | None = None,
        cb_kwargs: Mapping[str, Any] | None = None,
        errback: Callback | None = None,
        priority: int = 0,
        dont_filter: bool = False,
        once: bool = False,
        published: Published = None,
        version: Any = None,
        proxy: str | None = None,
        sid: str = "",
        handle_statuses: Collection[int] = (),
    ) -> None:
        options = {
            "callback": callback,
            "method": method,
            "params": params,
            "headers": headers,
            "data": data,
            "json": json,
            "cookies": cookies,
            "meta": meta,
            "cb_kwargs": cb_kwargs,
            "errback": errback,
            "priority": None if priority == 0 else priority,
            "dont_filter": dont_filter or None,
            "once": once or None,
            "published": published,
            "version": version,
            "proxy": proxy,
            "sid": sid or None,
            "handle_statuses": handle_statuses or None,
        }
        # Checking only what was given halves the cost of a usual request.
        given = {name: value for name, value in options.items() if value is not None}
        given["url"] = url
        self._spec, self._fingerprint, self._owner, self._queued_id = _BLANK_SPEC, b"", None, 0
        self._apply(given)

    def replace(self, **changes: Any) -> Self:
        """A copy with these options changed."""
        copy = object.__new__(type(self))
        copy._spec, copy._fingerprint = self._spec, self._fingerprint
        copy._owner, copy._queued_id = self._owner, self._queued_id
        copy._apply(changes)
        return copy

    def _apply(self, options: dict[str, Any]) -> None:
        """Set these options on a request that nobody else has seen yet."""
        spec = self._spec
        self._note_owner(options.get("callback"), options.get("errback"))
        params = options.pop("params", None)
        if "url" in options or params:
            text = _url_text(options.pop("url", spec.url))
            if params and text:
                text = with_params(text, params)
            url = parse_absolute_url(text)
            # A relative URL is kept as it was written, for its page to complete.
            spec = replace(spec, url=url.text if url else well_formed(text))
        elif self._fingerprint:
            url = split_url(spec.url)
        else:
            url = None
        self._spec = with_options(spec, options) if options else spec
        self._fingerprint = fingerprint(self._spec, url) if url else b""

    def _note_owner(self, callback: object, errback: object) -> None:
        """Remember whose methods these are, so that `check_owner` can refuse a stranger's."""
        owner = getattr(callback, "__self__", None)
        errback_owner = getattr(errback, "__self__", None)
        if owner is None:
            owner = errback_owner
        elif errback_owner is not None and not _same_spider(owner, errback_owner):
            raise TypeError("A request's callback and errback must both be methods of the spider.")
        if owner is not None:
            self._owner = owner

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
        return _FrozenValues("cb_kwargs", cb_kwargs_of(self._spec))

    @property
    def cookies(self) -> dict[str, str]:
        """The cookies that it puts into the jar, by name."""
        return {cookie["name"]: cookie["value"] for cookie in cookie_dicts(self._spec.cookies)}

    @property
    def method(self) -> str:
        return self._spec.method

    @property
    def headers(self) -> HeaderMap:
        headers = {"Referer": self._spec.referer} if self._spec.referer else {}
        headers.update(self._spec.headers)
        return HeaderMap(headers.items())

    @property
    def body(self) -> bytes:
        return self._spec.body

    @property
    def meta(self) -> Mapping[str, Any]:
        return _FrozenValues("meta", meta_of(self._spec))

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
    def version(self) -> Any:
        """The value that was given, or a hash of it if that is long."""
        return unpack(self._spec.version) if self._spec.version else None

    @property
    def proxy(self) -> str | None:
        return self._spec.proxy or None

    @property
    def sid(self) -> str:
        return self._spec.sid

    @property
    def fingerprint(self) -> bytes:
        """Requests that share this are duplicates. A job's `ignore_params` is not applied here."""
        return self._fingerprint or blake2b(self.url.encode(), digest_size=15).digest()

    def to_dict(self) -> dict[str, Any]:
        """The arguments that make an equal request, with the callback by name."""
        plain = ("url", "method", "priority", "dont_filter", "once", "published", "proxy", "sid")
        return {
            **{name: getattr(self, name) for name in plain},
            "callback": self._spec.callback,
            "version": self.version,
            "headers": dict(self.headers),
            "data": self.body or None,
            "meta": dict(self.meta),
            "cookies": cookie_dicts(self._spec.cookies),
            "cb_kwargs": dict(self.cb_kwargs),
            "errback": self._spec.errback or None,
        }

    @classmethod
    def from_dict(cls, arguments: Mapping[str, Any]) -> Self:
        """The reverse of `to_dict`."""
        return cls(**arguments)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Request) and self._spec == other._spec

    def __hash__(self) -> int:
        return hash(self._spec)

    def __repr__(self) -> str:
        return f"<Request {self.method} {redact(self.url)}>"


class _FrozenValues(Mapping[str, Any]):
    """A request's `meta` or `cb_kwargs`. Scrapy lets one assign to these, so say what to write."""

    def __init__(self, option: str, values: dict[str, Any]) -> None:
        self._option = option
        self._values = values

    def __getitem__(self, name: str) -> Any:
        return self._values[name]

    def __setitem__(self, name: str, value: object) -> NoReturn:
        option = self._option
        if option == "meta" and name == "proxy":
            raise TypeError(PROXY_IN_META)
        raise TypeError(
            f"A request is frozen. Pass {option}= when you make it, or write"
            f" request.replace({option}={{**request.{option}, {name!r}: ...}})."
        )

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __or__(self, other: Mapping[str, Any]) -> dict[str, Any]:
        return {**self._values, **other}

    def __ror__(self, other: Mapping[str, Any]) -> dict[str, Any]:
        return {**other, **self._values}

    def copy(self) -> dict[str, Any]:
        return dict(self._values)

    def __repr__(self) -> str:
        return repr(self._values)


def request_of(spec: RequestSpec, key: bytes, owner: object = None, queued: int = 0) -> Request:
    """Wrap a spec that has been checked already. The functions below give each part back."""
    request = object.__new__(Request)
    request._spec, request._fingerprint = spec, key
    request._owner, request._queued_id = owner, queued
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
    return request._queued_id


def as_answered(request: Request, sent: RequestSpec) -> Request:
    """Note on a response's request what was sent last, after redirects and plugins' steps."""
    request._sent = sent
    return request


def sent_spec_of(request: Request) -> RequestSpec:
    """What `as_answered` noted, or else the request's own spec."""
    return getattr(request, "_sent", request._spec)


def plain_link(value: object, spider: object) -> CandidateRequest | None:
    """The value as plain data, if it is a request of this spider's that needs no further check."""
    if (
        type(value) is Request
        and value._owner is spider
        and value._fingerprint
        and not value._queued_id
    ):
        return CandidateRequest(value._spec, value._fingerprint)
    return None


def with_login_of(page_url: str, request: Request) -> Request:
    """The request with the `user:password@` of its page's URL, if it is to the same origin.

    `response.urljoin` leaves the password out, so that it cannot get into an item.
    """
    if not request._fingerprint:
        return request
    url = inherit_credentials(split_url(request.url), split_url(page_url))
    return request if url.text == request.url else request.replace(url=url.text)


def not_a_link(value: object) -> str:
    """The message for a URL of the wrong type."""
    return f"A URL must be text, not a {type(value).__name__}."


def check_owner(request: Request, spider: object) -> None:
    """Refuse another object's method. It is stored by name, so it would become the spider's."""
    owner = request._owner
    if owner is not None and not _same_spider(owner, spider):
        raise TypeError(
            f"A method of {type(owner).__name__} cannot be stored as a callback or errback,"
            " because it is not a method of the spider."
        )


def _same_spider(one: object, other: object) -> bool:
    """A class method belongs to the spider's class, and any other method to the spider."""
    return one is other or one is type(other) or other is type(one)


def _url_text(url: object) -> str:
    """The URL as text. None, which is what a missing link gives, becomes empty."""
    if url is None:
        return ""
    if not isinstance(url, str):
        raise TypeError(not_a_link(url))
    return url
