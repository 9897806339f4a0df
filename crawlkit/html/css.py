"""Runs CSS selectors on the HTML5 tree, with the meaning that they have in parsel.

turbohtml matches whatever a browser matches. parsel differs from a browser in three ways, which
this module adds: a query from an element sees that element and nothing above it; `::text` and
`::attr()` select values; and `:contains()` and `[name!=value]` exist.
"""

import re
from collections.abc import Iterator, Mapping
from functools import cached_property, lru_cache
from typing import Any

import turbohtml
from cssselect import ExpressionError, GenericTranslator, SelectorSyntaxError
from cssselect.parser import tokenize
from turbohtml import Element, Node, XPath, convert

from crawlkit.html.tree import Tree, svg_spelling
from crawlkit.html.xpath import XPathQuery

_STRING = r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
_ESCAPE = r"\\(?:[0-9a-fA-F]{1,6}\s?|.)"
_ATTRIBUTE = rf"\[(?:{_STRING}|{_ESCAPE}|[^\]])*+\]"
_ARGUMENT = rf"\(\s*((?:{_STRING}|{_ESCAPE}|[^()])*+)\)"
# A string, escape or attribute test is one token, so that no punctuation is found inside it.
_OPAQUE = rf"{_STRING}|{_ESCAPE}|{_ATTRIBUTE}"
_TOKEN = re.compile(rf"{_OPAQUE}|\s*[>+~,]\s*|\s+|.", re.DOTALL)
_COMMENT = re.compile(rf"({_OPAQUE})|/\*.*?\*/", re.DOTALL)
_EXTENSION = re.compile(
    rf"{_STRING}|{_ESCAPE}|(?P<attribute>{_ATTRIBUTE})|(?P<synonym>:matches\("
    rf"|:open(?![\w-]))|(?P<empty>:empty\b)|(?P<contains>:contains{_ARGUMENT})",
    re.IGNORECASE,
)
_ATTRIBUTE_PARTS = re.compile(
    r"\[\s*(?P<name>[\w-]+)\s*(?:!=\s*(?P<unequal>.*?)\s*\]$)?", re.DOTALL
)
_PSEUDO_ELEMENT = re.compile(rf"::(?:text|attr{_ARGUMENT})$", re.IGNORECASE)
_TEMPLATE = re.compile(r"(?<![^\s>+~,(])(?<!:not\()template(?![\w-])", re.IGNORECASE)
# A step to a child that is, or may be, a row. `safe` matches those that name the row's section.
_ROW_STEP = re.compile(
    r"(?P<safe>\b(?:tbody|thead|tfoot)[^\s>+~,]*\s*>\s*tr\b)"
    r"|>\s*tr(?![\w-])|(?<![\w.#-])table(?![\w-])[^\s>+~,]*\s*>\s*[.#\[*:]",
    re.IGNORECASE,
)
_TBODY_STEP = re.compile(
    rf"{_OPAQUE}|(?<![\w.#-])(?P<tbody>tbody(?:\s*>\s*|\s+)tr)(?![\w-])(?P<tests>[^\s>+~,]*)",
    re.IGNORECASE,
)
# Selectors that browsers have and turbohtml lacks, in terms that it has.
_SYNONYMS = {
    ":matches(": ":is(",
    ":open": ":is(details, dialog)[open]",
}
_NAME_TEST = re.compile(r"name\(\) = '([a-z]+)'")
_literal = GenericTranslator.xpath_literal


@lru_cache(maxsize=2048)
def compile_css(query: str) -> "CssQuery":
    """Returns the compiled form of a query. Raises cssselect's errors, as parsel does."""
    try:
        return CssQuery(query)
    except turbohtml.SelectorSyntaxError as error:
        reason = re.sub(r'(?s)^invalid CSS selector ".*": | at position \d+$', "", str(error))
        raise SelectorSyntaxError(f"The CSS selector {query!r} is not valid: {reason}.") from None


def _split(selector: str, separators: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    """Yields each part of a selector with the separator after it. Parentheses are not entered."""
    part, depth = "", 0
    for token in _TOKEN.findall(selector):
        separator = token.strip() or " "
        if depth == 0 and separator in separators:
            yield part, separator
            part = ""
            continue
        depth += {"(": 1, ")": -1}.get(token, 0)
        part += token
    yield part, ""


def _argument_value(argument: str) -> str:
    """Returns the text of the one string or name in `:contains()` or `::attr()`."""
    tokens = [token for token in tokenize(argument) if token.type not in ("S", "EOF")]
    if len(tokens) != 1 or tokens[0].type not in ("STRING", "IDENT"):
        raise ExpressionError(f"Expected one string or name, but got {argument!r}.")
    return str(tokens[0].value)


def _attribute_step(name: str) -> str:
    """Returns the XPath step for an attribute, such as `href`, `viewbox` or `v-on:click`."""
    names = {name}
    if name.isalpha():
        names.add(svg_spelling(name.lower(), is_attribute=True))
    return "@*[" + " or ".join(f"name() = {_literal(each)}" for each in sorted(names)) + "]"


class _Alternative:
    """One of the comma-separated selectors in a query."""

    def __init__(self, source: str) -> None:
        # XPath for the tests that turbohtml's CSS lacks, by the attribute that stands in for each.
        self._xpath_tests: dict[str, str] = {}
        self.needs_xpath = False
        # The XPath that leads from a matched element to the result, and the attribute that it
        # reads if it does nothing else.
        self.value_path = ""
        self.attribute: str | None = None
        self.selector = _EXTENSION.sub(self._rewrite, self._take_pseudo_element(source))
        Element("p").matches(self.selector)  # Raises if the selector is not valid.

        first, combinator = next(_split(self.selector, (" ", ">", "+", "~")))
        self.first_compound = first
        self.first_combinator = combinator  # "" if there is only one compound selector.
        # From an element, `.a i` must not match through an `.a` that is above the element.
        self.below_scope = f":scope {self.selector}" if combinator else self.selector
        self.from_scope = f"{first}:is(:scope, :scope *){self.selector[len(first) :]}"

    def _take_pseudo_element(self, source: str) -> str:
        """Turns a final `::text` or `::attr()` into `value_path`, and returns the rest."""
        match = _PSEUDO_ELEMENT.search(source)
        if match is None:
            return source
        name = None if match[1] is None else _argument_value(match[1])
        step = "text()" if name is None else _attribute_step(name)
        selector = source[: match.start()]
        *earlier, (last, _) = _split(selector, (" ", ">", "+", "~"))
        if last in ("", "*") and (not earlier or earlier[-1][1] == " "):
            # `p ::text` has the text directly in the <p> too, and `::text` all of the context's.
            self.value_path = f"/descendant-or-self::{step if name is None else '*/' + step}"
            return selector.removesuffix(last).rstrip() or ":scope"
        self.value_path = f"/{step}"
        if name is not None and " or " not in step and name == name.lower():
            self.attribute = name
        return selector if last else selector + "*"

    def _rewrite(self, match: re.Match[str]) -> str:
        """Returns standard CSS for one of parsel's extensions, or for what turbohtml lacks."""
        if match["synonym"]:
            return _SYNONYMS[match["synonym"].lower()]
        if match["contains"]:
            text = _argument_value(match["contains"].partition("(")[2][:-1])
            return self._stand_in(f"contains(., {_literal(text)})")
        if match["empty"]:
            # turbohtml would ignore white space here. Browsers and parsel do not.
            return self._stand_in("not(*) and not(string-length())")
        parts = _ATTRIBUTE_PARTS.match(match["attribute"] or "")
        if parts is None:
            return match[0]
        name, unequal = parts["name"].lower(), parts["unequal"]
        if name.isalpha() and svg_spelling(name, is_attribute=True) != name:
            self.needs_xpath = True  # turbohtml's CSS cannot match `viewBox` in any letter case.
        if unequal is None:
            return match[0]
        required = f"[{name}]" if unequal in ("''", '""') else ""
        return f"{required}:not([{name}={unequal}])"

    def _stand_in(self, xpath_test: str) -> str:
        name = f"crawlkit-test-{len(self._xpath_tests)}-"
        self._xpath_tests[f"@{name}"] = f"({xpath_test})"
        self.needs_xpath = True
        return f"[{name}]"

    def to_xpath(self) -> str:
        """Translates the whole alternative, which is slower to run than CSS."""
        try:
            path = convert.css_to_xpath(self.selector)
        except convert.ExpressionError as error:
            raise ExpressionError(f"{error}. Try a tag name before the pseudo-class.") from None
        for stand_in, test in self._xpath_tests.items():
            path = path.replace(stand_in, test)
        return _NAME_TEST.sub(_with_svg_spelling, path) + self.value_path


def _with_svg_spelling(name_test: re.Match[str]) -> str:
    """Lets `clippath`, to which the translation lowers the name, match SVG's `clipPath`."""
    spelling = svg_spelling(name_test[1], is_attribute=False)
    return (
        name_test[0] if spelling == name_test[1] else f"({name_test[0]} or name() = '{spelling}')"
    )


def _skip_tbody(step: re.Match[str]) -> str:
    """Turns `tbody > tr` into a row of the table itself.

    There a `<caption>` would count as a child, so the row is numbered among the rows only.
    """
    if not step["tbody"]:
        return step[0]
    tests = re.sub(
        r"(:(?:first|last|nth|nth-last))-child(?!\([^)]*$)", r"\1-of-type", step["tests"]
    )
    return f"tr:not(thead > *, tbody > *, tfoot > *){tests}"


class CssQuery:
    """A CSS query: turbohtml's CSS engine finds the elements, and XPath reads their values."""

    def __init__(self, source: str) -> None:
        self._source = source = _COMMENT.sub(r"\1", source).strip()
        parts = [_Alternative(part) for part, _ in _split(source, (",",))]
        self._alternatives = parts
        outline = re.sub(_OPAQUE, "[]", source)
        self.names_template = bool(_TEMPLATE.search(outline))
        self.skips_tbody = any(not step["safe"] for step in _ROW_STEP.finditer(outline))

        self._selector = ", ".join(part.selector for part in parts)
        self._first_compounds = ", ".join(part.first_compound for part in parts)
        self._below_scope = ", ".join(part.below_scope for part in parts)
        self._from_scope = ", ".join(part.from_scope for part in parts)
        self._single_compounds = ", ".join(
            part.selector for part in parts if not part.first_combinator
        )
        self._goes_to_siblings = any(part.first_combinator in ("+", "~") for part in parts)

        value_paths = {part.value_path for part in parts}
        # Only an XPath union puts different kinds of result, as in `b::text, a`, in document order.
        self._needs_xpath = len(value_paths) > 1 or any(part.needs_xpath for part in parts)
        self._attribute = parts[0].attribute
        path = parts[0].value_path
        self._values_of_one: Any = XPath(path.removeprefix("/")) if path else None
        # For several elements, XPath also orders the values, and gives none twice.
        self._values_of_many: Any = XPath(f"$elements{path}")

    @cached_property
    def with_optional_tbody(self) -> "CssQuery":
        without = _TBODY_STEP.sub(_skip_tbody, self._source)
        return self if without == self._source else CssQuery(f"{self._source}, {without}")

    @cached_property
    def _as_xpath(self) -> XPathQuery:
        return XPathQuery(" | ".join(part.to_xpath() for part in self._alternatives))

    def run(self, node: Node, tree: Tree, options: Mapping[str, Any], /) -> list[Any]:
        """Returns the elements or values that the query finds from a node."""
        if self._needs_xpath:
            return self._as_xpath.run(node, tree, options)
        if node is tree.root:
            # The document, unlike an element, has an index of its elements by tag.
            elements = tree.document.select(self._selector)
        elif not node.matches(self._first_compounds):
            elements = node.select(self._below_scope)
        elif self._goes_to_siblings:
            # `h2 + p` from an <h2> leaves the element, and `select` looks only inside it.
            return self._as_xpath.run(node, tree, options)
        else:
            elements = node.select(self._from_scope)
            if self._single_compounds and node.matches(self._single_compounds):
                elements.insert(0, node)  # type: ignore[arg-type]

        if self._values_of_one is None or not elements:
            return elements
        name = self._attribute
        if name is not None:
            values = [element.attr(name) for element in elements]
            return [value for value in values if value is not None] if None in values else values
        if len(elements) == 1:
            return self._values_of_one(elements[0])  # type: ignore[no-any-return]
        return self._values_of_many(node, elements=elements)  # type: ignore[no-any-return]
