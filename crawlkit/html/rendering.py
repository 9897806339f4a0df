"""Renders HTML as plain text or Markdown, with turbohtml's renderers."""

import copy
import re
from collections.abc import Callable

from turbohtml import Element, Markdown, Node, PlainText, Text

# What a browser does not show. A hidden tab's panel is content, so it stays.
_NOT_SHOWN = (
    "script, style, noscript, template, title, desc, iframe, object, video, audio, canvas, noembed,"
    " noframes, datalist, dialog:not([open]), :is([hidden]:not([hidden=until-found]),"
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
_PERMALINK_SIGN = re.compile(r"[\s¶#§🔗\u200b\ue000-\uf8ff]*")
_BLANK_LINES = re.compile(r"\n{3,}")
_TEXT_STYLE = PlainText(layout="strict", bullet="")
_MARKDOWN_STYLE = Markdown(tables=Markdown.Tables(cell_blocks="text"))


def shown_copy(node: Node) -> Element:
    """Returns a `<div>` that holds a copy of the node, without the parts that a browser hides.

    The node itself is kept even if it is hidden, because the spider selected it.
    """
    node = copy.copy(node)
    node.remove(_NOT_SHOWN)
    # turbohtml renders nothing for these, so only their children are handed to it.
    is_container = node.matches("template, title, head")
    return Element("div", children=list(node) if is_container else [node])


def to_text(node: Node) -> str:
    """Returns a node's text, with a blank line between blocks and a line for each row or item."""
    shown = shown_copy(node)
    for element in shown.select(_SET_APART):
        element.insert_after(Text(" "))
    shown.strip_tags(_SECTIONS)
    for element in shown.select(", ".join(_PLAIN_TAGS)):
        element.tag = _PLAIN_TAGS[element.tag]
    return _BLANK_LINES.sub("\n\n", shown.to_text(_TEXT_STYLE)).strip("\n")


def to_markdown(node: Node, absolute_url: Callable[[str], str]) -> str:
    """Returns a node as Markdown. `absolute_url` resolves its links."""
    shown = shown_copy(node)
    for element in shown.select("button, option, textarea"):
        element.insert_after(Text(" "))
    for element in shown.select("a[href], img[src]"):
        name = "href" if element.tag == "a" else "src"
        link = element.attr(name) or ""
        if link.startswith("#") and _is_permalink_sign(element):
            element.extract()
            continue
        url = absolute_url(link)
        # An inline image can be megabytes of base64, and a script is no address.
        if url.startswith(("data:", "javascript:", "vbscript:")):
            element.unwrap()
        else:
            element.attrs[name] = url
    return shown.to_markdown(_MARKDOWN_STYLE)


def _is_permalink_sign(link: Element) -> bool:
    """Returns whether a link is the ¶ or icon that manuals show beside a heading, on hover."""
    return bool(_PERMALINK_SIGN.fullmatch(link.text)) and link.select_one("img") is None
