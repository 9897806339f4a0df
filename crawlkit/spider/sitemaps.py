"""Reads a sitemap, an index, a feed, a plain list or a robots.txt, telling which by its content."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from lxml import etree

from crawlkit.html.feeds import PARSER_OPTIONS, mend_xml
from crawlkit.model.errors import CrawlkitError
from crawlkit.net.decompress import Decompressor
from crawlkit.spider.request import Request
from crawlkit.spider.response import Response

MAX_NESTING = 10

_NESTING = "sitemap_nesting"
_GZIP = b"\x1f\x8b"
_CHUNK = 65_536
_ROOT_NAME = r"(?:[\w.-]+:)?(?:urlset|sitemapindex|rss|feed|RDF)"
_ROOT = re.compile(rf"<{_ROOT_NAME}[\s/>]")
_ROOT_END = re.compile(rf"</{_ROOT_NAME}\s*>|<{_ROOT_NAME}[^<>]*/>")
_LINE = re.compile(
    r"(?:^|\r)[ \t]*(?:sitemap[ \t]*:[ \t]*(?P<sitemap>[^\s#]+)|(?P<page>https?://[^\r\n]+))",
    re.IGNORECASE | re.MULTILINE,
)
_ENTRY_TAGS = ("{*}url", "{*}sitemap", "{*}item", "{*}entry")
_DATE_TAGS = ("lastmod", "updated", "published", "pubDate", "date", "publication_date")


class _Entry(NamedTuple):
    link: str
    modified: str | None
    is_sitemap: bool


def sitemap_requests(response: Response, max_size: int) -> Iterator[tuple[Request, bool]]:
    """A request for each entry, and whether that is a sitemap too."""
    nesting = response.meta.pop(_NESTING, 0) + 1
    for link, modified, is_sitemap in _entries(_text_of(response, max_size)):
        if not is_sitemap:
            yield response.follow(link, callback="parse", published=modified), False
        elif nesting < MAX_NESTING:
            yield response.follow(link, published=modified, meta={_NESTING: nesting}), True
        else:
            raise CrawlkitError(f"Sitemaps lead to sitemaps more than {MAX_NESTING} deep.")


def _text_of(response: Response, max_size: int) -> str:
    if not response.body.startswith(_GZIP):
        return response.text
    gunzip = Decompressor([(b"content-encoding", b"gzip")], max_size)
    return response.replace(body=b"".join(gunzip.decode(response.body, last=True))).text


def _entries(text: str) -> Iterator[_Entry]:
    if _ROOT.search(text, 0, _CHUNK):
        yield from _xml_entries(mend_xml(text))
        return
    if text[:_CHUNK].lstrip().startswith("<"):
        raise CrawlkitError("This is a page or some other XML, not a sitemap. Check sitemap_urls.")
    match = None
    for match in _LINE.finditer(text):
        yield _Entry(match["sitemap"] or match["page"], None, bool(match["sitemap"]))
    if match is None:
        raise CrawlkitError(
            "This has neither URLs nor Sitemap: lines. Put the sitemap itself in sitemap_urls."
        )


def _xml_entries(text: str) -> Iterator[_Entry]:
    if not _ROOT_END.search(text[-_CHUNK:]):
        raise CrawlkitError("The sitemap is cut off before its closing tag.")
    parser: Any = etree.XMLPullParser(events=("end",), tag=_ENTRY_TAGS, **PARSER_OPTIONS)
    for start in range(0, len(text) + _CHUNK, _CHUNK):
        if start < len(text):
            parser.feed(text[start : start + _CHUNK].encode())
        else:
            parser.close()
        for _, element in parser.read_events():
            if entry := _entry_of(element):
                yield entry
                # So the tree never holds more than a chunk's entries.
                element.clear()
                while (done := element.getprevious()) is not None:
                    element.getparent().remove(done)


def _name(element: Any) -> str:
    return str(element.tag).rpartition("}")[2]


def _entry_of(element: Any) -> _Entry | None:
    # Only its own children can be its link: an image's `loc` lies deeper.
    links = (
        link
        for tag in ("{*}loc", "{*}link")
        for child in element.iterchildren(tag)
        if child.get("rel", "alternate") == "alternate"
        if (link := (child.get("href") or child.text or "").strip())
    )
    if not (link := next(links, "")):
        return None
    dates = {_name(child): child.text for child in element.iterdescendants(etree.Element)}
    modified = next(filter(None, map(dates.get, _DATE_TAGS)), None)
    return _Entry(link, modified, _name(element) == "sitemap")
