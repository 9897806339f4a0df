"""Parses a document as HTML or as XML, whichever it is."""

from crawlkit.html.media_types import is_xml
from crawlkit.html.selectors import Selector, html_selector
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
