"""Reads a sitemap, an index, a feed, a plain list or a robots.txt, telling which by its content."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from lxml import etree

from crawlkit.html.xml import PARSER_OPTIONS, repair_xml
from crawlkit.model.errors import CrawlkitError
from crawlkit.net.decompress import Decompressor
from crawlkit.spider.links import join_or_keep
from crawlkit.spider.request import Request
from crawlkit.spider.response import Response

MAX_NESTING = 10
MAX_GZIP_LAYERS = 5

_NESTING_KEY = "sitemap_nesting"  # In a sitemap's `meta`: how many sitemaps led to it.
_GZIP_MAGIC = b"\x1f\x8b"
_CHUNK = 65_536
_ROOT_NAME = r"(?:[\w.-]+:)?(?:urlset|sitemapindex|rss|feed|RDF)"
_ROOT_START = re.compile(rf"<{_ROOT_NAME}[\s/>]")
_ROOT_END = re.compile(rf"</{_ROOT_NAME}\s*>|<{_ROOT_NAME}[^<>]*/>")
_LINE = re.compile(
    r"(?:^|\r)[ \t]*(?:sitemap[ \t]*:[ \t]*(?P<sitemap>[^\s#]+)|(?P<page>https?://[^\r\n]+))",
    re.IGNORECASE | re.MULTILINE,
)
# The URL of a sitemap that an index lists as a page, such as /sitemap-1.xml or /sitemaps/a.xml.gz.
_SITEMAP_URL = re.compile(r"(?:site[_-]?map[^?#]*\.xml|\.xml\.gz)(?:$|[?#])", re.IGNORECASE)
_ENTRY_TAGS = ("{*}url", "{*}sitemap", "{*}item", "{*}entry")
_DATE_TAGS = ("lastmod", "updated", "published", "pubDate", "date")
_XML_BASE = "{http://www.w3.org/XML/1998/namespace}base"


class _SitemapEntry(NamedTuple):
    link: str
    modified: str | None
    is_sitemap: bool


def sitemap_requests(response: Response, max_size: int) -> Iterator[tuple[Request, bool]]:
    """Yields a request for each entry, and whether that is a sitemap too."""
    nesting = response.meta.pop(_NESTING_KEY, 0) + 1
    for link, modified, is_sitemap in _entries(_unzipped_text(response, max_size), response.url):
        options: dict[str, Any] = {"published": modified} if modified else {}
        if not is_sitemap:
            yield response.follow(link, "parse", **options), False
        elif nesting < MAX_NESTING:
            yield response.follow(link, meta={_NESTING_KEY: nesting}, **options), True
        else:
            raise CrawlkitError(f"Sitemaps lead to sitemaps more than {MAX_NESTING} deep.")


def _unzipped_text(response: Response, max_size: int) -> str:
    """Returns the text. A plugin and then a server may each have gzipped the file."""
    for _ in range(MAX_GZIP_LAYERS + 1):
        if not response.body.startswith(_GZIP_MAGIC):
            return response.text
        gunzip = Decompressor([(b"content-encoding", b"gzip")], max_size)
        response = response.replace(body=b"".join(gunzip.decode(response.body, last=True)))
    raise CrawlkitError(f"The sitemap is gzipped more than {MAX_GZIP_LAYERS} times over.")


def _entries(text: str, url: str) -> Iterator[_SitemapEntry]:
    if _ROOT_START.search(text, 0, _CHUNK):
        return _xml_entries(repair_xml(text), url)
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
        is_sitemap = bool(line["sitemap"] or _SITEMAP_URL.search(link))
        yield _SitemapEntry(link, modified=None, is_sitemap=is_sitemap)


def _xml_entries(text: str, url: str) -> Iterator[_SitemapEntry]:
    """Yields the entries of a sitemap, an index or a feed."""
    if not _ROOT_END.search(text[-_CHUNK:]):
        raise CrawlkitError("The sitemap is cut off before its closing tag.")
    page_url = url if "xml:base" in text else None
    has_links = has_stories = False
    for element in _entry_elements(text):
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


def _entry_elements(text: str) -> Iterator[Any]:
    """Yields each element that may be an entry, parsing the document a chunk at a time."""
    parser: Any = etree.XMLPullParser(events=("end",), tag=_ENTRY_TAGS, **PARSER_OPTIONS)
    for start in range(0, len(text), _CHUNK):
        parser.feed(text[start : start + _CHUNK].encode())
        yield from (element for _, element in parser.read_events())
    parser.close()
    yield from (element for _, element in parser.read_events())


def _local_name(tag: object) -> str:
    return str(tag).rpartition("}")[2]


def _read_entry(element: Any, page_url: str | None) -> _SitemapEntry | None:
    """Reads an entry's link and date. `page_url` is given if the document uses `xml:base`.

    Only its own children count: an image's `<loc>` and a source feed's date lie deeper.
    """
    children: dict[str, Any] = {}
    for child in element:
        name = _local_name(child.tag)
        if name == "link" and child.get("rel", "alternate") != "alternate":
            continue
        if name not in children and (name == "news" or _link_text(child)):
            children[name] = child

    holder = children.get("loc", children.get("link", _permalink(children.get("guid"))))
    if holder is None:
        return None
    link = _link_text(holder)
    if page_url is not None:
        link = join_or_keep(_xml_base(holder, page_url), link)

    modified = next((children[name].text for name in _DATE_TAGS if name in children), None)
    if modified is None and "news" in children:
        modified = children["news"].findtext("{*}publication_date")
    kind = _local_name(element.tag)
    is_sitemap = kind == "sitemap" or (kind == "url" and bool(_SITEMAP_URL.search(link)))
    return _SitemapEntry(link, modified, is_sitemap)


def _link_text(element: Any) -> str:
    return (element.get("href") or element.text or "").strip()


def _permalink(guid: Any) -> Any:
    """Returns an RSS item's `<guid>` if it is the item's URL, as it is unless it says otherwise."""
    if guid is None:
        return None
    attributes = {name.lower(): value.strip().lower() for name, value in guid.items()}
    if attributes.get("ispermalink") == "false":
        return None
    # Many feeds put a plain id here, and forget to say that it is no link.
    return guid if _link_text(guid).lower().startswith(("http://", "https://", "/")) else None


def _xml_base(element: Any, page_url: str) -> str:
    """Returns the base URL that the `xml:base` attributes on and above an element give."""
    base = page_url
    for holder in reversed([element, *element.iterancestors()]):
        base = join_or_keep(base, holder.get(_XML_BASE, ""))
    return base
