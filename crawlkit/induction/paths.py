"""Writes the paths that could reach an element, by joining steps for it and its surroundings."""

from collections.abc import Iterator, Sequence
from itertools import islice, product, takewhile

import attrs
from turbohtml import Element, Text

from crawlkit.induction.elements import (
    are_alike,
    caption_of,
    element_before,
    icon_of,
    lineage,
    only_elements,
    words_before,
)
from crawlkit.induction.ranking import Candidate
from crawlkit.induction.scopes import Language, Scope
from crawlkit.induction.steps import (
    SelectorStep,
    StepWriter,
    having,
    label_steps,
    page_number_steps,
    position_step,
    steps_from_end,
    tag_step,
    text_steps,
    unnamed_steps,
)

# Added to the cost of a path that goes by the name of the element before.
_SIBLING = 4.0
# Added if a selector names only tags such as `div` and `span`, which any page has many of.
_ONLY_COMMON_TAGS = 4.0
_THE_ROW_ITSELF = 5.5
# Added for each element between an ancestor and the target. A far one holds more that may match.
_EACH_LEVEL = 0.3

# Bounds on the search, for each element.
_MOST_ANCESTORS = 10
_MOST_STEPS = 7
_MOST_ANCESTOR_STEPS = 4


@attrs.frozen
class Path:
    """A selector for elements, without any `::text` or `::attr()`."""

    css: str  # It is empty if CSS cannot express the path.
    xpath: str  # Within a row it needs a "." before it. It is empty for the row itself.
    cost: float
    is_positional: bool = False
    # It goes by some text of the page. XPath compares all of that text, but CSS only a part.
    is_labelled: bool = False
    is_named: bool = False  # Its last step goes by the element's own id, class or the like.

    @property
    def best_language(self) -> Language:
        return "xpath" if self.is_labelled or not self.css else "css"

    def candidate(self, language: Language, scope: Scope) -> Candidate:
        """The query for these elements in a scope of that kind."""
        xpath = self.xpath if scope.element is None else f".{self.xpath}"
        query = self.css if language == "css" else xpath
        return Candidate(language, query, self.cost, self.is_positional, self.is_named)


# A combinator, in CSS and in XPath.
_DESCENDANT = (" ", "//")
_CHILD = (" > ", "/")
_NEXT_SIBLING = (" + ", "/following-sibling::*[1]/self::")
_NEXT_CELL = (" + ", "/following-sibling::")


def _path(steps: Sequence[SelectorStep], combinators: Sequence[tuple[str, str]] = ()) -> Path:
    """Join steps, outermost first."""
    css, xpath = steps[0].css, f"//{steps[0].xpath}"
    for step, combinator in zip(steps[1:], combinators, strict=True):
        css += combinator[0] + step.css
        xpath += combinator[1] + step.xpath + ("[1]" if combinator is _NEXT_CELL else "")
    cost = sum(step.cost for step in steps)
    if all(step.is_common_tag for step in steps):
        cost += _ONLY_COMMON_TAGS
    has_css = all(step.css for step in steps) and all(in_css for in_css, _ in combinators)
    return Path(
        css if has_css else "",
        xpath,
        cost,
        is_positional=any(step.is_positional for step in steps),
        is_labelled=any(step.is_label for step in steps),
        is_named=steps[-1].is_name,
    )


def _child_path(steps: Sequence[SelectorStep]) -> Path:
    return _path(steps, [_CHILD] * (len(steps) - 1))


def _ancestors(target: Element, scope: Element | None) -> list[Element]:
    """The elements around the target that are inside the scope, innermost first."""
    return list(takewhile(lambda element: element is not scope, lineage(target)))[1:]


class PathWriter:
    """Writes paths for one query."""

    def __init__(self, steps: StepWriter, *, single: bool) -> None:
        """`single` says that the query gives one value, and not a list."""
        self._steps = steps
        self._single = single

    def paths_to(self, target: Element, scope: Element | None) -> Iterator[Path]:
        """Paths that select the target within a row, or within the page if `scope` is None."""
        ancestors = _ancestors(target, scope)[:_MOST_ANCESTORS]
        if target is scope:
            yield Path(tag_step(target).css, "", _THE_ROW_ITSELF)
            return
        own_steps = self._steps.named_steps(target)[:_MOST_STEPS]
        final_steps = [*own_steps, *unnamed_steps(target)]
        final_steps += [] if scope is None else steps_from_end(target)
        final_steps += self._steps.exclusions(target, of_siblings=self._single)
        for step in final_steps:
            # On a whole page, "the third <div> of any parent" is right only by chance.
            if scope is not None or not step.is_positional:
                yield _path([step])
        for distance, ancestor in enumerate(ancestors):
            between = ancestors[:distance][::-1]
            for step in self._ancestor_steps(ancestor):
                outer = attrs.evolve(step, cost=step.cost + _EACH_LEVEL * distance)
                yield from _paths_from(outer, between, final_steps)
                # Lists and tables often have a name on the container, and only a position inside.
                if 1 <= distance <= 2:
                    inner = [position_step(between[0]), *map(tag_step, between[1:])]
                    yield _child_path([outer, *inner, tag_step(target)])
        yield from self._paths_by_sibling(target, ancestors, own_steps)
        if self._single:
            yield from self._paths_by_marker(target)

    def paths_to_link(self, link: Element, scope: Element | None) -> Iterator[Path]:
        """The paths to a link, with those by what it shows: "Next", a number or an icon."""
        yield from self.paths_to(link, scope)
        steps = [*page_number_steps(link), *text_steps(link)]
        for icon in islice(only_elements(() if link.text.strip() else link.children), 2):
            steps += [having(link, each) for each in self._steps.icon_steps(icon)]
        for step in steps:
            yield _path([step])
            for ancestor in _ancestors(link, scope)[:4]:
                for outer in self._ancestor_steps(ancestor):
                    yield _path([outer, step], [_DESCENDANT])

    def paths_to_text(self, target: Text) -> Iterator[Path]:
        """Paths to a bare text by the label before it, as in `<b>ISBN:</b> 978`."""
        label = words_before(target)
        if isinstance(label, Element):
            between = [*takewhile(lambda node: node is not label, target.previous_siblings)]
            place = 1 + sum(isinstance(node, Text) for node in between)
            # The second does not pass on to the next label's text, if this label has none.
            tests = {f"text()[{place}]": 0.0, f"node()[{len(between) + 1}]/self::text()": 0.5}
            for anchor, (test, cost) in product(label_steps(label), tests.items()):
                text = SelectorStep("", test, cost, is_common_tag=True)
                yield _path([anchor, text], [("", "/following-sibling::")])

    def path_by_positions(self, target: Element, scope: Element | None) -> Path:
        """The last resort, for a page with few names: each position below the nearest id."""
        steps = [position_step(target)]
        for ancestor in _ancestors(target, scope):
            names = self._steps.named_steps(ancestor)
            if ids := [step for step in names if step.css.startswith("#")]:
                return _child_path([ids[0], *steps])
            steps.insert(0, position_step(ancestor))
        return _child_path(steps if scope is None else [tag_step(scope), *steps])

    def _paths_by_sibling(
        self, target: Element, ancestors: Sequence[Element], own_steps: Sequence[SelectorStep]
    ) -> Iterator[Path]:
        """Paths by what comes before the value, which is often its label."""
        tag = tag_step(target)
        for holder in [target, *ancestors[:3]]:
            for anchor, combinator in self._anchors_before(holder):
                if holder is target:
                    yield _path([anchor, tag], [combinator])
                    continue
                for final in [tag, *own_steps[:2]]:
                    yield _path([anchor, tag_step(holder), final], [combinator, _DESCENDANT])

    def _paths_by_marker(self, target: Element) -> Iterator[Path]:
        """Paths by an icon before the value or a caption under it, which serve as its label."""
        for marker, write in (
            (icon_of(target), self._steps.icon_steps),
            (caption_of(target), text_steps),
        ):
            if marker is not None and isinstance(holder := marker.parent, Element):
                inside = [] if holder is target else [tag_step(target)]
                yield from (_child_path([having(holder, step), *inside]) for step in write(marker))

    def _anchors_before(self, holder: Element) -> Iterator[tuple[SelectorStep, tuple[str, str]]]:
        """Steps for a sibling before an element, each with the combinator that leads back."""
        before = element_before(holder)
        # `li + li` would leave out a list's first member, which fits if that one is new today.
        if before is not None and not self._single and are_alike(before, holder):
            return
        if before is not None:
            for step in self._steps.named_steps(before)[:1]:
                by_name = attrs.evolve(step, cost=step.cost + _SIBLING, is_positional=True)
                yield by_name, _NEXT_SIBLING
        if (label := words_before(holder)) is not None:
            between = takewhile(lambda node: node is not label, holder.previous_siblings)
            if skipped := len([*only_elements(between)]):
                combinator = ("", f"/following-sibling::*[{skipped + 1}]/self::")
            else:
                combinator = _NEXT_CELL if holder.tag == "td" else _NEXT_SIBLING
            yield from ((step, combinator) for step in label_steps(label))

    def _ancestor_steps(self, element: Element) -> list[SelectorStep]:
        if element.tag in ("html", "body"):
            return []
        return [*self._steps.named_steps(element)[:_MOST_ANCESTOR_STEPS], tag_step(element)]


def _paths_from(
    outer: SelectorStep, between: Sequence[Element], final_steps: Sequence[SelectorStep]
) -> Iterator[Path]:
    """Paths from one ancestor to the target. `between` are the elements between the two."""
    for final in final_steps:
        yield _path([outer, final], [_DESCENDANT])
        if between and (final.is_common_tag or final.is_positional):
            yield _path([outer, tag_step(between[-1]), final], [_DESCENDANT, _CHILD])
        if not between or (final.is_common_tag and len(between) <= 3):
            yield _child_path([outer, *map(tag_step, between), final])
