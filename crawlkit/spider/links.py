"""Finds a page's links, and chooses among them."""

import re
from collections.abc import Callable, Iterable, Iterator

import parsel
from turbohtml import Element

from crawlkit.html.selectors import ElementSelector, XmlSelector
from crawlkit.spider.request import not_a_link
from crawlkit.web.urls import Url, join_url

# Text, or one or several selected elements or attributes. None is a link that was not found.
Link = str | parsel.Selector | parsel.SelectorList[parsel.Selector] | None
Patterns = str | re.Pattern[str] | Iterable[str | re.Pattern[str]] | None

_LINKS = "a[href], area[href], frame[src]"
# A browser that runs scripts loads no iframe in <noscript>, where tag managers put theirs.
_LINKS_AND_IFRAMES = f"{_LINKS}, iframe[src]:not([src=''], [srcdoc], noscript *)"
# The names after a dot in a regular expression: one, as in `\.pdf`, or a group of them.
_AFTER_A_DOT = re.compile(r"\.(?:\(([^)]*)\)|(\w+))")

_BINARY_KINDS = (
    "apng avif bmp eps gif heic ico jfif jpeg jpg png psd svg svgz tif tiff webp",
    "aac aiff flac m4a mid mp3 oga ogg opus wav wma",
    "3gp avi flv m4v mkv mov mp4 mpeg mpg ogv swf webm wmv",
    "doc docx epub mobi odg odp ods odt pdf pps ppsx ppt pptx ps rtf xls xlsm xlsx",
    "7z bz2 gz rar tar tgz xz zip zst",
    "apk bin deb dll dmg exe img iso jar msi pkg rpm torrent whl",
    "eot otf ttf woff woff2",
)
BINARY_EXTENSIONS = frozenset(" ".join(_BINARY_KINDS).split())


def href_of(link: object) -> str | None:
    """Returns the link in a piece of text, or in the first of some selected elements."""
    if isinstance(link, parsel.SelectorList):
        link = link[0] if link else None
    if isinstance(link, ElementSelector):
        node = link.node
        return node.attr("href", node.attr("src")) if isinstance(node, Element) else None
    if isinstance(link, parsel.Selector):
        link = _lxml_href(link) if hasattr(link.root, "tag") else link.root
    if link is not None and not isinstance(link, str):
        raise TypeError(not_a_link(link))
    return link


def _lxml_href(selector: parsel.Selector) -> str | None:
    """Returns the link of an XML element, or of an element that parsel itself has parsed."""
    element = selector.root
    # RSS and sitemaps write their links as text.
    has_text = selector.type == "xml" and (element.text or "").strip()
    href: str | None = element.get("href", element.get("src", element.text if has_text else None))
    base = selector.base_href if isinstance(selector, XmlSelector) else None
    return href if href is None or base is None else join_or_keep(base, href)


def join_or_keep(base: str, link: str) -> str:
    """Resolves a link against an `xml:base`. If that makes no URL, the link stays as it was."""
    try:
        return join_url(base, link)
    except ValueError:
        return link


def hrefs_in(selected: Iterable[parsel.Selector]) -> Iterator[str]:
    """Yields each selected link, and the links inside whatever else was selected."""
    for selector in selected:
        href = href_of(selector)
        if href is not None:
            yield href
        elif isinstance(selector, ElementSelector):
            yield from map(_target, selector.shown_node().select(_LINKS))
        elif hasattr(selector.root, "tag"):
            yield from filter(None, map(href_of, selector.css(_LINKS)))


def page_hrefs(page: parsel.Selector, is_same_site: Callable[[str], bool]) -> Iterable[str]:
    """Returns all of a page's links, with its iframes unless they embed another site."""
    if not isinstance(page, ElementSelector):
        return hrefs_in([page])
    return [
        _target(element)
        for element in page.document.select(_LINKS_AND_IFRAMES)
        if element.tag != "iframe" or is_same_site(_target(element))
    ]


def _target(element: Element) -> str:
    return element.attr("href" if element.tag in ("a", "area") else "src") or ""


class LinkFilter:
    """Chooses links by `follow_all`'s `allow`, `deny` and `binary` arguments."""

    def __init__(self, allow: Patterns, deny: Patterns, *, binary: bool) -> None:
        self._allow = _compile_patterns("allow", allow)
        self._deny = _compile_patterns("deny", deny)
        self._binary = binary
        self._skipped_extensions: frozenset[str] = frozenset() if binary else BINARY_EXTENSIONS
        # A spider that allows r"\.pdf$" wants the PDFs.
        self._binary_patterns = []
        for pattern in self._allow:
            extensions = _extensions_in(pattern.pattern) & BINARY_EXTENSIONS
            if extensions:
                self._skipped_extensions -= extensions
                self._binary_patterns.append(pattern)

    def passes(self, url: Url) -> bool:
        """Returns whether to follow a link."""
        file_name = url.path.rpartition("/")[2].partition(";")[0]
        _, dot, extension = file_name.rpartition(".")
        if dot and extension.lower() in self._skipped_extensions:
            return False
        if self._allow and not _matches_any(self._allow, url):
            return False
        return not (self._deny and _matches_any(self._deny, url))

    def wants_binary(self, url: Url) -> bool:
        """Returns whether to download a link even if it proves to be a video, image or archive."""
        if self._binary_patterns and not self._binary:
            return _matches_any(self._binary_patterns, url)
        return self._binary


def _matches_any(patterns: list[re.Pattern[str]], url: Url) -> bool:
    text = url.bare + url.route
    return any(pattern.search(text) for pattern in patterns)


def _extensions_in(pattern: str) -> set[str]:
    """Returns the words in a regular expression that may be file extensions."""
    after_dots = _AFTER_A_DOT.findall(pattern.lower())
    return {word for group, single in after_dots for word in re.findall(r"\w+", group or single)}


def _compile_patterns(argument: str, patterns: Patterns) -> list[re.Pattern[str]]:
    if isinstance(patterns, str | re.Pattern):
        patterns = [patterns]
    try:
        return [re.compile(pattern) for pattern in patterns or () if pattern]
    except re.error as error:
        raise ValueError(
            f"{argument} takes regular expressions, and {error.pattern!r} is not one: {error.msg}."
        ) from None
