"""Judges a run that has nothing left to fetch, by comparing it with its baseline."""

import math
from collections.abc import Iterator
from itertools import islice

from msgspec.structs import replace

from crawlkit.model import schema
from crawlkit.model.request import NO_CALLBACK
from crawlkit.model.rows import PIPED, JobState
from crawlkit.model.settings import Settings
from crawlkit.model.verdicts import (
    RUNS_TO_BELIEVE,
    Doubt,
    Problem,
    ProblemKind,
    Profile,
    Quality,
    Tally,
    Verdict,
)
from crawlkit.rules.audit import baselines, doubts
from crawlkit.rules.audit.baselines import ENOUGH_PAGES
from crawlkit.rules.profiles import MAX_EXAMPLES, total
from crawlkit.rules.tables import Tables

# A fall counts only if it is this many standard deviations of chance. A badge that 3 products in
# 100 had last night, and 1 has tonight, has more than halved, and nothing is wrong.
_CHANCE_DEVIATIONS = 2.5
# How many doubts and failures are read in search of examples.
_EXAMPLE_ROWS = 5000


def judge(tables: Tables, settings: Settings) -> Verdict:
    """The verdict on the current run. A run that was once accepted stays accepted."""
    state = tables.state
    this_run = (doubt for _, doubt in tables.each(schema.DOUBTS) if doubt.run == state.run)
    doubted = list(islice(this_run, _EXAMPLE_ROWS))
    verdict = state.verdict
    if verdict is None or not verdict.accepted:
        problems = [_with_examples(tables, one, doubted) for one in problems_of(tables, settings)]
        verdict = Verdict(accepted=not problems, problems=tuple(problems))

    believed, doubtful = [], []
    for doubt in doubted:
        if doubts.is_settled_by_accept(tables, doubt):
            continue
        if verdict.accepted and _is_newly_believed(tables, doubt):
            believed.append(doubt)
        elif doubt.is_open_in(state.run):
            doubtful.append(doubt)
    return replace(
        verdict,
        notes=() if state.baseline.run else tuple(_first_run_notes(tables)),
        doubtful=_described(doubtful),
        believed=_described(believed),
    )


def problems_of(tables: Tables, settings: Settings) -> list[Problem]:
    """Every reason to hold the current run."""
    state, found = tables.state, tables.state.profile.found
    problems = []
    if settings.max_drop is not None and state.baseline.run:
        problems = list(_falls(tables, settings.max_drop))
        if _follows_an_edit(state):
            # An edit can change anything on purpose. But it must not leave a crawl with nothing,
            # and a fix must fix what held the run before it.
            unfixed = {problem.subject for problem in state.open_problems}
            problems = [problem for problem in problems if problem.subject in unfixed]
            found_before = state.baseline.profile.found
            is_listed = any(problem.kind is ProblemKind.ITEMS for problem in problems)
            if state.profile.complete and found_before and not found and not is_listed:
                problems.append(Problem(ProblemKind.ITEMS, found_before, 0))
    if settings.min_items and found < settings.min_items:
        problems.append(Problem(ProblemKind.MIN_ITEMS, settings.min_items, found))
    return problems


def _follows_an_edit(state: JobState) -> bool:
    # A piped seed list has no hash, so it is known only by the start pages that it gave.
    seeds_differ = state.profile.seed_sum != state.baseline.profile.seed_sum
    return baselines.is_edited(state) or (state.invocation.urls == PIPED and seeds_differ)


def _falls(tables: Tables, max_drop: float) -> Iterator[Problem]:
    """All that has fallen from the baseline by more than `max_drop`."""
    now, before = tables.state.profile, tables.state.baseline.profile
    if now.silent_starts > now.proven_starts / 2:
        yield Problem(ProblemKind.STARTS, now.proven_starts, now.proven_starts - now.silent_starts)
    elif now.seed_sum == before.seed_sum and now.productive_starts < before.productive_starts / 2:
        # Compaction or a Bloom filter has forgotten which ones produced, but not how many.
        yield Problem(ProblemKind.STARTS, before.productive_starts, now.productive_starts)
    for callback in tables.profiled_callbacks():
        yield from callback_falls(callback, tables.profile(callback), max_drop)
    if now.complete and before.complete and now.found < before.found * (1 - max_drop):
        yield Problem(ProblemKind.ITEMS, before.found, now.found)


def callback_falls(callback: str, profile: Profile, max_drop: float) -> Iterator[Problem]:
    """The falls in one callback's share of productive pages, and in its fields' fill rates."""
    now = total([profile.current])
    before = _like_for_like(profile, now)
    attempted = now.pages + profile.current.failed
    if before.pages < ENOUGH_PAGES or attempted < ENOUGH_PAGES:
        return
    share = before.produced / before.pages
    if has_fallen(share, now.produced, attempted, max_drop):
        yield Problem(ProblemKind.PAGES, share, now.produced / attempted, callback)

    if now.pages < ENOUGH_PAGES or not (now.items and before.items):
        return
    for field, count in before.filled.items():
        rate, filled = count / before.items, now.filled.get(field, 0)
        if has_fallen(rate, filled, now.items, max_drop):
            yield Problem(ProblemKind.FIELD, rate, filled / now.items, callback, field)


def _like_for_like(profile: Profile, now: Tally) -> Tally:
    """The part of a callback's baseline with which the current run should be compared.

    The current run leaves out the pages that were doubtful before. If it mostly revisits pages, so
    does the baseline. If its pages are mostly new, like tonight's stories, some of them will be
    doubtful as some of last night's were, so the baseline keeps its own.
    """
    normal = total(profile.baseline, [Quality.NORMAL])
    if profile.current.returning > now.pages / 2 and normal.pages >= ENOUGH_PAGES:
        return normal
    return total(profile.baseline)


def has_fallen(rate: float, count: int, out_of: int, max_drop: float) -> bool:
    """Whether `count` is below the old rate by more than `max_drop`, and by more than chance."""
    expected = rate * out_of
    if count == 0 and expected >= ENOUGH_PAGES:
        return max_drop < 1
    by_chance = _CHANCE_DEVIATIONS * math.sqrt(expected * max(1 - rate, 0.0))
    return count < expected * (1 - max_drop) and count < expected - by_chance


def _with_examples(tables: Tables, problem: Problem, doubted: list[Doubt]) -> Problem:
    """The problem, with a few URLs at which to see it."""
    pages = [doubt.queued for doubt in doubted if _shows(doubt, problem)]
    if problem.kind is not ProblemKind.FIELD:
        pages += [row.queued for _, row in tables.scan(schema.FAILED, limit=_EXAMPLE_ROWS)]
    if problem.callback:
        pages = [queued for queued in pages if queued.spec.callback == problem.callback]
    if problem.kind is ProblemKind.STARTS:
        pages = [queued for queued in pages if queued.start]
    urls = [queued.spec.url for queued in sorted(pages, key=lambda queued: queued.id)]

    # A fall need not make any page doubtful, as when a listing has fewer links than it had.
    callbacks = [problem.callback] if problem.callback else tables.profiled_callbacks()
    for profile in map(tables.profile, callbacks):
        urls = urls or profile.urls_by_empty_field.get(problem.field) or profile.urls
    return replace(problem, examples=tuple(dict.fromkeys(urls))[:MAX_EXAMPLES])


def _shows(doubt: Doubt, problem: Problem) -> bool:
    """Whether a doubtful page is one of those that make up the problem."""
    tally = doubt.tally
    if problem.kind is ProblemKind.FIELD:
        return tally.compared and tally.filled.get(problem.field, 0) < tally.items
    return tally.compared and not (tally.produced and tally.found)


def _is_newly_believed(tables: Tables, doubt: Doubt) -> bool:
    """Whether accepting the current run has made the page believed, or is about to."""
    if doubt.believed:
        return doubt.counted_run == tables.state.run
    is_one_short = doubt.accepted_runs == RUNS_TO_BELIEVE - 1
    return is_one_short and doubts.counts_towards_belief(tables.state, doubt)


def _described(doubted: list[Doubt]) -> tuple[str, ...]:
    first = sorted(doubted, key=lambda doubt: doubt.queued.id)[:MAX_EXAMPLES]
    return tuple(f"{doubt.queued.spec.url} ({doubt.cause})" for doubt in first)


def _first_run_notes(tables: Tables) -> Iterator[str]:
    """What a first run, with nothing to compare, can still say: which parts gave nothing."""
    for callback in tables.profiled_callbacks():
        profile = tables.profile(callback)
        now = total([profile.current])
        if callback == NO_CALLBACK or not now.pages:
            continue
        if not profile.has_produced:
            yield f"{callback}() produced nothing on any page."
        never_filled = [repr(name) for name, count in now.filled.items() if not count]
        if never_filled and now.items:
            yield f"No item of {callback}() had a value in {', '.join(never_filled)}."
