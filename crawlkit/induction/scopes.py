"""A page or one row of it, as something to query and to look for values in."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Literal, NamedTuple

import attrs
from cssselect import SelectorError
from turbohtml import Element, Text

from crawlkit.html.selectors import ElementSelector, Selector
from crawlkit.induction.elements import former_marker
from crawlkit.induction.values import RowValue, Value
from crawlkit.spider.response import Response

Language = Literal["css", "xpath"]

# The parts of an element that can hold a value are its attributes, by name, and these two.
WHOLE_TEXT = "(whole text)"
OWN_TEXT = "(own text)"

# A field's query is tried with many patterns, so its results are kept if they are few.
_MOST_KEPT_RESULTS = 10

_URL_ATTRIBUTE = re.compile(r"(^|-)(href|src|url|action|poster)$")
_ATTRIBUTE_NAME = re.compile(r"[a-z][\w-]*", re.ASCII)


class Occurrence(NamedTuple):
    """A place where a page has a value."""

    element: Element
    part: str
    value: Value
    text_node: Text | None = None  # For OWN_TEXT, which of the element's texts it is.

    @property
    def is_text(self) -> bool:
        return self.part in (WHOLE_TEXT, OWN_TEXT)

    @property
    def node(self) -> Element | Text:
        return self.element if self.text_node is None else self.text_node


@attrs.define(slots=False, eq=False)
class Scope:
    """What a query is asked of: a page, or one row of it."""

    response: Response
    selector: Selector
    # Hundreds of candidates select the same rows, so each is read once.
    rows: dict[Element, RowValue] = attrs.field(factory=dict, init=False)
    _results: dict[object, Sequence[Selector]] = attrs.field(factory=dict, init=False)
    _shown: dict[object, str] = attrs.field(factory=dict, init=False)

    @classmethod
    def of(cls, response: Response) -> "Scope":
        return cls(response, response.selector)

    @property
    def element(self) -> Element | None:
        """The row, or None for a whole page."""
        node = self.selector.node
        return node if isinstance(node, Element) and node.tag != "html" else None

    def at(self, element: Element) -> "Scope":
        """The scope for an element of the same page."""
        assert isinstance(self.selector, ElementSelector)
        return Scope(self.response, self.selector.at(element))

    def select(self, language: Language, query: str) -> Sequence[Selector]:
        """A query's results. One that is not valid, as a page's odd names can make it, has none."""
        if (language, query) in self._results:
            return self._results[language, query]
        try:
            results = self.selector.css(query) if language == "css" else self.selector.xpath(query)
        except (SelectorError, ValueError):
            return []
        if len(results) <= _MOST_KEPT_RESULTS:
            self._results[language, query] = results
        return results

    def shown_text(self, result: Selector) -> str:
        """A result's `get_text()`, which is slow enough to be worth keeping."""
        source = result.get() if result.node is None else result.node
        if source not in self._shown:
            self._shown[source] = result.get_text()
        return self._shown[source]

    def value(self, text: str, part: str) -> Value:
        """The value of some text that was read from that part of an element."""
        if text.strip() and _URL_ATTRIBUTE.search(part):
            return Value(self.response.urljoin(text.strip()).partition("#")[0], is_url=True)
        return Value(" ".join(text.split()))

    def read(self, element: Element, part: str) -> Value:
        return self.value(element.text if part == WHOLE_TEXT else element.attr(part) or "", part)

    @cached_property
    def occurrences(self) -> list[Occurrence]:
        """Every value in the scope."""
        node = self.selector.node
        elements = [node, *node.iter_elements()] if isinstance(node, Element) else []
        found = []
        for element in elements:
            parts = [WHOLE_TEXT, *(name for name in element.attrs if _has_value(element, name))]
            found += [Occurrence(element, part, self.read(element, part)) for part in parts]
            found += [
                Occurrence(element, OWN_TEXT, self.value(child.text, OWN_TEXT), child)
                for child in element.children
                if isinstance(child, Text)
            ]
        return [each for each in found if each.value.text]

    def share_before(self, element: Element) -> float:
        """How far into the scope's values an element is, from 0 to 1."""
        at = next((n for n, each in enumerate(self.occurrences) if each.element is element), 0)
        return at / len(self.occurrences)

    @cached_property
    def by_key(self) -> dict[str, list[Occurrence]]:
        index = defaultdict(list)
        for occurrence in self.occurrences:
            index[occurrence.value.key].append(occurrence)
        return dict(index)

    @cached_property
    def former_markers(self) -> list[Element]:
        """The elements that mark a number in the scope as no longer valid."""
        numbers = [e for e in self.occurrences if e.part == OWN_TEXT and e.value.has_number]
        markers = (former_marker(each.element) for each in numbers)
        return [marker for marker in markers if marker is not None]


def _has_value(element: Element, attribute: str) -> bool:
    if attribute == "style":
        return "url(" in (element.attr(attribute) or "")  # A background image.
    return attribute != "class" and bool(_ATTRIBUTE_NAME.fullmatch(attribute))


def elements_in(results: Sequence[Selector]) -> list[Element]:
    return [result.node for result in results if isinstance(result.node, Element)]
