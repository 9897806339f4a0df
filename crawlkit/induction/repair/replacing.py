"""Searches today's pages for a query that gives the old values, and tests it on other pages."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cached_property

import attrs
from turbohtml import Element

from crawlkit.induction import elements
from crawlkit.induction.paths import PathWriter
from crawlkit.induction.ranking import (
    FRAGILE,
    Candidate,
    Outcome,
    by_cost,
    cost_of_link,
    outcomes,
    spread,
)
from crawlkit.induction.repair.readers import Reader
from crawlkit.induction.repair.trials import Attempt, Case, Trial
from crawlkit.induction.repair.usage import split_query, union
from crawlkit.induction.scopes import Language, Occurrence
from crawlkit.induction.steps import StepWriter

# The search narrows in stages, and these bound each of them.
_SOURCE_CASES = 3  # The cases in which old values are looked for,
_SOURCE_VALUES = 4  # the values of each,
_OCCURRENCES = 12  # and the places where each is found.
_RESULT_SETS = 12  # The distinct results that go on from each such case,
_QUERIES_PER_RESULT = 50  # and the queries for each of them.
_TRAINING_CASES = 16
_FINALISTS_PER_RESULT = 4
_FINALISTS = 24
_MARKER_CASES = 32  # The cases in which struck-out prices are looked for,
_MARKERS = 2  # and how many of them in each.

# A query that scores less in the case that it was written for is dropped.
_LEAST_SCORE = 0.3


@attrs.frozen(eq=False)
class Finalist:
    """A candidate, with its results in every case."""

    candidate: Candidate
    trial: Trial
    # The same results, on the pages that it was not induced from.
    held_out: Trial

    @property
    def rank(self) -> float:
        return self.candidate.rank(self.trial.score)


class Replacement:
    """The search for one query's replacement."""

    def __init__(self, language: Language, query: str, reader: Reader, cases: list[Case]) -> None:
        self._language, self._old_query, self._reader = language, query, reader
        self._cases = cases
        self.current = self._try(query, cases)
        self._training_urls = self._choose_training_pages()

    @cached_property
    def _writer(self) -> PathWriter:
        is_single = all(len(case.old_values) <= 1 for case in self._cases)
        markers = [
            marker
            for case in spread(self._cases, _MARKER_CASES)
            if case.is_current_number
            for marker in case.scope.former_markers[:_MARKERS]
        ]
        return PathWriter(StepWriter(self._old_query, markers), single=is_single)

    def _try(self, query: str, cases: Sequence[Case]) -> Trial:
        return Trial(query, [Attempt(case, self._reader, self._language, query) for case in cases])

    def _choose_training_pages(self) -> set[str]:
        """Half of each kind of page: where the query now fails, still works, or gave nothing."""
        failing = [each.case.url for each in self.current.filled if each.score < 1]
        filled = [each.case.url for each in self.current.filled]
        failing_pages = list(dict.fromkeys(failing))
        working_pages = [url for url in dict.fromkeys(filled) if url not in failing_pages]
        all_pages = dict.fromkeys(case.url for case in self._cases)
        empty_pages = [url for url in all_pages if url not in filled]
        return {*failing_pages[::2], *working_pages[1::2], *empty_pages[1::2]}

    def finalists(self) -> list[Finalist]:
        """The best candidates, best first."""
        training = [case for case in self._cases if case.url in self._training_urls]
        failing = [
            attempt.case
            for attempt in self.current.filled
            if attempt.case.url in self._training_urls and attempt.score < 1
        ]
        candidates, sources = self._search(failing)
        filled = [case for case in training if case.old_values and case not in sources]
        empty = [case for case in training if not case.old_values]
        sample = [*sources, *spread(filled, _TRAINING_CASES), *spread(empty, _TRAINING_CASES // 2)]
        finalists = [self._finalist(each) for each in self._shortlist(candidates, sample)]
        finalists += self._unions(finalists)
        return sorted(finalists, key=lambda finalist: finalist.rank)

    def _search(self, cases: list[Case]) -> tuple[list[Candidate], list[Case]]:
        """Write candidates from the first few cases in which the old values can still be found."""
        candidates: list[Candidate] = []
        sources: list[Case] = []
        for case in spread(cases, 4 * _SOURCE_CASES):
            if promising := self._promising(case):
                sources.append(case)
                candidates += promising
            if len(sources) == _SOURCE_CASES:
                break
        return candidates, sources

    def _promising(self, case: Case) -> list[Candidate]:
        """The candidates that do best in the case that they were written for."""
        found = sorted(self._outcomes(self._write(case), [case]), key=lambda each: -each.score)
        return [
            candidate
            for outcome in found[:_RESULT_SETS]
            if outcome.score >= _LEAST_SCORE
            for candidate in outcome.candidates[:_QUERIES_PER_RESULT]
        ]

    def _outcomes(self, candidates: Iterable[Candidate], cases: list[Case]) -> list[Outcome[Trial]]:
        return outcomes(candidates, lambda each: self._try(each.query, cases), _score, _result_key)

    def _with_cost_of_extra_matches(self, candidate: Candidate, cases: list[Case]) -> Candidate:
        """A query that is right only because the spider takes the first match is fragile."""
        matches = (case.scope.select(candidate.language, candidate.query) for case in cases)
        is_fragile = self._reader.first_only and any(len(each) > 1 for each in matches)
        return candidate.costing(FRAGILE * is_fragile)

    def _write(self, case: Case) -> Iterator[Candidate]:
        for target in self._targets(case):
            place_cost = _cost_of_place(target, case)
            write = self._writer.paths_to_link if target.part == "href" else self._writer.paths_to
            for path in write(target.element, case.scope.element):
                if path.css or self._language == "xpath":
                    candidate = path.candidate(self._language, case.scope).costing(place_cost)
                    yield from self._reader.queries(candidate, target.part)

    def _targets(self, case: Case) -> Iterator[Occurrence]:
        """The places where today's copy has some of the old values."""
        was_unshown = any(map(elements.is_unshown, case.old_elements[:1]))
        seen: set[tuple[Element, str]] = set()
        values_found = 0
        for value in spread(case.old_values, 3 * _SOURCE_VALUES):
            found = [
                each
                for each in self._reader.find(value, case.scope)
                if not case.is_former(each.element)
                # The text in a script or in <title> is a poor stand-in for what a visitor reads.
                if was_unshown or not each.is_text or not elements.is_unshown(each.element)
            ]
            for occurrence in found[:_OCCURRENCES]:
                if (occurrence.element, occurrence.part) not in seen:
                    seen.add((occurrence.element, occurrence.part))
                    yield occurrence
            if found:
                values_found += 1
            if values_found == _SOURCE_VALUES:
                return

    def _shortlist(self, candidates: list[Candidate], sample: list[Case]) -> list[Candidate]:
        """The best candidates on the training pages, with a few for each distinct result."""
        costed = (self._with_cost_of_extra_matches(each, sample) for each in by_cost(candidates))
        ranks = {
            candidate: candidate.rank(outcome.score)
            for outcome in self._outcomes(costed, sample)
            if outcome.score > 0
            for candidate in outcome.candidates[:_FINALISTS_PER_RESULT]
        }
        return sorted(ranks, key=ranks.__getitem__)[:_FINALISTS]

    def _finalist(self, candidate: Candidate) -> Finalist:
        trial = self._try(candidate.query, self._cases)
        unseen = [each for each in trial.attempts if each.case.url not in self._training_urls]
        return Finalist(candidate, trial, Trial(candidate.query, unseen))

    def _unions(self, finalists: list[Finalist]) -> list[Finalist]:
        """For a site that has both designs, or a query of which one part broke: old or new."""
        still_works = any(attempt.pairs for attempt in self.current.filled)
        if not still_works or split_query(self._language, self._old_query).function:
            return []
        unions = []
        for finalist in sorted(finalists, key=lambda each: each.rank)[:_FINALISTS_PER_RESULT]:
            new = finalist.candidate
            query = union(self._language, self._old_query, new.query)
            unions.append(self._finalist(attrs.evolve(new, query=query).costing(FRAGILE)))
        return unions


def _score(trial: Trial) -> float:
    return 0.0 if any(attempt.is_far_too_many for attempt in trial.filled) else trial.score


def _result_key(trial: Trial) -> Hashable:
    """Equal for two queries that give the spider the same results."""
    return tuple(
        tuple(each.get() if each.node is None else each.node for each in used)
        for used in (attempt.reader.used(attempt.results) for attempt in trial.attempts)
    )


def _cost_of_place(target: Occurrence, case: Case) -> float:
    """How unlike the old element a new one is. This chooses among the copies of one value."""
    if not case.old_elements:
        return 0.0
    old, new = case.old_elements[0], target.element
    cost = cost_of_link(new) if target.part == "href" else 0.0
    if case.is_out_of_place(new):
        cost += 3
    if new.tag != old.tag:
        cost += 0.5
    if new.tag == "h1":
        cost -= 1
    # The links "2" and "Next" lead to the same page, but only one does so from every page.
    if old.tag == "a" and elements.words_in(old.text) & elements.words_in(new.text):
        cost -= 1
    # The spider may go on to read the element's first text node, which must not be a blank one.
    if "".join(elements.own_texts(old)).strip() and not "".join(elements.own_texts(new)).strip():
        cost += 1
    return cost
