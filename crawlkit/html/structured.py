"""Reads a page's JSON-LD, microdata and OpenGraph tags as objects of one shape: JSON-LD's."""

import copy
import json
import re
from collections.abc import Iterator
from html import unescape
from html.entities import html5
from typing import Any

from turbohtml import Document, Element, MicrodataItem

from crawlkit.html.document import HtmlDocument
from crawlkit.html.rendering import to_text
from crawlkit.html.scripts import literals

MAX_REFERENCE_DEPTH = 3  # Enough for an article's page, the page's site, and the site's publisher.
MAX_COPIED_VALUES = 200_000

_JSON_LD = "script[type^='application/ld+json' i]"
_OPEN_GRAPH_PREFIXES = ("og:", "article:", "book:", "music:", "product:", "profile:", "video:")
# Only with its semicolon: the "&copy" in "?id=1&copy=2" is no entity.
_ENTITY = re.compile(r"&(?:#\d{1,7}|#[xX][0-9a-fA-F]{1,6}|(?P<name>[A-Za-z]\w{1,31}));")
_WRAPPER = re.compile(r"\A(?:<!\[CDATA\[|[^{\[])*")
# A quote ends a string only before punctuation, a comment or the next key.
_NEXT_KEY = r'\s*+"[@\w]++"\s*+:'
_STRING = rf'"(?:[^"\\]|\\.|"(?!\s*+(?:[,:{{}}\]]|\Z)|[ \t\r]*+\n|\s++/[/*]|{_NEXT_KEY}))*+"?'
# The end of a value, and whether the next one follows with no comma. Comments match too, so that a
# quote in one starts no string.
_SLIP = re.compile(
    r"//[^\n]*|/\*.*?(?:\*/|\Z)|'(?:[^'\\\n]|\\.)*+'?|(?P<wrapper>(?:-->|\]\]>)[\s*/]*+\Z)"
    rf"|(?P<no_value>:(?=\s*+[,}}]))|(?P<value>{_STRING}|[}}\]\w])"
    rf'(?P<no_comma>(?=\s*+\{{|[ \t\r]*+\n\s*+"|{_NEXT_KEY}))?',
    re.DOTALL,
)
_UNESCAPED = re.compile(r'(\\.)|[\0-\x1f]|(?<=.)"(?=.)', re.DOTALL)
_REFERENCE_KEYS = {"@id", "@type"}
# A property whose value is its text, and not one of its attributes, and that has tags inside.
_TEXT_WITH_MARKUP = ":has(> *):not(a, audio, video, object, data, meter, time[datetime])"
_SCHEMA_ORG = re.compile(r"^https?://(?:www\.)?schema\.org/")


def structured_data(page: HtmlDocument, type_name: str | None = None) -> list[dict[str, Any]]:
    """Returns the page's objects, or those of one type.

    If no top-level object has that type, objects inside them count, such as a WebPage's Product.
    """
    objects = [*_json_ld(page), *_microdata(page), *_open_graph(page)]
    chosen = objects
    if type_name is not None:
        wanted = _short_type(type_name)
        top_level = [found for found in objects if _has_type(found, wanted)]
        chosen = top_level or [found for found in _all_objects(objects) if _has_type(found, wanted)]
    references = _References(objects, page)
    try:
        return [references.resolve(found) for found in chosen]
    except RecursionError:  # Objects that are each nested hundreds deep refer to one another.
        return chosen


class _References:
    """Replaces `{"@id": ...}` with a copy of the page's object that has that id."""

    def __init__(self, objects: list[dict[str, Any]], page: HtmlDocument) -> None:
        self._page = page
        self._copies_left = MAX_COPIED_VALUES
        # Of several objects with one id, the fullest comes last, and wins.
        defined = (found for found in _all_objects(objects) if found.keys() - _REFERENCE_KEYS)
        self._objects = {self._id(found): found for found in sorted(defined, key=len)}

    def _id(self, found: dict[str, Any]) -> str | None:
        name = found.get("@id")
        return self._page.links.absolute_url(name) if isinstance(name, str) else None

    def resolve(self, value: Any, holders: tuple[str, ...] = (), depth: int = 0) -> Any:
        """Resolves all but the references to `holders`, the ids of the objects around `value`."""
        if depth:
            self._copies_left -= 1
        if isinstance(value, list):
            return [self.resolve(member, holders, depth) for member in value]
        if not isinstance(value, dict):
            return value
        if name := self._id(value):
            is_reference = value.keys() <= _REFERENCE_KEYS and name not in holders
            if is_reference and depth < MAX_REFERENCE_DEPTH and self._copies_left > 0:
                value, depth = self._objects.get(name, value), depth + 1
            holders = (*holders, name)
        return {key: self.resolve(member, holders, depth) for key, member in value.items()}


def _short_type(name: str) -> str:
    """Returns "product" for "Product", "schema:Product" and "https://schema.org/Product"."""
    return re.split(r"[/#:]", name.rstrip("/"))[-1].lower()


def _has_type(found: dict[str, Any], wanted: str) -> bool:
    declared = found.get("@type")
    names = declared if isinstance(declared, list) else [declared]
    return any(isinstance(name, str) and _short_type(name) == wanted for name in names)


def _all_objects(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list):
        for member in value:
            yield from _all_objects(member)


def _json_ld(page: HtmlDocument) -> Iterator[dict[str, Any]]:
    """Yields the objects of each JSON-LD block. turbohtml would skip a block with any mistake."""
    for script in page.select(_JSON_LD):
        try:
            yield from _flatten(_decode_entities(_parse_block(script.text)))
        except RecursionError:
            continue  # It is nested hundreds deep. The page's other blocks are still good.


def _parse_block(text: str) -> Any:
    try:
        return json.loads(text, strict=False)
    except ValueError:
        # Sites leave trailing commas and comments, put several objects in one block, wrap it in
        # CDATA, and escape it as if it were HTML.
        if '"' not in text:
            text = unescape(text)
        return list(literals(_SLIP.sub(_fix_syntax, _WRAPPER.sub("", text, count=1))))


def _fix_syntax(token: re.Match[str]) -> str:
    """Fixes what JavaScript does not allow either: a missing escape, comma or value."""
    if token["no_value"]:
        return ": null"
    if token["value"] is None:
        return "" if token["wrapper"] else token[0]
    value = _UNESCAPED.sub(lambda raw: raw[1] or f"\\u{ord(raw[0]):04x}", token["value"])
    return value if token["no_comma"] is None else f"{value},"


def _flatten(value: Any) -> Iterator[dict[str, Any]]:
    """Yields the objects in a block, with each `@graph` replaced by its members."""
    if isinstance(value, list):
        for member in value:
            yield from _flatten(member)
    elif isinstance(value, dict):
        graph = value.pop("@graph", None)
        if graph is None or "@type" in value:
            yield value
        yield from _flatten(graph)


def _decode_entities(value: Any) -> Any:
    if isinstance(value, str):
        return _ENTITY.sub(_decode_entity, value)
    if isinstance(value, list):
        return [_decode_entities(member) for member in value]
    if isinstance(value, dict):
        return {name: _decode_entities(member) for name, member in value.items()}
    return value


def _decode_entity(match: re.Match[str]) -> str:
    return html5.get(f"{match['name']};", match[0]) if match["name"] else unescape(match[0])


def _microdata(page: HtmlDocument) -> list[dict[str, Any]]:
    if page.document.select_one("[itemscope]") is None:
        return []
    document = _with_standard_microdata(page.document)
    try:
        return [_from_microdata(item) for item in document.microdata(page.url or None)]
    except RecursionError:
        return []  # Its itemref attributes form a cycle. The page's other data is still good.


def _with_standard_microdata(original: Document) -> Document:
    """Returns a copy of a page in which the HTML standard's rules give what its author meant."""
    document = copy.copy(original)
    # By the standard, an item with an itemprop is read only as a property of another item.
    if document.select_one("[itemref]") is None:
        for item in document.select("[itemscope][itemprop]:not([itemscope] *)"):
            del item.attrs["itemprop"]
    # Search engines read `content` on any element, and schema.org's examples rely on that. Text
    # is read as a browser shows it, so that paragraphs do not run together.
    for element in document.select("[itemprop]:not([itemscope], meta)"):
        value = element.attr("content")
        if value is None and element.matches(_TEXT_WITH_MARKUP):
            value = to_text(element)
        if value is not None:
            meta = Element("meta", {"itemprop": element.attr("itemprop"), "content": value})
            element.insert(0, meta)
            del element.attrs["itemprop"]
    return document


def _from_microdata(item: MicrodataItem) -> dict[str, Any]:
    """Converts an item to JSON-LD's shape, where a property with one value is not a list."""
    properties: dict[str, list[Any]] = {}
    if item.type:
        properties["@type"] = [_SCHEMA_ORG.sub("", name) for name in item.type.split()]
    if item.id:
        properties["@id"] = [item.id]
    for name, values in item.properties.items():
        properties[name] = [
            " ".join(value.split()) if isinstance(value, str) else _from_microdata(value)
            for value in values
        ]
    return {name: values[0] if len(values) == 1 else values for name, values in properties.items()}


def _open_graph(page: HtmlDocument) -> list[dict[str, Any]]:
    """Returns the OpenGraph tags as one object. By its spec, the first of repeated tags wins."""
    properties: dict[str, Any] = {}
    for meta in page.select("meta[content]"):
        name = (meta.attr("property") or meta.attr("name") or "").lower()
        if name.startswith(_OPEN_GRAPH_PREFIXES):
            properties.setdefault(name.removeprefix("og:"), meta.attr("content"))
    for name in properties.keys() & {"url", "image", "video", "audio"}:
        properties[name] = page.links.absolute_url(properties[name]) if properties[name] else ""
    return [{"@type": "OpenGraph", **_decode_entities(properties)}] if properties else []
