"""Parses a document as HTML or as XML, whichever it is."""

import json
import re

from crawlkit.html.media_types import is_xml
from crawlkit.html.selectors import JsonSelector, Selector, html_selector
from crawlkit.html.xml import parse_xml
from crawlkit.html.xml_selector import XmlSelector

# An element such as <script src="a.js"/>. Comments and CDATA match too, so nothing in them does.
_SELF_CLOSING = re.compile(
    r"<!--.*?(?:-->|\Z)|<!\[CDATA\[.*?(?:]]>|\Z)"
    r"""|(?P<start><(?P<name>[\w:-]++)(?:[^<>"'/]|"[^<"]*"|'[^<']*')*+)/>""",
    re.DOTALL,
)


def parse_page(
    text: str, content_type: str = "text/html", url: str = "", encoding: str = "utf-8"
) -> Selector:
    """Returns the selector for a document's root. `url` and `encoding` resolve its links."""
    if is_xml(text, content_type):
        root, prefixes = parse_xml(text, url)
        return XmlSelector(root=root, type="xml", namespaces=prefixes)
    if "xhtml+xml" in content_type.lower():
        text = _SELF_CLOSING.sub(_with_end_tag, text)
    return html_selector(text, url, encoding)


def _with_end_tag(match: re.Match[str]) -> str:
    """Closes an element that is empty in XHTML. As HTML, it would hold the rest of the page."""
    name = match["name"]
    # HTML ignores the end tags of void elements, except that it reads </br> as another <br>.
    return match[0] if name in (None, "br") else f"{match['start']}></{name}>"


def parse_text(text: str, type: str | None = None, base_url: str = "") -> Selector:
    """Parses text that came with no response. The arguments are those of parsel's `Selector`."""
    if type == "html":
        return html_selector(text, base_url)
    if type == "json":
        return JsonSelector(json.loads(text), base_url)
    if type not in ("xml", None):
        raise ValueError(f"type must be 'html', 'xml' or 'json', not {type!r}.")
    return parse_page(text, "text/xml" if type == "xml" else "", base_url)
