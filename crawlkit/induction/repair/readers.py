"""Readers: what the spider takes from a query's results, and where a page has such a value."""

import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple, TypeVar

import attrs
from cssselect import SelectorError
from turbohtml import Element

from crawlkit.html.links import hrefs_in
from crawlkit.html.selectors import Selector
from crawlkit.induction.elements import former_marker, lineage, own_texts
from crawlkit.induction.paths import Path
from crawlkit.induction.repair.syntax import OWN_TEXT, WHOLE_TEXT, Language
from crawlkit.induction.repair.usage import ResultUse
from crawlkit.induction.values import RowValue, Value
from crawlkit.spider.response import Response

T = TypeVar("T")

_URL_ATTRIBUTE = re.compile(r"(^|-)(href|src|url|action|poster)$")
_ATTRIBUTE_NAME = re.compile(r"[a-z][\w-]*", re.ASCII)
_STYLING_ATTRIBUTES = frozenset({"class", "style"})
# A text that is less like the old value than this is not worth writing selectors for.
_LEAST_SIMILARITY = 0.4
_MOST_ROW_LEVELS = 8
# Added to the cost of a selector that reads another part of the element than the old one did.
_OTHER_PART = 5.0


class Occurrence(NamedTuple):
    """A place where a page has a value."""

    element: Element
    part: str
    value: Value

    @property
    def is_text(self) -> bool:
        return self.part in (WHOLE_TEXT, OWN_TEXT)


@attrs.define(slots=False, eq=False)
class Scope:
    """What a query is asked of: a page, or one row of it."""

    response: Response
    selector: Selector
    # Hundreds of candidates select the same rows, so each is read once.
    rows: dict[Element, RowValue] = attrs.field(factory=dict, init=False)

    @property
    def element(self) -> Element | None:
        """The row, or None for a whole page."""
        node = self.selector.node
        return node if isinstance(node, Element) and node.tag != "html" else None

    def select(self, language: Language, query: str) -> Sequence[Selector]:
        """A query's results. One that is not valid, as a page's odd names can make it, has none."""
        try:
            return self.selector.css(query) if language == "css" else self.selector.xpath(query)
        except (SelectorError, ValueError):
            return []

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
            parts = [name for name in element.attrs if name not in _STYLING_ATTRIBUTES]
            values = [(part, self.read(element, part)) for part in [WHOLE_TEXT, *parts]]
            values += [(OWN_TEXT, self.value(text, OWN_TEXT)) for text in own_texts(element)]
            found += [Occurrence(element, part, value) for part, value in values if value.text]
        return found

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


@attrs.frozen(kw_only=True)
class Reader(ABC):
    """Turns the results of one query into values, as the spider's own code uses them."""

    usage: ResultUse

    @property
    def first_only(self) -> bool:
        return self.usage.first_only

    @abstractmethod
    def read(self, results: Sequence[Selector], scope: Scope) -> list[Value]:
        """The values in a query's results. Blank ones are left out."""

    @abstractmethod
    def can_read(self, part: str) -> bool:
        """Whether a new query could give the spider this part of an element."""

    def queries(self, path: Path, part: str, language: Language, scope: Scope) -> dict[str, float]:
        """The queries that read that part of the elements at a path, each with its extra cost."""
        return {_elements_query(path, language, scope): 0.0}

    def find(self, old: Value, scope: Scope) -> list[Occurrence]:
        """Where the scope has the old value or something like it, the most alike first."""
        wanted = attrs.evolve(old, extras=())
        scored = []
        for occurrence in scope.occurrences:
            new = occurrence.value
            is_near_in_length = len(new.key) <= 4 * len(old.key) <= 16 * len(new.key)
            if is_near_in_length and new.is_url == old.is_url and self.can_read(occurrence.part):
                scored.append((wanted.similarity(new), occurrence))
        scored.sort(key=lambda pair: -pair[0])
        return [occurrence for score, occurrence in scored if score >= _LEAST_SIMILARITY]

    def find_exactly(self, old: Value, scope: Scope) -> list[Occurrence]:
        """Where the scope has the old value itself."""
        return [each for each in scope.by_key.get(old.key, ()) if self.can_read(each.part)]

    def used(self, results: Sequence[T]) -> Sequence[T]:
        """The part of a query's results that the spider looks at."""
        return results[:1] if self.first_only else results


@attrs.frozen(kw_only=True)
class StringReader(Reader):
    """For a query that gives strings: `::text`, `::attr(name)`, or `string(...)` in XPath."""

    part: str
    # The XPath function that the query is wrapped in, if `part` is WHOLE_TEXT.
    function: str = ""

    def read(self, results: Sequence[Selector], scope: Scope) -> list[Value]:
        texts = [result.get() for result in results]
        if pattern := self.usage.pattern:
            texts = [match for result in results for match in result.re(pattern)]
        return [self._value(text, scope) for text in self.used(texts) if text.strip()]

    def _value(self, text: str, scope: Scope) -> Value:
        # What a pattern has cut out of a URL is not a URL.
        return scope.value(text, OWN_TEXT if self.usage.pattern else self.part)

    def can_read(self, part: str) -> bool:
        if part in (WHOLE_TEXT, OWN_TEXT):
            return part == (WHOLE_TEXT if self.function else OWN_TEXT)
        return bool(_ATTRIBUTE_NAME.fullmatch(part))

    def find(self, old: Value, scope: Scope) -> list[Occurrence]:
        if not self.usage.pattern:
            return super().find(old, scope)
        holders = [each for each in scope.occurrences if old.key in each.value.key.casefold()]
        holders.sort(key=lambda each: len(each.value.key))
        return [each for each in holders if self.can_read(each.part)]

    def find_exactly(self, old: Value, scope: Scope) -> list[Occurrence]:
        return [each for each in scope.by_key.get(old.key, ()) if each.part == self.part]

    def queries(self, path: Path, part: str, language: Language, scope: Scope) -> dict[str, float]:
        elements = _elements_query(path, language, scope)
        cost = 0.0 if part == self.part else _OTHER_PART
        if part == WHOLE_TEXT:
            return {f"{self.function}({elements})": cost}
        if part == OWN_TEXT:
            own, nested = ("::text", " ::text") if language == "css" else ("/text()", "//text()")
            if self.first_only:
                return {elements + own: cost}
            return {elements + own: cost, elements + nested: cost + 0.5}
        query = f"{elements}::attr({part})" if language == "css" else f"{elements}/@{part}"
        return {f"{self.function}({query})" if self.function else query: cost}


@attrs.frozen(kw_only=True)
class ElementReader(Reader):
    """For a query that gives elements, of which the spider takes the text or some attributes."""

    parts: tuple[str, ...]

    def read(self, results: Sequence[Selector], scope: Scope) -> list[Value]:
        values = []
        for element in elements_in(self.used(results)):
            main, *extras = (scope.read(element, part) for part in self.parts)
            if main.text:
                values.append(attrs.evolve(main, extras=tuple(extras)))
        # A link that is both above and below a list is fetched once.
        return list(dict.fromkeys(values)) if self.parts == ("href",) else values

    def can_read(self, part: str) -> bool:
        return part == self.parts[0]


@attrs.frozen(kw_only=True)
class LinksReader(Reader):
    """For `follow_all`, which takes every link in the selected elements."""

    # Links that the old query selected, but that `allow`, `deny` or their file type ruled out.
    ignored: frozenset[str] = frozenset()

    def read(self, results: Sequence[Selector], scope: Scope) -> list[Value]:
        links = dict.fromkeys(scope.value(href, "href") for href in hrefs_in(results))
        return [link for link in links if link.text and link.text not in self.ignored]

    def can_read(self, part: str) -> bool:
        return part in ("href", "src")


@attrs.frozen(kw_only=True)
class RowReader(Reader):
    """For a query that gives elements, of which the spider asks further queries."""

    # The attributes that the spider reads from the row itself.
    attributes: tuple[str, ...] = ()

    def read(self, results: Sequence[Selector], scope: Scope) -> list[Value]:
        rows = [each for each in self.used(results) if isinstance(each.node, Element)]
        return [self._new_row(row, scope) for row in rows]

    def _new_row(self, result: Selector, scope: Scope) -> RowValue:
        [element] = elements_in([result])
        if element not in scope.rows:
            inside = Scope(scope.response, result)
            scope.rows[element] = RowValue(
                scope.read(element, WHOLE_TEXT).text, contents=dict.fromkeys(inside.by_key, 1.0)
            )
        row = scope.rows[element]
        return self.row(element, row.contents, scope) if self.attributes else row

    def row(self, element: Element, contents: dict[str, float], scope: Scope) -> RowValue:
        extras = tuple(scope.read(element, name) for name in self.attributes)
        return RowValue(scope.read(element, WHOLE_TEXT).text, extras=extras, contents=contents)

    def can_read(self, part: str) -> bool:
        return part == WHOLE_TEXT

    def find(self, old: Value, scope: Scope) -> list[Occurrence]:
        """The elements around the row's most telling values, any of which may be the new row."""
        contents = old.contents if isinstance(old, RowValue) else {}
        telling = sorted(contents, key=lambda key: (-contents[key], len(scope.by_key[key])))
        holders = dict.fromkeys(
            holder
            for key in telling[:2]
            for occurrence in scope.by_key[key][:3]
            for holder in _holders(occurrence.element, scope)
        )
        return [Occurrence(holder, WHOLE_TEXT, old) for holder in holders]

    def find_exactly(self, old: Value, scope: Scope) -> list[Occurrence]:
        contents = old.contents if isinstance(old, RowValue) else {}
        own = [key for key, weight in contents.items() if weight == 1]
        return [occurrence for key in own for occurrence in scope.by_key[key]]


def _holders(element: Element, scope: Scope) -> Iterator[Element]:
    for level, holder in enumerate(lineage(element)):
        if holder is scope.element or holder.tag == "html" or level == _MOST_ROW_LEVELS:
            return
        yield holder


def elements_in(results: Sequence[Selector]) -> list[Element]:
    return [result.node for result in results if isinstance(result.node, Element)]


def _elements_query(path: Path, language: Language, scope: Scope) -> str:
    if language == "css":
        return path.css
    return path.xpath if scope.element is None else f".{path.xpath}"
