"""The selector for XML documents, such as feeds."""

import re
from collections.abc import Mapping
from typing import Any

from crawlkit.html.selectors import ElementSelector, Selector, html_selector
from crawlkit.html.xml import without_default_prefixes


class XmlSelector(Selector):
    """A result in an XML document, which parsel and lxml query themselves."""

    __slots__ = ()

    def xpath(self, query: str, namespaces: Mapping[str, str] | None = None, **kwargs: Any) -> Any:
        """Runs XPath. `//entry` matches in a default namespace, as does a prefix bound to it."""
        prefixes = {**self.namespaces, **(namespaces or {})}
        return super().xpath(without_default_prefixes(query, prefixes), namespaces, **kwargs)

    @property
    def is_element(self) -> bool:
        return hasattr(self.root, "tag")

    @property
    def base_href(self) -> str | None:
        """The URL that `xml:base` gives this element, if it or an ancestor has that attribute."""
        if self.is_element and self.root.xpath("ancestor-or-self::*/@xml:base"):
            return str(self.root.base)
        return None

    def _own_text(self) -> str:
        return (self.root.text or "") if self.is_element else str(self.get())

    def _as_html(self) -> ElementSelector:
        """Reads the text as HTML, which is what a feed's descriptions hold."""
        if not self.is_element:
            return html_selector(self._own_text())
        if self.root.get("type") == "xhtml":  # Atom's way to include HTML as elements.
            markup = re.sub(r"^<[^>]*>|</[^>]*>$", "", self.get())
        else:
            markup = "".join(f"<div>{text}</div>" for text in self.root.itertext())
        return html_selector(markup, self.root.base or "")
