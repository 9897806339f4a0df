"""Signs that a query's values are not the right ones, although they are close to the old ones."""

import re
from collections import Counter
from collections.abc import Sequence

from turbohtml import Element

from crawlkit.induction.elements import is_unshown, overlap, template_position, text_before
from crawlkit.induction.repair.trials import Agreement, Attempt, Case
from crawlkit.induction.scopes import Scope
from crawlkit.induction.values import Value, added_ends

# A list may gain this share from elsewhere on the old page, as when an offer joins the stock.
_MOST_OLD_EXTRAS = 0.2
_MOST_PLACES = 20  # Of one value, or the values of one list, to be looked at.


def adds_captions(attempt: Attempt) -> bool:
    """Whether a list has gained the same text again and again, such as "Step 1", "Step 2".

    That is the template's, and no part of the values. It may be in them, or between them.
    """
    old, new = attempt.case.old_values, attempt.values
    if len(old) < 2 or old[0].is_url or attempt.case.is_rows:
        return False
    # In a list of numbers, new members are all alike apart from their digits.
    is_of_numbers = all(value.has_number for value in old)
    between = [value.key for value in _extras(attempt)]
    if not is_of_numbers and _is_mostly_one_caption(between, len(old)):
        return True
    additions = [added_ends(old[pair.old], new[pair.new]) for pair in attempt.pairs]
    return any(_is_mostly_one_caption(side, len(old)) for side in zip(*additions, strict=True))


def is_fragment(attempt: Attempt) -> bool:
    """Whether it gives part of an old value that its element still has whole.

    `::text` does so when a new template puts a currency sign in an element of its own.
    """
    old = attempt.case.single_value
    if old is None or attempt.agreement is not Agreement.NEAR:
        return False
    whole = [each.element for each in attempt.case.scope.by_key.get(old.key, ())]
    return attempt.values[0].key in old.key and overlap(whole, attempt.elements[:1])


def is_another_field(attempt: Attempt) -> bool:
    """Whether its values only resemble the old ones, and were on the old page beside them."""
    near = [attempt.values[pair.new] for pair in attempt.pairs if pair.similarity < 1]
    if not near or attempt.case.is_rows:
        return False
    return sum(was_elsewhere(value, attempt.case) for value in near) > len(attempt.pairs) / 2


def takes_in_neighbours(attempt: Attempt) -> bool:
    """Whether a list's extra values are not new: the old page had them, outside the list."""
    case = attempt.case
    if case.is_rows:
        return False
    known = sum(was_elsewhere(value, case) for value in _extras(attempt))
    return known > _MOST_OLD_EXTRAS * len(case.old_values)


def takes_in_other_parts(attempt: Attempt) -> bool:
    """Whether it gives extra values that come from another part of the page than the rest."""
    has_extras = len(attempt.values) > max(len(attempt.pairs), 1)
    return has_extras and not attempt.is_uniform


def moves_results(attempt: Attempt) -> bool:
    """Whether the spider picks results by their position, and they are not where they were.

    `rows[1:]` skips a header row. If the new list has no header, it skips a product.
    """
    if not attempt.reader.usage.by_position:
        return False
    has_moved = any(pair.old != pair.new for pair in attempt.pairs)
    return has_moved or len(attempt.results) != attempt.case.old_count


def is_old_copy(attempt: Attempt, *, is_positional: bool) -> bool:
    """Whether it reads a second copy of the old values, which the old page had as well.

    An article may repeat the list that its recipe card has. If only the card is reworded, the
    article still has the old values, but is not the field.
    """
    case = attempt.case
    is_named_value = len(case.old_values) == 1 and not is_positional and attempt.could_be_field
    values = [case.old_values[pair.old] for pair in attempt.pairs][:_MOST_PLACES]
    if is_named_value or case.is_rows or not (values and attempt.elements and case.old_elements):
        return False
    if values[0].is_url or not all(was_elsewhere(value, case) for value in values):
        return False
    old = [place for value in values for place in _places(value, case.old_scope)]
    if sum(len(_places(value, case.scope)) for value in values) >= len(old):
        return False  # No copy has gone.
    copies = [each for each in old if not overlap([each], case.old_elements)]
    return is_positional or any(
        describe(attempt.elements[0]) in {*map(describe, copies)} - {describe(case.old_elements[0])}
        for describe in (template_position, text_before)
    )


def _places(value: Value, scope: Scope) -> list[Element]:
    """The innermost elements that show a value."""
    found = [each.element for each in scope.by_key.get(value.key, ()) if each.is_text]
    outer = {element.parent for element in found}
    return [each for each in dict.fromkeys(found) if each not in outer and not is_unshown(each)]


def _extras(attempt: Attempt) -> list[Value]:
    """The new values that are like none of the old ones."""
    paired = {pair.new for pair in attempt.pairs}
    return [value for place, value in enumerate(attempt.values) if place not in paired]


def was_elsewhere(value: Value, case: Case) -> bool:
    """Whether the old page showed a value in a place that the old query did not read."""
    return any(
        not is_unshown(each.element) and not overlap([each.element], case.old_elements)
        for each in case.old_scope.by_key.get(value.key, ())[:_MOST_PLACES]
        if value.is_url or each.is_text
    )


def _is_mostly_one_caption(texts: Sequence[str], list_length: int) -> bool:
    """Whether one text, whatever the numbers in it, occurs for at least half of a list."""
    captions = Counter(re.sub(r"\d+", "0", text) for text in texts if text)
    return max(captions.values(), default=0) >= max(2, list_length / 2)
