"""A page's tree, and parsel's selectors over it."""

import re
from typing import Any

from lxml import etree
from parsel import Selector

_XML_TYPE = re.compile(r"(?!.*xhtml)[^;]*[/+]xml\b", re.IGNORECASE)
_XML_ROOT = re.compile(
    r"\s*(?:<\?[^>]*>\s*|<!--.{0,2000}?-->\s*){0,9}<(?:rss|feed|urlset|sitemapindex|rdf:RDF)[\s>]",
    re.DOTALL,
)
_HTML_ROOT = re.compile(r"<(?:!doctype\s+)?html[\s>]", re.IGNORECASE)


def parse_document(text: str, content_type: str) -> Selector:
    opening = text[:4096]
    if _XML_ROOT.match(opening) or (
        _XML_TYPE.match(content_type) and not _HTML_ROOT.search(opening)
    ):
        selector = Selector(text=text, type="xml")
        _simplify_names(selector)
        return selector
    selector = Selector(text=text, type="html")
    _gather_strays(selector.root)
    return selector


def _gather_strays(root: Any) -> None:
    """Browsers put what follows `</body>` or `</html>` into the body. libxml2 leaves it outside."""
    body = root.find("body")
    if body is None:
        if root.getnext() is None:
            return
        body = etree.SubElement(root, "body")
    strays = list(body.itersiblings())
    for extra in root.itersiblings("html"):
        strays += [*extra]
    for stray in strays:
        body.append(stray)
    if strays:
        for inner in list(body.iterchildren("body")):
            inner.drop_tag()


def _simplify_names(selector: Selector) -> None:
    """Lets `//item` match in a default namespace, and `//dc:date` by the document's own prefix."""
    for element in selector.root.iter(etree.Element):
        if element.prefix:
            selector.namespaces.setdefault(element.prefix, element.nsmap[element.prefix])
        elif element.tag.startswith("{"):
            element.tag = element.tag.partition("}")[2]
    for prefix, uri in selector.root.nsmap.items():
        if prefix:
            selector.namespaces.setdefault(prefix, uri)
