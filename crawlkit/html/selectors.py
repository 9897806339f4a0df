"""Selectors with parsel's API: for HTML elements, text, JSON and XML."""

import json
import re
from collections.abc import Iterable, Mapping
from html import escape
from types import MappingProxyType
from typing import Any

import jmespath
import parsel
from parsel.selector import CannotDropElementWithoutParent
from turbohtml import Element, Node

from crawlkit.html import markdown, rendering, scripts, tables
from crawlkit.html.css import compile_css
from crawlkit.html.decoding import is_xml
from crawlkit.html.document import HtmlDocument, QueryObserver
from crawlkit.html.tree import attributes_of
from crawlkit.html.urls import join_or_keep
from crawlkit.html.xml import as_html, parse_xml, without_default_prefixes
from crawlkit.html.xpath import compile_xpath

_NO_OPTIONS: Mapping[str, Any] = {}
_PARSEL_NAMESPACES = MappingProxyType(parsel.Selector(root=None).namespaces)
_MAX_REPR_LENGTH = 40
# parsel's constructor checks its arguments, which costs more than most queries do.
_new = object.__new__


class SelectorList(parsel.SelectorList[Any]):
    """The results of a query. Its methods apply to each result, and join the answers."""

    __slots__ = ()

    def css(self, query: str) -> "SelectorList":
        return SelectorList([found for selector in self for found in selector.css(query)])

    def xpath(
        self, xpath: str, namespaces: Mapping[str, str] | None = None, **kwargs: Any
    ) -> "SelectorList":
        return SelectorList(
            [found for selector in self for found in selector.xpath(xpath, namespaces, **kwargs)]
        )

    def get_text(self) -> str:
        """Returns the text of the results as a browser shows it, with a blank line between them."""
        return _paragraphs(selector.get_text() for selector in self)

    def markdown(self) -> str:
        """Returns the results as Markdown, with a blank line between them."""
        return _paragraphs(selector.markdown() for selector in self)

    def table(self) -> list[dict[str, str]]:
        """Returns a dict for each row of each selected table."""
        return [row for selector in self for row in selector.table()]

    def js_object(self, name: str | None = None) -> Any:
        """Returns the first object or array literal in the selected scripts, or None."""
        return scripts.js_object((selector._own_text() for selector in self), name)


def _paragraphs(parts: Iterable[str]) -> str:
    return "\n\n".join(filter(None, parts))


class _SelectorFactory(type):
    """Makes `Selector(text=...)` parse the text, and return the subclass that suits it."""

    def __call__(cls, *arguments: Any, **options: Any) -> Any:
        if cls is not Selector:
            return super().__call__(*arguments, **options)
        return _parse_text(*arguments, **options)


class Selector(parsel.Selector, metaclass=_SelectorFactory):
    """One result of a query, or with `Selector(text=...)`, a whole document.

    To parsel's methods it adds ways to read data without further selectors.
    """

    __slots__ = ()
    selectorlist_cls = SelectorList

    @property
    def node(self) -> Node | None:
        """The turbohtml node behind an HTML element, and None for any other result."""
        return None

    @property
    def base_href(self) -> str | None:
        """The base for links that the document declares, as written."""
        return None

    def observe(self, observer: QueryObserver) -> None:
        """Reports each later query on this HTML page. For other documents it does nothing."""

    def _own_text(self) -> str:
        """Returns the text in which to look for JSON or JavaScript."""
        raise NotImplementedError

    def _as_html(self) -> "ElementSelector":
        """Returns the HTML element to render for this result."""
        raise NotImplementedError

    def get_text(self) -> str:
        """Returns the text as a browser shows it: blocks apart, and no scripts or styles."""
        return rendering.to_text(self._as_html().shown_node())

    def markdown(self) -> str:
        """Returns the content as Markdown, with absolute links."""
        element = self._as_html()
        return markdown.to_markdown(element.shown_node(), element.document.links.absolute_url)

    def table(self) -> list[dict[str, str]]:
        """Returns a dict for each row of this table, or of the first table inside this element."""
        return tables.table_rows(self._as_html().shown_node())

    def js_object(self, name: str | None = None) -> Any:
        """Returns the first object or array literal, or the one assigned to `name`, or None."""
        return scripts.js_object([self._own_text()], name)

    def jmespath(self, query: str, **kwargs: Any) -> SelectorList:
        """Runs a JMESPath query on this result's text. Text that is not JSON has no answers."""
        return search_json(query, _json_or_none(self._own_text()), **kwargs)

    def __repr__(self) -> str:
        data = str(self.get())
        if len(data) > _MAX_REPR_LENGTH:
            data = data[: _MAX_REPR_LENGTH - 3] + "..."
        return f"<Selector {data!r}>"


def _json_or_none(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return None


class ElementSelector(Selector):
    """An element or comment of an HTML page."""

    __slots__ = ("document", "node")
    type = "html"
    node: Node

    def __init__(self, node: Node, document: HtmlDocument) -> None:
        self.node = node
        self.document = document

    def css(self, query: str) -> SelectorList:
        compiled, document = compile_css(query), self.document
        if compiled.skips_tbody or document.template_nodes:
            found = document.run(compiled, self.node, _NO_OPTIONS)
        else:
            found = compiled.run(self.node, document, _NO_OPTIONS)
        results = _wrap(found, document)
        if document.observer is not None:
            document.observer(self, "css", query, results)
        return results

    def xpath(
        self, query: str, namespaces: Mapping[str, str] | None = None, **kwargs: Any
    ) -> SelectorList:
        document = self.document
        if namespaces or document.namespaces:
            kwargs["namespaces"] = {**document.namespaces, **(namespaces or {})}
        results = _wrap(document.run(compile_xpath(query), self.node, kwargs), document)
        if document.observer is not None:
            document.observer(self, "xpath", query, results)
        return results

    def get(self) -> str:
        return self.document.serialize(self.node)

    extract = get

    @property
    def attrib(self) -> dict[str, str]:
        return attributes_of(self.node) if isinstance(self.node, Element) else {}

    @property
    def root(self) -> Any:
        """This element in an lxml copy of the page. Changes to the copy do not reach the page."""
        return self.document.lxml_element(self.node)

    @property
    def namespaces(self) -> dict[str, str]:  # type: ignore[override]
        return {**_PARSEL_NAMESPACES, **self.document.namespaces}

    def register_namespace(self, prefix: str, uri: str) -> None:
        self.document.namespaces[prefix] = uri

    def remove_namespaces(self) -> None:
        """Does nothing: queries on HTML never need a namespace."""

    def drop(self) -> None:
        if self.node.parent is None or self.node == self.document.root:
            raise CannotDropElementWithoutParent("The node has no parent to be dropped from.")
        self.document.drop(self.node)

    @property
    def base_href(self) -> str | None:
        return self.document.base_href

    def observe(self, observer: QueryObserver) -> None:
        self.document.observer = observer

    def at(self, node: Node) -> "ElementSelector":
        """Returns the selector for another node of the same page."""
        return ElementSelector(node, self.document)

    def shown_node(self) -> Node:
        """Returns the node to render. A template that was itself selected shows its content."""
        if self.node in self.document.template_nodes:
            return self.document.with_templates(self.node)[1]
        return self.node

    def _own_text(self) -> str:
        # A JSON response is parsed as a page that is all text, so its source is the JSON.
        return self.document.text if self.node is self.document.root else self.node.text

    def _as_html(self) -> "ElementSelector":
        return self

    def __bool__(self) -> bool:
        return True


def html_selector(text: str, url: str = "", encoding: str = "utf-8") -> ElementSelector:
    """Parses HTML, and returns the selector for its `<html>` element."""
    document = HtmlDocument(text, url, encoding)
    return ElementSelector(document.root, document)


def _wrap(found: list[Any], document: HtmlDocument) -> SelectorList:
    """Wraps each of a query's results in a selector. This is the hottest loop of most spiders."""
    results = SelectorList()
    for result in found:
        if type(result) is str:
            text = _new(TextSelector)
            text.root = result
            results.append(text)
        elif isinstance(result, Node):
            element = _new(ElementSelector)
            element.node = result
            element.document = document
            results.append(element)
        else:
            results.append(NumberSelector(result))
    return results


class TextSelector(Selector):
    """A text node, an attribute's value, or a string that XPath computed."""

    __slots__ = ()
    type = "html"
    namespaces = _PARSEL_NAMESPACES  # type: ignore[assignment]

    def __init__(self, value: Any) -> None:
        self.root = value

    def get(self) -> Any:
        return self.root

    def extract(self) -> Any:
        return self.get()

    def css(self, query: str) -> SelectorList:
        return SelectorList()

    def xpath(
        self, query: str, namespaces: Mapping[str, str] | None = None, **kwargs: Any
    ) -> SelectorList:
        return SelectorList([self] if query.strip() == "." else [])

    @property
    def attrib(self) -> dict[str, str]:
        return {}

    def _own_text(self) -> str:
        return str(self.get())

    def _as_html(self) -> ElementSelector:
        return html_selector(escape(self._own_text()))


class NumberSelector(TextSelector):
    """A number or truth value that XPath computed. As in parsel, `get()` gives it as text."""

    __slots__ = ()

    def get(self) -> str:
        return str(int(self.root) if isinstance(self.root, bool) else self.root)


class JsonSelector(TextSelector):
    """A JMESPath result. A string can be queried and rendered as HTML, which APIs often send."""

    __slots__ = ("_url",)

    def __init__(self, value: Any, url: str) -> None:
        self.root = value
        self._url = url

    @property
    def type(self) -> str:  # type: ignore[override]
        return "text" if isinstance(self.root, str) else "json"

    def css(self, query: str) -> SelectorList:
        return self._as_html().css(query)

    def xpath(
        self, query: str, namespaces: Mapping[str, str] | None = None, **kwargs: Any
    ) -> SelectorList:
        return self._as_html().xpath(query, namespaces, **kwargs)

    def jmespath(self, query: str, **kwargs: Any) -> SelectorList:
        data = _json_or_none(self.root) if isinstance(self.root, str) else self.root
        return search_json(query, data, self._url, **kwargs)

    def _as_html(self) -> ElementSelector:
        if not isinstance(self.root, str):
            raise ValueError(f"This JSON value is a {type(self.root).__name__}, not HTML text.")
        return html_selector(self.root, self._url)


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
        return html_selector(markup, join_or_keep(self.root.base or "", ""))


def search_json(query: str, data: Any, url: str = "", **options: Any) -> SelectorList:
    """Runs a JMESPath query. As in parsel, an answer that is a list gives a result per member."""
    answer = jmespath.search(query, data, **options)
    if answer is None:
        return SelectorList()
    values = answer if isinstance(answer, list) else [answer]
    return SelectorList([JsonSelector(value, url) for value in values])


def parse_page(
    text: str, content_type: str = "text/html", url: str = "", encoding: str = "utf-8"
) -> Selector:
    """Returns the selector for a document's root. `url` and `encoding` resolve its links."""
    if is_xml(text, content_type):
        root, prefixes = parse_xml(text, url)
        return XmlSelector(root=root, type="xml", namespaces=prefixes)
    return html_selector(as_html(text, content_type), url, encoding)


def _parse_text(text: str, type: str | None = None, base_url: str = "") -> Selector:
    """Parses text that came with no response. The arguments are those of parsel's `Selector`."""
    base_url = join_or_keep(base_url, "")  # This normalises it.
    if type == "html":
        return html_selector(text, base_url)
    if type == "json":
        return JsonSelector(json.loads(text), base_url)
    if type not in ("xml", None):
        raise ValueError(f"type must be 'html', 'xml' or 'json', not {type!r}.")
    return parse_page(text, "text/xml" if type == "xml" else "", base_url)
