"""An HTML page, and the views of it that some queries need.

Most queries run on the page's own tree, which is a browser's. Two kinds run on a changed copy,
called a view: those that look into `<template>`, and those that spell a table as its source does.
A view is made when first needed, and its results are mapped back to the page's own nodes.
"""

import copy
import re
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, Protocol, cast

from turbohtml import Comment, Document, Element, Formatter, Html, Node, XPath

from crawlkit.html.tree import Tree, parse_html
from crawlkit.html.urls import LinkResolver

# Called after each query with the selector that was asked, "css" or "xpath", the query and its
# result. Selector repair uses it.
QueryObserver = Callable[[Any, str, str, Any], None]

_ELEMENTS_AND_COMMENTS = XPath("//* | //comment()")
# A no-break space stays a character, as in parsel, so that `\s` in `re()` matches it.
_SERIALIZATION = Html(formatter=Formatter.MINIMAL)
# React's ids for a place that waits for content, and its calls that fill such a place.
_WAITING_PLACES = "template:is([id*='B:'], [id*='P:'])"
_FILL_CALL = re.compile(r"""\$R([CRS])\(\s*["']([^"']+)["']\s*,\s*["']([^"']+)["']""")


class CompiledQuery(Protocol):
    """A compiled CSS or XPath query."""

    names_template: bool
    skips_tbody: bool  # It may step from a table straight to a row.

    @property
    def with_optional_tbody(self) -> "CompiledQuery":
        """The same query, but a step through `tbody` also matches where there is none."""

    def run(self, node: Node, tree: Tree, options: Mapping[str, Any], /) -> list[Any]: ...


class View(Tree):
    """A copy of a page's tree, with the mapping between its nodes and the page's."""

    def __init__(self, original: Document, *, without_implied_tbody: bool) -> None:
        super().__init__(copy.copy(original))
        nodes: Any = _ELEMENTS_AND_COMMENTS(original)
        copies: Any = _ELEMENTS_AND_COMMENTS(self.document)
        self.copies: dict[Node, Node] = dict(zip(nodes, copies, strict=True))
        if without_implied_tbody:
            for tbody in filter(_is_implied_tbody, original.select("tbody")):
                self.copies.pop(tbody).unwrap()
        self.originals = {node_copy: node for node, node_copy in self.copies.items()}
        # Queries recognise the root by identity, so it must be the very object in `copies`.
        self.root = cast(Element, self.copies[cast(Element, original.root)])

    def run(self, query: CompiledQuery, node: Node, options: Mapping[str, Any]) -> list[Any]:
        """Runs a query from one of the page's nodes, and returns the page's nodes that it finds."""
        found = query.run(self.copies[node], self, options)
        return [self.originals.get(result, result) for result in found]


def _is_implied_tbody(node: Node) -> bool:
    """Returns whether this is a `<tbody>` that the parser added, and that the source lacks."""
    return isinstance(node, Element) and node.tag == "tbody" and node.source_line is None


def _place_streamed_content(document: Document) -> None:
    """Does what React's inline scripts do: moves late content from hidden elements to its place."""
    segments = {segment.attr("id"): segment for segment in document.select("[id*='S:']")}
    filled_by = {}
    for script in document.select("script"):
        for kind, first, second in _FILL_CALL.findall(script.text):
            place_id, segment_id = (second, first) if kind == "S" else (first, second)
            filled_by[place_id] = segments.pop(segment_id, None)
    for place in document.select(_WAITING_PLACES):
        place_id = place.attr("id") or ""
        # Without a call, as under a strict Content Security Policy, their numbers pair them.
        segment = filled_by.pop(place_id, None) or segments.pop(
            re.sub("[BP]:", "S:", place_id), None
        )
        if segment is None or place.parent is None or segment in (place, *place.ancestors):
            continue
        for node in _placeholder(place):
            node.extract()
        place.replace_with(*segment.extract())


def _placeholder(place: Element) -> list[Node]:
    """Returns what React shows while it waits: the nodes between `<!--$?-->` and `<!--/$-->`."""
    start = place.previous_sibling
    if not isinstance(start, Comment) or start.data != "$?":
        return []
    nodes: list[Node] = [start]
    depth = 1
    for node in place.next_siblings:
        if isinstance(node, Comment) and node.data.startswith(("$", "/$")):
            depth += -1 if node.data == "/$" else 1
        nodes.append(node)
        if depth == 0:
            break
    return nodes


class HtmlDocument(Tree):
    """A page's tree, with the content of its templates set aside."""

    def __init__(
        self, text: str, url: str = "", encoding: str = "utf-8", *, tree: Document | None = None
    ) -> None:
        super().__init__(parse_html(text) if tree is None else tree)
        self.text = text
        self.url = url
        self.encoding = encoding
        self.observer: QueryObserver | None = None
        self.namespaces: dict[str, str] = {}
        self.main_content: Element | None = None  # Once it is known, in a tree of its own.
        self._views: dict[tuple[bool, bool], View] = {}
        # Each template's content, in the fragment that the parser made for it.
        self._contents: dict[Element, Any] = {}
        # The templates, and the nodes inside them. A query from one of these sees the content.
        self.template_nodes: set[Node] = set()
        templates = self.document.select("template")
        if templates and self.document.select_one(_WAITING_PLACES):
            _place_streamed_content(self.document)
        for template in templates:
            if template.namespace.value == "html" and len(template):
                self._contents[template] = template[0].extract()
        for template, content in self._contents.items():
            self.template_nodes.update([template], content.descendants)

    def select(self, selector: str) -> list[Element]:
        """Returns the elements that match standard CSS. This is for crawlkit's own queries."""
        return self.document.select(selector)

    @property
    def base_href(self) -> str | None:
        """The `href` of the page's first `<base>`, as written."""
        base = self.document.select_one("base[href]:not(svg *)")
        return None if base is None else base.attr("href")

    @cached_property
    def links(self) -> LinkResolver:
        return LinkResolver(self.url, self.base_href, self.encoding)

    def run(self, query: CompiledQuery, node: Node, options: Mapping[str, Any]) -> list[Any]:
        """Runs a query from a node, on the tree or the view that its spelling calls for."""
        templates = bool(self._contents) and (query.names_template or node in self.template_nodes)
        as_in_source: list[Any] = []
        if query.skips_tbody and (templates or self.document.select_one("tbody")):
            view = self._view(templates=templates, without_implied_tbody=True)
            if node in view.copies:
                # The query may spell another table as a browser does, and the view has taken
                # that one's <tbody> away too.
                as_in_source = view.run(query.with_optional_tbody, node, options)
            # No results, or a count of 0, may mean that the query is spelt for a browser after
            # all, as `table > * > tr` is.
            if any(as_in_source):
                return as_in_source
        if templates:
            view = self._view(templates=True, without_implied_tbody=False)
            if node in view.copies:
                return view.run(query, node, options) or as_in_source
        return query.run(node, self, options) or as_in_source

    def _view(self, *, templates: bool, without_implied_tbody: bool) -> View:
        key = (templates, without_implied_tbody)
        if key not in self._views:
            # The content is put back only for as long as it takes to copy the tree.
            filled = self._contents if templates else {}
            for template, content in filled.items():
                template.extend(list(content))
            self._views[key] = View(self.document, without_implied_tbody=without_implied_tbody)
            for template, content in filled.items():
                for child in list(template):
                    content.append(child)
        return self._views[key]

    def with_templates(self, node: Node) -> tuple[Tree, Node]:
        """Returns the tree in which templates have their content, and the node's place in it."""
        if self._contents:
            view = self._view(templates=True, without_implied_tbody=False)
            if node in view.copies:
                return view, view.copies[node]
        return self, node

    def serialize(self, node: Node) -> str:
        """Returns a node's HTML. As in a browser, that includes the content of templates."""
        if self._contents and (node in self.template_nodes or node.select_one("template")):
            _, node = self.with_templates(node)
        return node.serialize(_SERIALIZATION)

    def lxml_element(self, node: Node) -> Any:
        """Returns the node's counterpart in an lxml copy of the whole page."""
        tree, node = self.with_templates(node)
        return tree.lxml_copy_with(node).copies[node]

    def drop(self, node: Node) -> None:
        """Removes a node from the page and from its views."""
        self.main_content = None
        if _is_implied_tbody(node):
            self._views.clear()  # Some views have its rows, but not the node itself.
        for view in self._views.values():
            if node in view.copies:
                view.drop(view.copies[node])
        super().drop(node)
