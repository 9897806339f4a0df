"""Parses XML as feeds and sitemaps really are: a little broken, and full of namespaces."""

import re
from collections.abc import Iterator, Mapping
from html import escape
from html.entities import html5
from typing import Any

from lxml import etree
from lxml.html.defs import tags as html_tags

from crawlkit.html.decoding import root_name
from crawlkit.model.errors import CrawlkitError

_PARSER_OPTIONS: dict[str, Any] = {
    "recover": True,
    "encoding": "utf-8",
    "huge_tree": True,
    "resolve_entities": False,
}
_CHUNK = 65_536

# A "<" that starts no tag, or an "&" that starts no character reference. CDATA sections and
# comments are matched too, so that nothing inside them is.
_STRAY_MARKUP = re.compile(
    r"<!\[CDATA\[.*?(?:\]\]>|\Z)|<!--.*?(?:-->|\Z)|"
    r"<(?![^\W\d]|[/!?])|&(?!#\d{1,8};|#x[0-9a-fA-F]{1,8};)(?P<name>\w{1,32};)?",
    re.DOTALL,
)
# An element such as <script src="a.js"/>. Comments and CDATA match too, so nothing in them does.
_SELF_CLOSING = re.compile(
    r"<!--.*?(?:-->|\Z)|<!\[CDATA\[(?P<cdata>.*?)(?:]]>|\Z)"
    r"""|(?P<start><(?P<name>[\w:.-]++)(?:[^<>"'/]|"[^<"]*"|'[^<']*')*+)/>""",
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
# parsel hands a selector's prefixes on to its results, so default namespaces are listed among
# them, under prefixes that begin with this.
_DEFAULT = "_default"
_PREFIX_OR_STRING = re.compile(r"""'[^']*'|"[^"]*"|(?<![\w.@-])([\w.-]+):(?!:)""")


def parse_xml(text: str, url: str = "") -> tuple[Any, dict[str, str]]:
    """Returns the root element, and the namespace prefixes that queries may use."""
    parser = etree.XMLParser(**_PARSER_OPTIONS)
    source = _repair(text).encode() or b"<empty/>"
    root = etree.fromstring(source, parser, base_url=url or "about:blank")
    # At a limit libxml2 gives up, and returns what it has as if that were all.
    if any(error.type_name == "ERR_RESOURCE_LIMIT" for error in parser.error_log):
        raise CrawlkitError("The XML is nested more than 2,048 deep, or its DTD is too large.")
    if root is None:
        root = etree.Element("empty")
    return root, _remove_default_namespaces(root)


def stream_elements(text: str, tags: tuple[str, ...]) -> Iterator[Any]:
    """Yields each element with one of these tags, parsing the document a chunk at a time."""
    text = _repair(text)
    parser: Any = etree.XMLPullParser(events=("end",), tag=tags, **_PARSER_OPTIONS)
    for start in range(0, len(text), _CHUNK):
        parser.feed(text[start : start + _CHUNK].encode())
        yield from (element for _, element in parser.read_events())
    parser.close()
    yield from (element for _, element in parser.read_events())


def _repair(text: str) -> str:
    """Escapes stray `&` and `<`, and replaces named entities, so that none can be expanded.

    libxml2 would drop a bare `&` with the word after it, and every `&amp;` after any error.
    """
    preamble, declaration, _ = text[:4096].partition("<?xml ")
    if declaration and "<![CDATA[" not in preamble:
        text = text[len(preamble) :]  # Something printed before the XML, such as a PHP warning.
    return _STRAY_MARKUP.sub(_escape_stray, without_controls(text.lstrip()))


def _escape_stray(match: re.Match[str]) -> str:
    if match[0].startswith("<!"):
        return match[0]
    characters = html5.get(match["name"])
    if characters is None:
        return f"&#{ord(match[0][0])};{match[0][1:]}"
    return "".join(f"&#{ord(character)};" for character in characters)


def as_html(text: str, label: str) -> str:
    """Respells XHTML, and XML that is labelled HTML, for an HTML parser. Other text is unchanged.

    As HTML, an empty element such as `<marker/>` would hold the rest of the document.
    """
    root = root_name(text)
    is_data = root not in ("html", "") and (root not in html_tags or text.startswith("<?xml"))
    if not is_data and "xhtml+xml" not in label.lower():
        return text

    def respell(match: re.Match[str]) -> str:
        if match["cdata"] and is_data:  # In XHTML it is in a script, where nothing is escaped.
            return escape(match["cdata"])
        # HTML ignores the end tags of void elements, except that it reads </br> as another <br>.
        return match[0] if match["name"] in (None, "br") else f"{match['start']}></{match['name']}>"

    return _SELF_CLOSING.sub(respell, text)


def without_controls(text: str) -> str:
    """Removes the control characters that XML cannot hold, and that lxml refuses."""
    return _FORBIDDEN.sub("", text)


def _remove_default_namespaces(root: Any) -> dict[str, str]:
    """Takes elements out of default namespaces, and returns the prefixes that queries may use."""
    declared = [pair for _, pair in etree.iterwalk(root, events=("start-ns",))]
    defaults = dict.fromkeys(str(uri) for prefix, uri in declared if uri and not prefix)
    # Reversed, so that a prefix's first declaration wins.
    named = {str(prefix): str(uri) for prefix, uri in reversed(declared) if prefix}
    for element in root.iter(etree.Element):
        uri, brace, name = element.tag[1:].rpartition("}")
        if brace and uri in defaults and ":" not in name:
            element.tag = name
    numbered = {f"{_DEFAULT}{number}": uri for number, uri in enumerate(defaults)}
    return {**_USUAL_PREFIXES, **named, **numbered}


def without_default_prefixes(query: str, prefixes: Mapping[str, str]) -> str:
    """Removes from an XPath query the prefixes that are bound to a default namespace."""
    defaults = {uri for prefix, uri in prefixes.items() if prefix.startswith(_DEFAULT)}

    def shorten(match: re.Match[str]) -> str:
        return "" if prefixes.get(match[1]) in defaults else match[0]

    return _PREFIX_OR_STRING.sub(shorten, query)
