"""Tells a field from the one beside it, which a loose query gives in its place."""

import re
from collections.abc import Callable, Hashable
from functools import cache
from typing import NamedTuple

from turbohtml import Element, Text

from crawlkit.induction import elements
from crawlkit.induction.example.places import Place
from crawlkit.induction.scopes import Scope, elements_in
from crawlkit.induction.steps import meaningful_classes, tag_step
from crawlkit.induction.values import folded

_LONGEST_LABEL = 100


class Hit(NamedTuple):
    """What a query gives in one page or row."""

    value: str
    # The element, or else the text, that the value was read from.
    source: Element | str
    is_one_of_several: bool
    # The rest of the text, if the value is a part of one.
    before: str = ""
    after: str = ""


class Label(NamedTuple):
    """The words before a value."""

    text: str = ""
    is_marked: bool = False  # Its markup or a colon shows that it is a label.
    markup: tuple[str, ...] = ()  # Its tag and classes.

    def matches(self, other: "Label") -> bool:
        """Whether they are equal but for punctuation and an ending, as that of a plural."""
        letters = [re.sub(r"\W", "", folded(each.text)) for each in (self, other)]
        shorter, longer = sorted(letters, key=len)
        return bool(shorter) and longer.startswith(shorter) and len(longer) - len(shorter) <= 2


def label_of(node: Element | Text, row: Element | None, typed: frozenset[str]) -> Label:
    """The label of a node within a row or page. None of the `typed` examples is a label."""
    before = elements.node_before(node, row)
    if before is None or len(before.text.strip()) > _LONGEST_LABEL or folded(before.text) in typed:
        return Label()
    if row is not None and row.tag == "tr" and before.parent is row:
        return Label()  # In a list that is a table, the cell before a value is another value.
    markup = (before.tag, *elements.classes(before)) if isinstance(before, Element) else ()
    return Label(before.text, elements.is_marked_as_label(before), markup)


def _inner_label(before: str) -> Label:
    """The label in the text before a value, as in "Weight: 2 kg"."""
    found = re.search(r"([:：]\s*)?([^\W\d][^\d:：|,;]*)[:：]\W*$", before)
    if not found:
        return Label()
    # In "Colour: red Weight: 2 kg", the other words are the value before.
    return Label(found[2].split()[-1] if found[1] else found[2], is_marked=True)


def _unit(after: str) -> Label:
    """The word after a number, as in "3 rooms"."""
    found = re.match(r"\s*([^\W\d]+)", after)
    return Label(found[1] if found else "")


def _icon_name(element: Element) -> Hashable:
    icon = elements.icon_of(element)
    return icon is not None and (icon.attr("class"), icon.attr("src"))


def _data_names(element: Element) -> Hashable:
    names = (name for name in element.attrs if name == "itemprop" or name.startswith("data-"))
    return tuple(map(element.attr, names))


def _caption(element: Element) -> Hashable:
    caption = elements.caption_of(element)
    return caption is not None and folded(caption.text)


def _is_aside(element: Element, scope: Scope) -> bool:
    is_in_teaser = scope.element is None and elements.is_in_teaser(element)
    return is_in_teaser or elements.is_beside_content(element)


class Neighbours:
    """Recognises the other fields' values, by how they differ from one place of the example."""

    def __init__(self, place: Place, example: Scope, typed: frozenset[str]) -> None:
        self._place, self._example, self._typed = place, example, typed
        self.label = label_of(place.occurrence.node, example.element, typed)
        start, end = place.span or (0, len(place.text))
        self._inner_label, self._unit = _inner_label(place.text[:start]), _unit(place.text[end:])
        self.gave = cache(self._gave)

    def names(self) -> list[set[str]]:
        """The words of each name by which the page calls the place."""
        element = self._place.element
        texts = [each.text for each in (self.label, self._inner_label, self._unit)]
        texts += [elements.column_header(element)]
        texts += [] if element.closest("h1") is None else ["title", "name"]
        return [elements.name_words(element), *map(elements.words_in, texts)]

    def _gave(self, hit: Hit, scope: Scope, is_trusted: bool) -> bool:
        """Whether a value is another field's."""
        ours, theirs = self._inner_label, _inner_label(hit.before)
        if ours.text and theirs.text:
            if not ours.matches(theirs):
                return True
            is_trusted = True
        # In "3 beds, 2 baths", each number has its own unit.
        unit, units = _unit(hit.after), map(_unit, re.split(r"\d+", self._place.text)[1:])
        if not unit.matches(self._unit) and any(map(unit.matches, units)):
            return True
        if isinstance(hit.source, Element):
            return self._is_other(hit.source, scope, is_trusted)
        part = self._place.occurrence.part
        same = scope.by_key.get(scope.value(hit.source, part).key, [])
        nodes = [each.node for each in same if each.part == part]
        return bool(nodes) and all(self._is_other(each, scope, is_trusted) for each in nodes)

    def _is_other(self, node: Element | Text, scope: Scope, is_trusted: bool) -> bool:
        place = self._place
        element = node if isinstance(node, Element) else node.parent
        assert isinstance(element, Element)
        if place.occurrence.value.has_number and elements.former_marker(element) is not None:
            return elements.former_marker(place.element) is None
        if _is_aside(element, scope) and not _is_aside(place.element, self._example):
            return True  # Such as a related product's price, on a page that has none of its own.
        label = label_of(node, scope.element, self._typed)
        if is_trusted or self.label.matches(label):
            return False
        return self.label.is_marked or self._has_moved(label, scope) or self._is_named_else(element)

    def _has_moved(self, label: Label, scope: Scope) -> bool:
        """Whether two texts are different labels, though no markup says so: one page has both."""
        if not self.label.text or label.markup != self.label.markup:
            return False
        return folded(label.text) in self._example.by_key or folded(self.label.text) in scope.by_key

    def _is_named_else(self, element: Element) -> bool:
        """Whether it has the names, icon or caption of something else in the example."""
        ours = self._place.element
        names: list[Callable[[Element], Hashable]] = [_icon_name, _data_names, _caption]
        names = [name for name in names if name(ours) and name(element)]
        if meaningful_classes(ours).isdisjoint(meaningful_classes(element)):
            names.append(meaningful_classes)
        alike = elements_in(self._example.select("css", tag_step(element).css))
        differing = [name for name in names if name(ours) != name(element)]
        return any(name(element) in map(name, alike) for name in differing)
