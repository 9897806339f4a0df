"""A response, as a callback receives it.

The HTML libraries are imported on first use, so a crawl of a JSON API never loads them.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

import msgspec

from crawlkit.html.decoding import content_type, decode_body
from crawlkit.html.urls import LinkResolver
from crawlkit.model.errors import CrawlkitError
from crawlkit.model.large_values import meta_of
from crawlkit.model.request import SITEMAP_CALLBACK
from crawlkit.net.session import CapturedResponse
from crawlkit.spider.callbacks import Callback, callback_name
from crawlkit.spider.headers import HeaderMap, checked_headers
from crawlkit.spider.linker import Linker
from crawlkit.spider.links import LinkFilter, Patterns
from crawlkit.spider.request import Request, spec_of
from crawlkit.text.redaction import redact
from crawlkit.web.headers import RawHeaders
from crawlkit.web.set_cookie import site_of
from crawlkit.web.urls import parse_url, split_url

if TYPE_CHECKING:
    import parsel

    from crawlkit.html.article import Article
    from crawlkit.html.selectors import ElementSelector, Selector, SelectorList

    # Text, or one or several selected elements or attributes. None is a link that was not found.
    Link = str | parsel.Selector | parsel.SelectorList[Any] | None

_BINARY_TYPES = ("image/", "audio/", "video/", "font/", "application/pdf", "application/zip")
# A script that serves a PDF may print a byte order mark or blank lines before it.
_PDF_START = re.compile(rb"(?:\xef\xbb\xbf|\s){0,1024}%PDF-\d")
_BASE_TAG = re.compile("<(?i:base)")


class Response:
    """The answer to a request, with ways to read it and to follow its links.

    `url` is where the redirects ended, and `request` is what was asked for before them.
    """

    def __init__(
        self,
        request: Request,
        url: str,
        status: int,
        raw_headers: RawHeaders,
        body: bytes,
        encoding: str | None = None,
        *,
        truncated: bool = False,
        captured: Sequence[CapturedResponse] = (),
    ) -> None:
        self.request = request
        self.status = status
        self.raw_headers = raw_headers
        self.body = body
        self.truncated = truncated  # The body is shorter than the server said it would be.
        self.captured_replies = captured
        self._url = split_url(url)
        self._shown_url = self._url.bare + self._url.route
        self._forced_encoding = encoding
        self._meta: dict[str, Any] | None = None

    @property
    def url(self) -> str:
        """The URL without credentials. A fragment stays only if it is a route, such as `#/a`."""
        return self._shown_url

    @cached_property
    def headers(self) -> HeaderMap:
        return HeaderMap.of(self.raw_headers)

    @property
    def meta(self) -> dict[str, Any]:
        """A copy of the request's. Changes to it pass on to the links that are followed."""
        if self._meta is None:
            self._meta = meta_of(spec_of(self.request))
        return self._meta

    @property
    def cb_kwargs(self) -> Mapping[str, Any]:
        """The request's, which cannot be changed."""
        return self.request.cb_kwargs

    @cached_property
    def captured(self) -> list[Response]:
        """The XHR and fetch answers that a browser session captured while it showed this page."""
        return [
            Response(
                Request(reply.url, method=reply.method, sid=self.request.sid),
                reply.url,
                reply.status,
                reply.headers,
                reply.body,
            )
            for reply in self.captured_replies
        ]

    def replace(
        self,
        *,
        status: int | None = None,
        headers: dict[str, str] | None = None,
        body: bytes | str | None = None,
    ) -> Response:
        """Returns a changed copy, for a plugin's `on_response`."""
        raw_headers, encoding = self.raw_headers, self._forced_encoding
        if headers is not None:
            pairs = checked_headers(headers)
            raw_headers = [(name.lower().encode(), value.encode()) for name, value in pairs]
        if isinstance(body, str):
            body, encoding = body.encode(), "utf-8"
        copy = Response(
            self.request,
            self._url.text,
            status or self.status,
            raw_headers,
            self.body if body is None else body,
            encoding,
            truncated=self.truncated,
            captured=self.captured_replies,
        )
        copy._meta = self._meta  # An earlier plugin's step may have changed it.
        return copy

    def __getstate__(self) -> dict[str, Any]:
        """Leaves out the tree and all else that is cached, which a copy can work out again."""
        return {
            name: value
            for name, value in vars(self).items()
            if not isinstance(getattr(type(self), name, None), cached_property)
        }

    def __repr__(self) -> str:
        return f"<Response {self.status} {redact(self.url)}>"

    # Text and JSON

    @property
    def text(self) -> str:
        return self._decoded[1]

    @property
    def encoding(self) -> str:
        return self._decoded[0]

    @cached_property
    def _content_type(self) -> str:
        return content_type(self.raw_headers)

    @cached_property
    def _decoded(self) -> tuple[str, str]:
        return decode_body(self.body, self._content_type, self._url.bare, self._forced_encoding)

    def json(self, **options: Any) -> Any:
        """Parses the body as JSON. The options are those of `json.loads`."""
        if not options:
            # msgspec is faster, but reads only UTF-8, and refuses NaN and a byte order mark.
            with suppress(msgspec.DecodeError, UnicodeDecodeError):
                return msgspec.json.decode(self.body)
        return json.loads(self.text, **options)

    def jmespath(self, query: str, **options: Any) -> SelectorList:
        """Runs a JMESPath query on a JSON body. Raises ValueError if the body is not JSON."""
        from crawlkit.html.selectors import search_json

        return search_json(query, self._json_for_queries, self.url, **options)

    @cached_property
    def _json_for_queries(self) -> Any:
        try:
            return self.json()
        except json.JSONDecodeError as error:
            label = self._content_type[:100] or "no type"
            raise ValueError(f"jmespath needs JSON, but this body ({label!r}) is not.") from error

    # Selectors, and data without them

    @cached_property
    def selector(self) -> Selector:
        from crawlkit.html.selectors import parse_page

        return parse_page(self.text, self._content_type, self._url.bare, self.encoding)

    @cached_property
    def _html(self) -> ElementSelector:
        """The page as HTML, even if `selector` reads it as XML. A binary file is an empty page."""
        from crawlkit.html.selectors import ElementSelector, html_selector

        if self._is_binary:
            return html_selector("")
        if isinstance(self.selector, ElementSelector):
            return self.selector
        return html_selector(self.text, self._url.bare, self.encoding)

    def css(self, query: str) -> SelectorList:
        return self.selector.css(query)  # type: ignore[return-value]

    def xpath(self, query: str, **options: Any) -> SelectorList:
        return self.selector.xpath(query, **options)  # type: ignore[return-value]

    def get_text(self) -> str:
        """Returns the page's text as a browser shows it, or a PDF's text."""
        return self.selector.get_text() if self._plain_text is None else self._plain_text

    def markdown(self) -> str:
        """Returns the whole page as Markdown, with absolute links."""
        return self.selector.markdown() if self._plain_text is None else self._plain_text

    @property
    def is_pdf(self) -> bool:
        """Whether the body is a PDF. Servers often label one as something else."""
        return _PDF_START.match(self.body) is not None

    @cached_property
    def _plain_text(self) -> str | None:
        """The text of a document that is not markup, or None for one that is."""
        if self.is_pdf:
            from crawlkit.html.pdf import pdf_text

            return pdf_text(self.body)
        if self._is_binary:
            return ""
        is_plain = self._content_type.lower().startswith(("text/plain", "text/markdown"))
        return self.text if is_plain and not self._starts_with_a_tag else None

    @property
    def _is_binary(self) -> bool:
        has_binary_label = self._content_type.lower().startswith(_BINARY_TYPES)
        return self.is_pdf or (has_binary_label and not self._starts_with_a_tag)

    @property
    def _starts_with_a_tag(self) -> bool:
        return self.text.lstrip().startswith("<")

    def main_content(self) -> ElementSelector:
        """Returns a copy of the page's main content, without menus, sidebars and the like."""
        from crawlkit.html.main_content import main_content

        return main_content(self._html.document)

    def article(self) -> Article:
        """Returns the title, text, Markdown, author and date of the page's article."""
        from crawlkit.html.article import Article

        return Article(self._html.document)

    def structured(self, type: str | None = None) -> list[dict[str, Any]]:
        """Returns the page's JSON-LD, microdata and OpenGraph objects, or those of one type."""
        from crawlkit.html.structured import structured_data

        return structured_data(self._html.document, type)

    # Links and forms

    @cached_property
    def _links(self) -> LinkResolver:
        base_href = self.selector.base_href if self._may_have_base else None
        return LinkResolver(self._url.bare, base_href, self.encoding)

    @property
    def _may_have_base(self) -> bool:
        """False if the base URL is known without building a tree, as for JSON or a sitemap."""
        if "html" not in self._content_type and not self._starts_with_a_tag:
            return False
        has_tree = "selector" in vars(self)
        return has_tree or "xml:base" in self.text or bool(_BASE_TAG.search(self.text))

    @cached_property
    def _linker(self) -> Linker:
        return Linker(self.request, self._url, self._links)

    def urljoin(self, link: str | None) -> str:
        """Returns a link's absolute URL, or "" for None. A link that makes none stays as it was."""
        return "" if link is None else self._links.absolute_url(link)

    def follow(self, link: Link, callback: Callback | None = None, **options: Any) -> Request:
        """Returns the request for a link, or for the `href` of a selected element.

        It inherits the callback, meta, priority and sid, and takes any of `Request`'s arguments.
        A `meta` that is given is added to the inherited one. It inherits `cb_kwargs` and `errback`
        only along with the callback.
        """
        linker = self._linker
        href = link if type(link) is str else _href_of(link)
        if callback is None and not options and self._meta is None:
            return linker.fill(linker.inherited, href)
        return linker.request(href, self._link_options(callback, options))

    def _link_options(self, callback: Callback | None, options: dict[str, Any]) -> dict[str, Any]:
        """Adds the callback, and this page's `meta` as the spider may have changed it."""
        if callback is not None:
            options["callback"] = callback
        meta_may_differ = self._meta is not None and (self._meta or spec_of(self.request).meta)
        if meta_may_differ or "meta" in options:
            options["meta"] = {**self.meta, **(options.get("meta") or {})}
        return options

    def follow_all(
        self,
        links: Iterable[Link] | None = None,
        callback: Callback | None = None,
        *,
        css: str | None = None,
        xpath: str | None = None,
        allow: Patterns = None,
        deny: Patterns = None,
        binary: bool | None = None,
        **options: Any,
    ) -> list[Request]:
        """Returns requests for all the page's links, those in `css` or `xpath`, or those given.

        `allow` and `deny` are regular expressions, searched for in the whole URL. Links to binary
        files are skipped, unless they are given as `links` or `binary` is true.
        """
        if isinstance(links, str):
            raise TypeError("follow_all takes a list of links, or css=. For one link, use follow.")
        if [links, css, xpath].count(None) < 2:
            raise TypeError("follow_all takes one of links, css and xpath.")
        if binary is None:
            name = callback_name(callback) if callback else spec_of(self.request).callback
            binary = links is not None or name == SITEMAP_CALLBACK  # Sitemaps are often gzipped.
        link_filter = LinkFilter(self._links.resolve, allow, deny, binary=binary)
        if links is None:
            chosen = link_filter.choose_found(self._find_hrefs(css, xpath))
        else:
            chosen = link_filter.choose_given(map(_href_of, links))
        return self._linker.requests(chosen, self._link_options(callback, options))

    def _find_hrefs(self, css: str | None, xpath: str | None) -> Iterable[str]:
        """Returns the links in what a query selects, or with no query, all of the page's."""
        from crawlkit.html.links import hrefs_in, page_hrefs

        if css:
            return hrefs_in(self.css(css))
        if xpath:
            return hrefs_in(self.xpath(xpath))
        return page_hrefs(self.selector, self._is_same_site)

    def _is_same_site(self, href: str) -> bool:
        url = self._links.resolve(href)
        host, own_host = url.hostname if url else "", self._url.hostname
        # Loading the list of public suffixes takes as long as parsing a hundred pages.
        if host.split(".")[-2:] != own_host.split(".")[-2:]:
            return False
        return host == own_host or site_of(host) == site_of(own_host)

    def submit(
        self,
        css: str = "form",
        data: Mapping[str, Any] | None = None,
        *,
        click: str | bool = True,
        **options: Any,
    ) -> Request:
        """Returns the request that a browser would send for a form, with `data` typed into it.

        `click` selects the submit button. True is the first, and False none. The other options
        are `follow`'s.
        """
        from crawlkit.html.forms import fill_form

        if not isinstance(css, str):
            raise TypeError('submit takes a selector first, as in submit("form", {"q": "tea"}).')
        form = fill_form(self._html.document, css, dict(data or {}), click)
        action = parse_url(form.action or self._url.bare, self._links.base, self.encoding)
        if action is None:
            raise CrawlkitError(
                f"The form's action is {form.action[:80]!r}, which cannot be fetched."
            )
        if form.method == "GET":
            path = action.text.partition("#")[0].partition("?")[0]
            return self.follow(f"{path}?{form.body.decode()}", **options)
        headers = {"Content-Type": form.content_type, "Origin": self._url.origin}
        headers.update(options.pop("headers", None) or {})
        return self.follow(action.text, data=form.body, headers=headers, **options)


def _href_of(link: Link) -> str | None:
    if link is None or isinstance(link, str):
        return link
    from crawlkit.html.links import href_of

    return href_of(link)
