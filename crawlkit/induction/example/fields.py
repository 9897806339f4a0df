"""Chooses a field's query, by trying each candidate on other pages or rows.

Only the example's value is known. So a result elsewhere is judged by whether it has the example's
shape and label, and agrees with the other places that had the example's value.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache, cached_property, partial
from itertools import islice
from statistics import fmean
from typing import NamedTuple

import attrs
from turbohtml import Element, Text

from crawlkit.induction import elements
from crawlkit.induction.example.places import Place, resemblance
from crawlkit.induction.paths import Path, PathWriter
from crawlkit.induction.ranking import FRAGILE, Candidate, Outcome, outcomes
from crawlkit.induction.scopes import OWN_TEXT, WHOLE_TEXT, Occurrence, Scope, elements_in
from crawlkit.induction.steps import StepWriter, meaningful_classes, tag_step
from crawlkit.induction.values import folded
from crawlkit.text.formatting import plural

_ELLIPSES = ("…", "...")

_MOST_PLACES = 10
_FAR_WORSE = 7.0  # A place that costs this much more than the best is not tried.
# For one place, and for each pattern of one. A kind is such as "by its name" or "by position".
_QUERIES_PER_KIND, _QUERIES_PER_PATTERN = 8, 2

# What a good value on every other page is worth, in the units of a selector's cost.
_WORTH_OF_VALUES = 24.0
# The credit for another field's value. A good value has 1, and no value has 0.
_NEIGHBOUR = -2.0
_AGREEMENT = 4.0  # Is subtracted if another place gives the same values.
_NAMED_AS_FIELD = 3.0  # Is subtracted if the place's label or class has the field's name.
_CONSTANT = 3.0  # Is added if it gives one value everywhere, as a menu does.
_SHORTENED = 8.0  # Is added if it cuts long values short, and another place has them whole.
_IN_TEASER = 3.0
_LAST_ON_PAGE = 3.0  # Is added in part. A page begins with what it is about.
_CLOSE_RIVAL = 2.5


class Hit(NamedTuple):
    """What a query gives in one page or row."""

    value: str
    # The element, or else the text, that the value was read from.
    source: Element | str
    is_one_of_several: bool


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
        first = results[0]
        source = first.node if isinstance(first.node, Element) else first.get()
        if self.pattern:
            value = first.re_first(self.pattern) or ""
        else:
            value = scope.shown_text(first) if self.is_text else first.get()
        value = scope.response.urljoin(value) if self.is_url else value
        if len(results) > 1 and not self.pattern:  # One element's several texts are one match.
            results = scope.select(candidate.language, candidate.query.removesuffix("::text"))
        return Hit(value, source, len(results) > 1) if value.strip() else None

    def code(self, results: str, pattern: str) -> str:
        """The Python for `read`, given that for the results and for the pattern."""
        if self.pattern:
            value = f"{results}.re_first({pattern})"
        else:
            value = f"text({results})" if self.is_text else f"{results}.get()"
        return f"response.urljoin({value}) or None" if self.is_url else value


Hits = tuple[Hit | None, ...]


@attrs.frozen(kw_only=True)
class Field:
    """A field of the items, with what it gave in each page or row that it was tried on."""

    name: str
    values: list[str | None]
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
    hits: Hits
    rank: float

    @cached_property
    def keys(self) -> list[str | None]:
        return [hit and folded(hit.value) for hit in self.hits]


def choose_field(
    name: str, places: Sequence[Place], scopes: Sequence[Scope], typed: frozenset[str]
) -> Field | None:
    """The best way to read a field, whose places are in the first scope.

    `typed` has the folded values of all the examples. None of them is another one's label.
    """
    markers = [marker for scope in scopes for marker in scope.former_markers[:2]]
    writer = PathWriter(StepWriter(name, markers), single=True)
    best_places = sorted(places, key=lambda each: each.cost)[:_MOST_PLACES]
    options = [
        option
        for place in best_places
        if place.cost < best_places[0].cost + _FAR_WORSE
        for option in _PlaceTrial(name, place, scopes, typed).options(writer)
    ]
    if not options:
        return None
    ranks = {option: _rank_among(option, options) for option in options}
    best = min(options, key=ranks.__getitem__)
    rivals = [each for each in options if ranks[each] < ranks[best] + _CLOSE_RIVAL]
    return Field(
        name=name,
        values=[hit and hit.value for hit in best.hits],
        query=best.query,
        reading=best.reading,
        doubts=list(_doubts(best, rivals, "page" if scopes[0].element is None else "row")),
    )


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
            same = (ours == theirs and ours not in (None, example) for ours, theirs in pairs)
            agreement = max(agreement, fmean(same))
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


class Label(NamedTuple):
    """The words before a value."""

    text: str = ""
    is_marked: bool = False  # Its markup or a colon shows that it is a label.
    markup: tuple[str, ...] = ()  # Its tag and classes.

    def matches(self, other: "Label") -> bool:
        """Whether they are equal but for punctuation and an ending, as that of a plural."""
        shorter, longer = sorted(
            (re.sub(r"\W", "", folded(e.text)) for e in (self, other)), key=len
        )
        return longer.startswith(shorter) and len(longer) - len(shorter) <= 2


def label_of(node: Element | Text, row: Element | None = None) -> Label:
    before = elements.node_before(node, row)
    if before is None or len(before.text.strip()) > 100:
        return Label()
    if row is not None and row.tag == "tr" and before.parent is row:
        return Label()  # In a list that is a table, the cell before a value is another value.
    markup = (before.tag, *elements.classes(before)) if isinstance(before, Element) else ()
    return Label(before.text, elements.is_marked_as_label(before), markup)


def _inner_label(text: str, value: str) -> Label:
    """The label in the value's own text, as in "Weight: 2 kg"."""
    found = re.search(r"([^\W\d]+)\s*[:：]\W*$", text.partition(value)[0])
    return Label(found[1], is_marked=True) if found else Label()


class _PlaceTrial:
    """Tries the queries for one of the places that have the example's value."""

    def __init__(self, name: str, place: Place, scopes: Sequence[Scope], typed: frozenset[str]):
        self._place, self._scopes, self._typed = place, scopes, typed
        self._example = scopes[0]
        self._named: set[str] = set()  # The queries that go by the element's own name.
        self._label = self._label_of(place.occurrence.node, self._example)
        self._cost = place.cost
        if self._example.element is None and elements.is_in_teaser(place.element):
            self._cost += _IN_TEASER
        self._cost += _LAST_ON_PAGE * self._example.share_before(place.element)
        names = [elements.name_words(place.element), elements.words_in(self._label.text)]
        if lengths := [len(each) for each in names if each & elements.words_in(name)]:
            # "Price" is more surely the price than "Lowest used price" is.
            self._cost -= _NAMED_AS_FIELD * 0.85 ** (min(lengths) - 1)
        self._is_neighbour = cache(self._check_neighbour)

    def options(self, writer: PathWriter) -> Iterator[_Option]:
        """The best way to read the place with each of its patterns."""
        place = self._place
        candidates = self._write(writer)
        for pattern, pattern_cost in place.patterns():
            reading = Reading(place.occurrence.is_text, place.is_url, pattern)
            run = partial(self._run, reading)
            working = self._working(candidates, reading)
            ranked = [
                (self._rank(each, outcome, reading) + pattern_cost, each, outcome.results)
                for outcome in outcomes(working, run, lambda hits: 1.0)
                for each in outcome.candidates
            ]
            if ranked:
                rank, query, hits = min(ranked, key=lambda each: each[0])
                yield _Option(place, reading, query, hits, rank)

    def _write(self, writer: PathWriter) -> list[Candidate]:
        """The candidates that select the place, cheapest first."""
        occurrence, row = self._place.occurrence, self._example.element
        paths = [*writer.paths_to(occurrence.element, row)]
        if occurrence.element is not row:
            paths.append(writer.path_by_positions(occurrence.element, row))
        candidates = []
        for path in paths:
            for candidate in self._queries(path, occurrence):
                candidates.append(candidate)
                if path.is_named and not path.is_positional:
                    self._named.add(candidate.query)
        if occurrence.text_node is not None:
            by_label = writer.paths_to_text(occurrence.text_node)
            candidates += [path.candidate("xpath", self._example) for path in by_label]
        return sorted(candidates, key=lambda each: (each.cost, len(each.query)))

    def _queries(self, path: Path, occurrence: Occurrence) -> Iterator[Candidate]:
        """The queries for the place's part of the elements at a path."""
        if occurrence.part == WHOLE_TEXT and self._place.span:
            whole = path.candidate("xpath", self._example)
            yield attrs.evolve(whole, query=f"normalize-space({whole.query})")
            return
        yield path.candidate(path.best_language, self._example).reading(occurrence.part)
        if occurrence.text_node is not None:
            earlier = [e for e in occurrence.text_node.previous_siblings if isinstance(e, Text)]
            position = 1 + sum(bool(each.text.strip(" \t\r\n")) for each in earlier)
            texts = path.candidate("xpath", self._example).reading(OWN_TEXT)
            query = f"{texts.query}[normalize-space()][{position}]"
            yield attrs.evolve(texts, query=query).costing(0.5 if position == 1 else 2.0)

    def _working(self, candidates: list[Candidate], reading: Reading) -> Iterator[Candidate]:
        """The cheapest few of each kind that give the example's value."""
        place = self._place
        wanted = folded(
            self._example.response.urljoin(place.value) if place.is_url else place.value
        )
        taken: defaultdict[object, float] = defaultdict(float)
        for each in candidates:
            kind = (each.language, each.is_positional, each.query in self._named)
            if taken[kind] < (_QUERIES_PER_PATTERN if reading.pattern else _QUERIES_PER_KIND):
                hit = reading.read(each, self._example)
                if hit and folded(hit.value).partition("#")[0] == wanted.partition("#")[0]:
                    taken[kind] += 0.25 if hit.is_one_of_several else 1
                    yield each

    def _run(self, reading: Reading, candidate: Candidate) -> Hits:
        return tuple(reading.read(candidate, scope) for scope in self._scopes)

    def _rank(self, candidate: Candidate, outcome: Outcome[Hits], reading: Reading) -> float:
        """Lower is better."""
        example, *others = hits = outcome.results
        assert example is not None
        found = [hit for hit in hits if hit]
        several = fmean(hit.is_one_of_several for hit in found)
        rank = self._cost + candidate.cost + FRAGILE * several
        if _is_constant(found) and not self._label.is_marked:
            rank += _CONSTANT
        # The only element with a name is the field, whatever comes before it.
        is_named = candidate.query in self._named and self._place.occurrence.part != OWN_TEXT
        is_only_match = not (several or candidate.is_positional or reading.pattern)
        is_trusted = is_only_match and is_named
        credits = [
            _NEIGHBOUR
            if self._is_neighbour(hit, scope, is_trusted)
            else resemblance(example.value, hit.value)
            for hit, scope in zip(others, self._scopes[1:], strict=True)
            if hit
        ]
        return rank - _WORTH_OF_VALUES * sum(credits) / max(len(others), 1)

    def _check_neighbour(self, hit: Hit, scope: Scope, is_trusted: bool) -> bool:
        """Whether a value is more likely another field's than this one's."""
        if isinstance(hit.source, Element):
            nodes: list[Element | Text] = [hit.source]
        else:
            part = self._place.occurrence.part
            same = scope.by_key.get(scope.value(hit.source, part).key, [])
            nodes = [each.node for each in same if each.part == part]
        return bool(nodes) and all(self._is_other(node, hit, scope, is_trusted) for node in nodes)

    def _is_other(self, node: Element | Text, hit: Hit, scope: Scope, is_trusted: bool) -> bool:
        place = self._place
        element = node if isinstance(node, Element) else node.parent
        assert isinstance(element, Element)
        is_former = elements.former_marker(element) is not None
        if place.occurrence.value.has_number and is_former:
            return elements.former_marker(place.element) is None
        if place.span:
            ours, theirs = (
                _inner_label(place.text, place.value),
                _inner_label(node.text, hit.value),
            )
            if ours.text and theirs.text:
                return not ours.matches(theirs)
        label = self._label_of(node, scope)
        if self._label.text and self._label.matches(label):
            return False
        if is_trusted:
            return False
        if self._label.is_marked or self._has_moved(label, scope):
            return True
        # It has the classes of something else on the example's page, and none of the example's.
        ours, theirs = meaningful_classes(place.element), meaningful_classes(element)
        if ours == theirs or ours & theirs:
            return False
        alike = elements_in(self._example.select("css", tag_step(element).css))
        return any(meaningful_classes(each) == theirs for each in alike)

    def _has_moved(self, label: Label, scope: Scope) -> bool:
        """Whether a text like the example's label is another label, though no markup says so.

        It is if either of the two pages has both texts.
        """
        if not self._label.text or label.markup != self._label.markup:
            return False
        return (
            folded(label.text) in self._example.by_key or folded(self._label.text) in scope.by_key
        )

    def _label_of(self, node: Element | Text, scope: Scope) -> Label:
        label = label_of(node, scope.element)
        return Label() if folded(label.text) in self._typed else label
