"""Reads an HTML table as one dict for each row."""

import copy
from collections import Counter
from itertools import takewhile

from turbohtml import Element, Node

from crawlkit.html.rendering import shown_copy, to_text
from crawlkit.model.errors import CrawlkitError

ROWS = ":scope > tr, :scope > :is(thead, tbody, tfoot) > tr"
CELLS = ":scope > :is(td, th)"


def table_rows(node: Node) -> list[dict[str, str]]:
    """Returns the rows of the first table in a node, keyed by its header, with spans filled in."""
    table = shown_copy(_as_table(node)).select_one("table")
    if table is None:
        return []
    rows = [(row, values) for row, values in _grid(table) if any(values)]
    # A title above the header is one cell, in a table that has more columns.
    while len(rows) > 1 and _is_title(*rows[0]):
        rows.pop(0)
    # Lists of specifications often have titles between their sections too.
    pairs = [(row, values) for row, values in rows if not _is_title(row, values)]
    if pairs and all(_is_name_and_value(row) for row, _ in pairs):
        return [{values[0]: values[-1]} for _, values in pairs]

    header = list(takewhile(lambda pair: _is_header(pair[0]), rows))
    if len(header) in (0, len(rows)):
        header = rows[:1]
    header_values = [values for _, values in header]
    names = _column_names(header_values)
    return [
        dict(zip(names, values, strict=True))
        for row, values in rows[len(header) :]
        # Long tables repeat their header.
        if not (values in header_values and _is_header(row))
    ]


def _as_table(node: Node) -> Node:
    """Returns a `<tbody>` as a table of its own, under its table's `<thead>`."""
    if node.parent is None or not node.matches("table > tbody"):
        return node
    sections = [*node.parent.select(":scope > thead"), node]
    return Element("table", children=[copy.copy(section) for section in sections])


def _grid(table: Element) -> list[tuple[Element, list[str]]]:
    """Returns each row with the text of each column, from a table that may be changed."""
    rows = table.select(ROWS)
    for row in rows:
        for cell in row.select(CELLS):
            # turbohtml would join words across <br> and <p>, and keep the source's line breaks.
            has_markup = cell.select_one("*") is not None
            cell.text = " ".join((to_text(cell) if has_markup else cell.text).split())
    try:
        return list(zip(rows, table.rows(), strict=False))
    except ValueError:
        raise CrawlkitError("The table's spans add more than 4,000,000 cells.") from None


def _is_title(row: Element, values: list[str]) -> bool:
    return len(values) > 1 and len(row.select(CELLS)) == 1


def _is_name_and_value(row: Element) -> bool:
    """Returns whether the row is like those of a product's specifications: `<th>` and `<td>`."""
    return [cell.tag for cell in row.select(CELLS)] == ["th", "td"] and not _is_header(row)


def _is_header(row: Element) -> bool:
    """Returns whether a row is in `<thead>`, or is all `<th>` apart from an empty corner."""
    if row.matches("thead > tr"):
        return True
    cells = row.select(CELLS)
    if len(cells) > 2 and not cells[0].text:
        cells = cells[1:]
    return all(cell.tag == "th" for cell in cells)


def _column_names(header_rows: list[list[str]]) -> list[str]:
    """Joins each column's headings from top to bottom. A name's second use ends in `_2`."""
    names: dict[str, None] = {}
    uses: Counter[str] = Counter()
    for number, headings in enumerate(zip(*header_rows, strict=True), 1):
        name = heading = " ".join(dict.fromkeys(filter(None, headings))) or f"column_{number}"
        while name in names:
            uses[heading] += 1
            name = f"{heading}_{uses[heading] + 1}"
        names[name] = None
    return list(names)
