"""The audit's second pass: sums up a run's results, and gives its verdict and the next baseline."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator

import attrs
from msgspec.structs import replace

from crawlkit.model.events import Event, ItemData, RequestEvent
from crawlkit.model.page_results import PageResult, ResultKind
from crawlkit.model.request import NO_CALLBACK
from crawlkit.model.rows import PIPED, JobState
from crawlkit.model.settings import Settings
from crawlkit.model.verdicts import (
    Baseline,
    DoubtKind,
    Problem,
    ProblemKind,
    Profile,
    Sample,
    Tally,
    Verdict,
)
from crawlkit.rules.audit import baselines, values
from crawlkit.rules.audit.collapse import ENOUGH, Collapses
from crawlkit.rules.audit.rechecks import Rechecks

MAX_EXAMPLES = 3
# An unlinked item goes on this accepted, complete run in a row without it.
RUNS_TO_REMOVE = 3

# A fall counts only if it is this many standard deviations of chance. A badge that 3 products in
# 100 had last night, and 1 has tonight, has more than halved, and nothing is wrong.
_CHANCE_DEVIATIONS = 2.5
# An accepted run is partial if its share of empty pages is this much above the baseline's.
_PARTIAL_RISE = 0.05
# A field is steady once this many accepted runs have compared its values.
_STEADY_COMPARISONS = 2
_MAX_PAIRS = 1000
_MAX_START_PAGES = 200
_CHECKSUM_BYTES = 7
# What an example shows, where that is not an empty field.
_ANY, _FAULT, _CHANGE, _START = "\0any", "\0fault", "\0change", "\0start"


@attrs.define
class _Callback:
    """One callback's compared pages in the run."""

    sample: Sample = attrs.Factory(Sample)
    returning: int = 0  # Pages that an earlier run did too.
    failed: int = 0  # Requests that failed, and so are in no tally.
    longest_fields: Counter[str] = attrs.Factory(Counter)
    # An even sample of its known items' events, before and now: every `stride`th of `known_items`.
    pairs: list[tuple[int, int]] = attrs.Factory(list)
    known_items: int = 0
    stride: int = 1

    def add_pair(self, pair: tuple[int, int]) -> None:
        if self.known_items % self.stride == 0:
            self.pairs.append(pair)
        self.known_items += 1
        if len(self.pairs) > _MAX_PAIRS:
            self.pairs, self.stride = self.pairs[::2], 2 * self.stride


class Audit:
    """Give `add` every result of a run, and `note_event` the events that it wants. Then ask it."""

    def __init__(
        self, state: JobState, baseline: Baseline, collapses: Collapses, settings: Settings
    ) -> None:
        self._state = state
        self._baseline = baseline
        self._collapses = collapses
        self._settings = settings
        self.found = 0
        self.rechecks = Rechecks(baseline)
        self.has_waiting_items = False
        self._results = 0
        self._has_once_items = False
        self._callbacks: dict[str, _Callback] = defaultdict(_Callback)
        self._old_starts = set(baseline.start_pages)
        self._starts: list[bytes] = []  # Those that produced something.
        self._proven_starts = self._silent_starts = self._start_checksum = 0
        # Requests, by their callback and what they show.
        self._examples: dict[tuple[str, str], list[int]] = defaultdict(list)
        self._urls: dict[int, str] = {}
        self._items: dict[int, values.Fields] = {}

    # Reading the run

    def add(self, result: PageResult) -> bool:
        """Give a result its final suspicion, and count it. Returns whether that one is new."""
        suspicion = self._collapses.suspicion_of(result)
        is_new = suspicion != result.suspicion
        result.suspicion = suspicion
        self._results += 1
        self.has_waiting_items |= result.is_waiting or is_new
        self.rechecks.count(result)
        self._count(result)
        return is_new

    @property
    def has_all_results(self) -> bool:
        """Whether every page of the run was read. Compaction drops an accepted run's results."""
        return self._results >= self._state.counts.get("pages", 0) or not self._state.is_accepted

    def _count(self, result: PageResult) -> None:
        page, kind = result.record, result.doubt_kind
        produced = result.produced and not result.is_placeholder
        if not result.is_placeholder:
            self.found += page.found
        if page.once and page.found:
            self._has_once_items = True
        if result.start:
            works = produced and not result.is_blank and not self._is_notice(result)
            self._add_start(result, produced=works)
        if not result.compared or kind is DoubtKind.SOFT_404:
            return
        callback = self._callbacks[page.callback]
        self._keep_example(result, _ANY if produced and not result.is_blank else _FAULT)
        if result.kind is ResultKind.FAILED:
            callback.failed += 1
            return

        tally = _tally_for(callback.sample, result)
        tally.pages += 1
        tally.produced += produced
        callback.returning += result.old_signatures is not None
        if kind and result.kind is not ResultKind.MISSING and (result.is_blank or not produced):
            tally.empty += 1
        if page.items and not result.is_placeholder:
            self._add_items(result, callback, tally)

    def _is_notice(self, start: PageResult) -> bool:
        """Whether a start page that had links now gives one other item, and no link.

        Without an edit, the fall in the number of items shows this.
        """
        has_lost_links = start.had_links and not start.record.has_links
        is_other_item = start.record.items == 1 and start.gave_something_else
        return has_lost_links and is_other_item and self._follows_an_edit

    def _add_items(self, result: PageResult, callback: _Callback, tally: Tally) -> None:
        page = result.record
        tally.items += page.items
        tally.with_items += 1
        tally.unique_items += self._collapses.is_unique(result, 0)
        tally.unique_texts += self._collapses.is_unique(result, 1)
        baselines.add_filled(tally, page.filled)
        callback.longest_fields[result.longest_field] += 1
        for name, count in page.filled.items():
            if count < page.items and name in tally.filled:
                self._keep_example(result, name)
        for before, now in result.pairs:
            callback.add_pair((before, now))
        if result.pairs and not result.gave_the_same:
            self._keep_example(result, _CHANGE)

    def _add_start(self, result: PageResult, *, produced: bool) -> None:
        self._start_checksum ^= int.from_bytes(result.fingerprint[-_CHECKSUM_BYTES:])
        if produced and len(self._starts) < _MAX_START_PAGES:
            self._starts.append(result.fingerprint)
        if result.fingerprint in self._old_starts:
            self._proven_starts += 1
            if not produced:
                self._silent_starts += 1
                self._keep_example(result, _START)

    def _keep_example(self, result: PageResult, shows: str) -> None:
        requests = self._examples[result.record.callback, shows]
        if len(requests) < MAX_EXAMPLES and result.record.request not in requests:
            requests.append(result.record.request)

    def wanted_events(self) -> list[int]:
        """The events with the items to compare, and with the URLs to show, in order."""
        wanted = {seq for one in self._callbacks.values() for pair in one.pairs for seq in pair}
        return sorted(wanted.union(*self._examples.values()))

    def note_event(self, event: Event) -> None:
        if isinstance(event, ItemData):
            self._items[event.seq] = values.fields_of(event.item, self._settings.volatile_fields)
        elif isinstance(event, RequestEvent):
            self._urls[event.seq] = event.queued.spec.url

    # The verdict

    def verdict(self) -> Verdict:
        problems = self.problems_of_values()
        if self._is_compared:
            problems = [*self._start_problems(), *problems, *self._count_problems()]
        least = self._settings.min_items
        if least and self.found < least:
            problems.append(Problem(ProblemKind.MIN_ITEMS, least, self.found))
        if not (problems or self._state.has_crawled):
            problems.append(Problem(ProblemKind.NO_START))
        return Verdict(
            accepted=not problems,
            problems=tuple(map(self._with_examples, problems)),
            notes=() if self._state.baseline_run else tuple(self._first_run_notes()),
            is_partial=self._is_partial(),
        )

    @property
    def _is_compared(self) -> bool:
        return self._settings.max_drop is not None and self._state.baseline_run > 0

    @property
    def _follows_an_edit(self) -> bool:
        invocation, baseline = self._state.invocation, self._baseline
        # A piped seed list has no hash, so it is known only by the start pages that it gave.
        seeds_differ = invocation.urls == PIPED and self._start_checksum != baseline.start_checksum
        return invocation.edition != baseline.edition or seeds_differ

    def problems_of_values(self) -> list[Problem]:
        """The reasons to hold the run that part of it can show, as at a pause."""
        if not self._is_compared:
            return []
        return [
            replace(problem, callback=name)
            for name, callback in sorted(self._callbacks.items())
            if (profile := self._baseline.profiles.get(name))
            for problem in (*self._falls(callback, profile), *self._wrong_values(callback, profile))
        ]

    def _falls(self, callback: _Callback, profile: Profile) -> Iterator[Problem]:
        """The falls in a callback's share of productive pages, and in its fields' fill rates."""
        now, before = self._now_and_before(callback, profile)
        attempted = now.pages + callback.failed
        if before.pages >= ENOUGH and attempted >= ENOUGH:
            share = before.produced / before.pages
            if self._has_fallen(share, now.produced, attempted):
                yield Problem(ProblemKind.PAGES, share, now.produced / attempted)
        if before.items < ENOUGH or now.items < ENOUGH:
            return
        for field, count in before.filled.items():
            rate, filled = count / before.items, now.filled.get(field, 0)
            is_excused = field not in now.filled and self._follows_an_edit
            if self._has_fallen(rate, filled, now.items) and not is_excused:
                yield Problem(ProblemKind.FIELD, rate, filled / now.items, field=field)

    def _now_and_before(self, callback: _Callback, profile: Profile) -> tuple[Tally, Tally]:
        now = baselines.all_pages([callback.sample])
        return now, baselines.like_for_like(profile, revisits=callback.returning > now.pages / 2)

    def _has_fallen(self, rate: float, count: int, out_of: int) -> bool:
        expected = rate * out_of
        variance = expected * max(1 - rate, 0.0)
        return has_fallen(expected, count, variance, self._settings.max_drop or 0.0)

    def _wrong_values(self, callback: _Callback, profile: Profile) -> Iterator[Problem]:
        for field in self._field_changes(callback):
            problem = field.collapse(self._settings.max_drop or 0.0)
            is_steady = (
                profile.comparisons.get(field.name, 0) >= _STEADY_COMPARISONS
                and field.name not in profile.unsteady_fields
            )
            if problem is None and is_steady and not self._follows_an_edit:
                problem = field.strangeness()
            if problem:
                yield problem

    def _field_changes(self, callback: _Callback) -> Iterator[values.FieldChanges]:
        items = self._items  # Compaction may have dropped some.
        pairs = [
            (items[old], items[new]) for old, new in callback.pairs if {old, new} <= items.keys()
        ]
        return values.changes_by_field(pairs)

    def _start_problems(self) -> Iterator[Problem]:
        proven, silent = self._proven_starts, self._silent_starts
        if silent > proven / 2:
            yield Problem(ProblemKind.STARTS, proven, proven - silent)

    def _count_problems(self) -> Iterator[Problem]:
        state, before, found = self._state, self._baseline.found, self.found
        # The new `once` pages are tonight's news, of which there may be any number.
        is_news = self._has_once_items and state.incremental and not state.full
        if not (before and state.complete) or is_news:
            return
        max_drop = self._settings.max_drop or 0.0
        if self._follows_an_edit:
            is_too_few = not found
        elif self._baseline.complete:
            # The variance of a count is about the count itself.
            is_too_few = has_fallen(before, found, before, max_drop) or (not found and max_drop < 1)
        else:
            is_too_few = False
        if is_too_few:
            yield Problem(ProblemKind.ITEMS, before, found)

    def _is_partial(self) -> bool:
        """Whether unusually many pages are empty or placeholders."""
        pages, empty, expected = 0, 0, 0.0
        for name, profile in self._baseline.profiles.items() if self._is_compared else ():
            now, before = self._now_and_before(self._callbacks.get(name, _Callback()), profile)
            pages += now.pages
            empty += now.empty
            expected += now.pages * before.empty / max(before.pages, 1)
        return empty >= ENOUGH and empty - expected > _PARTIAL_RISE * pages

    def _with_examples(self, problem: Problem) -> Problem:
        """The problem, with a few URLs at which to see it."""
        best = {
            ProblemKind.FIELD: problem.field,
            ProblemKind.ONE_VALUE: _CHANGE,
            ProblemKind.STRANGE_VALUES: _CHANGE,
            ProblemKind.STARTS: _START,
        }
        # A fall need not make any page faulty, as when a listing has fewer links than it had.
        for wanted in (best.get(problem.kind), _FAULT, _ANY):
            urls = [
                self._urls[request]
                for (callback, shows), requests in self._examples.items()
                if shows == wanted and problem.callback in ("", callback)
                for request in requests
                if request in self._urls
            ]
            if urls:
                return replace(problem, examples=tuple(urls[:MAX_EXAMPLES]))
        return problem

    def _first_run_notes(self) -> Iterator[str]:
        """What a first run, with nothing to compare, can still say: which parts gave nothing."""
        for name, callback in sorted(self._callbacks.items()):
            now = baselines.all_pages([callback.sample])
            if now.pages and not now.produced and name != NO_CALLBACK:
                yield f"{name}() produced nothing on any page."
            if never_filled := [repr(field) for field, count in now.filled.items() if not count]:
                yield f"No item of {name}() had a value in {', '.join(never_filled)}."

    # The next baseline

    def learnt(self) -> Baseline:
        """What the next run is to be compared with, once this one has been accepted."""
        state, old = self._state, self._baseline
        profiles = dict(old.profiles)
        for name, callback in self._callbacks.items():
            profiles[name] = self._learn(callback, old.profiles.get(name) or Profile())
        complete_runs = (*old.complete_runs, state.run) if state.complete else old.complete_runs
        return Baseline(
            edition="" if state.was_edited else state.invocation.edition,
            found=self.found,
            complete=state.complete,
            complete_runs=complete_runs[1 - RUNS_TO_REMOVE :],
            start_pages=tuple(self._starts),
            start_checksum=self._start_checksum,
            profiles=profiles,
        )

    def _learn(self, callback: _Callback, old: Profile) -> Profile:
        sample, edited = callback.sample, self._state.baseline_run and self._follows_an_edit
        if self._state.is_overruled:
            # The new normal includes the pages that were doubtful by the old one.
            sample = Sample(normal=baselines.all_pages([sample]))
        starts_again = bool(edited or self._state.is_overruled)
        profile = baselines.learn(old, sample, starts_again=starts_again)
        callback.longest_fields.pop("", None)
        if callback.longest_fields:
            [(profile.longest_field, _)] = callback.longest_fields.most_common(1)
        for field in self._field_changes(callback):
            if not field.has_mostly_changed:
                profile.comparisons[field.name] = profile.comparisons.get(field.name, 0) + 1
            elif not edited and field.name not in profile.unsteady_fields:
                profile.unsteady_fields += (field.name,)
        return profile


def _tally_for(sample: Sample, result: PageResult) -> Tally:
    if result.is_blank or result.is_placeholder:
        return sample.worthless
    # Where 95% of products have a price, nearly every long listing has one without.
    is_fair = not result.suspicion or result.suspicion.kind is DoubtKind.PARTLY_INCOMPLETE
    return sample.normal if result.produced and is_fair else sample.doubtful


def has_fallen(expected: float, count: int, variance: float, max_drop: float) -> bool:
    """Whether a count is below what was expected by more than `max_drop`, and than chance."""
    if count == 0 and expected >= ENOUGH:
        return max_drop < 1
    by_chance = _CHANCE_DEVIATIONS * math.sqrt(variance)
    return count < expected * (1 - max_drop) and count < expected - by_chance
