"""Finding a page's links, and choosing among them."""

import re
from collections.abc import Iterable, Iterator

from parsel import Selector, SelectorList

from crawlkit.spider.request import not_a_link
from crawlkit.web.urls import Url

Link = str | Selector | SelectorList[Selector] | None
Patterns = str | re.Pattern[str] | Iterable[str | re.Pattern[str]] | None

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
    """The link in a piece of text, or in the first of some selected elements."""
    if isinstance(link, SelectorList):
        link = link[0] if link else None
    if isinstance(link, Selector):
        node = link.root
        if not hasattr(node, "tag"):
            link = node
        else:
            # RSS and sitemaps write their links as text.
            text = node.text if link.type == "xml" and (node.text or "").strip() else None
            link = node.get("href", node.get("src", text))
    if link is not None and not isinstance(link, str):
        raise TypeError(not_a_link(link))
    return link


def hrefs_in(selected: Iterable[Selector]) -> Iterator[str]:
    """Each selected link, and the links inside whatever else was selected."""
    for selector in selected:
        if (href := href_of(selector)) is not None:
            yield href
            continue
        for element in selector.root.iter("a", "area", "frame"):
            if (href := element.get("src" if element.tag == "frame" else "href")) is not None:
                yield href


class LinkFilter:
    def __init__(self, allow: Patterns, deny: Patterns, *, binary: bool) -> None:
        self._allow, self._deny = _compiled("allow", allow), _compiled("deny", deny)
        self._skipped: frozenset[str] = frozenset() if binary else BINARY_EXTENSIONS
        # Whoever allows r"\.pdf$" wants the PDFs.
        for pattern in self._allow:
            self._skipped -= _extensions_in(pattern.pattern)

    def passes(self, url: Url) -> bool:
        name = url.path.rpartition("/")[2].partition(";")[0]
        if "." in name and name.rpartition(".")[2].lower() in self._skipped:
            return False
        text = url.bare
        if self._allow and not any(pattern.search(text) for pattern in self._allow):
            return False
        return not any(pattern.search(text) for pattern in self._deny)


def _extensions_in(pattern: str) -> set[str]:
    after_dots = re.findall(r"\.(?:\(([^)]*)\)|(\w+))", pattern.lower())
    return {word for group, single in after_dots for word in re.findall(r"\w+", group or single)}


def _compiled(name: str, patterns: Patterns) -> list[re.Pattern[str]]:
    several = [patterns] if isinstance(patterns, str | re.Pattern) else patterns or ()
    try:
        return [re.compile(pattern) for pattern in several if pattern]
    except re.error as error:
        raise ValueError(
            f"{name} takes regular expressions, and {error.pattern!r} is not one: {error.msg}."
        ) from None
