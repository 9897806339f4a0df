"""Builds HTML as a tree and never as text, so that no scraped text can become markup."""

from collections.abc import Iterable, Sequence
from xml.etree.ElementTree import Element, tostring

Child = Element | str | None


def el(name: str, /, *children: Child, **attributes: object) -> Element:
    """Make an element. `name` is a tag and its classes, as in "td.number".

    In an attribute's name, `_` stands for `-`. A child that is None is left out.
    """
    tag, *classes = name.split(".")
    element = Element(tag, {key.replace("_", "-"): str(v) for key, v in attributes.items()})
    if classes:
        element.set("class", " ".join(classes))
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif child and len(element):  # ElementTree keeps text after an element as its tail.
            element[-1].tail = (element[-1].tail or "") + child
        elif child:
            element.text = (element.text or "") + child
    return element


def note(text: str) -> Element:
    return el("p.note", text)


def table(columns: dict[str, str], rows: Iterable[Sequence[Child]]) -> Element:
    """Make a table. `columns` maps each heading to the class of its cells."""
    head = el("tr", *(el(f"th.{kind}", title, scope="col") for title, kind in columns.items()))
    body = (
        el("tr", *(el(f"td.{kind}", c) for kind, c in zip(columns.values(), row, strict=True)))
        for row in rows
    )
    return el("div.scroll", el("table", el("thead", head), el("tbody", *body)))


def document(root: Element) -> bytes:
    return f"<!doctype html>\n{tostring(root, 'unicode', method='html')}\n".encode()
