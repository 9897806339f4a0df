"""parsel's selectors, made cheaper for what spiders do on every page."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from lxml import etree
from parsel import Selector, SelectorList, css2xpath

_PREFIX = re.compile(r"\w:[\w*]")


class HtmlSelector(Selector):
    """Runs plain queries compiled, and wraps their results without parsel's checks of each."""

    __slots__ = ()

    def css(self, query: str) -> SelectorList[Any]:
        return self._select(_from_css(query)) if self.type == "html" else super().css(query)

    def xpath(
        self, query: str, namespaces: Mapping[str, str] | None = None, **kwargs: Any
    ) -> SelectorList[Any]:
        if namespaces or kwargs:
            return super().xpath(query, namespaces, **kwargs)
        return self._select(query)

    def _select(self, query: str) -> SelectorList[Any]:
        compiled = _compiled(query)
        if compiled is None or not isinstance(self.root, etree.ElementBase):
            return super().xpath(query)
        try:
            found: Any = compiled(self.root)
        except etree.XPathError:
            return super().xpath(query)  # For its message.
        selected: SelectorList[Any] = SelectorList()
        for node in found if type(found) is list else [found]:
            if type(node) is str:
                text = _new(_Text)
                text.root = node
                selected.append(text)
            else:
                selected.append(
                    HtmlSelector(root=node, type="html", namespaces=self.namespaces, _expr=query)
                )
        return selected


class _Text(Selector):
    """A `::text` or `::attr` result. All but the text is the same for each, so the class has it."""

    __slots__ = ()
    type = "html"
    namespaces = dict(Selector._default_namespaces)
    _expr = _text = None

    def __new__(cls, *arguments: Any, **options: Any) -> Any:
        # parsel makes further results with `self.__class__(...)`.
        return Selector(*arguments, **options)

    def get(self) -> Any:
        return self.root

    extract = get


_new = object.__new__
_from_css = lru_cache(2048)(css2xpath)


@lru_cache(2048)
def _compiled(query: str) -> etree.XPath | None:
    """None for a query that is wrong, or may need a namespace."""
    if _PREFIX.search(query):
        return None
    try:
        return etree.XPath(query, smart_strings=False, regexp=False)
    except etree.XPathError:
        return None
