"""Decides whether a query is broken, and whether the evidence for a replacement is enough.

A wrong repair is worse than none, so every doubt here ends in leaving the query as it is.
"""

import enum

import attrs

from crawlkit.induction.elements import name_words, overlap
from crawlkit.induction.repair import flaws
from crawlkit.induction.repair.replacing import Finalist, Replacement
from crawlkit.induction.repair.trials import Agreement, Attempt, Trial
from crawlkit.induction.repair.usage import is_positional

# With several cases: the share in which a replacement must find the old values. The others must
# have changed on the site. A smaller share will do if that many different values are found.
_LEAST_FOUND = 0.5
_LEAST_FOUND_IF_VARIED, _VARIED = 0.25, 5
# The shares in which it may pass over an old value, and give a value where there was none.
_MOST_MISSED = 0.15
_MOST_SPURIOUS = 0.2
# A short text that is never quite the old one must come this close, on average.
_LEAST_SHORT_SCORE = 0.75
# With one case: how far the replacement must be ahead of any that selects something else.
_SCORE_MARGIN = 0.1
# How much better than a query that still gives values its replacement must be.
_CLEAR_GAIN = 0.15
_NEAR_TIE = 0.03
_SHORTEST_VALUE = 3
# This many pages with a value each, which now all give the same one, show a wrong match.
_FEWEST_DISTINCT = 3

# What rules out a candidate if it is so in most cases, and the reason to give.
_FLAWS = [
    (flaws.adds_captions, "The best query also gives the template's text, such as bullets."),
    (flaws.is_fragment, "The old values now span several elements. Read them with get_text()."),
    (flaws.is_another_field, "The best query gives a similar text, which the old page had too."),
    (flaws.takes_in_neighbours, "The best query also gives values that the old one left out."),
    (flaws.takes_in_other_parts, "The best query also gives values from elsewhere on the page."),
    (flaws.moves_results, "The spider picks its results by position, and they have moved."),
]


class QueryStatus(enum.Enum):
    INTACT = "intact"
    REPAIRED = "repaired"
    LEFT = "left"  # It is broken, or may be, and is not repaired.


@attrs.frozen
class QueryDecision:
    """What to do about one query."""

    status: QueryStatus
    current: Trial  # What the query gives today.
    best: Finalist | None = None  # The replacement, or for a query that is left, the nearest miss.
    reason: str = ""  # Why it is left.

    @property
    def is_new_query(self) -> bool:
        """Whether it finds values only in today's pages, as it does once it has been repaired."""
        return not self.current.filled and self.current.counts[Agreement.SPURIOUS] > 0

    @property
    def trial(self) -> Trial:
        """What the query gives today, once the decision is carried out."""
        return (
            self.best.trial if self.best and self.status is QueryStatus.REPAIRED else self.current
        )


def decide(search: Replacement) -> QueryDecision:
    """Keep the query, replace it with the best candidate that has no objection, or report it."""
    current = search.current
    if not current.filled:
        return _decide_without_values(current)
    if all(each.agreement in (Agreement.SAME, Agreement.ABSENT) for each in current.attempts):
        return QueryDecision(QueryStatus.INTACT, current)
    finalists = [each for each in search.finalists() if _improves_on(current, each)]
    objections = {each: _objection(each, finalists, current) for each in finalists}
    # A candidate that scores well below one that was refused is no better founded.
    best_score = max((each.trial.score for each in finalists), default=0.0)
    contenders = [each for each in finalists if each.trial.score >= best_score - _NEAR_TIE]
    if chosen := next((each for each in contenders if not objections[each]), None):
        return QueryDecision(QueryStatus.REPAIRED, current, chosen)
    if not _is_broken(current):
        return QueryDecision(QueryStatus.INTACT, current)
    if not contenders:
        reason = "No query was found that gives its old values."
        return QueryDecision(QueryStatus.LEFT, current, reason=reason)
    return QueryDecision(QueryStatus.LEFT, current, contenders[0], objections[contenders[0]])


def _decide_without_values(current: Trial) -> QueryDecision:
    """For a query that gave no values, such as a test for an icon."""
    matched = [each for each in current.attempts if each.case.old_elements]
    if matched and not any(each.elements for each in current.attempts):
        reason = "Its elements had no text, so there is no value to look for."
        return QueryDecision(QueryStatus.LEFT, current, reason=reason)
    return QueryDecision(QueryStatus.INTACT, current)


def _is_broken(current: Trial) -> bool:
    """Whether the query has stopped finding its values, as opposed to the values having changed."""
    filled = current.filled
    wrong = [
        each
        for each in filled
        if not each.values or each.agreement is Agreement.MISSED or each.changes_kind
    ]
    if len(wrong) > len(filled) / 2:
        return True
    # It gave each page a value of its own, and now gives the same one everywhere.
    old = {each.case.old_values[0].key for each in filled}
    new = {each.values[0].key for each in filled if each.values}
    return len(old) >= _FEWEST_DISTINCT and len(new) == 1 and current.found <= 1


def _improves_on(current: Trial, finalist: Finalist) -> bool:
    """Whether a candidate is so much better than the old query that the old one must be wrong."""
    trial = finalist.trial
    if trial.score <= current.score:
        return False
    if current.lost > len(current.filled) / 2:
        return True
    # When a list moves down by one, yesterday's first value is today's second.
    if finalist.candidate.is_positional and not is_positional(current.query):
        return False
    exact_gain = trial.counts[Agreement.SAME] - current.counts[Agreement.SAME]
    is_often_better = exact_gain >= max(2, _CLEAR_GAIN * len(trial.filled))
    return is_often_better or trial.score - current.score >= _CLEAR_GAIN


def _objection(finalist: Finalist, finalists: list[Finalist], current: Trial) -> str:
    """Why the evidence for a candidate is not enough, or "" if it is."""
    trial = finalist.trial
    objection = _objection_to_results(trial)
    if not objection and finalist.held_out.filled:
        objection = _objection_to_results(finalist.held_out)
    if objection:
        return objection
    by_position = finalist.candidate.is_positional
    copies = [each for each in trial.filled if flaws.is_old_copy(each, is_positional=by_position)]
    if len(copies) > len(trial.filled) / 2:
        return "The best query reads another copy of the old values, which the old page had too."
    if _values_changed_in_place(current):
        return "It still selects the same part of the page, so its values may have changed."
    # The same value on every page is no more evidence than that value on one page.
    distinct = {tuple(each.case.old_values) for each in trial.filled if each.agrees}
    if len(distinct) > 1:
        return ""
    attempt = next(each for each in trial.filled if each.agrees)
    objection = _objection_to_coincidence(finalist, finalists, attempt)
    if not objection and len(trial.filled) == 1:
        objection = _objection_to_one_case(attempt, current.filled[0])
    return objection


def _values_changed_in_place(current: Trial) -> bool:
    """Whether the query is probably right, although another would give the old values.

    In a sale, the price changes where it is, and a list price that was equal to it does not.
    """
    differing = [each for each in current.filled if each.agreement is not Agreement.SAME]
    if len(current.filled) == 1 and any(map(_is_edited_text, differing)):
        return True
    in_place = [each for each in differing if each.values and each.is_in_old_place]
    if len(in_place) <= len(differing) / 2:
        return False
    if len(current.filled) == 1:
        return True
    singles = [each for each in in_place if len(each.values) == len(each.case.old_values) == 1]
    had_equal = [
        each for each in singles if flaws.was_elsewhere(each.case.old_values[0], each.case)
    ]
    return len(had_equal) > len(in_place) / 2


def _is_edited_text(attempt: Attempt) -> bool:
    """Whether it gives the one old value, edited, while a copy such as a breadcrumb was not."""
    old = attempt.case.old_values
    is_near = len(old) == len(attempt.values) == 1 and attempt.score >= _LEAST_SHORT_SCORE
    return is_near and flaws.was_elsewhere(old[0], attempt.case)


def _objection_to_results(trial: Trial) -> str:
    """Why a candidate's values are not close enough to the old ones, or "" if they are."""
    filled, counts = trial.filled, trial.counts
    agreeing = [each for each in filled if each.agrees]
    variety = len({each.case.old_values[0].key for each in agreeing})
    least = _LEAST_FOUND_IF_VARIED if variety >= _VARIED else _LEAST_FOUND
    if counts[Agreement.MISSED] > _MOST_MISSED * len(filled):
        return "The best query passes over old values that are still there."
    if trial.found < least * len(filled):
        return "The best query gives too few of the old values."
    if counts[Agreement.SPURIOUS] > _MOST_SPURIOUS * (len(trial.attempts) - len(filled)):
        return "The best query also gives values where there were none."
    if any(each.gives_former_number for each in filled):
        return "The best query gives values that the page shows as no longer valid."
    if _gives_fixed_text(trial):
        return "The best query gives the same text on every page, as a menu does."
    for has_flaw, objection in _FLAWS:
        if sum(map(has_flaw, filled)) > len(filled) / 2:
            return objection
    if not counts[Agreement.SAME] and all(map(_is_only_similar, agreeing)):
        return "The best query gives texts that are only similar to the old ones."
    return ""


def _gives_fixed_text(trial: Trial) -> bool:
    """Whether it gives one text everywhere, which the old pages had beside their own values."""
    if len({tuple(each.values) for each in trial.filled}) > 1:
        return False
    differing = [each for each in trial.filled if each.values and not each.agrees]
    return any(flaws.was_elsewhere(each.values[0], each.case) for each in differing)


def _is_only_similar(attempt: Attempt) -> bool:
    """Two short texts can share most of their letters and name different things."""
    old = attempt.case.single_value
    if old is None or old.has_number:
        return False
    return not old.is_paragraph and attempt.score < _LEAST_SHORT_SCORE


def _objection_to_coincidence(
    finalist: Finalist, finalists: list[Finalist], attempt: Attempt
) -> str:
    """With one old value to go by, no other element may match it about as well."""
    old, single = attempt.case.old_values, attempt.case.single_value
    if single and len(single.key) < _SHORTEST_VALUE:
        return "The old value is too short to be sure of."
    if single and not single.is_distinctive and not attempt.could_be_field:
        return "The old value is in a place where it may be something else, such as a teaser."
    place = finalist.trial.attempts.index(attempt)
    for rival in finalists:
        theirs = rival.trial.attempts[place]
        if rival.trial.score < finalist.trial.score - _SCORE_MARGIN or _overlap(attempt, theirs):
            continue
        if attempt.could_be_field and not theirs.could_be_field:
            continue
        if theirs.values != attempt.values:
            is_close = attempt.agreement is not Agreement.SAME
        else:
            # A title is repeated in the breadcrumbs, and either will do. Two equal numbers may
            # be different things.
            is_copy = len(old) > 2 or old[0].is_distinctive
            is_close = not is_copy and not _only_first_is_named_as_before(attempt, theirs)
        if is_close:
            return f"{rival.candidate.query} matches the old values about as well."
    return ""


def _only_first_is_named_as_before(one: Attempt, other: Attempt) -> bool:
    """Whether a word of the old element's names, such as "price", tells two elements apart."""
    old = {word for element in one.case.old_elements[:1] for word in name_words(element)}

    def shared(attempt: Attempt) -> set[str]:
        return {word for element in attempt.elements[:1] for word in name_words(element)} & old

    return shared(one) > shared(other)


def _overlap(one: Attempt, other: Attempt) -> bool:
    """Whether two queries select the same elements, or ones that hold each other."""
    return overlap(one.reader.used(one.elements), other.reader.used(other.elements))


def _objection_to_one_case(attempt: Attempt, current: Attempt) -> str:
    """The further tests for a replacement that cannot be verified anywhere else."""
    old = attempt.case.old_values
    if current.values and len(old) == 1 and attempt.agreement is not Agreement.SAME:
        return "It still gives a value, and the best query does not give the old one exactly."
    if len(old) == 1:
        return "" if len(attempt.values) == 1 else "The best query gives other values too."
    if attempt.missed:
        return "The best query passes over old values that are still there."
    return ""
