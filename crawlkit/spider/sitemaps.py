"""Reads a sitemap, an index, a feed, a plain list or a robots.txt, telling which by its content."""

import re
import time
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from crawlkit.html.urls import join_or_keep
from crawlkit.model.errors import CrawlkitError
from crawlkit.model.settings import Settings
from crawlkit.net.decompress import Decompressor
from crawlkit.spider.request import Request
from crawlkit.spider.response import Response
from crawlkit.web.gzip import GZIP_MAGIC

MAX_NESTING = 10
MAX_GZIP_LAYERS = 5

_NESTING_KEY = "sitemap_nesting"  # In a sitemap's `meta`: how many sitemaps led to it.
_CHUNK = 65_536
_ROOT_NAME = r"(?:[\w.-]+:)?(?:urlset|sitemapindex|rss|feed|RDF)"
_ROOT_START = re.compile(rf"<{_ROOT_NAME}[\s/>]")
_ROOT_END = re.compile(rf"</{_ROOT_NAME}\s*>|<{_ROOT_NAME}[^<>]*/>")
_LINE = re.compile(
    r"(?:^|\r)[ \t]*(?:sitemap[ \t]*:[ \t]*(?P<sitemap>[^\s#]+)|(?P<page>https?://[^\r\n]+))",
    re.IGNORECASE | re.MULTILINE,
)
_ENTRY_TAGS = ("{*}url", "{*}sitemap", "{*}item", "{*}entry")
_YEAR = re.compile(r"\d{4}")
_LASTMOD_TAGS = ("lastmod", "updated", "modified")
_DATE_TAGS = (*_LASTMOD_TAGS, "published", "issued", "pubDate", "date")
_LINK_TAGS = ("loc", "link", "guid")
_READ_TAGS = frozenset({*_LINK_TAGS, *_DATE_TAGS, "news"})
# Other namespaces use those names for other things, such as the date of an event.
_DATE_NAMESPACE = re.compile(r"dc:|\{https?://(?:purl\.org/dc/|www\.w3\.org/2005/Atom)")
_ALTERNATE = ("alternate", "http://www.iana.org/assignments/relation/alternate")
_SITEMAP_START = re.compile(
    rb"(?:\xef\xbb\xbf)?(?:\s|<[?!][^>]*+>)*+<(?:[\w.-]+:)?(?:urlset|sitemapindex)[\s/>]"
)
_SNIFFED_BYTES = 2048
_XML_BASE = "{http://www.w3.org/XML/1998/namespace}base"


class _SitemapEntry(NamedTuple):
    link: str
    modified: str | None
    is_sitemap: bool
    lastmod: str | None = None  # `modified` too, unless that is only when it was first published.


def sitemap_requests(response: Response, settings: Settings) -> Iterator[tuple[Request, bool]]:
    """Yields a request for each entry, and whether that is a sitemap too."""
    nesting = response.meta.pop(_NESTING_KEY, 0) + 1
    text = _unzipped_text(response, settings.max_body_size)
    for link, modified, is_sitemap, lastmod in _entries(text, response.url):
        if not is_sitemap:
            request = response.follow(link, "parse", published=modified)
            if settings.trust_lastmod and lastmod and _has_passed(lastmod):
                request = request.replace(version=lastmod.strip())
            yield request, False
        elif nesting < MAX_NESTING:
            yield response.follow(link, meta={_NESTING_KEY: nesting}, published=modified), True
        else:
            raise CrawlkitError(f"Sitemaps lead to sitemaps more than {MAX_NESTING} deep.")


def _has_passed(date: str) -> bool:
    """Returns whether a date is over in every time zone. Until then, it may hide an edit."""
    from crawlkit.web.dates import latest_reading  # Slow to import.

    now = time.time()
    latest = latest_reading(date, now) if _YEAR.search(date) else None
    return latest is not None and latest < now


def _unzipped_text(response: Response, max_size: int) -> str:
    """Returns the text. A plugin and then a server may each have gzipped the file."""
    for _ in range(MAX_GZIP_LAYERS + 1):
        if not response.body.startswith(GZIP_MAGIC):
            return response.text
        gunzip = Decompressor([(b"content-encoding", b"gzip")], max_size)
        response = response.replace(body=b"".join(gunzip.decode(response.body, last=True)))
    raise CrawlkitError(f"The sitemap is gzipped more than {MAX_GZIP_LAYERS} times over.")


def _entries(text: str, url: str) -> Iterator[_SitemapEntry]:
    if _ROOT_START.search(text, 0, _CHUNK):
        return _xml_entries(text, url)
    if text[:_CHUNK].lstrip().startswith("<"):
        raise CrawlkitError("This is a page or some other XML, not a sitemap. Check sitemap_urls.")
    return _text_entries(text)


def _text_entries(text: str) -> Iterator[_SitemapEntry]:
    """Yields the URLs of a plain list, and the `Sitemap:` lines of a robots.txt."""
    if not _LINE.search(text):
        raise CrawlkitError(
            "This has neither URLs nor Sitemap: lines. Put the sitemap itself in sitemap_urls."
        )
    for line in _LINE.finditer(text):
        link = line["sitemap"] or line["page"].strip()
        is_sitemap = bool(line["sitemap"]) or _names_a_sitemap(link)
        yield _SitemapEntry(link, modified=None, is_sitemap=is_sitemap)


def _names_a_sitemap(link: str) -> bool:
    """Returns whether a link that is listed as a page is a sitemap, such as /sitemap-1.xml."""
    link = link.lower()
    if ".xml" not in link:
        return False
    path = re.sub(r"^https?://[^/]*|[?#].*", "", link)
    return "sitemap" in re.sub("[-_]", "", path) and path.endswith((".xml", ".xml.gz"))


def holds_a_sitemap(body: bytes) -> bool:
    """Returns whether a body, gzipped or not, begins as an XML sitemap or index does."""
    start = body[:_SNIFFED_BYTES]
    with suppress(zlib.error):  # It is not gzipped.
        start = zlib.decompressobj(16 + zlib.MAX_WBITS).decompress(start, _SNIFFED_BYTES)
    return bool(_SITEMAP_START.match(start))


def _xml_entries(text: str, url: str) -> Iterator[_SitemapEntry]:
    """Yields the entries of a sitemap, an index or a feed."""
    from crawlkit.html.xml import stream_elements  # Most crawls need no XML parser.

    if not _ROOT_END.search(text[-_CHUNK:]):
        raise CrawlkitError("The sitemap is cut off before its closing tag.")
    page_url = url if "xml:base" in text else None
    has_links = has_stories = False
    for element in stream_elements(text, _ENTRY_TAGS):
        entry = _read_entry(element, page_url)
        if entry is None:
            has_stories = has_stories or _local_name(element.tag) in ("item", "entry")
            continue
        has_links = True
        yield entry
        # Free the entries that have been read, so that the tree stays small.
        element.clear()
        while element.getprevious() is not None:
            del element.getparent()[0]
    if has_stories and not has_links:
        raise CrawlkitError(
            "The feed has entries, but none gives a link: no <link>, and no <guid> that is a URL."
            " To read the entries themselves, put the feed in start_urls."
        )


@lru_cache(maxsize=256)
def _local_name(tag: object) -> str:
    """Returns a tag without its namespace, or without a prefix that was never declared."""
    return re.split("[}:]", str(tag))[-1]


@lru_cache(maxsize=256)
def _is_extension(tag: str, entry_tag: str) -> bool:
    """Returns whether an entry's child is from another namespace, as `<atom:link>` is in RSS."""
    namespace = tag.removesuffix(_local_name(tag))
    return namespace not in ("", entry_tag.removesuffix(_local_name(entry_tag)))


def _read_entry(element: Any, page_url: str | None) -> _SitemapEntry | None:
    """Reads an entry's link and date. `page_url` is given if the document uses `xml:base`.

    Only its own children count: an image's `<loc>` and a source feed's date lie deeper.
    """
    children: dict[str, Any] = {}
    for child in element:
        name = _local_name(child.tag)
        if name not in _READ_TAGS or not _is_usable(name, child, element):
            continue
        if name not in children or _rank(child, element) < _rank(children[name], element):
            children[name] = child

    holder = _first_of(_LINK_TAGS, children)
    if holder is None:
        return None
    link = _link_text(holder)
    if page_url is not None:
        link = join_or_keep(_xml_base(holder, page_url), link)

    date = _first_of(_DATE_TAGS, children)
    modified = None if date is None else date.text
    if modified is None and "news" in children:
        modified = children["news"].findtext("{*}publication_date")
    kind = _local_name(element.tag)
    is_sitemap = kind == "sitemap" or (kind == "url" and _names_a_sitemap(link))
    lastmod = None if _first_of(_LASTMOD_TAGS, children) is None else modified
    return _SitemapEntry(link, modified, is_sitemap, lastmod)


def _rank(child: Any, entry: Any) -> tuple[bool, bool]:
    """Orders children of one name: the entry's own first, and a link to HTML before a PDF's."""
    return _is_extension(child.tag, entry.tag), "html" not in child.get("type", "html")


def _first_of(names: tuple[str, ...], children: dict[str, Any]) -> Any:
    for name in names:
        if name in children:
            return children[name]
    return None


def _link_text(element: Any) -> str:
    return (element.get("href") or element.text or "").strip()


def _is_usable(name: str, child: Any, entry: Any) -> bool:
    """Returns whether an entry's child has a value, and if it is a link, leads to the entry."""
    if name == "link":
        return child.get("rel", "alternate").lower() in _ALTERNATE and bool(_link_text(child))
    if name == "guid":
        return _is_permalink(child)
    is_foreign_date = name in _DATE_TAGS and _is_extension(child.tag, entry.tag)
    if is_foreign_date and not _DATE_NAMESPACE.match(child.tag):
        return False
    return name == "news" or bool(child.text and not child.text.isspace())


def _is_permalink(guid: Any) -> bool:
    """Returns whether an RSS item's `<guid>` is its URL, as it is unless it says otherwise."""
    attributes = {name.lower(): value.strip().lower() for name, value in guid.items()}
    # Many feeds put a plain id here, and forget to say that it is no link.
    is_url = _link_text(guid).lower().startswith(("http://", "https://", "/"))
    return is_url and attributes.get("ispermalink") != "false"


def _xml_base(element: Any, page_url: str) -> str:
    """Returns the base URL that the `xml:base` attributes on and above an element give."""
    base = page_url
    for holder in reversed([element, *element.iterancestors()]):
        base = join_or_keep(base, holder.get(_XML_BASE, ""))
    return base
