"""The ways to name one element in a selector. The lower its cost, the longer one may last."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import combinations

import attrs
from cssselect import GenericTranslator
from turbohtml import Element, Text

from crawlkit.induction.elements import (
    HEADINGS,
    STRUCK_OUT_TAGS,
    classes,
    is_former_name,
    is_marked_as_label,
    only_elements,
    own_texts,
    words_in,
)

# What each way of naming an element costs.
_DECLARED = 1.0  # An id or an itemprop.
_ATTRIBUTE = 1.5
_MEANINGFUL_CLASS = 2.0
_MEANINGFUL_TAG = 2.25
_COMMON_TAG = 1.0
_LABEL = 1.5
_OTHER_TEXT = 3.5  # Such as "Next", or a heading before the value.
_PARTIAL_NAME = 4.0
_STYLING_CLASS = 6.0
_GENERATED_NAME = 8.0
_POSITION = 9.0
# Subtracted for a name that shares a word with the old query, or with the field's name.
_FAMILIAR = 0.75

_LONGEST_LABEL = 80
_LONGEST_OTHER_TEXT = 40
_LONGEST_PAGE_NUMBER = 18

_MEANINGFUL_TAGS = frozenset({"h1", "h2", "h3", "main", "article", "time", "address", "title"})
_NAMING_ATTRIBUTES = frozenset({"rel", "name", "property", "role", "aria-label", "itemtype"})
_IDENTIFIER = re.compile(r"[A-Za-z_][\w-]*", re.ASCII)
# Anything else would need escaping in CSS, in XPath or in the spider's source.
_QUOTABLE = re.compile(r"[\w .:/#?=&-]{1,60}")
_GENERATED = re.compile(
    r"^(css|sc|jsx|jss|svelte|astro|emotion|ng)-"  # The prefixes of styling libraries.
    r"|^(data-)?v-|\d{3}|[A-Za-z]\d+[A-Za-z]|(^|[_-])\d+[A-Za-z]{3}"  # Hashes.
    r"|[_-]\d+$"  # Counters, such as that of `wp-container-7`.
    r"|[a-z][A-Z]{2}|[A-Z][a-z]?[A-Z][a-z]?[A-Z]|[b-df-hj-np-tv-xz]{6}"  # Random letters.
)
# An id such as `price-17` names one record, and only its beginning is on every page.
_NUMBERED_ID = re.compile(r"([A-Za-z][A-Za-z_-]*[_-])\d[\d_-]*")
# What the links of one kind may have in common: a folder, or a script and its first parameter.
_LINK_PREFIX = re.compile(r"(?P<origin>https?://[^/]+)?(?P<prefix>/[A-Za-z_-]+/|[\w./-]*\?\w+=)")
_NUMBERED = re.compile(r"[#.\[].*\d")
# A CSS module's class is the author's name for it, and then a hash.
_MODULE_CLASS = re.compile(r"([A-Za-z][A-Za-z_-]{4,}?(?:__|--|-))[\w-]{5,8}")
_STYLING = re.compile(
    r"(u-)?([mp][trblxyse]?|[wh]|d|z|col|text|font|fs|fw|bg|flex|grid|gap|space|items|justify|align"
    r"|self|order|border|rounded|shadow|leading|tracking|max|min|top|left|right|bottom|float"
    r"|overflow|opacity|has|is)-.*"
    r"|flex|grid|row|col|block|inline|hidden|relative|absolute|container|wrapper|clearfix|bold"
    r"|uppercase|truncate|active|odd|even|first|last|h[1-6]|alt|list-unstyled"
)


@attrs.frozen
class SelectorStep:
    """One element of a selector, in both languages."""

    css: str  # It is empty if CSS cannot express the step.
    xpath: str
    cost: float
    is_common_tag: bool = False
    is_positional: bool = False
    is_label: bool = False
    is_name: bool = False


class StepWriter:
    """Writes steps from an element's attributes, for one query."""

    def __init__(self, hint: str = "", former_markers: Sequence[Element] = ()) -> None:
        """`hint` is an old query or a field's name. Names that share a word with it are cheaper.

        `former_markers` are examples of what the pages put around a former price.
        """
        self._familiar_words = words_in(hint) - {"text", "attr", "class", "div", "span"}
        self._former_tests = sorted(set(filter(None, map(_not_inside, former_markers))))

    def named_steps(self, element: Element) -> list[SelectorStep]:
        """The ways to name one element by its attributes, cheapest first."""
        steps = [*self._attribute_steps(element), *self._class_steps(element)]
        steps.sort(key=lambda step: step.cost)
        # A name with a number in it may only count the elements of its kind.
        return [attrs.evolve(each, is_name=not _NUMBERED.search(each.css)) for each in steps]

    def _attribute_steps(self, element: Element) -> Iterator[SelectorStep]:
        tag = tag_step(element)
        for name in element.attrs:
            value = element.attr(name) or ""
            if not _IDENTIFIER.fullmatch(name):
                continue
            if name == "id" and (numbered := _NUMBERED_ID.fullmatch(value)):
                yield _partial_step(tag, name, numbered[1], at_start=True)
            elif name == "id" and _IDENTIFIER.fullmatch(value):
                cost = self._name_cost(value, _DECLARED)
                yield SelectorStep(f"#{value}", f"*[@id='{value}']", cost)
            elif name == "href" and (link := _LINK_PREFIX.match(value)):
                yield _partial_step(tag, name, link["prefix"], at_start=not link["origin"])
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
                yield _partial_step(tag, "class", module[1], at_start=False)
            if element.matches(HEADINGS):  # A list's first member may have a larger heading.
                yield SelectorStep(f".{name}", f"*[has-class('{name}')]", cost + 1)
        # A class such as `md:w-1.5` would need escapes after a dot.
        for name in filter(_QUOTABLE.fullmatch, sorted(set(classes(element)) - costs.keys())):
            test = f"[has-class('{name}')]"
            yield SelectorStep(f"{tag.css}[class~='{name}']", tag.xpath + test, _GENERATED_NAME)
        cheapest = sorted(costs, key=costs.__getitem__)[:3]
        for one, other in combinations(cheapest, 2):
            test = f"[has-class('{one}', '{other}')]"
            yield SelectorStep(f"{tag.css}.{one}.{other}", tag.xpath + test, costs[other] + 1)

    def icon_steps(self, icon: Element) -> list[SelectorStep]:
        """Steps that find an icon by its name or its file."""
        steps = self.named_steps(icon)[:3]
        if _QUOTABLE.fullmatch(file := (icon.attr("src") or "").rpartition("/")[2]):
            steps.append(_partial_step(tag_step(icon), "src", file, at_start=False))
        return steps

    def exclusions(self, element: Element, *, of_siblings: bool) -> list[SelectorStep]:
        """Steps that leave out a struck-out price, or a sibling that has an extra class.

        They are such as `b:not(del, del *)` and `span.price:not(.unit)`.
        """
        tests = dict.fromkeys(self._former_tests, 1.0)
        siblings = only_elements(element.parent.children if element.parent and of_siblings else ())
        theirs = {name for each in siblings if each.tag == element.tag for name in classes(each)}
        for name in sorted(filter(_IDENTIFIER.fullmatch, theirs - set(classes(element))))[:3]:
            tests[f":not(.{name})", f"[not(has-class('{name}'))]"] = _PARTIAL_NAME
        return [
            attrs.evolve(step, css=step.css + css, xpath=step.xpath + xpath, cost=step.cost + cost)
            for step in [*self.named_steps(element)[:2], tag_step(element)]
            for (css, xpath), cost in tests.items()
        ]

    def _name_cost(self, name: str, usual: float) -> float:
        if _GENERATED.search(name):
            return _GENERATED_NAME
        if _STYLING.fullmatch(name):
            return _STYLING_CLASS
        return usual - _FAMILIAR if words_in(name) & self._familiar_words else usual


def meaningful_classes(element: Element) -> frozenset[str]:
    """The classes that say what an element is, and not how it looks or which record it shows."""
    return frozenset(filter(_is_meaningful, classes(element)))


@lru_cache(maxsize=4096)
def _is_meaningful(name: str) -> bool:
    return not _GENERATED.search(name) and not _STYLING.fullmatch(name)


def tag_step(element: Element) -> SelectorStep:
    # A tag such as <o:p> would be read as a namespace or a pseudo-class.
    tag = element.tag if _IDENTIFIER.fullmatch(element.tag) else "*"
    if tag in _MEANINGFUL_TAGS:
        return SelectorStep(tag, tag, _MEANINGFUL_TAG)
    cost = _POSITION if tag in ("html", "body") else _COMMON_TAG
    return SelectorStep(tag, tag, cost, is_common_tag=True)


def having(outer: Element, inner: SelectorStep) -> SelectorStep:
    """The step that finds an element by one of its children."""
    tag = tag_step(outer)
    css = f"{tag.css}:has(> {inner.css})" if inner.css else ""
    xpath = f"{tag.xpath}[{inner.xpath}]"
    return SelectorStep(css, xpath, inner.cost + 2, is_label=inner.is_label)


def _partial_step(tag: SelectorStep, attribute: str, text: str, *, at_start: bool) -> SelectorStep:
    """A step that goes by a part of an attribute's value."""
    operator, function = ("^=", "starts-with") if at_start else ("*=", "contains")
    css, xpath = f"[{attribute}{operator}'{text}']", f"[{function}(@{attribute}, '{text}')]"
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
    earlier = [*only_elements(element.previous_siblings)]
    if tag.css == "*":
        place, test = len(earlier) + 1, "nth-child"
    else:
        place, test = [n.tag for n in earlier].count(element.tag) + 1, "nth-of-type"
    return SelectorStep(
        f"{tag.css}:{test}({place})", f"{tag.xpath}[{place}]", _POSITION, is_positional=True
    )


def steps_from_end(element: Element) -> list[SelectorStep]:
    """Its position from the end, which holds if some rows begin with a badge or a shared cell."""
    tag = tag_step(element)
    later = [each.tag for each in only_elements(element.next_siblings)].count(element.tag)
    css, xpath = f"{tag.css}:nth-last-of-type({later + 1})", f"{tag.xpath}[last()-{later}]"
    return [] if tag.css == "*" else [SelectorStep(css, xpath, _POSITION + 0.1, is_positional=True)]


def label_steps(label: Element | Text) -> list[SelectorStep]:
    """Steps that find what comes before a value by its text, unless that is the page's own."""
    is_marked = is_marked_as_label(label)
    if isinstance(label, Element):
        # The text of a title or a link differs from page to page.
        has_link = label.select_one("a[href]") is not None and not "".join(own_texts(label)).strip()
        is_link = label.matches("a[href]") or has_link
        if label.matches("h1, :has(h1)") or (is_link and not is_marked):
            return []
    return text_steps(label, is_label=is_marked)


def page_number_steps(link: Element) -> list[SelectorStep]:
    """The step for a pager's links that are like "2", "[2]", "Page 2" or "11-20".

    It leaves out the first page, which often has a second URL such as ?page=1.
    """
    text = "".join(link.text.split())
    numbers = re.findall(r"\d+", text)
    if not numbers or len(text) > _LONGEST_PAGE_NUMBER:
        return []
    if text.isascii() and text.isdecimal():
        return [SelectorStep("", "a[number(.) > 1]", _OTHER_TEXT, is_label=True)]
    # XPath reads only ASCII digits. `translate` deletes the characters that have no replacement.
    zero = ord(numbers[0][0]) - int(numbers[0][0])
    digits = "" if numbers[0].isascii() else "".join(chr(zero + n) for n in range(10))
    others = "".join(dict.fromkeys(re.sub(r"[\d\t\r\n]", "", link.text)))
    old, new = GenericTranslator.xpath_literal(digits + others), "0123456789" if digits else ""
    least = 2 if len(numbers) == 1 else int("".join(numbers))
    test = f"number(translate(., {old}, '{new}')) >= {least}"
    return [SelectorStep("", f"a[{test}]", _STYLING_CLASS, is_label=True)]


def text_steps(node: Element | Text, *, is_label: bool = False) -> list[SelectorStep]:
    """Steps that find a node by its text. Unless it is a label, that is short and has no digit."""
    text = " ".join(filter(None, re.split(r"[ \t\r\n]", node.text)))  # As normalize-space() does.
    longest = _LONGEST_LABEL if is_label else _LONGEST_OTHER_TEXT
    if not 0 < len(text) <= longest or (not is_label and re.search(r"\d", text)):
        return []
    tag = tag_step(node) if isinstance(node, Element) else SelectorStep("", "text()", 0.0)
    words = text.rstrip(":：>»›→ \xa0") or text
    css = f"{tag.css}:contains('{words}')" if tag.css and _QUOTABLE.fullmatch(words) else ""
    cost = _LABEL if is_label else _OTHER_TEXT
    if isinstance(node, Element) and not "".join(own_texts(node)).strip():
        cost += 0.5  # The innermost element that has the text is the better anchor.
    literal = GenericTranslator.xpath_literal
    whole = f"{tag.xpath}[normalize-space()={literal(text)}]"
    # Labels vary: "Director:" on one page is "Directors:" on another.
    beginning = f"{tag.xpath}[starts-with(normalize-space(), {literal(words.removesuffix('s'))})]"
    steps = [SelectorStep(css, whole, cost, is_label=True)]
    return [*steps, SelectorStep("", beginning, cost + 1, is_label=True)] if is_label else steps
