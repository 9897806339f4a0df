"""Tries a query on today's pages, and compares what it gives with what the old query gave."""

import enum
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

import attrs
from turbohtml import Element

from crawlkit.html.selectors import Selector
from crawlkit.induction.elements import (
    former_marker,
    is_beside_content,
    is_in_teaser,
    template_position,
)
from crawlkit.induction.repair.readers import Reader
from crawlkit.induction.repair.usage import split_query
from crawlkit.induction.scopes import Language, Scope, elements_in
from crawlkit.induction.values import RowValue, Value, ValueMatch, list_similarity, pair_up

# From this score, the new values count as the old ones, edited.
_NEAR = 0.5
# A paragraph can be half rewritten and still be far more like itself than like any other.
_NEAR_PARAGRAPH = 0.45
# A list may lack this share of the old values that are still on its page: a menu may have them.
_MOST_MISSED = 0.2
# The credit for a new member of a list in the place of one that has left the page.
_REPLACED = 0.35
# Comparing takes time, and a query that gives this many times the values is not the right one.
_MOST_GROWTH = 10


@attrs.frozen(slots=False, eq=False)
class Case:
    """One use of a query on an old page or row, with today's copy of that page or row."""

    old_values: list[Value]
    old_elements: list[Element]
    old_count: int  # How many results it gave, blank ones too.
    old_scope: Scope
    scope: Scope
    # The links that the query gave in all its cases, by their skeletons.
    old_links: Mapping[str, set[str]]

    @property
    def url(self) -> str:
        return self.scope.response.url

    @property
    def is_rows(self) -> bool:
        return any(isinstance(value, RowValue) for value in self.old_values[:1])

    @property
    def single_value(self) -> Value | None:
        """The old text or URL if there was exactly one. None for lists and rows."""
        return self.old_values[0] if len(self.old_values) == 1 and not self.is_rows else None

    @cached_property
    def is_current_number(self) -> bool:
        """Whether the old value was a number, and not marked as no longer valid."""
        is_number = any(value.has_number for value in self.old_values[:1])
        return is_number and all(former_marker(each) is None for each in self.old_elements[:1])

    def is_former(self, element: Element) -> bool:
        """Whether an element shows a number as no longer valid, though the old one did not."""
        return self.is_current_number and former_marker(element) is not None

    @cached_property
    def _side_tests(self) -> list[Callable[[Element], bool]]:
        """The signs of a place beside the content that the old element did not have."""
        tests = [is_beside_content, is_in_teaser]
        return [test for test in tests if not any(map(test, self.old_elements[:1]))]

    def is_out_of_place(self, element: Element) -> bool:
        """Whether an element is in a menu, a teaser or the like, though the old one was not."""
        return any(test(element) for test in self._side_tests)

    def is_new_link(self, value: Value) -> bool:
        """Whether it is a link like the query's others, to a page that the site did not have.

        The last page of a list has one when the list has grown.
        """
        alike = self.old_links.get(value.skeleton)
        if alike is None:
            return False
        return value.key not in alike and value.key not in self.old_scope.by_key

    def could_be_field(self, element: Element) -> bool:
        """Whether an element that has an old value could be that field, and not a coincidence."""
        # A struck-out price and the price that holds are different fields.
        is_number = any(value.has_number for value in self.old_values[:1])
        has_other_role = is_number and self.is_current_number != (former_marker(element) is None)
        return not has_other_role and not self.is_out_of_place(element)


class Agreement(enum.Enum):
    """How a query's values on today's copy of a page or row compare with the old ones."""

    SAME = enum.auto()
    NEAR = enum.auto()
    CHANGED = enum.auto()  # They differ, and the old values have left the page.
    MISSED = enum.auto()  # They differ, though the page still has the old values.
    ABSENT = enum.auto()  # There was no value, and there is none, or only a link to a new page.
    SPURIOUS = enum.auto()  # There was no value, and now there is.


@attrs.frozen(slots=False, eq=False)
class Attempt:
    """What one query gives in one case."""

    case: Case
    reader: Reader
    language: Language
    query: str

    @cached_property
    def results(self) -> Sequence[Selector]:
        return self.case.scope.select(self.language, self.query)

    @cached_property
    def elements(self) -> list[Element]:
        return elements_of(self.case.scope, self.language, self.query)

    @cached_property
    def is_far_too_many(self) -> bool:
        expected = max(len(self.case.old_values), len(self.case.old_elements), 1)
        return not self.reader.first_only and len(self.results) > _MOST_GROWTH * expected

    @cached_property
    def values(self) -> list[Value]:
        return self.reader.read(self.results, self.case.scope)

    @cached_property
    def pairs(self) -> list[ValueMatch]:
        return pair_up(self.case.old_values, self.values)

    @cached_property
    def missed(self) -> list[Value]:
        """The old values that are still on the page, but that the query does not give."""
        case, paired = self.case, {pair.old for pair in self.pairs}
        return [
            value
            for place, value in enumerate(case.old_values)
            if place not in paired
            and any(
                case.could_be_field(each.element)
                for each in self.reader.find_exactly(value, case.scope)
            )
        ]

    @cached_property
    def score(self) -> float:
        """From 0 to 1. Giving nothing where there was nothing scores 1."""
        old = self.case.old_values
        if not old:
            return 1.0 if self.agrees else 0.0
        if self.gives_former_number:
            return 0.0  # It is yesterday's price, and would beat the query that gives today's.
        return list_similarity(old, self.values, self.pairs) + self._credit_for_turnover()

    @cached_property
    def gives_former_number(self) -> bool:
        """Whether its first value is marked as no longer valid, though the old one was not."""
        return self.case.is_current_number and any(map(self.case.is_former, self.elements[:1]))

    @property
    def could_be_field(self) -> bool:
        return all(map(self.case.could_be_field, self.elements[:1]))

    def _credit_for_turnover(self) -> float:
        """A list of news or of stock gains and loses members overnight, and is the same list."""
        old, new = self.case.old_values, self.values
        if sum(pair.similarity >= 0.8 for pair in self.pairs) < 2:
            return 0.0
        departed = len(old) - len(self.pairs) - len(self.missed)
        replaced = min(departed, len(new) - len(self.pairs))
        if not replaced or not self.is_uniform:
            return 0.0
        return 2 * replaced * _REPLACED / (len(old) + len(new))

    @cached_property
    def is_uniform(self) -> bool:
        """Whether its elements are one list, in no more kinds of place than the old ones were."""
        old_places = set(map(template_position, self.case.old_elements))
        return len(set(map(template_position, self.elements))) <= max(len(old_places), 1)

    @property
    def is_in_old_place(self) -> bool:
        """Whether the elements that the spider uses are where the old ones were in the template."""
        used = self.reader.used(self.elements)
        old_places = set(map(template_position, self.case.old_elements))
        return old_places.issuperset(map(template_position, used))

    @cached_property
    def agreement(self) -> Agreement:
        old = self.case.old_values
        if not old:
            has_grown = all(map(self.case.is_new_link, self.values))
            return Agreement.ABSENT if has_grown else Agreement.SPURIOUS
        # A row is the same if it has the same values, whatever became of the rest of its text.
        equal = 0.9 if self.case.is_rows else 1.0
        exact_pairs = sum(pair.similarity >= equal for pair in self.pairs)
        if exact_pairs == len(old) == len(self.values):
            return Agreement.SAME
        if len(self.missed) > _MOST_MISSED * len(old):
            return Agreement.MISSED
        least = _NEAR_PARAGRAPH if len(old) == 1 and old[0].is_paragraph else _NEAR
        return Agreement.NEAR if self.score >= least else Agreement.CHANGED

    @property
    def agrees(self) -> bool:
        return self.agreement in (Agreement.SAME, Agreement.NEAR, Agreement.ABSENT)

    @property
    def changes_kind(self) -> bool:
        """Whether it gives words where there was a number, as "Ask us" for a price."""
        old, new = self.case.old_values, self.values
        if not old or not new or self.case.is_rows:
            return False
        return old[0].has_number and not any(map(str.isdigit, new[0].key))


@attrs.frozen(slots=False, eq=False)
class Trial:
    """What one query gives in several cases."""

    query: str
    attempts: list[Attempt]

    @cached_property
    def filled(self) -> list[Attempt]:
        """The attempts where the old query gave a value."""
        return [attempt for attempt in self.attempts if attempt.case.old_values]

    @cached_property
    def counts(self) -> Counter[Agreement]:
        return Counter(attempt.agreement for attempt in self.attempts)

    @property
    def found(self) -> int:
        """In how many cases it gives the old values, exactly or nearly."""
        return self.counts[Agreement.SAME] + self.counts[Agreement.NEAR]

    @property
    def lost(self) -> int:
        """In how many cases it gives nothing where there was something."""
        return sum(not attempt.values for attempt in self.filled)

    @cached_property
    def score(self) -> float:
        """The mean score. A rare field's few cases weigh as much as the many without it."""
        absent = [attempt for attempt in self.attempts if not attempt.case.old_values]
        if not self.filled:
            return _mean_score(absent)
        false_share = 1 - _mean_score(absent)
        return _mean_score(self.filled) * (1 - false_share / 2)


def _mean_score(attempts: Sequence[Attempt]) -> float:
    return sum(attempt.score for attempt in attempts) / len(attempts) if attempts else 1.0


def elements_of(scope: Scope, language: Language, query: str) -> list[Element]:
    """The elements that a query gives, or reads its strings from."""
    return elements_in(scope.select(language, split_query(language, query).elements))
