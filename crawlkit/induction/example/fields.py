"""Chooses a field's query, by trying each candidate on other pages or rows.

Only the example's value is known. So a result elsewhere is judged by whether it has the example's
shape and label, and agrees with the other places that had the example's value.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice
from statistics import fmean

import attrs
from turbohtml import Element, Text

from crawlkit.induction import elements
from crawlkit.induction.example.neighbours import Hit, Neighbours
from crawlkit.induction.example.places import Place, resemblance
from crawlkit.induction.paths import PathWriter
from crawlkit.induction.ranking import Candidate, by_cost
from crawlkit.induction.scopes import OWN_TEXT, WHOLE_TEXT, Scope, elements_in
from crawlkit.induction.steps import StepWriter
from crawlkit.induction.values import folded
from crawlkit.text.formatting import plural

_ELLIPSES = ("…", "...")

_MOST_PLACES = 10
_FAR_WORSE = 7.0  # A place that costs this much more than the best is not tried.
_QUERIES_PER_KIND = 8  # For one place. A kind is such as "by its name" or "by position".
_LAZY_SOURCE = re.compile(r"data-(lazy-)?(src|original)")

# What a good value on every other page is worth, in the units of a selector's cost.
_WORTH_OF_VALUES = 24.0
# The credit for another field's value. A good value has 1, and no value has 0.
_NEIGHBOUR = -2.0
_AGREEMENT = 4.0  # Is subtracted if another place gives the same values.
_NAMED_AS_FIELD = 3.0  # Is subtracted if the place's label or class has the field's name.
_NAMED_AS_OTHER = 6.0  # Is added if it has the name of another field instead.
_CONSTANT = 3.0  # Is added if it gives one value everywhere, as a menu does.
_SHORTENED = 8.0  # Is added if it cuts long values short, and another place has them whole.
_SEVERAL = 6.0  # Is added if a page that lacks the field would give the next match.
_IN_TEASER = 3.0
_LAST_ON_PAGE = 3.0  # Is added in part. A page begins with what it is about.
_CLOSE_RIVAL = 2.5


@attrs.frozen
class Reading:
    """How a spider makes a value of a query's results. `read` and `code` must agree."""

    is_text: bool
    is_url: bool
    pattern: str

    def read(self, candidate: Candidate, scope: Scope) -> Hit | None:
        results = scope.select(candidate.language, candidate.query)
        if self.pattern:
            results = list(islice((each for each in results if each.re_first(self.pattern)), 2))
        if not results:
            return None
        first, before, after = results[0], "", ""
        source = first.node if isinstance(first.node, Element) else first.get()
        if self.pattern:
            value = first.re_first(self.pattern) or ""
            if found := re.search(self.pattern, first.get()):
                start, end = found.span(found.lastindex or 0)
                before, after = found.string[:start], found.string[end:]
        else:
            value = scope.shown_text(first) if self.is_text else first.get()
        value = scope.response.urljoin(value) if self.is_url else value
        if len(results) > 1 and not self.pattern:  # One element's several texts are one match.
            results = scope.select(candidate.language, candidate.query.removesuffix("::text"))
        return Hit(value, source, len(results) > 1, before, after) if value.strip() else None

    def code(self, results: str, pattern: str) -> str:
        """The Python for `read`, given that for the results and for the pattern."""
        if self.pattern:
            value = f"{results}.re_first({pattern})"
        else:
            value = f"text({results})" if self.is_text else f"{results}.get()"
        if self.is_text or (self.pattern and not self.is_url):
            return value
        return f"response.urljoin({value}) or None" if self.is_url else f"{value} or None"


@attrs.frozen(kw_only=True)
class Field:
    """A field of the items, with what it gave in each page or row that it was tried on."""

    name: str
    values: list[str | None]
    place: Place | None = None  # Where it reads the example.
    query: Candidate | None = None  # None for the page's own URL.
    reading: Reading = Reading(is_text=False, is_url=True, pattern="")
    # If a row is several siblings: the XPath from the first to the one that has this field.
    sibling: str = ""
    doubts: list[str] = attrs.Factory(list)


@attrs.frozen(slots=False, eq=False)
class _Option:
    """One way to read the field."""

    place: Place
    reading: Reading
    query: Candidate
    hits: list[Hit | None]
    rank: float

    @cached_property
    def keys(self) -> list[str | None]:
        return [hit and folded(hit.value) for hit in self.hits]


def choose_field(
    name: str, places: Sequence[Place], scopes: Sequence[Scope], examples: Mapping[str, str]
) -> Field | None:
    """The best way to read a field, whose places are in the first scope."""
    markers = [marker for scope in scopes for marker in scope.former_markers[:2]]
    writer = PathWriter(StepWriter(name, markers), single=True)
    best_places = sorted(places, key=lambda each: each.cost)[:_MOST_PLACES]
    options = [
        option
        for place in best_places
        if place.cost < best_places[0].cost + _FAR_WORSE
        for option in _PlaceTrial(name, place, scopes, examples).options(writer)
    ]
    if not options:
        return None
    ranks = {option: _rank_among(option, options) for option in options}
    best = min(options, key=ranks.__getitem__)
    rivals = [each for each in options if ranks[each] < ranks[best] + _CLOSE_RIVAL]
    best = _with_lazy_images(best, scopes)
    return Field(
        name=name,
        place=best.place,
        values=[hit and hit.value for hit in best.hits],
        query=best.query,
        reading=best.reading,
        doubts=list(_doubts(best, rivals, "page" if scopes[0].element is None else "row")),
    )


def _with_lazy_images(option: _Option, scopes: Sequence[Scope]) -> _Option:
    """A list's first images have their address in `src`, and the others in `data-src` or such."""
    images, is_attribute, _ = option.query.query.partition("::attr(")
    if option.place.element.tag != "img" or not is_attribute or option.place.span:
        return option
    found = [each for scope in scopes for each in elements_in(scope.select("css", images))]
    lazy = next(filter(_LAZY_SOURCE.fullmatch, (name for e in found for name in e.attrs)), None)
    if lazy is None or all(each.attr(lazy) for each in found):
        return option
    either = f"{images}::attr({lazy}), {images}:not([{lazy}])::attr(src)"
    query = attrs.evolve(option.query, query=either)
    hits = [option.reading.read(query, scope) for scope in scopes]
    return attrs.evolve(option, query=query, hits=hits) if hits[0] == option.hits[0] else option


def _stems(words: set[str]) -> set[str]:
    return {word.removesuffix("s") for word in words}


def _is_constant(hits: list[Hit]) -> bool:
    return len(hits) > 2 and len({hit.value for hit in hits}) == 1


def _are_apart(one: _Option, other: _Option) -> bool:
    return not elements.overlap([one.place.element], [other.place.element])


def _rank_among(option: _Option, options: list[_Option]) -> float:
    """An option's rank, allowing for what the other places give."""
    example = option.keys[0]
    agreement, is_shortened = 0.0, False
    for other in options:
        pairs = list(zip(option.keys, other.keys, strict=True))[1:]
        if pairs and other.place is not option.place:
            is_shortened |= any(_shortens(ours, theirs) for ours, theirs in pairs)
        if pairs and _are_apart(option, other):
            same: list[str | None] = [ours for ours, theirs in pairs if ours and ours == theirs]
            # Two menus agree too, on the example's value.
            agreement = max(agreement, (len(same) - same.count(example) / 2) / len(pairs))
    return option.rank - _AGREEMENT * agreement + _SHORTENED * is_shortened


def _shortens(one: str | None, other: str | None) -> bool:
    """Whether one text is the beginning of the other, with an ellipsis for the rest."""
    if not one or not other or not one.endswith(_ELLIPSES):
        return False
    return other.startswith(one.rstrip(".…")) and len(other) > len(one)


def _doubts(best: _Option, rivals: list[_Option], unit: str) -> Iterator[str]:
    """What the person should check. A site's text appears in these only as a Python literal."""
    found = [hit for hit in best.hits if hit]
    if len(best.hits) > 1 and len(found) == 1:
        yield f"No other {unit} had it."
    elif _is_constant(found):
        yield f"It was the same in every {unit}."
    if best.query.is_positional:
        yield f"It is found by position, so a {unit} that lacks it may give its neighbour."
    if shortened := sum(hit.value.endswith(_ELLIPSES) for hit in found):
        yield f"It is cut short in {plural(shortened, unit)}."
    if several := sum(hit.is_one_of_several for hit in found):
        yield f"It takes the first of several matches in {plural(several, unit)}."
    for rival in rivals:
        pairs = zip(best.keys, rival.keys, strict=True)
        differing = sum(bool(ours and theirs and ours != theirs) for ours, theirs in pairs)
        if differing and _are_apart(best, rival):
            where = plural(differing, unit)
            yield f"It could also be {rival.query.query!r}, which differs in {where}."
            return


class _PlaceTrial:
    """Tries the queries for one of the places that have the example's value."""

    def __init__(
        self, name: str, place: Place, scopes: Sequence[Scope], examples: Mapping[str, str]
    ) -> None:
        self._place, self._scopes, self._example = place, scopes, scopes[0]
        typed = frozenset(map(folded, examples.values()))
        self._neighbours = Neighbours(place, self._example, typed)
        self._cost = place.cost + _LAST_ON_PAGE * self._example.share_before(place.element)
        if self._example.element is None and elements.is_in_teaser(place.element):
            self._cost += _IN_TEASER
        names = [_stems(each) for each in self._neighbours.names()]
        if lengths := [len(each) for each in names if each & _stems(elements.words_in(name))]:
            # "Price" is more surely the price than "Lowest used price" is.
            self._cost -= _NAMED_AS_FIELD * 0.85 ** (min(lengths) - 1)
        elif any(_stems(elements.words_in(other)) in filter(None, names) for other in examples):
            self._cost += _NAMED_AS_OTHER

    def options(self, writer: PathWriter) -> Iterator[_Option]:
        """The best way to read the place with each of its patterns."""
        place = self._place
        candidates = by_cost(self._write(writer))
        for pattern, cost in place.patterns():
            reading = Reading(place.occurrence.is_text, place.is_url, pattern)
            tried = [self._try(each, reading, cost) for each in self._working(candidates, reading)]
            yield from sorted(tried, key=lambda option: option.rank)[:1]

    def _write(self, writer: PathWriter) -> Iterator[Candidate]:
        """The candidates for the place's part of its element."""
        (element, part, _, text), scope = self._place.occurrence, self._example
        paths = [*writer.paths_to(element, scope.element)]
        if element is not scope.element:
            paths.append(writer.path_by_positions(element, scope.element))
        in_xpath = [path.candidate("xpath", scope) for path in paths]
        if part == WHOLE_TEXT and self._place.span:
            yield from (attrs.evolve(e, query=f"normalize-space({e.query})") for e in in_xpath)
            return
        yield from (path.candidate(path.best_language, scope).reading(part) for path in paths)
        if text is not None:
            earlier = [each.text for each in text.previous_siblings if isinstance(each, Text)]
            position = 1 + sum(bool(each.strip(" \t\r\n")) for each in earlier)
            for each in in_xpath:
                query = f"{each.query}/text()[normalize-space()][{position}]"
                yield attrs.evolve(each, query=query).costing(0.5 if position == 1 else 2.0)
            yield from (path.candidate("xpath", scope) for path in writer.paths_to_text(text))

    def _working(self, candidates: list[Candidate], reading: Reading) -> Iterator[Candidate]:
        """The cheapest few of each kind that give the example's value."""
        scope, part = self._example, "href" if reading.is_url else OWN_TEXT
        wanted = scope.value(self._place.value, part).key
        taken: defaultdict[object, float] = defaultdict(float)
        for each in candidates:
            kind = (each.language, each.is_positional, each.is_named, "last" in each.query)
            hit = reading.read(each, scope) if taken[kind] < _QUERIES_PER_KIND else None
            if hit and scope.value(hit.value, part).key == wanted:
                taken[kind] += 0.25 if hit.is_one_of_several else 1
                yield each

    def _try(self, candidate: Candidate, reading: Reading, pattern_cost: float) -> _Option:
        hits = [reading.read(candidate, scope) for scope in self._scopes]
        found = [hit for hit in hits if hit]
        several = fmean(hit.is_one_of_several for hit in found)
        rank = self._cost + candidate.cost + pattern_cost + _SEVERAL * several
        if _is_constant(found) and not self._neighbours.label.is_marked:
            rank += _CONSTANT
        # The only element with a name is the field, whatever comes before it.
        is_whole = self._place.occurrence.part != OWN_TEXT and not reading.pattern
        is_trusted = candidate.is_named and is_whole and not (several or candidate.is_positional)
        credit = sum(
            _NEIGHBOUR
            if self._neighbours.gave(hit, scope, is_trusted)
            else resemblance(found[0].value, hit.value)
            for hit, scope in zip(hits[1:], self._scopes[1:], strict=True)
            if hit
        )
        rank -= _WORTH_OF_VALUES * credit / max(len(hits) - 1, 1)
        return _Option(self._place, reading, candidate, hits, rank)
