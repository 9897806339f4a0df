"""XML as feeds and sitemaps really are: a little broken, and full of namespaces."""

import re
from collections.abc import Mapping
from html.entities import html5
from typing import Any, Self

from lxml import etree
from parsel import Selector, SelectorList

from crawlkit.model.errors import CrawlkitError

PARSER_OPTIONS: dict[str, Any] = {
    "recover": True,
    "encoding": "utf-8",
    "huge_tree": True,
    "resolve_entities": False,
}

_TO_MEND = re.compile(
    r"<!\[CDATA\[.*?(?:\]\]>|\Z)|<!--.*?(?:-->|\Z)|"
    r"(?P<stray><(?![^\W\d]|[/!?])|&(?!#\d{1,8};|#x[0-9a-fA-F]{1,8};)(?:(?P<name>\w{1,32};))?)",
    re.DOTALL,
)
_FORBIDDEN = re.compile(r"[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")

# A query with one of these finds nothing in a feed that lacks it, in place of raising.
_USUAL_PREFIXES = {
    "atom": "http://www.w3.org/2005/Atom",
    "content": "http://purl.org/rss/1.0/modules/content/",
    "dc": "http://purl.org/dc/elements/1.1/",
    "itunes": "http://www.itunes.com/dtds/podcast-1.0.dtd",
    "media": "http://search.yahoo.com/mrss/",
}
# parsel hands a selector's namespaces on to its results, so the defaults are listed among them.
_DEFAULT = "_default"
_PREFIX_OR_STRING = re.compile(r"""'[^']*'|"[^"]*"|(?<![\w.@-])([\w.-]+):(?!:)""")


def mend_xml(text: str) -> str:
    """Leaves no reference to an entity, so that none can be expanded.

    libxml2 would also drop a bare `&` with the word after it, and every `&amp;` after any error.
    """
    preamble, declaration, _ = text[:4096].partition("<?xml ")
    if declaration and "<![CDATA[" not in preamble:
        text = text[len(preamble) :]  # Such as a PHP warning.
    return _TO_MEND.sub(_mended, without_controls(text.lstrip()))


def without_controls(text: str) -> str:
    """XML has no way to hold them, and lxml refuses to be given them."""
    return _FORBIDDEN.sub("", text)


def _mended(match: re.Match[str]) -> str:
    if not match["stray"]:
        return match[0]
    meant = html5.get(match["name"])
    if meant is None:
        return f"&#{ord(match[0][0])};{match[0][1:]}"
    return "".join(f"&#{ord(character)};" for character in meant)


def parse_xml(text: str) -> Selector:
    parser = etree.XMLParser(**PARSER_OPTIONS)
    root = etree.fromstring(mend_xml(text).encode() or b"<empty/>", parser)
    if hit_a_limit(parser):
        raise CrawlkitError("The XML is nested more than 2,048 deep, or its DTD is too large.")
    root = etree.Element("empty") if root is None else root
    return XmlSelector(root=root, type="xml", namespaces=_simplify_names(root))


def hit_a_limit(parser: Any) -> bool:
    """libxml2 gives up there, and returns what it has as if that were all."""
    return any(error.type_name == "ERR_RESOURCE_LIMIT" for error in parser.error_log)


def _simplify_names(root: Any) -> dict[str, str]:
    """Take elements out of default namespaces. Returns the prefixes that queries may use."""
    declared = [pair for _, pair in etree.iterwalk(root, events=("start-ns",))]
    defaults = dict.fromkeys(str(uri) for prefix, uri in declared if uri and not prefix)
    prefixes = {**_USUAL_PREFIXES, **{str(p): str(uri) for p, uri in reversed(declared) if p}}
    for element in root.iter(etree.Element):
        uri, brace, name = element.tag[1:].rpartition("}")
        if brace and uri in defaults and ":" not in name:
            element.tag = name
    return {**prefixes, **{f"{_DEFAULT}{n}": uri for n, uri in enumerate(defaults)}}


class XmlSelector(Selector):
    """`//entry` matches in a default namespace, and so does a prefix that is bound to it."""

    __slots__ = ()

    def xpath(
        self, query: str, namespaces: Mapping[str, str] | None = None, **variables: Any
    ) -> SelectorList[Self]:
        bound = {**self.namespaces, **(namespaces or {})}
        defaults = {uri for prefix, uri in bound.items() if prefix.startswith(_DEFAULT)}
        plain = _PREFIX_OR_STRING.sub(
            lambda match: "" if bound.get(match[1]) in defaults else match[0], query
        )
        return super().xpath(plain, namespaces, **variables)
