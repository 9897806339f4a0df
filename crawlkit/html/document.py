"""A page's tree, and parsel's selectors over it."""

import re
from collections.abc import Mapping
from html import escape
from typing import Any

from lxml import etree, html
from parsel import Selector

from crawlkit.html.feeds import hit_a_limit, parse_xml, without_controls
from crawlkit.html.selectors import HtmlSelector
from crawlkit.model.errors import CrawlkitError

MAX_NESTING = 200_000

_XML_TYPE = re.compile(r"(?!.*xhtml)[^;]*[/+]xml\b", re.IGNORECASE)
_ROOT = re.compile(
    r"(?>\s+|<\?[^>]*>|<!--.*?-->)*+<(?:!doctype\s+)?([\w:.-]+)", re.DOTALL | re.IGNORECASE
)
_FEED_ROOTS = frozenset({"rss", "feed", "urlset", "sitemapindex", "rdf:rdf"})
_BODY_TAG = re.compile("<body", re.IGNORECASE)
_HEAD_TAGS = frozenset({"base", "link", "meta", "noscript", "script", "style", "template", "title"})
_RAW_TEXT_TAGS = frozenset({"iframe", "noembed", "noframes", "plaintext", "script", "style", "xmp"})
# lxml.html's own look-up runs Python code for every element that a query returns.
_CLASSES = etree.ElementDefaultClassLookup(element=html.HtmlElement, comment=html.HtmlComment)


def parse_document(text: str, content_type: str, utf8: bytes | None = None) -> Selector:
    """`utf8` is the same text, if it is at hand as bytes."""
    if _is_xml(text, content_type):
        return parse_xml(text)
    root = _parse_html(utf8 or text.encode())
    _gather_strays(root)
    if not _BODY_TAG.search(text):
        _end_head(root)
    return HtmlSelector(root=root, type="html")


def _is_xml(text: str, content_type: str) -> bool:
    root = match[1].lower() if (match := _ROOT.match(text, 0, 16_384)) else ""
    if root == "html":
        return False
    declared = text.startswith("<?xml") and "html" not in content_type.lower()
    return declared or root in _FEED_ROOTS or bool(_XML_TYPE.match(content_type))


def _parser(target: object = None) -> Any:
    options: dict[str, Any] = {"encoding": "utf-8", "huge_tree": True, "target": target}
    parser = etree.HTMLParser(collect_ids=False, **options)
    parser.set_element_class_lookup(_CLASSES)
    return parser


def _parse_html(utf8: bytes) -> Any:
    source, parser = utf8.replace(b"\0", b"") or b" ", _parser()
    root = etree.fromstring(source, parser)
    if hit_a_limit(parser):
        shallower: Any = etree.fromstring(source, _parser(_Unnester()))
        root = etree.fromstring(shallower.encode(), parser)
    return etree.fromstring(b"<html></html>", parser) if root is None else root


class _Unnester:
    """Writes a page again, closing the tags that have piled up because nothing else closes them.

    libxml2 drops all that follows depth 2,048. Chromium stops nesting at 512, and loses nothing.
    """

    _DEEPEST, _BACK_TO = 2000, 512

    def __init__(self) -> None:
        self._written: list[str] = []
        self._open: list[tuple[int, str]] = []  # Each with its depth in the page as it came.
        self._depth = 0

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        self._depth += 1
        if self._depth > MAX_NESTING:
            raise CrawlkitError(f"The page is nested more than {MAX_NESTING:,} deep.")
        if len(self._open) >= self._DEEPEST:
            while len(self._open) > self._BACK_TO:
                self._close_one()
        pairs = "".join(f' {name}="{escape(value or "")}"' for name, value in attributes.items())
        self._written.append(f"<{tag}{pairs}>")
        self._open.append((self._depth, tag))

    def end(self, tag: str) -> None:
        if self._open and self._open[-1][0] == self._depth:
            self._close_one()
        self._depth -= 1

    def _close_one(self) -> None:
        self._written.append(f"</{self._open.pop()[1]}>")

    def data(self, text: str) -> None:
        is_raw = self._open and self._open[-1][1] in _RAW_TEXT_TAGS
        self._written.append(text if is_raw else escape(text))

    def close(self) -> str:
        return "".join(self._written)


def _body_of(root: Any) -> Any:
    body = root.find("body")
    return etree.SubElement(root, "body") if body is None else body


def _gather_strays(root: Any) -> None:
    """Browsers put what follows `</body>` or `</html>` into the body. libxml2 leaves it outside."""
    body, extras = next(root.iterchildren("body"), None), list(root.itersiblings("html"))
    if not extras and (body is None or (body.getnext() is None and not (body.tail or "").strip())):
        return
    body = _body_of(root)
    # Text can only be moved with an element, so each stray's wrapper goes along and is then undone.
    after_body = etree.Element("html")
    after_body.text, body.tail = without_controls(body.tail or ""), None
    after_body.extend(list(body.itersiblings()))
    body.extend([after_body, *extras])
    etree.strip_tags(body, "html", "head", "body")


def _end_head(root: Any) -> None:
    """With no `<body>`, libxml2 takes the elements that HTML 4 lacked for part of the head."""
    for element in root.iterfind("head/*"):
        if element.tag not in _HEAD_TAGS:
            body, moved = _body_of(root), [element, *element.itersiblings()]
            between = without_controls((moved[-1].tail or "") + (body.text or ""))
            moved[-1].tail, body.text = between, None
            body[:0] = moved
            return
