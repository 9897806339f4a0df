"""Chooses among candidate queries: by how well they do on some pages, and then by their cost."""

import random
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import islice
from typing import Generic, NamedTuple, TypeVar

import attrs
from turbohtml import Element

from crawlkit.induction.elements import HEADINGS, lineage, name_words
from crawlkit.induction.scopes import OWN_TEXT, WHOLE_TEXT, Language

T = TypeVar("T")

# Added to the cost of a query that joins two, or that is right only in its first match.
FRAGILE = 4.0
# How much cost a difference in score is worth: only a near tie is settled by cost.
_COST_OF_SCORE = 400
# A title is a link in every row of a list. "Read more" and a thumbnail are in only some.
_TITLE_LINK, _MORE_LINK = -3.0, 3.0


@attrs.frozen
class Candidate:
    """A query that might be chosen. The lower its cost, the longer it may last."""

    language: Language
    query: str
    cost: float
    is_positional: bool = False
    is_named: bool = False  # It goes by its elements' own id, class or the like.

    def costing(self, extra: float) -> "Candidate":
        return attrs.evolve(self, cost=self.cost + extra)

    def reading(self, part: str) -> "Candidate":
        """The query for that part of this one's elements."""
        if part == WHOLE_TEXT:
            return self
        if self.language == "css":
            ending = "::text" if part == OWN_TEXT else f"::attr({part})"
        else:
            ending = "/text()" if part == OWN_TEXT else f"/@{part}"
        return attrs.evolve(self, query=self.query + ending)

    def rank(self, score: float) -> float:
        """Lower is better. `score` says how right its results are, from 0 to 1."""
        return self.cost + _COST_OF_SCORE * (1 - score)


class Outcome(NamedTuple, Generic[T]):
    """Some results, with the candidates that give them, cheapest first."""

    results: T
    score: float
    candidates: list[Candidate]

    @property
    def rank(self) -> float:
        return self.candidates[0].rank(self.score)


def by_cost(candidates: Iterable[Candidate]) -> list[Candidate]:
    """Each query once, cheapest first."""
    cheapest: dict[str, Candidate] = {}
    for candidate in sorted(candidates, key=lambda each: (each.cost, len(each.query))):
        cheapest.setdefault(candidate.query, candidate)
    return list(cheapest.values())


def outcomes(
    candidates: Iterable[Candidate],
    run: Callable[[Candidate], T],
    score: Callable[[T], float],
    key: Callable[[T], Hashable] = lambda results: results,
) -> list[Outcome[T]]:
    """Run each query, and score each distinct result once. The best outcome comes first."""
    results: dict[Hashable, T] = {}
    alike = defaultdict(list)
    for candidate in by_cost(candidates):
        found = run(candidate)
        identity = key(found)
        results.setdefault(identity, found)
        alike[identity].append(candidate)
    scored = [Outcome(found, score(found), alike[identity]) for identity, found in results.items()]
    return sorted(scored, key=lambda outcome: outcome.rank)


def cost_of_link(link: Element) -> float:
    """This chooses among the links of one row that lead to the same page."""
    words = {word for each in islice(lineage(link), 2) for word in name_words(each)}
    if "title" in words or link.matches(f":is({HEADINGS}) *, :has({HEADINGS})"):
        return _TITLE_LINK
    return _MORE_LINK if "more" in words else 0.0


def spread(members: Sequence[T], count: int) -> list[T]:
    """Up to that many, in order. Every nth one could miss what a list has at regular intervals."""
    chosen = random.Random(0).sample(range(len(members)), min(count, len(members)))
    return [members[at] for at in sorted(chosen)]
