"""One use of a query on an old page, and where on today's copy its values could rightly be."""

from collections.abc import Callable
from functools import cached_property

import attrs
from turbohtml import Element

from crawlkit.induction.elements import former_marker, is_beside_content, is_in_teaser
from crawlkit.induction.repair.readers import Scope
from crawlkit.induction.values import RowValue, Value


@attrs.frozen(slots=False, eq=False)
class Case:
    """One use of a query on an old page or row, with today's copy of that page or row."""

    old_values: list[Value]
    old_elements: list[Element]
    old_count: int  # How many results it gave, blank ones too.
    old_scope: Scope
    scope: Scope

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

    @property
    def _is_number(self) -> bool:
        return any(value.has_number for value in self.old_values[:1])

    @cached_property
    def is_former_number(self) -> bool:
        """Whether the old value was marked as no longer valid, as a struck-out price is."""
        return self._is_number and any(former_marker(e) is not None for e in self.old_elements[:1])

    @property
    def is_current_number(self) -> bool:
        return self._is_number and not self.is_former_number

    def is_former(self, element: Element) -> bool:
        """Whether an element shows a number as no longer valid, though the old one did not."""
        return self.is_current_number and former_marker(element) is not None

    def is_current(self, element: Element) -> bool:
        """Whether an element shows a number as valid, though the old one was struck out."""
        return self.is_former_number and former_marker(element) is None

    @cached_property
    def _side_tests(self) -> list[Callable[[Element], bool]]:
        """The signs of a place beside the content that the old element did not have."""
        tests = [is_beside_content, is_in_teaser]
        return [test for test in tests if not any(map(test, self.old_elements[:1]))]

    def is_out_of_place(self, element: Element) -> bool:
        """Whether an element is in a menu, a teaser or the like, though the old one was not."""
        return any(test(element) for test in self._side_tests)

    def could_be_field(self, element: Element) -> bool:
        """Whether an element that has an old value could be that field, and not a coincidence."""
        has_other_role = self.is_former(element) or self.is_current(element)
        return not has_other_role and not self.is_out_of_place(element)
