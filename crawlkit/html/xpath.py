"""Runs XPath on the HTML5 tree, with the meaning that it has in parsel."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import parsel
from turbohtml import Document, Element, Node, XPath

from crawlkit.html.tree import Tree, svg_spelling

_STRING = r"""(?:'[^']*'|"[^"]*")"""
_STRINGS = re.compile(_STRING)
# Strings are matched first here and below, so that nothing inside them is.
_REWRITTEN = re.compile(
    rf"{_STRING}"
    rf"|(?<![\w:.-])has-class\(\s*(?P<classes>{_STRING}(?:\s*,\s*{_STRING})*)\s*\)"
    r"|(?P<at>@|attribute::)?(?<![\w$.-])(?P<name>[A-Za-z][A-Za-z\d-]*+)(?![\w:.]|\s*\()"
)
_TEMPLATE = re.compile(r"(?<![\w@$.-])template(?![\w.-])")
_TEMPLATE_BY_NAME = re.compile(r"""name\(\.?\)\s*=\s*['"]template['"]""")
# A step from a parent to a row, or from a row to a table. `safe` matches the steps to a row that
# find the same with or without a <tbody>, or that name it.
_ROW_STEP = re.compile(
    r"(?P<safe>(?://|descendant::|descendant-or-self::|ancestor::|sibling::|parent::|self::"
    r"|\b(?:tbody|thead|tfoot)(?:\[[^\]]*\])*[/\[])\s*tr\b)"
    r"|(?<![\w@$.-])tr(?![\w.-])|\bparent::table\b|\btable(?:\[[^\]]*\])*/\*"
)
_TBODY_STEP = re.compile(rf"({_STRING})|(?<![\w@$.:-])(?<!//)tbody(?:\[1\])?/(?=tr(?![\w.-]))")
# A step such as `//div[@class="a"]` that begins a path, and tests nothing but attributes.
_VALUE = r"""(?:'[^'\\\n\r\f]+'|"[^"\\\n\r\f]+")"""
_NAME = r"[a-z][a-z0-9_-]*+"
_ATTRIBUTE_TEST = (
    rf"(contains|starts-with)\(\s*@({_NAME})\s*,\s*({_VALUE})\s*\)|@({_NAME})(?:\s*=\s*({_VALUE}))?"
)
_NODE_TEST = (
    rf"(?P<tag>{_NAME}|\*)"
    rf"(?P<tests>(?:\[(?:{_ATTRIBUTE_TEST})(?: and (?:{_ATTRIBUTE_TEST}))*\])*+)"
)
_FIRST_STEP = re.compile(
    rf"{_STRING}|(?:^|(?<=[|(]))\s*(?P<dot>\.?)//{_NODE_TEST}(?=\s*(?:[/|)]|$))"
)
# A step such as `following-sibling::dd[1]` that begins a path.
_SIBLING_STEP = re.compile(
    rf"{_STRING}|(?:^|(?<=[|(,]))\s*(?:\./)?(?P<axis>following|preceding)-sibling::{_NODE_TEST}"
    r"\[(?P<position>[1-9]\d{0,8})\]"
)
_CSS_OPERATORS = {"contains": "*=", "starts-with": "^="}


@lru_cache(maxsize=2048)
def compile_xpath(query: str) -> "XPathQuery":
    """Returns the compiled form of a query. A wrong query raises only when it is run."""
    return XPathQuery(query)


class XPathQuery:
    """An XPath query. It runs on turbohtml, or on the lxml copy if turbohtml lacks a feature."""

    def __init__(self, source: str) -> None:
        self._source = source
        unquoted = _STRINGS.sub("''", source).lower()
        self.names_template = bool(_TEMPLATE.search(unquoted) or _TEMPLATE_BY_NAME.search(source))
        self.skips_tbody = any(not step["safe"] for step in _ROW_STEP.finditer(unquoted))
        rewritten = _REWRITTEN.sub(_rewrite, source)
        # Searching a whole page is several times faster in CSS. So for a query from the root, CSS
        # finds the elements of each simple first step, and a variable hands them to XPath.
        self._first_steps: dict[str, str] = {}
        # turbohtml lists every sibling to take the first, which in each of many rows is quadratic.
        # So such a step is a variable too: whether it goes forwards, its CSS and its position.
        self._sibling_steps: dict[str, tuple[bool, str, int]] = {}
        self._native = _compile(_SIBLING_STEP.sub(self._to_variable, rewritten))
        self._from_root = _compile(_FIRST_STEP.sub(self._to_variable, rewritten))

    @property
    def with_optional_tbody(self) -> "XPathQuery":
        return compile_xpath(_with_optional_tbody(self._source))

    def _to_variable(self, step: re.Match[str]) -> str:
        """Returns the variable that stands for a first step, and notes the step's CSS."""
        before = _STRINGS.sub("", step.string[: step.start()])
        in_predicate = before.count("[") > before.count("]")
        if not step["tag"] or in_predicate:
            return step[0]
        css = step["tag"] + "".join(map(_css_test, re.finditer(_ATTRIBUTE_TEST, step["tests"])))
        name = f"crawlkit_step_{step.start()}"
        if step.re is _SIBLING_STEP:
            self._sibling_steps[name] = (step["axis"] == "following", css, int(step["position"]))
        else:
            self._first_steps[name] = f"{css}:not(:root)" if step["dot"] else css
        return f"${name}"

    def run(self, node: Node, tree: Tree, options: Mapping[str, Any], /) -> list[Any]:
        """Returns the nodes and values that it finds. `options` has variables and `namespaces`."""
        if self._native is None or self._from_root is None or "namespaces" in options:
            return self._run_with_lxml(node, tree, options)
        try:
            if node is tree.root:
                steps = {name: tree.document.select(css) for name, css in self._first_steps.items()}
                found = self._from_root(node, **steps, **options)
            elif self._sibling_steps:
                steps = {name: _sibling(node, *step) for name, step in self._sibling_steps.items()}
                found = self._native(node, **steps, **options)
            else:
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


def _sibling(node: Node, forwards: bool, css: str, position: int) -> list[Element]:
    """Returns the sibling at this position among those that match, in a list, or an empty list."""
    for sibling in node.next_siblings if forwards else node.previous_siblings:
        if isinstance(sibling, Element) and sibling.matches(css):
            position -= 1
            if position == 0:
                return [sibling]
    return []


@lru_cache(maxsize=256)
def _with_optional_tbody(source: str) -> str:
    """Joins a path with its spelling without `tbody`. Only a query for nodes can be joined."""
    without = _TBODY_STEP.sub(r"\1", source)
    if without == source or not _gives_nodes(source):
        return source
    return f"{source} | {without}"


def _gives_nodes(source: str) -> bool:
    try:
        return isinstance(XPath(_REWRITTEN.sub(_rewrite, source))(Element("p")), list)
    except (ValueError, TypeError):  # It has variables, for example.
        return False


def _compile(source: str) -> XPath | None:
    try:
        return XPath(source)
    except ValueError:
        return None


def _css_test(test: re.Match[str]) -> str:
    """Translates an attribute test. The `s` flag makes CSS respect letter case, as XPath does."""
    function, function_attribute, argument, attribute, value = test.groups()
    if function:
        return f"[{function_attribute}{_CSS_OPERATORS[function]}{argument} s]"
    return f"[{attribute}={value} s]" if value else f"[{attribute}]"


def _as_value(result: Any) -> Any:
    """Returns a value for a result that is not in the page: re:match() makes new elements."""
    return "".join(result.itertext()) if hasattr(result, "itertext") else result


def _rewrite(match: re.Match[str]) -> str:
    """Spells out parsel's `has-class()`, and lets names match in any letter case."""
    if match["classes"]:
        tests = (
            f"contains(@class, {name}) and "
            f"contains(concat(' ', normalize-space(@class), ' '), concat(' ', {name}, ' '))"
            for name in _STRINGS.findall(match["classes"])
        )
        return f"({' and '.join(tests)})"
    if not match["name"]:
        return match[0]
    at, name = match["at"] or "", match["name"].lower()
    spelling = svg_spelling(name, is_attribute=bool(at))
    if spelling == name:
        return at + name
    return f"{at}*[name() = '{name}' or name() = '{spelling}']"
