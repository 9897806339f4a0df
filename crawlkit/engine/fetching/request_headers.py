"""Builds a request's headers, and decides which hosts get the spider's secret ones."""

import copy
from collections.abc import Iterable, Mapping
from urllib.parse import unquote_to_bytes

from crawlkit.model.request import RequestSpec
from crawlkit.model.settings import Settings
from crawlkit.spider.definition import SpiderDefinition
from crawlkit.spider.settings import settings_of
from crawlkit.text.redaction import is_secret_name
from crawlkit.web.cookies import Jar
from crawlkit.web.headers import RawHeaders, basic_authorization
from crawlkit.web.urls import Url, within

_ACCEPT = b"text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8"

# Headers by their name in lower case, so that a later one replaces an earlier one in any spelling.
_Headers = dict[bytes, tuple[bytes, bytes]]


class SecretHosts:
    """The hosts that may be sent secrets, beside those under `allowed_domains`."""

    def __init__(
        self, named: Iterable[Url], *, start_requests: bool, early_fetches: bool = False
    ) -> None:
        """The flags add the start requests' hosts, and those that `on_start` and the like fetch."""
        self.includes_start_requests = start_requests
        self.includes_early_fetches = early_fetches
        self._schemes: dict[str, str] = {}
        for url in named:
            self.add(url)

    def add(self, url: Url) -> None:
        if self._schemes.get(url.host) != "http":
            self._schemes[url.host] = url.scheme

    def scheme_of(self, host: str) -> str:
        """Return the least secure scheme that the host was named with, or nothing."""
        return self._schemes.get(host, "")


class RequestHeaders:
    def __init__(
        self, spider: SpiderDefinition, settings: Settings, secret_hosts: SecretHosts
    ) -> None:
        self._spider = spider
        self._settings = settings
        self._secret_hosts = secret_hosts
        self._common: _Headers = {}
        self._secret: _Headers = {}
        self._last_attribute = copy.copy(self._attribute())
        self._use(settings.headers)

    def refresh(self) -> None:
        """Take up any change that a hook has made to the spider's `headers`."""
        attribute = self._attribute()
        if attribute != self._last_attribute:
            self._use(self.spider_headers())
            self._last_attribute = copy.copy(attribute)

    def spider_headers(self) -> dict[str, str]:
        """Return a copy of the spider's `headers`, as they are now."""
        return dict(settings_of(self._spider).headers)

    def update_spider_headers(self, headers: Mapping[str, str]) -> None:
        """Add to the spider's `headers`, as a hook would."""
        vars(self._spider)["headers"] = {**self.spider_headers(), **headers}

    def _attribute(self) -> object:
        """Return the spider's `headers`, without the cost of making a default if it has none."""
        spider = self._spider
        has_one = "headers" in vars(spider) or hasattr(type(spider), "headers")
        return spider.headers if has_one else None

    def _use(self, spider_headers: Mapping[str, str]) -> None:
        self._common, self._secret = {}, {}
        _set(self._common, b"User-Agent", self._settings.user_agent.encode())
        _set(self._common, b"Accept", _ACCEPT)
        for name, value in spider_headers.items():
            headers = self._secret if is_secret_name(name) else self._common
            _set(headers, name.encode(), value.encode())

    @property
    def has_secrets(self) -> bool:
        return bool(self._secret)

    def note_early_fetch(self, url: Url) -> None:
        """Trust a host that was fetched before the start requests' hosts are known."""
        if self._secret_hosts.includes_early_fetches:
            self._secret_hosts.add(url)

    def may_have_secrets(self, url: Url, start_scheme: str) -> bool:
        """`start_scheme` is the scheme with which a start request named the host, if one did."""
        named_with = self._secret_hosts.scheme_of(url.host)
        if start_scheme and self._secret_hosts.includes_start_requests:
            named_with = start_scheme
        if named_with:
            # A host that the spider named with https never gets them in the clear.
            return url.scheme in ("https", named_with)
        return within(url.hostname, self._settings.allowed_domains)

    def build(
        self, spec: RequestSpec, url: Url, jar: Jar, now: float, *, with_secrets: bool
    ) -> RawHeaders:
        headers = dict(self._common)
        if with_secrets:
            headers.update(self._secret)
            # Pasted cookies go into the jar, so that the site can renew them.
            if pasted := headers.pop(b"cookie", None):
                jar.import_header(url, pasted[1], now)
        if spec.referer:
            _set(headers, b"Referer", spec.referer.encode())
        if url.userinfo:
            _set(headers, b"Authorization", basic_authorization(unquote_to_bytes(url.userinfo)))
        for name, value in spec.headers:
            _set(headers, name.encode(), value.encode())
        if from_jar := jar.header(url, now):
            name_given, given = headers.get(b"cookie", (b"Cookie", b""))
            _set(headers, name_given, _merge_cookies(given, from_jar))
        return list(headers.values())


def _set(headers: _Headers, name: bytes, value: bytes) -> None:
    headers[name.lower()] = (name, value)


def _merge_cookies(given: bytes, from_jar: bytes) -> bytes:
    """Join a request's own Cookie header with the jar's. The request wins, name by name."""
    if not given:
        return from_jar
    names = {_cookie_name(pair) for pair in given.split(b";")}
    others = [pair for pair in from_jar.split(b"; ") if _cookie_name(pair) not in names]
    return b"; ".join([given.rstrip(b"; "), *others])


def _cookie_name(pair: bytes) -> bytes:
    return pair.partition(b"=")[0].strip()
