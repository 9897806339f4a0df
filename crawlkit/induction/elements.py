"""What an element's names and surroundings say about the part that it plays on its page."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import cast

from turbohtml import Element, Node, Text

_WORD = re.compile(r"[A-Z]?[a-z]{2,}")
_DIGIT = re.compile(r"\d")

HEADINGS = "h1, h2, h3, h4, h5, h6"
STRUCK_OUT_TAGS = frozenset({"s", "del", "strike"})
_FORMER_VALUE_WORDS = frozenset(
    {"was", "old", "former", "previous", "original", "before", "compare", "rrp", "msrp"}
    | {"strike", "strikethrough", "struck", "crossed", "through"}
)
_SIDE_PARTS = "nav, aside, dialog, footer:not(article *, li *)"
_SIDE_WORDS = frozenset(
    {"breadcrumb", "breadcrumbs", "related", "recommended", "sidebar", "sticky", "modal", "print"}
    | {"recommendations", "similar", "upsell", "crosssell", "recent", "recently"}
)
_LABELS = "th, dt, label, td:first-child:nth-last-child(2)"
_ICONS = "i, img, span, svg"
_LABEL_WORDS = frozenset({"label", "key"})
# A teaser for another page has no more text than this, and its values are no deeper inside it.
_TEASER_LENGTH = 200
_TEASER_DEPTH = 6
_UNSHOWN_TAGS = frozenset({"head", "script", "style", "template", "noscript", "svg"})


def lineage(element: Element) -> Iterator[Element]:
    """The element, and then the elements around it, innermost first."""
    yield element
    yield from only_elements(element.ancestors)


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


def is_former_name(name: str) -> bool:
    """Whether a name, such as `was-price`, is one for a value that no longer holds."""
    return not words_in(name).isdisjoint(_FORMER_VALUE_WORDS)


def former_marker(element: Element) -> Element | None:
    """The element that marks this one's number as no longer valid, as `<del>` does in a sale."""
    digits = _DIGIT.findall(element.text)
    for holder in lineage(element):
        # A box such as `div.has-old-price` that holds both prices marks neither of them.
        if holder is not element and _DIGIT.findall(holder.text) != digits:
            break
        if holder.tag in STRUCK_OUT_TAGS or name_words(holder) & _FORMER_VALUE_WORDS:
            return holder
    return None


def is_beside_content(element: Element) -> bool:
    """Whether it is in a menu, a sidebar or the like, which often repeat the content's values."""
    return any(
        each.matches(_SIDE_PARTS) or name_words(each) & _SIDE_WORDS
        for each in lineage(element)
        if each.tag not in ("body", "html")
    )


def is_in_teaser(element: Element) -> bool:
    """Whether it is in one of several small boxes with a link each, such as related products."""
    for holder in islice(lineage(element), _TEASER_DEPTH):
        if len("".join(holder.text.split())) > _TEASER_LENGTH:
            break
        neighbours = (element_before(holder), later_sibling(holder, 1))
        if _has_link(holder) and any(
            each is not None and are_alike(each, holder) and _has_link(each) for each in neighbours
        ):
            return True
    return False


def _has_link(element: Element) -> bool:
    return element.tag == "a" or element.select_one("a[href]") is not None


def only_elements(nodes: Iterable[Node]) -> Iterator[Element]:
    return (node for node in nodes if isinstance(node, Element))


def element_before(element: Element) -> Element | None:
    return next(only_elements(element.previous_siblings), None)


def later_sibling(element: Element, count: int) -> Element | None:
    """The element itself, or the one that is so many after it."""
    return next(islice(chain([element], only_elements(element.next_siblings)), count, None), None)


def position(element: Element) -> int:
    """How many elements its parent has before it."""
    return len([*only_elements(element.previous_siblings)])


def icon_of(element: Element) -> Element | None:
    """An element with no text that is first inside this one, or just before it."""
    for icon in (next(only_elements(element.children), None), element_before(element)):
        if icon is not None and icon.matches(_ICONS) and not icon.text.strip():
            return icon
    return None


def caption_of(element: Element) -> Element | None:
    """The words under a value, as in `<li><b>3</b><span>Rooms</span></li>`."""
    caption = later_sibling(element, 1)
    is_pair = words_before(element) is None and later_sibling(element, 2) is None
    if caption is None or not is_pair:
        return None
    is_own_text = caption.text.strip() not in ("", element.text.strip())
    return caption if is_own_text and not _DIGIT.search(caption.text) else None


def column_header(element: Element) -> str:
    """The text at the top of the table's column that an element is in."""
    cell = element.closest("td")
    table = None if cell is None else cell.closest("table")
    if cell is None or table is None:
        return ""
    header = table.select_one(f"tr:first-child > th:nth-child({position(cell) + 1})")
    return "" if header is None else header.text


def words_before(node: Node) -> Element | Text | None:
    """The nearest earlier sibling that has a letter or a digit in it. An icon has none."""
    for each in node.previous_siblings:
        is_text = isinstance(each, Text)
        is_shown = is_text or (isinstance(each, Element) and each.tag not in _UNSHOWN_TAGS)
        if is_shown and any(map(str.isalnum, each.text)):
            return cast(Element | Text, each)
    return None


def node_before(node: Element | Text, scope: Element | None = None) -> Element | Text | None:
    """The sibling with the last words before a node, or that of the nearest element around it."""
    for holder in (node, *node.ancestors):
        if holder is scope:
            break
        if (before := words_before(holder)) is not None:
            return before
    return None


def text_before(element: Element) -> str:
    before = node_before(element)
    return "" if before is None else "".join(before.text.split())


def is_marked_as_label(node: Element | Text) -> bool:
    """Whether its markup or a final colon shows it to be the label of what follows."""
    if node.text.rstrip().endswith((":", "：")):
        return True
    # A row's number is no label.
    if not isinstance(node, Element) or not any(map(str.isalpha, node.text)):
        return False
    return node.matches(_LABELS) or not name_words(node).isdisjoint(_LABEL_WORDS)


def are_alike(one: Element, other: Element) -> bool:
    """Whether two siblings look like members of one list."""
    return one.tag == other.tag and classes(one)[:1] == classes(other)[:1]


def is_unshown(element: Element) -> bool:
    """Whether it is in a part of the document that is not shown as text."""
    return any(each.tag in _UNSHOWN_TAGS for each in lineage(element))


def template_position(element: Element) -> tuple[str, ...]:
    """A description of where the element is, which is equal for the members of one list."""
    around = islice(lineage(element), 1, 4)
    is_header_row = element.tag == "tr" and element.select_one("td") is None
    tag = "header row" if is_header_row else element.tag
    return (tag, *(".".join([each.tag, *classes(each)]) for each in around))
