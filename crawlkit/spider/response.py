"""A response, as a callback receives it."""

import json
from codecs import BOM_UTF8
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

from parsel import Selector, SelectorList
from w3lib.encoding import html_to_unicode

from crawlkit.html.document import parse_document
from crawlkit.html.forms import fill_form
from crawlkit.model.errors import CrawlkitError
from crawlkit.model.values import unpack
from crawlkit.spider.callbacks import Callback
from crawlkit.spider.headers import HeaderMap, checked_headers
from crawlkit.spider.linker import Linker
from crawlkit.spider.links import Link, LinkFilter, Patterns, href_of, hrefs_in
from crawlkit.spider.request import Request
from crawlkit.text.redaction import redact
from crawlkit.web.headers import RawHeaders, header
from crawlkit.web.urls import LinkResolver, join_url, parse_url, split_url


class Response:
    """`url` is where the redirects ended. `request` is what was asked for, before them."""

    def __init__(
        self,
        request: Request,
        url: str,
        status: int,
        raw_headers: RawHeaders,
        body: bytes,
        encoding: str | None = None,
    ) -> None:
        self.request = request
        self.status = status
        self.raw_headers = raw_headers
        self.body = body
        self._url = split_url(url)
        self._forced_encoding = encoding
        self._meta: dict[str, Any] | None = None
        self._linker: Linker | None = None

    @property
    def url(self) -> str:
        return self._url.bare

    @cached_property
    def headers(self) -> HeaderMap:
        return HeaderMap.of(self.raw_headers)

    @property
    def meta(self) -> dict[str, Any]:
        """A copy of the request's. Changes to it pass on to the links that are followed."""
        if self._meta is None:
            packed = self.request._spec.meta
            self._meta = unpack(packed) if packed else {}
        return self._meta

    @property
    def text(self) -> str:
        return self._decoded[1]

    @property
    def encoding(self) -> str:
        return self._decoded[0]

    @cached_property
    def _content_type(self) -> str:
        return (header(self.raw_headers, b"content-type") or b"").decode("latin-1")

    @cached_property
    def _decoded(self) -> tuple[str, str]:
        forced = self._forced_encoding
        label = f"text/html; charset={forced}" if forced else self._content_type
        if "json" in label:
            label += "; charset=utf-8"  # Unless one is named. A <meta> in a string means nothing.
        return html_to_unicode(label, self.body, url=self.url)

    def json(self, **options: Any) -> Any:
        return json.loads(self.text, **options)

    @cached_property
    def selector(self) -> Selector:
        encoding, text = self._decoded
        verbatim = encoding == "utf-8" and "\ufffd" not in text
        utf8 = self.body.removeprefix(BOM_UTF8) if verbatim else None
        return parse_document(text, self._content_type, utf8)

    def css(self, query: str) -> SelectorList[Selector]:
        return self.selector.css(query)

    def xpath(self, query: str, **options: Any) -> SelectorList[Selector]:
        return self.selector.xpath(query, **options)

    @cached_property
    def _links(self) -> LinkResolver:
        base = self._url
        is_page = "html" in self._content_type or self.text.lstrip().startswith("<")
        for element in self.selector.root.iter("base") if is_page else ():
            href = element.get("href")
            if href is not None and next(element.iterancestors("template"), None) is None:
                base = parse_url(href, base.text, self.encoding) or base
                break
        return LinkResolver(base.text, self.encoding)

    def urljoin(self, link: str | None) -> str:
        """The absolute URL. A link that makes none comes back as it was, and None as ""."""
        try:
            return "" if link is None else join_url(self._links.base, link, self.encoding)
        except ValueError:
            return link or ""

    def follow(self, link: Link, callback: Callback | None = None, **changes: Any) -> Request:
        """A request for a link, or for the `href` of a selected element.

        It inherits the callback, meta, priority and sid, and takes any of `Request`'s arguments.
        A `meta` that is given is added to the inherited one.
        """
        linker = self._linker
        if linker is None:
            linker = self._linker = Linker(self.request, self._url, self._links)
        href = link if type(link) is str else href_of(link)
        if callback is not None:
            changes["callback"] = callback
        if self._meta is not None or "meta" in changes:
            changes["meta"] = {**self.meta, **(changes.get("meta") or {})}
        return linker.request(href, changes)

    def follow_all(
        self,
        links: Iterable[Link] | None = None,
        *,
        css: str | None = None,
        xpath: str | None = None,
        allow: Patterns = None,
        deny: Patterns = None,
        binary: bool | None = None,
        **changes: Any,
    ) -> list[Request]:
        """Requests for the page's links: all of them, those in `css` or `xpath`, or those given.

        `allow` and `deny` are regular expressions, searched for in the whole URL. Links to binary
        files are skipped, unless they are given as `links` or `binary` is true.
        """
        if isinstance(links, str):
            raise TypeError("follow_all takes a list of links, or css=. For one link, use follow.")
        if [links, css, xpath].count(None) < 2:
            raise TypeError("follow_all takes one of links, css and xpath.")
        chosen = LinkFilter(allow, deny, binary=links is not None if binary is None else binary)
        resolve = self._links.resolve
        if links is not None:
            # One that cannot be fetched stays, to be counted as `follow` would have it.
            return [
                self.follow(href, **changes)
                for href in map(href_of, links)
                if href is None or (url := resolve(href)) is None or chosen.passes(url)
            ]
        selected = self.css(css) if css else self.xpath(xpath) if xpath else [self.selector]
        distinct: dict[bytes, str] = {}
        for href in hrefs_in(selected):
            if (url := resolve(href)) and url.key not in distinct and chosen.passes(url):
                distinct[url.key] = href
        return [self.follow(href, **changes) for href in distinct.values()]

    def submit(
        self,
        css: str = "form",
        data: Mapping[str, Any] | None = None,
        *,
        click: str | bool = True,
        **changes: Any,
    ) -> Request:
        """The request that a browser would send for a form, with `data` typed into it.

        `click` selects the submit button. True is the first, and False none. Others are follow's.
        """
        if not isinstance(css, str):
            raise TypeError('submit takes a selector first, as in submit("form", {"q": "tea"}).')
        form = fill_form(self.text, css, dict(data or {}), click, self.encoding)
        action = self.urljoin(form.action) if form.action else self.url
        if parse_url(action) is None:
            raise CrawlkitError(f"The form's action is {action[:80]!r}, which cannot be fetched.")
        if form.method == "GET":
            path = action.partition("#")[0].partition("?")[0]
            return self.follow(f"{path}?{form.body.decode()}", **changes)
        headers = {"Content-Type": form.content_type, "Origin": self._url.origin}
        headers.update(changes.pop("headers", None) or {})
        return self.follow(action, data=form.body, headers=headers, **changes)

    def replace(
        self,
        *,
        status: int | None = None,
        headers: dict[str, str] | None = None,
        body: bytes | str | None = None,
    ) -> "Response":
        """A changed copy, for a plugin's `on_response`."""
        raw = self.raw_headers
        if headers is not None:
            raw = [(name.lower().encode(), v.encode()) for name, v in checked_headers(headers)]
        encoding = "utf-8" if isinstance(body, str) else self._forced_encoding
        body = body.encode() if isinstance(body, str) else self.body if body is None else body
        return Response(self.request, self._url.text, status or self.status, raw, body, encoding)

    def __repr__(self) -> str:
        return f"<Response {self.status} {redact(self.url)}>"
