"""Finds the row of a list that has the examples' values, and the other rows like it."""

import re
from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from itertools import islice

import attrs
from turbohtml import Element, Text

from crawlkit.induction import elements
from crawlkit.induction.elements import later_sibling, lineage, name_words, only_elements
from crawlkit.induction.example.lists import (
    best_query,
    candidates_for,
    levels_to_rows,
    markup_of,
    peers,
    share_in_common,
)
from crawlkit.induction.example.neighbours import Label, label_of
from crawlkit.induction.example.places import Place, resemblance
from crawlkit.induction.paths import PathWriter
from crawlkit.induction.ranking import FRAGILE, Outcome, by_cost, cost_of_link
from crawlkit.induction.scopes import Scope, elements_in
from crawlkit.induction.steps import StepWriter, meaningful_classes, tag_step
from crawlkit.induction.values import folded

_MOST_ANCHORS = 8  # The places of one value, around each of which a row is looked for.
_MOST_SIBLINGS = 3  # After its first, in a row that has no element of its own.
_HEADING_WORDS = frozenset({"head", "header", "heading"})
# A row of one wide cell, or the first row of a table that has no <th>, with all its cells filled.
_HEADING_ROW = (
    "boolean(self::tr[count(*) = 1]/*[@colspan])"
    " or boolean(self::tr[not(preceding-sibling::* | ../..//th | td[not(normalize-space())])])"
)

Places = Mapping[str, list[Place]]  # By the field's name.


def costs_of(places: Places) -> list[float]:
    """The cost of each value's best place."""
    return [min(place.cost for place in each) for each in places.values()]


def _depth(element: Element) -> int:
    return sum(1 for _ in element.ancestors)


@attrs.frozen(slots=False, eq=False)
class Row:
    """The row of a list that has the examples' values."""

    element: Element
    places: Places
    # If the row is a run of siblings, as <dt> and <dd> are: how far on each field's sibling is.
    offsets: Mapping[str, int]

    @property
    def cost(self) -> float:
        return sum(costs_of(self.places))

    def members(self, page: Scope) -> list[Element]:
        """The rows like this one on a page. An advertisement has few of its fields or tags."""
        filled = self._filled(page, least_resemblance=0.0)
        complete = [row for row, count in filled.items() if count == len(self.places)]
        continuations = {each for row in complete for each in self._parts(row)[1:]}
        return [
            row
            for row, count in filled.items()
            if 2 * count > len(self.places) or (count and self._has_like_markup(row))
            if row not in continuations and not self._is_heading(row)
        ]

    def _is_heading(self, row: Element) -> bool:
        """Whether it names the columns or a group of rows, with words in place of their numbers."""
        has_numbers = any(each.occurrence.value.has_number for each in self._best_places.values())
        text = "".join(each.text for each in self._parts(row))
        if not has_numbers or any(map(str.isdigit, text)):
            return False
        is_named = not (name_words(row) - name_words(self.element)).isdisjoint(_HEADING_WORDS)
        return is_named or bool(row.xpath(_HEADING_ROW))

    def _parts(self, member: Element) -> list[Element]:
        """The siblings that have a row's fields."""
        found = (later_sibling(member, offset) for offset in sorted({0, *self.offsets.values()}))
        return [each for each in found if each is not None]

    def _has_like_markup(self, row: Element) -> bool:
        return share_in_common(markup_of(self.element), markup_of(row)) >= 1 / 3

    def entries(self, page: Scope) -> dict[Hashable, Element]:
        return {self.identity(each): each for each in self.members(page)}

    def identity(self, member: Element) -> Hashable:
        """What is equal if two pages show the same row: its text, and its first image."""
        image = member.select_one("img")
        texts = (folded(part.text) for part in self._parts(member))
        return *texts, None if image is None else image.attr("src")

    @property
    def own_link(self) -> Element | None:
        """The link to the row's own page: that of its title or first value, or its only one."""
        links = [e for e in (self.element, *self.element.select("a")) if e.matches("a[href]")]
        first = [place.element for place in next(iter(self.places.values()))]
        if len({each.attr("href") for each in links}) > 1:
            links = [e for e in links if cost_of_link(e) < 0 or elements.overlap([e], first)]
        return min(links, key=cost_of_link, default=None)

    def _filled(self, page: Scope, *, least_resemblance: float) -> dict[Element, int]:
        """For each element like the row, how many of the fields it has a place for."""
        rows = dict.fromkeys(peers(self.element, page), 0)
        for name, place in self._best_places.items():
            element = place.element
            text = " ".join(element.text.split())
            found = [
                each
                for each in peers(element, page)
                if resemblance(text, " ".join(each.text.split())) >= least_resemblance
            ]
            depth = _depth(element) - _depth(self.element)
            holders = {e for each in found for e in islice(lineage(each), depth, depth + 1)}
            for row in rows:
                rows[row] += later_sibling(row, self.offsets[name]) in holders
        return rows

    @cached_property
    def _best_places(self) -> dict[str, Place]:
        """Of a field's equally good places, the innermost."""
        return {
            name: min(places, key=lambda each: (each.cost, -_depth(each.element)))
            for name, places in self.places.items()
        }

    def _is_among_facts(self, page: Scope) -> bool:
        """Whether its values have labels that no other row has, as in a table of facts."""
        typed = frozenset(folded(places[0].value) for places in self.places.values())

        def label(element: Element, node: Element | Text) -> Label:
            own = re.match(r"[^:：]*[^\d:：](?=[:：])", element.text)  # Not the hour of a time.
            outer = label_of(node, None, typed)
            if own and not outer.is_marked and folded(element.text) not in typed:
                return Label(own[0], is_marked=True)
            return outer

        facts = 0
        for place in self._best_places.values():
            ours = label(place.element, place.occurrence.node)
            others = [label(e, e) for e in peers(place.element, page) if e is not place.element]
            marked = [each for each in others if each.is_marked]
            facts += ours.is_marked and bool(marked) and not any(map(ours.matches, marked))
        # A row of a real list may be the only one that has some field.
        return facts >= (1 if any(self.offsets.values()) else min(2, len(self.places)))

    def count_alike(self, page: Scope) -> int:
        """How many rows of the page are much like this one, which is one of them."""
        headings = elements_in(page.select("css", "h1"))
        is_subject = len(headings) == 1 and self.element in lineage(headings[0])
        filled = self._filled(page, least_resemblance=0.4)
        complete = {row for row, count in filled.items() if count == len(self.places)}
        # Two values of neighbouring rows are not one row of two siblings.
        is_split = any(
            each in complete or markup_of(each) == markup_of(self.element)
            for each in self._parts(self.element)[1:]
        )
        if is_subject or is_split or self._is_among_facts(page):
            return 0
        is_named = bool(meaningful_classes(self.element))
        alike = [
            row
            for row, count in filled.items()
            if count and self._has_like_markup(row)
            if row.tag in ("li", "tr") or bool(meaningful_classes(row)) == is_named
        ]
        # A page's few sections can resemble each other in part.
        return len(alike) if len(alike) > 3 else len(complete.intersection(alike))


def find_row(places: Places, page: Scope) -> Row | None:
    """The row of a list that has every value, if there is one."""
    rarest = min(places.values(), key=len)
    anchors = sorted(rarest, key=lambda place: place.cost)[:_MOST_ANCHORS]
    holders = [
        {holder for place in each for holder in lineage(place.element)} for each in places.values()
    ]
    shared = set.intersection(*holders)
    innermost = dict.fromkeys(
        next(each for each in lineage(anchor.element) if each in shared) for anchor in anchors
    )
    rows = [row for holder in innermost if (row := _row_at(holder, places, page))]
    return min(rows, key=lambda row: row.cost, default=None)


def _row_at(holder: Element, places: Places, page: Scope) -> Row | None:
    """The row that an element with every value is, or is in, or has among its children."""
    # A lone value's <span> has others beside it, which are its row's other fields.
    if holder.matches("span, p, b, i, div") and not meaningful_classes(holder):
        parent = holder.parent
        if len(places) == 1 and isinstance(parent, Element) and len(peers(parent, page)) > 1:
            holder = parent
    row = _row_of([holder], places)
    if row and row.count_alike(page) > 1:
        return _widened(row, places, page)
    children = [*only_elements(holder.children)]
    used = {each for found in places.values() for p in found for each in lineage(p.element)}
    for at, child in enumerate(children):
        row = _row_of(children[at : at + 1 + _MOST_SIBLINGS], places) if child in used else None
        if row and 0 in row.offsets.values():
            return row if row.count_alike(page) > 1 else None
    return None


def _row_of(siblings: Sequence[Element], places: Places) -> Row | None:
    """The row that some siblings make, if they have every value."""
    inside, offsets = {}, {}
    for name, found in places.items():
        for offset, sibling in enumerate(siblings):
            if within := [each for each in found if sibling in lineage(each.element)]:
                inside[name], offsets[name] = within, offset
                break
    return Row(siblings[0], inside, offsets) if len(inside) == len(places) else None


def _widened(row: Row, places: Places, page: Scope) -> Row:
    """Go up from the part of a row that has the values, to the element that stands for the row."""
    for _ in range(levels_to_rows(row.members(page))):
        is_whole = meaningful_classes(row.element) and row.element.select_one("a[href]") is not None
        if not is_whole and isinstance(parent := row.element.parent, Element):
            row = _row_of([parent], places) or row
    return row


def choose_rows(
    example: Row, rows: Mapping[Scope, list[Element]]
) -> Outcome[tuple[frozenset[Element], ...]]:
    """The query that best selects those rows on each page. The first page has the example."""
    steps = StepWriter()
    paths = PathWriter(steps, single=False).paths_to(example.element, None)
    candidates = by_cost(candidates_for(paths, next(iter(rows))))
    # A heading or an advertisement may differ from the rows only in what it lacks.
    values = [place.element for places in example.places.values() for place in places[:2]]
    inner = [step for each in values for step in [*steps.named_steps(each)[:1], tag_step(each)]]
    tests = {f":has({step.css})": step.cost + 1 for step in inner}
    tests |= {":not(:first-child)": FRAGILE, ":not(:has([colspan]))": FRAGILE}
    candidates += [
        attrs.evolve(each, query=each.query + test).costing(cost)
        for each in candidates[:10]
        for test, cost in tests.items()
        if each.language == "css"
    ]
    return best_query(candidates, rows, lambda results, _: elements_in(results))
