"""The ways to name one element in a selector. The lower its cost, the longer one may last."""

import re
from collections.abc import Iterator, Sequence
from itertools import combinations

import attrs
from turbohtml import Element

from crawlkit.induction.elements import (
    STRUCK_OUT_TAGS,
    classes,
    is_former_name,
    own_texts,
    words_in,
)

# What each way of naming an element costs.
_DECLARED = 1.0  # An id or an itemprop.
_ATTRIBUTE = 1.5
_MEANINGFUL_CLASS = 2.0
_MEANINGFUL_TAG = 2.25
_COMMON_TAG = 1.0
_LABEL = 3.5
_PARTIAL_NAME = 4.0
_STYLING_CLASS = 6.0
_GENERATED_NAME = 8.0
_POSITION = 9.0
# Subtracted for a name that shares a word with the old query.
_FAMILIAR = 0.75

_LONGEST_LABEL = 30

_MEANINGFUL_TAGS = frozenset({"h1", "main", "article", "time", "address", "title"})
_NAMING_ATTRIBUTES = frozenset({"rel", "name", "property", "role", "aria-label", "itemtype"})
_IDENTIFIER = re.compile(r"[A-Za-z_][\w-]*", re.ASCII)
# Anything else would need escaping in CSS, in XPath or in the spider's source.
_QUOTABLE = re.compile(r"[\w .:/#?=&-]{1,60}")
_GENERATED = re.compile(
    r"^(css|sc|jsx|jss|svelte|astro|emotion|ng)-"  # The prefixes of styling libraries.
    r"|^(data-)?v-|\d{3}|[A-Za-z]\d+[A-Za-z]|(^|[_-])\d+[A-Za-z]{3}"  # Hashes and counters.
    r"|[a-z][A-Z]{2}|[A-Z][a-z]?[A-Z][a-z]?[A-Z]|[b-df-hj-np-tv-xz]{6}"  # Random letters.
)
# An id such as `price-17` names one record, and only its beginning is on every page.
_NUMBERED_ID = re.compile(r"([A-Za-z][A-Za-z_-]*[_-])\d[\d_-]*")
# A CSS module's class is the author's name for it, and then a hash.
_MODULE_CLASS = re.compile(r"([A-Za-z][A-Za-z_-]{4,}?(?:__|--|-))[\w-]{5,8}")
_STYLING = re.compile(
    r"(u-)?([mp][trblxyse]?|[wh]|d|z|col|text|font|fs|fw|bg|flex|grid|gap|space|items|justify|align"
    r"|self|order|border|rounded|shadow|leading|tracking|max|min|top|left|right|bottom|float"
    r"|overflow|opacity|has|is)-.*"
    r"|flex|grid|row|col|block|inline|hidden|relative|absolute|container|wrapper|clearfix|bold"
    r"|uppercase|truncate|active|odd|even|first|last|h[1-6]"
)


@attrs.frozen
class SelectorStep:
    """One element of a selector, in both languages."""

    css: str
    xpath: str
    cost: float
    is_common_tag: bool = False
    is_positional: bool = False


class StepWriter:
    """Writes steps from an element's attributes, for the replacement of one query."""

    def __init__(self, old_query: str, former_markers: Sequence[Element]) -> None:
        """`former_markers` are examples of what today's pages put around a former price."""
        self._familiar_words = words_in(old_query) - {"text", "attr", "class", "div", "span"}
        self._former_tests = sorted(set(filter(None, map(_not_inside, former_markers))))

    def named_steps(self, element: Element) -> list[SelectorStep]:
        """The ways to name one element by its attributes, cheapest first."""
        steps = [*self._attribute_steps(element), *self._class_steps(element)]
        return sorted(steps, key=lambda step: step.cost)

    def _attribute_steps(self, element: Element) -> Iterator[SelectorStep]:
        tag = tag_step(element)
        for name in element.attrs:
            value = element.attr(name) or ""
            if not _IDENTIFIER.fullmatch(name):
                continue
            if name == "id" and (numbered := _NUMBERED_ID.fullmatch(value)):
                yield _prefix_step(tag, name, numbered[1])
            elif name == "id" and _IDENTIFIER.fullmatch(value):
                cost = self._name_cost(value, _DECLARED)
                yield SelectorStep(f"#{value}", f"*[@id='{value}']", cost)
            elif name == "href" and (folder := re.match(r"/[\w-]+/", value)):
                yield _prefix_step(tag, name, folder[0])
            elif name == "itemprop" or name in _NAMING_ATTRIBUTES or name.startswith("data-"):
                usual = _DECLARED if name == "itemprop" else _ATTRIBUTE
                # A value with a digit, as in data-id="17", names one record and not its kind.
                if _QUOTABLE.fullmatch(value) and not re.search(r"\d", value):
                    cost = self._name_cost(f"{name} {value}", usual)
                    yield SelectorStep(
                        f"{tag.css}[{name}='{value}']", f"{tag.xpath}[@{name}='{value}']", cost
                    )
                elif name.startswith("data-"):
                    cost = self._name_cost(name, _MEANINGFUL_CLASS + 0.5)
                    yield SelectorStep(f"{tag.css}[{name}]", f"{tag.xpath}[@{name}]", cost)

    def _class_steps(self, element: Element) -> Iterator[SelectorStep]:
        tag = tag_step(element)
        costs = {
            name: self._name_cost(name, _MEANINGFUL_CLASS)
            for name in classes(element)
            if _IDENTIFIER.fullmatch(name)
        }
        for name, cost in costs.items():
            yield SelectorStep(f"{tag.css}.{name}", f"{tag.xpath}[has-class('{name}')]", cost)
            module = _MODULE_CLASS.fullmatch(name)
            if module and _GENERATED.search(name) and not _GENERATED.search(module[1]):
                test = f"[contains(@class, '{module[1]}')]"
                yield SelectorStep(
                    f"{tag.css}[class*='{module[1]}']", tag.xpath + test, _PARTIAL_NAME
                )
        # A class such as `md:w-1.5` would need escapes after a dot.
        for name in filter(_QUOTABLE.fullmatch, sorted(set(classes(element)) - costs.keys())):
            test = f"[has-class('{name}')]"
            yield SelectorStep(f"{tag.css}[class~='{name}']", tag.xpath + test, _GENERATED_NAME)
        cheapest = sorted(costs, key=costs.__getitem__)[:3]
        for one, other in combinations(cheapest, 2):
            test = f"[has-class('{one}', '{other}')]"
            yield SelectorStep(f"{tag.css}.{one}.{other}", tag.xpath + test, costs[other] + 1)

    def without_siblings(
        self, element: Element, steps: Sequence[SelectorStep]
    ) -> list[SelectorStep]:
        """Steps that leave out a sibling by its extra class, as in `span.price:not(.was)`."""
        parent = element.parent
        siblings = [n for n in parent.children if isinstance(n, Element)] if parent else []
        theirs = {name for n in siblings if n.tag == element.tag for name in classes(n)}
        extra = sorted(filter(_IDENTIFIER.fullmatch, theirs - set(classes(element))))
        return [
            SelectorStep(
                f"{step.css}:not(.{name})",
                f"{step.xpath}[not(has-class('{name}'))]",
                step.cost + self._name_cost(name, _MEANINGFUL_CLASS) + 1,
            )
            for step in steps[:1]
            for name in extra[:3]
        ]

    def without_former_values(self, steps: Sequence[SelectorStep]) -> list[SelectorStep]:
        """Steps that leave out a struck-out price with the same markup, as in `b:not(del *)`."""
        return [
            attrs.evolve(step, css=step.css + css, xpath=step.xpath + xpath, cost=step.cost + 1)
            for step in steps
            for css, xpath in self._former_tests
        ]

    def _name_cost(self, name: str, usual: float) -> float:
        if _GENERATED.search(name):
            return _GENERATED_NAME
        if _STYLING.fullmatch(name):
            return _STYLING_CLASS
        return usual - _FAMILIAR if words_in(name) & self._familiar_words else usual


def tag_step(element: Element) -> SelectorStep:
    # A tag such as <o:p> would be read as a namespace or a pseudo-class.
    tag = element.tag if _IDENTIFIER.fullmatch(element.tag) else "*"
    if tag in _MEANINGFUL_TAGS:
        return SelectorStep(tag, tag, _MEANINGFUL_TAG)
    cost = _POSITION if tag in ("html", "body") else _COMMON_TAG
    return SelectorStep(tag, tag, cost, is_common_tag=True)


def _prefix_step(tag: SelectorStep, attribute: str, prefix: str) -> SelectorStep:
    css, xpath = f"[{attribute}^='{prefix}']", f"[starts-with(@{attribute}, '{prefix}')]"
    return SelectorStep(tag.css + css, tag.xpath + xpath, _PARTIAL_NAME)


def unnamed_steps(element: Element) -> list[SelectorStep]:
    """The steps for an element that has no name to go by."""
    tag = tag_step(element)
    steps = [tag, position_step(element)]
    if element.tag == "tr":
        # The header row has no <td>.
        steps.append(SelectorStep("tr:has(td)", "tr[td]", _MEANINGFUL_TAG, is_common_tag=True))
    if element.attr("class") is None:
        css, xpath = f"{tag.css}:not([class])", f"{tag.xpath}[not(@class)]"
        steps.append(SelectorStep(css, xpath, max(tag.cost + 1, _STYLING_CLASS)))
    return steps


def _not_inside(marker: Element) -> tuple[str, str] | None:
    """The test, in CSS and in XPath, that leaves out markers like this one and all they hold."""
    names = [
        name for name in classes(marker) if _IDENTIFIER.fullmatch(name) and is_former_name(name)
    ]
    if marker.tag in STRUCK_OUT_TAGS:
        css, xpath = marker.tag, marker.tag
    elif names:
        css, xpath = f".{names[0]}", f"*[has-class('{names[0]}')]"
    else:
        return None
    return f":not({css}, {css} *)", f"[not(ancestor-or-self::{xpath})]"


def position_step(element: Element) -> SelectorStep:
    tag = tag_step(element)
    earlier = [n for n in element.previous_siblings if isinstance(n, Element)]
    if tag.css == "*":
        place, test = len(earlier) + 1, "nth-child"
    else:
        place, test = [n.tag for n in earlier].count(element.tag) + 1, "nth-of-type"
    return SelectorStep(
        f"{tag.css}:{test}({place})", f"{tag.xpath}[{place}]", _POSITION, is_positional=True
    )


def label_step(element: Element) -> SelectorStep | None:
    """A step that finds an element by its text, if that is short and has no number in it."""
    text = element.text.strip().rstrip(":>»›→ ")
    is_label = 1 < len(text) <= _LONGEST_LABEL and not re.search(r"\d", text)
    if not is_label or not _QUOTABLE.fullmatch(text):
        return None
    tag = tag_step(element)
    # The innermost element that has the text is the better anchor.
    cost = _LABEL if "".join(own_texts(element)).strip() else _LABEL + 1
    return SelectorStep(
        f"{tag.css}:contains('{text}')", f"{tag.xpath}[contains(., '{text}')]", cost
    )
