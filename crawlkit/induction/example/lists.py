"""Recognises the members of a list, which are rows or links, and chooses a query for them."""

import re
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import islice, takewhile
from typing import TypeVar
from urllib.parse import parse_qsl, urlsplit

from turbohtml import Element

from crawlkit.html.links import hrefs_in
from crawlkit.html.selectors import Selector
from crawlkit.induction import elements
from crawlkit.induction.elements import lineage, only_elements, position
from crawlkit.induction.paths import Path, PathWriter
from crawlkit.induction.ranking import Candidate, Outcome, by_cost, cost_of_link, outcomes
from crawlkit.induction.scopes import Scope, elements_in
from crawlkit.induction.steps import StepWriter, meaningful_classes, tag_step

T = TypeVar("T", bound=Hashable)

_LEVELS_COMPARED = 5
_MOST_CANDIDATES = 600
# The factor for a query with any fault. One header among 2,000 rows would pass for a near tie.
_INEXACT = 0.98


def _are_like(one: Element, other: Element) -> bool:
    """Whether two elements could be made by the same line of a template."""
    if one.tag != other.tag:
        return False
    if one.tag == "td" and position(one) != position(other) and not _is_in_grid(one):
        return False
    if one.tag in ("tr", "body", "html"):
        return True  # Their classes give stripes, or describe the page.
    ours, theirs = meaningful_classes(one), meaningful_classes(other)
    if not ours or not theirs or not ours.isdisjoint(theirs):
        return True
    # In a list, a class may name a state or a section, as `li.sold` or `section.desserts` does.
    return _is_one_of_many(one) and _hold_the_same(one, other)


@lru_cache(maxsize=256)
def _is_one_of_many(element: Element) -> bool:
    siblings = only_elements(element.parent.children if element.parent else ())
    return sum(_hold_the_same(element, each) for each in siblings) > 2


def _hold_the_same(one: Element, other: Element) -> bool:
    ours, theirs = _inner_markup(one), _inner_markup(other)
    return len(ours) > 2 and share_in_common(ours, theirs) >= 2 / 3


@lru_cache(maxsize=256)
def _inner_markup(element: Element) -> set[tuple[str, str]]:
    return set().union(*map(markup_of, only_elements(element.children)))


def share_in_common(some: set[T], others: set[T]) -> float:
    return len(some & others) / len(some | others)


def _is_in_grid(cell: Element) -> bool:
    """Whether a table only lays out a list, with a member in each cell."""
    return bool(cell.xpath("not(../../..//th) and count(../td[.//a][.//img]) > 1"))


def peers(element: Element, scope: Scope) -> list[Element]:
    """The elements of a page that are like this one, and have surroundings like its own."""
    around = list(islice(lineage(element), _LEVELS_COMPARED))
    is_beside = elements.is_beside_content(element)
    return [
        each
        for each in elements_in(scope.select("css", tag_step(element).css))
        if all(map(_are_like, around, lineage(each)))
        if elements.is_beside_content(each) == is_beside
    ]


def markup_of(element: Element) -> set[tuple[str, str]]:
    """The tags of an element and of all that is in it, with their classes."""
    found = (element, *element.iter_elements())
    return {(each.tag, name) for each in found for name in ("", *meaningful_classes(each))}


def levels_to_rows(members: Sequence[Element]) -> int:
    """How far up from some elements each still has an ancestor that holds none of the others."""
    levels = zip(*map(lineage, members), strict=False)
    return sum(1 for _ in takewhile(lambda level: len(set(level)) == len(members), levels)) - 1


def url_shape(url: str) -> Hashable:
    """What the URLs of one kind of page tend to have in common."""
    parts = urlsplit(url)
    first, *others = parts.path.strip("/").split("/")
    folder = re.sub(r"\d+", "0", first) if others else ""
    return parts.netloc, folder, len(others), frozenset(dict(parse_qsl(parts.query)))


def list_key(link: Element, url: str) -> Hashable:
    """What is equal for the links of one list."""
    return elements.template_position(link), meaningful_classes(link), url_shape(url)


def candidates_for(paths: Iterable[Path], page: Scope) -> Iterator[Candidate]:
    return (path.candidate(path.best_language, page) for path in paths)


def choose_links(
    links: list[Element],
    wanted: Mapping[Scope, Collection[str]],
    harmless: Collection[str] = (),
) -> Outcome[tuple[frozenset[str], ...]]:
    """The query for `follow_all` that best gives the wanted URLs of each page.

    `links` are some of the first page's. Giving a `harmless` URL does not count against one.
    """
    writer = PathWriter(StepWriter(), single=all(len(each) <= 1 for each in wanted.values()))
    candidates = [
        candidate.costing(cost_of_link(link))
        for link in links
        for candidate in candidates_for(writer.paths_to_link(link, None), next(iter(wanted)))
    ]

    def urls(results: Sequence[Selector], page: Scope) -> Iterator[str]:
        given = (page.value(href, "href").text for href in hrefs_in(results))
        return (url for url in given if url in wanted[page] or url not in harmless)

    return best_query(candidates, wanted, urls)


def best_query(
    candidates: list[Candidate],
    wanted: Mapping[Scope, Collection[T]],
    read: Callable[[Sequence[Selector], Scope], Iterable[T]],
) -> Outcome[tuple[frozenset[T], ...]]:
    """The candidates whose results on each page come nearest to the wanted ones."""

    def run(each: Candidate) -> tuple[frozenset[T], ...]:
        return tuple(frozenset(read(p.select(each.language, each.query), p)) for p in wanted)

    def score(results: tuple[frozenset[T], ...]) -> float:
        pairs = list(zip(results, wanted.values(), strict=True))
        right = sum(len(given.intersection(expected)) for given, expected in pairs)
        share = right / sum(len(given.union(expected)) for given, expected in pairs)
        return share if share == 1 else share * _INEXACT

    return outcomes(by_cost(candidates)[:_MOST_CANDIDATES], run, score)[0]
