"""Compares a run's totals with the baseline, and says whether the run is accepted or held."""

import math
from collections.abc import Iterator

from msgspec.structs import replace

from crawlkit.model.request import NO_CALLBACK
from crawlkit.model.verdicts import Problem, ProblemKind, Profile, Verdict
from crawlkit.rules.audit.baselines import like_for_like
from crawlkit.rules.audit.collapse import ENOUGH
from crawlkit.rules.audit.totals import CallbackTotals, Example, RunTotals

# A fall counts only if it is this many standard deviations of chance. A badge that 3 products in
# 100 had last night, and 1 has tonight, has more than halved, and nothing is wrong.
_CHANCE_DEVIATIONS = 2.5
# An accepted run is partial if its share of empty pages is this much above the baseline's.
_PARTIAL_RISE = 0.05
# A field is steady once this many accepted runs have compared its values.
_STEADY_COMPARISONS = 2


def verdict_of(run: RunTotals) -> Verdict:
    problems = problems_of_values(run)
    if _is_compared(run):
        problems = [*_start_problems(run), *problems, *_count_problems(run)]
    least = run.settings.min_items
    if least and run.found < least:
        problems.append(Problem(ProblemKind.MIN_ITEMS, least, run.found))
    if not (problems or run.state.has_crawled):
        problems.append(Problem(ProblemKind.NO_START))
    return Verdict(
        accepted=not problems,
        problems=tuple(_with_examples(run, problem) for problem in problems),
        notes=() if run.state.baseline_run else tuple(_first_run_notes(run)),
        is_partial=_is_compared(run) and _is_partial(run),
    )


def _is_compared(run: RunTotals) -> bool:
    return run.settings.max_drop is not None and run.state.baseline_run > 0


def problems_of_values(run: RunTotals) -> list[Problem]:
    """The reasons to hold the run that part of it can show, as at a pause."""
    if not _is_compared(run):
        return []
    return [
        replace(problem, callback=name)
        for name, callback in sorted(run.callbacks.items())
        if (profile := run.profiles.get(name))
        for problem in (*_falls(run, callback, profile), *_wrong_values(run, callback, profile))
    ]


def _falls(run: RunTotals, callback: CallbackTotals, profile: Profile) -> Iterator[Problem]:
    """The falls in a callback's share of productive pages, and in its fields' fill rates."""

    def rate_has_fallen(old_count: int, old_total: int, count: int, total: int) -> bool:
        rate = old_count / old_total
        variance = total * rate * max(1 - rate, 0.0)
        if not callback.revisits:
            # New pages are a sample, and so were the baseline's, whose rate may have been luck.
            pooled = (old_count + count) / (old_total + total)
            variance = total * pooled * (1 - pooled) * (1 + total / old_total)
        return has_fallen(rate * total, count, variance, max_drop)

    max_drop = run.settings.max_drop or 0.0
    now, before = callback.sample.all_pages, like_for_like(profile, callback)
    attempted = now.pages + callback.failed
    are_enough = before.pages >= ENOUGH and attempted >= ENOUGH
    if are_enough and rate_has_fallen(before.produced, before.pages, now.produced, attempted):
        yield Problem(ProblemKind.PAGES, before.produced / before.pages, now.produced / attempted)
    if before.items < ENOUGH or now.items < ENOUGH:
        return
    for field, count in before.filled.items():
        rate, filled = count / before.items, now.filled.get(field, 0)
        # An old story that never had the field is no part of a fall, when a full run reads it.
        never_had = callback.unchanged.items - callback.unchanged.filled.get(field, 0)
        lost = now.items - filled - (0 if field in run.settings.volatile_fields else never_had)
        is_excused = field not in now.filled and (run.follows_an_edit or profile.predates_edit)
        if is_excused or lost <= max_drop * rate * now.items:
            continue
        if rate_has_fallen(count, before.items, filled, now.items):
            yield Problem(ProblemKind.FIELD, rate, filled / now.items, field=field)


def _wrong_values(run: RunTotals, callback: CallbackTotals, profile: Profile) -> Iterator[Problem]:
    for field in run.field_changes(callback):
        problem = field.collapse(run.settings.max_drop or 0.0)
        is_steady = (
            profile.comparisons.get(field.name, 0) >= _STEADY_COMPARISONS
            and field.name not in profile.unsteady_fields
        )
        if problem is None and is_steady and not (run.follows_an_edit or profile.predates_edit):
            problem = field.strangeness()
        if problem:
            yield problem


def _start_problems(run: RunTotals) -> Iterator[Problem]:
    if run.silent_starts > run.known_starts / 2:
        yield Problem(ProblemKind.STARTS, run.known_starts, run.known_starts - run.silent_starts)


def _count_problems(run: RunTotals) -> Iterator[Problem]:
    state, before, found = run.state, run.baseline.found, run.found
    # The new `once` pages are tonight's news, of which there may be any number.
    is_news = run.has_once_items and state.incremental and not state.full
    if not (before and state.complete) or is_news:
        return
    max_drop = run.settings.max_drop or 0.0
    if run.follows_an_edit:
        is_too_few = not found
    elif run.baseline.complete:
        # The variance of a count is about the count itself.
        is_too_few = has_fallen(before, found, before, max_drop) or (not found and max_drop < 1)
    else:
        is_too_few = False
    if is_too_few:
        yield Problem(ProblemKind.ITEMS, before, found)


def has_fallen(expected: float, count: int, variance: float, max_drop: float) -> bool:
    """Whether a count is below what was expected by more than `max_drop`, and than chance."""
    if count == 0 and expected >= ENOUGH:
        return max_drop < 1
    by_chance = _CHANCE_DEVIATIONS * math.sqrt(variance)
    return count < expected * (1 - max_drop) and count < expected - by_chance


def _is_partial(run: RunTotals) -> bool:
    """Whether unusually many pages are empty or placeholders."""
    pages, empty, expected = 0, 0, 0.0
    for name in run.callbacks.keys() & run.profiles.keys():
        callback = run.callbacks[name]
        now, before = callback.sample.all_pages, like_for_like(run.profiles[name], callback)
        pages += now.pages
        empty += now.empty
        expected += now.pages * before.empty / max(before.pages, 1)
    return empty >= ENOUGH and empty - expected > _PARTIAL_RISE * pages


def _with_examples(run: RunTotals, problem: Problem) -> Problem:
    """The problem, with a few URLs at which to see it."""
    best: dict[ProblemKind, Example | str] = {
        ProblemKind.FIELD: problem.field,
        ProblemKind.ONE_VALUE: Example.CHANGED_ITEM,
        ProblemKind.STRANGE_VALUES: Example.CHANGED_ITEM,
        ProblemKind.STARTS: Example.SILENT_START,
    }
    # A fall need not make any page faulty, as when a listing has fewer links than it had.
    for wanted in (best.get(problem.kind), Example.FAULTY_PAGE, Example.NORMAL_PAGE):
        if wanted and (urls := run.example_urls(wanted, problem.callback)):
            return replace(problem, examples=tuple(urls))
    return problem


def _first_run_notes(run: RunTotals) -> Iterator[str]:
    """What a first run, with nothing to compare, can still say: which parts gave nothing."""
    for name, callback in sorted(run.callbacks.items()):
        now = callback.sample.all_pages
        if now.pages and not now.produced and name != NO_CALLBACK:
            yield f"{name}() produced nothing on any page."
        if never_filled := [repr(field) for field, count in now.filled.items() if not count]:
            yield f"No item of {name}() had a value in {', '.join(never_filled)}."
