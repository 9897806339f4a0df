"""Renders HTML as plain text, with turbohtml's renderer."""

import copy
import re

from turbohtml import Element, Node, PlainText, Text

# What a browser does not show. A hidden tab's panel is content, so it stays.
NOT_SHOWN = (
    "script, style, noscript, template, title, desc, iframe, object, video, audio, canvas, noembed,"
    " noframes, datalist, annotation, dialog:not([open]), :is([hidden]:not([hidden=until-found]),"
    " [style*='display:none' i], [style*='display: none' i]):not([role=tabpanel], body)"
)
# Boxes that a browser sets apart although the source may have no space between them.
_SET_APART = "td, th, button, select, option, textarea, text"
# turbohtml would number these, indent them or pad them into columns.
_PLAIN_TAGS = {
    "ol": "ul",
    "blockquote": "div",
    "table": "ul",
    "caption": "li",
    "tr": "li",
    "td": "span",
    "th": "span",
}
_SECTIONS = "thead, tbody, tfoot"
_BLANK_LINES = re.compile(r"\n{3,}")
_TEXT_STYLE = PlainText(layout="strict", bullet="")


def shown_copy(node: Node) -> Element:
    """Returns a `<div>` that holds a copy of the node, without the parts that a browser hides.

    The node itself is kept even if it is hidden, because the spider selected it.
    """
    node = copy.copy(node)
    node.remove(NOT_SHOWN)
    # turbohtml renders nothing for these, so only their children are handed to it.
    is_container = node.matches("template, title, head")
    return Element("div", children=list(node) if is_container else [node])


def to_text(node: Node) -> str:
    """Returns a node's text, with a blank line between blocks and a line for each row or item."""
    shown = shown_copy(node)
    for element in shown.select(_SET_APART):
        element.insert_after(Text(" "))
    # Highlighted code often ends its lines with these, which turbohtml would ignore in a <pre>.
    for element in reversed(shown.select("pre :is(br, div)")):
        if not element.text.endswith("\n"):
            element.insert_after(Text("\n"))
    shown.strip_tags(_SECTIONS)
    for element in shown.select(", ".join(_PLAIN_TAGS)):
        element.tag = _PLAIN_TAGS[element.tag]
    return _BLANK_LINES.sub("\n\n", shown.to_text(_TEXT_STYLE)).strip("\n")
