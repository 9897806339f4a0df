"""Turns a Scrapy request into one that a job can store, and back.

What a `RequestSpec` has no field for goes into its `meta`, one entry for each value, so that a
large value which many requests share is stored once. Text and numbers are stored as they are, and
all else is pickled.
"""

import base64
import inspect
import io
import logging
import pickle
from collections.abc import Iterator
from functools import partial
from hashlib import blake2b
from typing import Any
from urllib.parse import quote

import scrapy
from msgspec.structs import replace
from scrapy.dupefilters import BaseDupeFilter
from scrapy.spiders import CrawlSpider
from scrapy.utils.misc import load_object

from crawlkit import CrawlkitError, Drop, Request, Spider
from crawlkit.extend.spiders import (
    ANY_STATUS,
    NO_COOKIES,
    REDIRECT_STATUSES,
    SETTING_NAMES,
    RequestSpec,
    callback_name,
    fingerprint,
    meta_of,
    parse_absolute_url,
    request_of,
    with_options,
    within,
)
from crawlkit_scrapy.crawler import Crawler
from crawlkit_scrapy.settings import allowed_domains

logger = logging.getLogger(__name__)

# Requests of this session are answered in the process. Their host can never exist.
LOCAL_SESSION = "scrapy-local"
_LOCAL_ORIGIN = "http://local.invalid"

# Names of callbacks that stand for no method of the spider.
_FUNCTION, _NO_ERRBACK, _START_ITEMS, _RULE = "function", "no_errback", "start_items", "rule_"

_META, _KWARG, _ATTRIBUTE = "meta:", "kwarg:", "attribute:"
_STORED_AS_THEY_ARE = frozenset({str, int, float, bool, type(None)})
# The rest of a request's `attributes` are stored only if they are set.
_ATTRIBUTES_IN_SPEC = frozenset(
    {"url", "method", "headers", "body", "callback", "errback", "priority", "dont_filter"}
    | {"meta", "cb_kwargs", "parent_id"}
)
# The keys of `meta` that have no effect, each with what to use in its place.
_INEFFECTIVE_KEYS = {
    "bindaddress": "a proxy",
    "body_file": "the Files plugin",
    "dont_obey_robotstxt": "ROBOTSTXT_OBEY",
    "dont_retry": "RETRY_TIMES",
    "download_fail_on_dataloss": "DOWNLOAD_FAIL_ON_DATALOSS",
    "download_handler": "a session",
    "download_maxsize": "DOWNLOAD_MAXSIZE",
    "download_slot": "CONCURRENT_REQUESTS_PER_DOMAIN",
    "download_timeout": "DOWNLOAD_TIMEOUT",
    "http_user": "HTTPAUTH_USER",
    "max_retry_times": "RETRY_TIMES",
    "redirect_http_codes": "dont_redirect",
}


class _Default(bytes):
    """The value of a header that the session adds. A copy of its request need not store it."""


class RequestConverter:
    def __init__(self, crawler: Crawler, owner: Spider, *, needs_failures: bool) -> None:
        """With `needs_failures`, even a request with no errback comes back when it has failed."""
        self._settings = settings = crawler.effective_settings
        self._spider = crawler.spider
        self._shared = {"spider": crawler.spider, "crawler": crawler}
        self._owner = owner
        self._no_errback = _NO_ERRBACK if needs_failures else ""
        # A project that has its own redirect middleware is given the redirects to follow.
        follows_redirects = settings.getbool("REDIRECT_ENABLED")
        self._statuses = () if follows_redirects else tuple(sorted(REDIRECT_STATUSES))
        self._jar = "" if settings.getbool("COOKIES_ENABLED") else NO_COOKIES
        self._filters = load_object(settings["DUPEFILTER_CLASS"]) is not BaseDupeFilter
        self._first_domains = crawler.first_domains
        defaults = {"User-Agent": owner.settings.user_agent, **owner.settings.headers}
        self._default_headers = {name: _Default(text.encode()) for name, text in defaults.items()}
        self._labels: dict[Any, str] = {}
        self._unwarned = dict(_INEFFECTIVE_KEYS)

    def to_ours(self, request: scrapy.Request, referer: str = "") -> Request | Drop:
        """Raises CrawlkitError if a callback or a value cannot be stored."""
        spec = self.spec_for(request, referer)
        url = parse_absolute_url(spec.url)
        has_changed = getattr(self._spider, "allowed_domains", None) != self._first_domains
        if url and has_changed and not spec.any_domain:
            # The spider has changed the list since we took it for a setting, so it is applied here.
            domains = allowed_domains(self._spider, self._settings)
            if domains and not within(url.hostname, frozenset(domains)):
                return Drop("offsite", f"{url.hostname} is not in allowed_domains", url=spec.url)
            spec = replace(spec, any_domain=True)
        return request_of(spec, fingerprint(spec, url) if url else b"", self._owner)

    def spec_for(self, request: scrapy.Request, referer: str = "") -> RequestSpec:
        meta, url = request.meta, parse_absolute_url(request.url)
        dont_filter = bool(
            request.dont_filter or not self._filters or meta.pop("skip_dupefilter_once", False)
        )
        depth = meta.get("depth")
        has_depth = type(depth) is int
        spec = RequestSpec(
            url.text if url else request.url,
            callback=self._callback_label(request),
            errback=self._label(request.errback) if request.errback else self._no_errback,
            priority=request.priority,
            dont_filter=dont_filter,
            referer=referer,
            handle_statuses=self._statuses,
            cookie_jar=self._jar,
            # Scrapy does not remember an unfiltered request, so a link to its page is still new.
            variant="unfiltered" if dont_filter else "",
            any_domain=bool(request.dont_filter),
            depth=depth if has_depth else 0,
        )
        is_plain_link = (
            type(request) is scrapy.Request
            and len(meta) == (1 if has_depth else 0)
            and request.method == "GET"
            and request.url == spec.url
            and _FUNCTION not in (spec.callback, spec.errback)
            and not (request.body or request.cb_kwargs or request.cookies or request.flags)
            and not request.headers
        )
        return spec if is_plain_link else self._with_details(spec, request)

    def local_request(self, request: scrapy.Request) -> Request:
        """Return the request for a `data:` or `file:` URL, which is read when its turn comes."""
        name = blake2b(request.url.encode(), digest_size=16).hexdigest()
        spec = self._with_details(self.spec_for(request), request, url=f"{_LOCAL_ORIGIN}/{name}")
        return self._local(spec)

    def start_items_request(self, number: int, pickled_items: list[bytes]) -> Request:
        """Return a request that carries items of `start`, so that they commit as a page's do."""
        spec = RequestSpec(f"{_LOCAL_ORIGIN}/start/{number}", callback=_START_ITEMS)
        return self._local(with_options(spec, {"meta": {_START_ITEMS: pickled_items}}))

    def start_items_of(self, spec: RequestSpec) -> Iterator[Any] | None:
        if spec.callback != _START_ITEMS or spec.sid != LOCAL_SESSION:
            return None
        return map(self.unpickle, meta_of(spec)[_START_ITEMS])

    def _local(self, spec: RequestSpec) -> Request:
        spec = replace(spec, sid=LOCAL_SESSION, any_domain=True)
        return request_of(spec, fingerprint(spec), self._owner)

    def _with_details(
        self, spec: RequestSpec, request: scrapy.Request, url: str = ""
    ) -> RequestSpec:
        """Add all that a plain link lacks."""
        meta = request.meta
        for key in self._unwarned.keys() & meta.keys():
            advice = self._unwarned.pop(key)
            logger.warning(f'meta["{key}"] has no effect under crawlkit. Use {advice}.')

        jar = self._jar_for(meta)
        headers = request.headers.copy()
        proxy = _proxy_url(meta.get("proxy"), headers.get("Proxy-Authorization") or b"")
        headers.pop("Proxy-Authorization", None)
        if jar != NO_COOKIES:
            headers.pop("Cookie", None)  # As in Scrapy, the jar's takes its place.
        options = {
            "proxy": proxy,
            "headers": {
                name.decode("latin-1"): b", ".join(values).decode(errors="replace")
                for name, values in headers.items()
                if values and not isinstance(values[0], _Default)
            },
            "data": request.body or None,
            "method": request.method,
            "cookies": _usable_cookies(request.cookies) if jar != NO_COOKIES else None,
            "meta": self._entries(request, replace(spec, url=url or spec.url)),
        }
        return replace(
            with_options(spec, options),
            url=url or spec.url,
            cookie_jar=jar,
            handle_statuses=self._statuses_for(meta),
            any_domain=spec.any_domain or bool(meta.get("allow_offsite")),
        )

    def _entries(self, request: scrapy.Request, spec: RequestSpec) -> dict[str, object]:
        values: dict[str, object] = {}
        for key, value in request.meta.items():
            if type(key) is not str:
                values.setdefault("other_meta", {})[key] = value  # type: ignore[index]
            elif key != "depth" or value != spec.depth:
                values[_META + key] = value
        values |= {_KWARG + name: value for name, value in request.cb_kwargs.items()}
        for name in request.attributes:
            if name not in _ATTRIBUTES_IN_SPEC and getattr(request, name) not in ("utf-8", [], {}):
                values[_ATTRIBUTE + name] = getattr(request, name)
        if spec.callback == _FUNCTION:
            values[_ATTRIBUTE + "callback"] = _unbound(request.callback)
        if spec.errback == _FUNCTION:
            values[_ATTRIBUTE + "errback"] = _unbound(request.errback)
        if request.url != spec.url:
            values["url"] = request.url  # As the spider wrote it, which `response.url` shows.
        if type(request) is not scrapy.Request:
            values["class"] = type(request)
        return {
            name: value if type(value) in _STORED_AS_THEY_ARE else self.pickle(value, name)
            for name, value in values.items()
        }

    def _jar_for(self, meta: dict[str, Any]) -> str:
        if self._jar or meta.get("dont_merge_cookies"):
            return NO_COOKIES
        key = meta.get("cookiejar")
        return "" if key is None else blake2b(repr(key).encode(), digest_size=8).hexdigest()

    def _statuses_for(self, meta: dict[str, Any]) -> tuple[int, ...]:
        if meta.get("handle_httpstatus_all"):
            return (ANY_STATUS,)
        statuses = {*self._statuses, *(meta.get("handle_httpstatus_list") or ())}
        if meta.get("dont_redirect"):
            statuses |= REDIRECT_STATUSES
        return tuple(sorted(int(status) for status in statuses if isinstance(status, int)))

    def to_scrapy(self, spec: RequestSpec) -> scrapy.Request:
        """Return the request as Scrapy would have it after the redirects that `spec` has met."""
        values = {
            name: self.unpickle(value) if type(value) is bytes else value
            for name, value in meta_of(spec).items()
        }
        meta = {**_under(_META, values), **values.get("other_meta", {})}
        if spec.depth:
            meta["depth"] = spec.depth
        arguments = {
            "url": values.get("url", spec.url),
            "method": spec.method,
            "headers": [*spec.headers, ("Referer", spec.referer)] if spec.referer else spec.headers,
            "body": spec.body,
            # A request from --urls has no depth, and goes to the spider's default callback.
            "callback": None if spec.depth is None else self.method_for(spec.callback),
            "errback": self.method_for(spec.errback),
            "priority": spec.priority,
            "dont_filter": spec.dont_filter,
            "meta": meta,
            "cb_kwargs": _under(_KWARG, values),
            **_under(_ATTRIBUTE, values),
        }
        if spec.redirects:
            urls, reasons = map(list, zip(*spec.redirects, strict=True))
            urls[0] = values.get("url", urls[0])
            meta["redirect_urls"] = [*meta.get("redirect_urls", ()), *urls]
            meta["redirect_reasons"] = [*meta.get("redirect_reasons", ()), *reasons]
            meta["redirect_times"] = len(meta["redirect_urls"])
            arguments |= {"url": spec.url, "cookies": None}
        request: scrapy.Request = values.get("class", scrapy.Request)(**arguments)
        return request

    def add_default_headers(self, request: scrapy.Request) -> None:
        """Show the settings' headers on a request that has been sent, as Scrapy does."""
        for name, value in self._default_headers.items():
            request.headers.setdefault(name, value)

    # A job keeps a baseline for each callback, under a name that we call its label.

    def _callback_label(self, request: scrapy.Request) -> str:
        label = self._labels.get(request.callback) or self._label(request.callback)
        if label == "_callback" and isinstance(self._spider, CrawlSpider):
            # All its rules share that method, though their pages have nothing in common.
            number = request.meta["rule"]
            callback = self._spider._rules[number].callback
            return f"{_RULE}{getattr(callback, '__name__', number)}"
        return label

    def _label(self, callback: Any) -> str:
        spider = self._spider
        if callback is None:
            label = "parse" if type(spider)._parse is scrapy.Spider._parse else "_parse"
        elif not inspect.ismethod(callback):
            return _FUNCTION
        elif callback.__self__ is spider or callback.__self__ is type(spider):
            name = callback_name(callback)
            label = f"{name}_" if _is_ours(name) else name
            if self.method_for(label) != callback:  # Such as `super().parse`.
                label = _FUNCTION
        else:
            raise _not_a_method(callback)
        self._labels[callback] = label
        return label

    def method_for(self, label: str) -> Any:
        """Return the spider's method that a label stands for, or None."""
        return _method_for(self._spider, label)

    def pickle(self, value: object, name: str) -> bytes:
        file = io.BytesIO()
        pickler = pickle.Pickler(file, protocol=5)
        shared = {id(each): mark for mark, each in self._shared.items()}
        pickler.persistent_id = lambda each: shared.get(id(each))  # type: ignore[method-assign]
        try:
            pickler.dump(value)
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            if name in (_ATTRIBUTE + "callback", _ATTRIBUTE + "errback"):
                raise _not_a_method(value) from None
            raise CrawlkitError(
                f"{_describe(name)} cannot be stored, because it cannot be pickled ({error})."
                " Pass on plain values, such as what .get() or load_item() returns."
            ) from None
        return file.getvalue()

    def unpickle(self, pickled: bytes) -> Any:
        unpickler = pickle.Unpickler(io.BytesIO(pickled))
        unpickler.persistent_load = self._shared.get  # type: ignore[method-assign]
        return unpickler.load()


def is_label(spider: scrapy.Spider, label: str) -> bool:
    """Whether a stored request with this callback can still be given to the spider."""
    return label in (_FUNCTION, _NO_ERRBACK, _START_ITEMS) or bool(_method_for(spider, label))


def _method_for(spider: scrapy.Spider, label: str) -> Any:
    if _is_ours(label) or label in ("", _FUNCTION, _NO_ERRBACK):
        return None
    is_escaped = label.endswith("_") and _is_ours(label[:-1])
    method = getattr(spider, label[:-1] if is_escaped else label, None)
    if method is None and label.startswith(_RULE):
        method = getattr(spider, "_callback", None)
    return method if callable(method) else None


def _is_ours(name: str) -> bool:
    """Whether a crawlkit spider has another use for this name, as it has for `parse_sitemap`."""
    is_taken = hasattr(Spider, name) or name in SETTING_NAMES or name in (_FUNCTION, _START_ITEMS)
    return is_taken and name != "parse"


def _unbound(callback: Any) -> Any:
    """Return a method as a function. Pickle would look it up by name, and find an override."""
    return partial(callback.__func__, callback.__self__) if inspect.ismethod(callback) else callback


def _not_a_method(callback: object) -> CrawlkitError:
    return CrawlkitError(
        f"The callback {getattr(callback, '__qualname__', callback)} cannot be stored, because it"
        " is not a method of the spider. Make it one, and pass values to it in cb_kwargs."
    )


def _describe(entry: str) -> str:
    kind, colon, name = entry.partition(":")
    owner = {"meta": "meta", "kwarg": "cb_kwargs"}.get(kind)
    return f"{owner}[{name!r}]" if owner else name if colon else entry


def _under(prefix: str, values: dict[str, Any]) -> dict[str, Any]:
    return {name.removeprefix(prefix): values[name] for name in values if name.startswith(prefix)}


def _usable_cookies(cookies: Any) -> list[dict[str, Any]]:
    """Return a request's cookies as Scrapy reads them, which is as Set-Cookie values."""
    if isinstance(cookies, dict):
        cookies = [{"name": name, "value": value} for name, value in cookies.items()]
    return [
        {**each, "name": _text(each["name"]), "value": _text(each["value"]).partition(";")[0]}
        for each in cookies
        if each.get("value") is not None and each.get("name")
    ]


def _text(value: object) -> str:
    return (value.decode(errors="replace") if isinstance(value, bytes) else str(value)).strip()


def _proxy_url(proxy: str | None, authorization: bytes) -> str | None:
    """Return the proxy with the password of a Proxy-Authorization header, which no site may see."""
    if not proxy or "@" in proxy or not authorization.startswith(b"Basic "):
        return proxy
    credentials = quote(base64.urlsafe_b64decode(authorization.removeprefix(b"Basic ")), safe=":")
    scheme, _, address = proxy.rpartition("://")
    return f"{scheme or 'http'}://{credentials}@{address}"
