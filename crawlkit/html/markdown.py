"""Renders HTML as Markdown, with turbohtml's renderer."""

import copy
import re
from collections.abc import Callable

from turbohtml import Element, Markdown, Node, Text

from crawlkit.html.rendering import shown_copy
from crawlkit.html.tables import CELLS, ROWS

_HEADINGS = "h1, h2, h3, h4, h5, h6"
_PERMALINK_SIGN = re.compile(r"[\s¶#§🔗\u200b\ue000-\uf8ff]*")
# An inline image can be megabytes of base64, and a script is no address.
_NOT_ADDRESSES = ("data:", "javascript:", "vbscript:")
# A table whose spans would add more cells than this is written as paragraphs.
_MAX_ADDED_CELLS = 200_000
_EMPHASIS = {"b": "**", "strong": "**", "i": "*", "em": "*", "s": "~~", "del": "~~", "strike": "~~"}


def _emphasize(element: Element, content: str) -> str:
    mark = _EMPHASIS[element.tag]
    if "|" in content and element.closest("td") is not None:
        content = content.replace("\\|", "|")  # turbohtml escapes what we return once more.
    return f"{mark}{content}{mark}" if content else ""


_STYLE = Markdown(
    inline=Markdown.Inline(sup="^"),  # With no mark, 2³¹ would read as 231.
    tables=Markdown.Tables(cell_blocks="text"),
    # After one hard case, such as a curly quote in <em>, turbohtml writes all emphasis as HTML.
    converters=dict.fromkeys(_EMPHASIS, _emphasize),
)


def to_markdown(node: Node, absolute_url: Callable[[str], str]) -> str:
    """Returns a node as Markdown. `absolute_url` resolves its links."""
    shown = shown_copy(node)
    for element in shown.select("button, option, textarea"):
        element.insert_after(Text(" "))
    _replace_no_break_spaces(shown)
    resolve_links(shown, absolute_url)
    for element in shown.select(f"a, {_HEADINGS}"):
        if not element.text.strip() and element.select_one("img") is None:
            element.unwrap()  # It held only an icon.
    _join_emphasis(shown)
    for table in reversed(shown.select("table")):  # Inner tables first.
        _simplify_table(table)
    return shown.to_markdown(_STYLE)


def _replace_no_break_spaces(root: Element) -> None:
    """Makes them plain spaces, since turbohtml would write many of them as `&#160;`."""
    if "\xa0" not in root.text:
        return
    for node in list(root.descendants):
        if isinstance(node, Text) and "\xa0" in node.text:
            node.replace_with(Text(node.text.replace("\xa0", " ")))


def resolve_links(root: Element, absolute_url: Callable[[str], str]) -> None:
    """Makes links and images absolute, and removes those that lead nowhere."""
    for element in root.select("a[href], img"):
        name = "href" if element.tag == "a" else "src"
        link = element.attr(name)
        if link and link.startswith("#") and _is_permalink_sign(element):
            element.extract()
            continue
        url = "" if link is None else absolute_url(link)
        if url and not url.startswith(_NOT_ADDRESSES):
            element.attrs[name] = url
        else:
            element.unwrap()


def _is_permalink_sign(link: Element) -> bool:
    """Returns whether a link is the ¶ or icon that manuals show beside a heading, on hover."""
    return bool(_PERMALINK_SIGN.fullmatch(link.text)) and link.select_one("img") is None


def _join_emphasis(root: Element) -> None:
    """Makes one element of nested or touching emphasis, whose marks would run together."""
    for element in root.select(", ".join(_EMPHASIS)):
        mark, before = _EMPHASIS[element.tag], element.previous_sibling
        if any(_mark_of(ancestor) == mark for ancestor in element.ancestors):
            element.unwrap()
        elif isinstance(before, Element) and _mark_of(before) == mark:
            before.extend(list(element.extract()))
    # A line break at the edge of emphasis would be lost.
    for element in root.select(", ".join(_EMPHASIS)):
        if len(element) and _is_line_break(element[0]):
            element.insert_before(element[0].extract())
        if len(element) and _is_line_break(element[-1]):
            element.insert_after(element[-1].extract())


def _mark_of(node: Node) -> str | None:
    return _EMPHASIS.get(node.tag) if isinstance(node, Element) else None


def _is_line_break(node: Node) -> bool:
    return isinstance(node, Element) and node.tag == "br"


def _simplify_table(table: Element) -> None:
    """Turns a table into a plain grid, or else into blocks.

    turbohtml would write any other table as raw HTML, with the page's `onclick` and the like.
    """
    grid = None if _holds_blocks(table) else _plain_grid(table)
    if grid is not None:
        captions = [Element("p", children=list(part)) for part in table.select(":scope > caption")]
        table.replace_with(Element("div", children=[*captions, grid]))
        return
    for part in table.select(":scope > *, :scope > * > tr, :scope > * > tr > *"):
        part.tag = "div"
    table.tag = "div"


def _holds_blocks(table: Element) -> bool:
    """Returns whether a table has code or only lays out the page. A Markdown cell is one line."""
    if table.select_one("pre") is not None:
        return True
    rows = [row.select(CELLS) for row in table.select(ROWS)]
    if any(cell.tag == "th" for cells in rows for cell in cells):
        return False
    is_one_line = len(rows) <= 1 or all(len(cells) <= 1 for cells in rows)
    return is_one_line or table.select_one(f"table, {_HEADINGS}") is not None


def _plain_grid(table: Element) -> Element | None:
    """Moves the cells' content to a table in which spans are empty cells. None if it is too big."""
    cells = [cell for row in table.select(ROWS) for cell in row.select(CELLS)]
    # turbohtml lays out the spans of a copy, whose cells hold their own numbers.
    numbered = copy.copy(table)
    numbered_cells = [cell for row in numbered.select(ROWS) for cell in row.select(CELLS)]
    for number, cell in enumerate(numbered_cells):
        cell.text = str(number)
    try:
        layout = numbered.rows()
    except ValueError:
        return None
    if sum(map(len, layout)) > len(cells) + _MAX_ADDED_CELLS:
        return None
    contents = {str(number): list(cell) for number, cell in enumerate(cells)}
    rows = [
        Element("tr", children=[Element("td", children=contents.pop(slot, [])) for slot in slots])
        for slots in layout
    ]
    return Element("table", children=rows)
