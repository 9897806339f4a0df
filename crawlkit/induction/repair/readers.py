"""Readers: what the spider takes from a query's results, and where a page has such a value."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import TypeVar

import attrs
from turbohtml import Element

from crawlkit.html.links import hrefs_in
from crawlkit.html.selectors import Selector
from crawlkit.induction.elements import lineage
from crawlkit.induction.ranking import Candidate
from crawlkit.induction.repair.usage import ResultUse
from crawlkit.induction.scopes import OWN_TEXT, WHOLE_TEXT, Occurrence, Scope, elements_in
from crawlkit.induction.values import RowValue, Value

T = TypeVar("T")

# A text that is less like the old value than this is not worth writing selectors for.
_LEAST_SIMILARITY = 0.4
_MOST_ROW_LEVELS = 8
# Added to the cost of a selector that reads another part of the element than the old one did.
_OTHER_PART = 5.0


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

    def queries(self, elements: Candidate, part: str) -> list[Candidate]:
        """The queries that give the spider that part of some elements."""
        return [elements]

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
        return True

    def find(self, old: Value, scope: Scope) -> list[Occurrence]:
        if not self.usage.pattern:
            return super().find(old, scope)
        holders = [each for each in scope.occurrences if old.key in each.value.key.casefold()]
        holders.sort(key=lambda each: len(each.value.key))
        return [each for each in holders if self.can_read(each.part)]

    def find_exactly(self, old: Value, scope: Scope) -> list[Occurrence]:
        return [each for each in scope.by_key.get(old.key, ()) if each.part == self.part]

    def queries(self, elements: Candidate, part: str) -> list[Candidate]:
        found = [elements.reading(part).costing(0.0 if part == self.part else _OTHER_PART)]
        if part == OWN_TEXT and not self.first_only:
            nested = " ::text" if elements.language == "css" else "//text()"
            found.append(attrs.evolve(found[0], query=elements.query + nested).costing(0.5))
        if self.function:
            return [attrs.evolve(each, query=f"{self.function}({each.query})") for each in found]
        return found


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
