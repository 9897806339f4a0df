"""Parses a document as HTML or as XML, whichever it is."""

import json

from crawlkit.html.media_types import is_xml
from crawlkit.html.selectors import JsonSelector, Selector, html_selector
from crawlkit.html.xml import parse_xml
from crawlkit.html.xml_selector import XmlSelector


def parse_page(
    text: str, content_type: str = "text/html", url: str = "", encoding: str = "utf-8"
) -> Selector:
    """Returns the selector for a document's root. `url` and `encoding` resolve its links."""
    if is_xml(text, content_type):
        root, prefixes = parse_xml(text, url)
        return XmlSelector(root=root, type="xml", namespaces=prefixes)
    return html_selector(text, url, encoding)


def parse_text(text: str, type: str | None = None, base_url: str = "") -> Selector:
    """Parses text that came with no response. The arguments are those of parsel's `Selector`."""
    if type == "html":
        return html_selector(text, base_url)
    if type == "json":
        return JsonSelector(json.loads(text), base_url)
    if type not in ("xml", None):
        raise ValueError(f"type must be 'html', 'xml' or 'json', not {type!r}.")
    return parse_page(text, "text/xml" if type == "xml" else "", base_url)
