"""The page is built as a tree and never as text, so no scraped text can become markup."""

from collections.abc import Iterable, Sequence
from xml.etree.ElementTree import Element, tostring

Child = Element | str | None


def el(name: str, /, *children: Child, **attributes: object) -> Element:
    """`name` is a tag and its classes, as in "td.number". `_` in an attribute's name is `-`."""
    tag, *classes = name.split(".")
    element = Element(tag, {key.replace("_", "-"): str(v) for key, v in attributes.items()})
    if classes:
        element.set("class", " ".join(classes))
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif child and len(element):
            element[-1].tail = (element[-1].tail or "") + child
        elif child:
            element.text = (element.text or "") + child
    return element


def table(columns: dict[str, str], rows: Iterable[Sequence[Child]]) -> Element:
    """`columns` gives each heading its cells' class."""
    head = el("tr", *(el(f"th.{kind}", title, scope="col") for title, kind in columns.items()))
    body = (
        el("tr", *(el(f"td.{kind}", c) for kind, c in zip(columns.values(), row, strict=True)))
        for row in rows
    )
    return el("div.scroll", el("table", el("thead", head), el("tbody", *body)))


def document(root: Element) -> bytes:
    return f"<!doctype html>\n{tostring(root, 'unicode', method='html')}\n".encode()
