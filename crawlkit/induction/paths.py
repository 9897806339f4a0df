"""Writes the paths that could reach an element, by joining steps for it and its surroundings."""

from collections.abc import Iterator, Sequence
from itertools import islice, takewhile

import attrs
from turbohtml import Element

from crawlkit.induction.elements import are_alike, element_before, lineage
from crawlkit.induction.steps import (
    SelectorStep,
    StepWriter,
    label_step,
    position_step,
    tag_step,
    unnamed_steps,
)

# Added to the cost of a path that goes by the name of the element before.
_SIBLING = 4.0
# Added if a selector names only tags such as `div` and `span`, which any page has many of.
_ONLY_COMMON_TAGS = 4.0

# Bounds on the search, for each element.
_MOST_ANCESTORS = 10
_MOST_STEPS = 7
_MOST_ANCESTOR_STEPS = 4

# The text of these differs from page to page, so it is no caption.
_NOT_CAPTIONS = "h1, a[href]"


@attrs.frozen
class Path:
    """A selector for elements, without any `::text` or `::attr()`."""

    css: str
    xpath: str  # Within a row it needs a "." before it. It is empty for the row itself.
    cost: float
    is_positional: bool


_DESCENDANT = (" ", "//")
_CHILD = (" > ", "/")
_NEXT_SIBLING = (" + ", "/following-sibling::*[1]/self::")


def _path(steps: Sequence[SelectorStep], combinators: Sequence[tuple[str, str]] = ()) -> Path:
    """Join steps, outermost first."""
    css, xpath = steps[0].css, f"//{steps[0].xpath}"
    for step, (in_css, in_xpath) in zip(steps[1:], combinators, strict=True):
        css += in_css + step.css
        xpath += in_xpath + step.xpath
    cost = sum(step.cost for step in steps)
    if all(step.is_common_tag for step in steps):
        cost += _ONLY_COMMON_TAGS
    return Path(css, xpath, cost, any(step.is_positional for step in steps))


class PathWriter:
    """Writes paths for the replacement of one query."""

    def __init__(self, steps: StepWriter, *, single: bool) -> None:
        """`single` says that the query gives one value, and not a list."""
        self._steps = steps
        self._single = single

    def paths_to(self, target: Element, scope: Element | None) -> Iterator[Path]:
        """Paths that select the target within a row, or within the page if `scope` is None."""
        around = islice(lineage(target), 1, _MOST_ANCESTORS + 1)
        ancestors = list(takewhile(lambda element: element is not scope, around))
        if target is scope:
            ancestors = []
            yield Path(tag_step(target).css, "", _ONLY_COMMON_TAGS, is_positional=False)
        own_steps = self._steps.named_steps(target)[:_MOST_STEPS]
        if self._single:
            own_steps += self._steps.without_siblings(target, own_steps)
        final_steps = [*own_steps, *unnamed_steps(target)]
        final_steps += self._steps.without_former_values([*own_steps[:2], tag_step(target)])
        for step in final_steps:
            # On a whole page, "the third <div> of any parent" is right only by chance.
            if scope is not None or not step.is_positional:
                yield _path([step])
        for distance, ancestor in enumerate(ancestors):
            between = ancestors[:distance][::-1]
            for outer in self._ancestor_steps(ancestor):
                yield from self._paths_from(outer, between, final_steps)
            # Lists and tables often have a name on the container, and only a position inside.
            if 1 <= distance <= 2:
                for outer in self._ancestor_steps(ancestor):
                    inner = [position_step(between[0]), *map(tag_step, between[1:])]
                    steps = [outer, *inner, tag_step(target)]
                    yield _path(steps, [_CHILD] * (len(steps) - 1))
        yield from self._labelled_paths(target, ancestors, own_steps)

    def paths_by_link_text(self, link: Element) -> Iterator[Path]:
        """A path by a link's own text, such as "Next". It suits a query for the link's URL."""
        if label := label_step(link):
            yield _path([label])

    def _paths_from(
        self, outer: SelectorStep, between: Sequence[Element], final_steps: Sequence[SelectorStep]
    ) -> Iterator[Path]:
        """Paths from one ancestor to the target. `between` are the elements between the two."""
        for final in final_steps:
            yield _path([outer, final], [_DESCENDANT])
            if not between:
                yield _path([outer, final], [_CHILD])
                continue
            if final.is_common_tag or final.is_positional:
                yield _path([outer, tag_step(between[-1]), final], [_DESCENDANT, _CHILD])
            if final.is_common_tag and len(between) <= 3:
                steps = [outer, *map(tag_step, between), final]
                yield _path(steps, [_CHILD] * (len(steps) - 1))

    def _labelled_paths(
        self, target: Element, ancestors: Sequence[Element], own_steps: Sequence[SelectorStep]
    ) -> Iterator[Path]:
        """Paths by the element before the value, which is often its caption."""
        tag = tag_step(target)
        for holder in [target, *ancestors[:3]]:
            before = element_before(holder)
            # `li + li` would leave out a list's first member, which fits if that one is new today.
            if before is None or (not self._single and are_alike(before, holder)):
                continue
            is_caption = not before.matches(_NOT_CAPTIONS) and not before.select_one(_NOT_CAPTIONS)
            by_text = label_step(before) if is_caption else None
            by_name = [
                attrs.evolve(step, cost=step.cost + _SIBLING, is_positional=True)
                for step in self._steps.named_steps(before)[:1]
            ]
            for anchor in filter(None, [by_text, *by_name]):
                if holder is target:
                    yield _path([anchor, tag], [_NEXT_SIBLING])
                    continue
                for final in [tag, *own_steps[:2]]:
                    yield _path([anchor, tag_step(holder), final], [_NEXT_SIBLING, _DESCENDANT])

    def _ancestor_steps(self, element: Element) -> list[SelectorStep]:
        if element.tag in ("html", "body"):
            return []
        return [*self._steps.named_steps(element)[:_MOST_ANCESTOR_STEPS], tag_step(element)]
