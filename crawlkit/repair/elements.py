"""What an element's names and surroundings say about the part that it plays on its page."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice, takewhile

from turbohtml import Element, Text

_WORD = re.compile(r"[A-Z]?[a-z]{2,}")

_STRUCK_OUT_TAGS = frozenset({"s", "del", "strike"})
_FORMER_VALUE_WORDS = frozenset(
    {"was", "old", "former", "previous", "original", "before", "compare", "rrp", "msrp"}
    | {"strike", "strikethrough", "struck", "crossed", "through"}
)
_SIDE_TAGS = frozenset({"nav", "aside", "footer", "dialog"})
_SIDE_WORDS = frozenset(
    {"breadcrumb", "breadcrumbs", "related", "recommended", "sidebar", "sticky", "modal", "print"}
)
_UNSHOWN_TAGS = frozenset({"head", "script", "style", "template", "noscript", "svg"})


def lineage(element: Element) -> Iterator[Element]:
    """The element, and then the elements around it, innermost first."""
    yield element
    yield from (node for node in element.ancestors if isinstance(node, Element))


def overlap(some: Sequence[Element], others: Sequence[Element]) -> bool:
    """Whether one of some elements is one of the others, or holds one, or is inside one."""
    around_some = {holder for element in some for holder in lineage(element)}
    around_others = {holder for element in others for holder in lineage(element)}
    return not around_some.isdisjoint(others) or not around_others.isdisjoint(some)


def classes(element: Element) -> list[str]:
    return (element.attr("class") or "").split()


def own_texts(element: Element) -> list[str]:
    """The text nodes directly inside the element, as `::text` gives them."""
    return [child.text for child in element.children if isinstance(child, Text)]


def words_in(text: str) -> set[str]:
    """The words of a name in any spelling: `unit-price`, `unit_price` or `unitPrice`."""
    return {word.lower() for word in _WORD.findall(text)}


def name_words(element: Element) -> set[str]:
    """The words with which the page's author named the element."""
    names = ("class", "id", "itemprop", "data-testid")
    return words_in(" ".join(element.attr(name) or "" for name in names))


def shows_former_value(element: Element) -> bool:
    """Whether it is marked as a value that no longer holds, such as the price before a sale."""
    return any(
        each.tag in _STRUCK_OUT_TAGS or name_words(each) & _FORMER_VALUE_WORDS
        for each in islice(lineage(element), 2)
    )


def is_beside_content(element: Element) -> bool:
    """Whether it is in a menu, a sidebar or the like, which often repeat the content's values."""
    return any(
        each.tag in _SIDE_TAGS or name_words(each) & _SIDE_WORDS
        for each in lineage(element)
        if each.tag not in ("body", "html")
    )


def is_unshown(element: Element) -> bool:
    """Whether it is in a part of the document that is not shown as text."""
    return any(each.tag in _UNSHOWN_TAGS for each in lineage(element))


def template_position(element: Element) -> tuple[str, ...]:
    """A description of where the element is, which is equal for the members of one list."""
    around = islice(lineage(element), 1, 4)
    return (element.tag, *(".".join([each.tag, *classes(each)]) for each in around))


def skips_members(selected: Sequence[Element]) -> bool:
    """Whether the elements are only some of a list: other members of it have one just like them."""
    if len(selected) < 2:
        return False
    lineages = [list(lineage(element))[::-1] for element in selected]
    levels = zip(*lineages, strict=False)
    depth = sum(1 for _ in takewhile(lambda level: len(set(level)) == 1, levels))
    if any(len(each) == depth for each in lineages):
        return False  # One of them holds all the others.
    container = lineages[0][depth - 1]
    used_members = {each[depth] for each in lineages}
    kinds = {_kind(element) for element in selected}
    return any(
        _kind(element) in kinds
        for member in container.children
        if isinstance(member, Element) and member not in used_members
        for element in (member, *member.iter_elements())
        if element.tag == selected[0].tag and element.text.strip()
    )


def _kind(element: Element) -> object:
    return template_position(element), element.attr("class")
