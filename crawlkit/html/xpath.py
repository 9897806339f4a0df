"""Runs XPath on the HTML5 tree, with the meaning that it has in parsel."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import parsel
from turbohtml import Document, Node, XPath

from crawlkit.html.tree import Tree, svg_spelling

_STRING = r"""(?:'[^']*'|"[^"]*")"""
_STRINGS = re.compile(_STRING)
_REWRITTEN = re.compile(
    rf"{_STRING}"
    rf"|(?<![\w:.-])has-class\(\s*(?P<classes>{_STRING}(?:\s*,\s*{_STRING})*)\s*\)"
    r"|(?P<at>@|attribute::)?(?<![\w$.-])(?P<name>[a-z]+)(?![\w:.-]|\s*\()"
)
_TEMPLATE = re.compile(r"(?<![\w@$.-])template(?![\w.-])")
_TEMPLATE_BY_NAME = re.compile(r"""name\(\.?\)\s*=\s*['"]template['"]""")
_ROW_STEP = re.compile(
    r"(?P<safe>(?://|descendant::|descendant-or-self::|ancestor::|sibling::|parent::|self::"
    r"|\b(?:tbody|thead|tfoot)(?:\[[^\]]*\])*/)\s*tr\b)"
    r"|(?<![\w@$.-])tr(?![\w.-])|\bparent::table\b|\btable(?:\[[^\]]*\])*/\*"
)


@lru_cache(maxsize=2048)
def compile_xpath(query: str) -> "XPathQuery":
    """Returns the compiled form of a query. A wrong query raises only when it is run."""
    return XPathQuery(query)


class XPathQuery:
    """An XPath query. It runs on turbohtml, or on the lxml copy if turbohtml lacks a feature."""

    __slots__ = ("_native", "_source", "names_template", "skips_tbody")

    def __init__(self, source: str) -> None:
        self._source = source
        unquoted = _STRINGS.sub("''", source)
        self.names_template = bool(_TEMPLATE.search(unquoted) or _TEMPLATE_BY_NAME.search(source))
        self.skips_tbody = any(not step["safe"] for step in _ROW_STEP.finditer(unquoted))
        try:
            self._native: XPath | None = XPath(_REWRITTEN.sub(_rewrite, source))
        except ValueError:
            self._native = None

    def run(self, node: Node, tree: Tree, options: Mapping[str, Any], /) -> list[Any]:
        """Returns the nodes and values that it finds. `options` has variables and `namespaces`."""
        if self._native is None or "namespaces" in options:
            return self._run_with_lxml(node, tree, options)
        try:
            found = self._native(node, **options)
        except (ValueError, TypeError, re.error):
            # Such as a look-behind in re:test(), or a function added with parsel's set_xpathfunc.
            return self._run_with_lxml(node, tree, options)
        if not isinstance(found, list):
            return [found]
        # lxml never returns the document itself, which can only come first.
        return found[1:] if found and type(found[0]) is Document else found

    def _run_with_lxml(self, node: Node, tree: Tree, options: Mapping[str, Any]) -> list[Any]:
        """Runs the query through parsel, which also reports a wrong query in its usual words."""
        lxml_copy = tree.lxml_copy_with(node)
        context = parsel.Selector(root=lxml_copy.copies[node], type="html")
        found = [selector.root for selector in context.xpath(self._source, **options)]
        return [lxml_copy.originals.get(result, _as_value(result)) for result in found]


def _as_value(result: Any) -> Any:
    """Returns a value for a result that is not in the page: re:match() makes new elements."""
    return "".join(result.itertext()) if hasattr(result, "itertext") else result


def _rewrite(match: re.Match[str]) -> str:
    """Spells out parsel's `has-class()`, and lets lower-case SVG names match as they do there."""
    if match["classes"]:
        tests = (
            f"contains(@class, {name}) and "
            f"contains(concat(' ', normalize-space(@class), ' '), concat(' ', {name}, ' '))"
            for name in _STRINGS.findall(match["classes"])
        )
        return f"({' and '.join(tests)})"
    name = match["name"]
    if not name:
        return match[0]
    spelling = svg_spelling(name, is_attribute=bool(match["at"]))
    if spelling == name:
        return match[0]
    return f"{match['at'] or ''}*[name() = '{name}' or name() = '{spelling}']"
