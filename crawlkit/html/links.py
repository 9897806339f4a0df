"""Finds the links in a page, or in what was selected from it."""

from collections.abc import Callable, Iterable, Iterator

import parsel
from turbohtml import Element

from crawlkit.html.selectors import ElementSelector, XmlSelector
from crawlkit.html.urls import join_or_keep

_LINKS = "a[href], area[href], frame[src]"
# A browser that runs scripts loads no iframe in <noscript>, where tag managers put theirs.
_LINKS_AND_IFRAMES = f"{_LINKS}, iframe[src]:not([src=''], [srcdoc], noscript *)"


def href_of(link: object) -> str | None:
    """Returns the link in a piece of text, or in the first of some selected elements."""
    if isinstance(link, parsel.SelectorList):
        link = link[0] if link else None
    if isinstance(link, ElementSelector):
        node = link.node
        return node.attr("href", node.attr("src")) if isinstance(node, Element) else None
    if isinstance(link, parsel.Selector):
        link = _lxml_href(link) if hasattr(link.root, "tag") else link.root
    if link is not None and not isinstance(link, str):
        raise TypeError(f"A URL must be text, not a {type(link).__name__}.")
    return link


def _lxml_href(selector: parsel.Selector) -> str | None:
    """Returns the link of an XML element, or of an element that parsel itself has parsed."""
    element = selector.root
    # RSS and sitemaps write their links as text.
    has_text = selector.type == "xml" and (element.text or "").strip()
    href: str | None = element.get("href", element.get("src", element.text if has_text else None))
    base = selector.base_href if isinstance(selector, XmlSelector) else None
    return href if href is None or base is None else join_or_keep(base, href)


def hrefs_in(selected: Iterable[parsel.Selector]) -> Iterator[str]:
    """Yields each selected link, and the links inside whatever else was selected."""
    for selector in selected:
        if _is_iframe_in_noscript(selector):
            continue
        href = href_of(selector)
        if href is not None:
            yield href
        elif isinstance(selector, ElementSelector):
            yield from map(_target, selector.shown_node().select(_LINKS))
        elif hasattr(selector.root, "tag"):
            yield from filter(None, map(href_of, selector.css(_LINKS)))


def page_hrefs(page: parsel.Selector, is_same_site: Callable[[str], bool]) -> Iterable[str]:
    """Returns all of a page's links, with its iframes unless they embed another site."""
    if not isinstance(page, ElementSelector):
        return hrefs_in([page])
    return [
        _target(element)
        for element in page.document.select(_LINKS_AND_IFRAMES)
        if element.tag != "iframe" or is_same_site(_target(element))
    ]


def _is_iframe_in_noscript(selector: parsel.Selector) -> bool:
    node = selector.node if isinstance(selector, ElementSelector) else None
    return isinstance(node, Element) and node.tag == "iframe" and node.matches("noscript *")


def _target(element: Element) -> str:
    return element.attr("href" if element.tag in ("a", "area") else "src") or ""
