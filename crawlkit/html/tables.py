"""Reads an HTML table as one dict for each row."""

import copy
import re
from collections import Counter
from collections.abc import Iterable
from itertools import dropwhile, pairwise, takewhile, zip_longest
from typing import NamedTuple

from turbohtml import Element, Node

from crawlkit.html.rendering import plain_text, shown_copy
from crawlkit.model.errors import CrawlkitError

ROWS = ":scope > tr, :scope > :is(thead, tbody, tfoot) > tr"
_OWN_CELLS = ":scope > tr > :is(td, th), :scope > :is(thead, tbody, tfoot) > tr > :is(td, th)"
_LABEL_CELLS = ".key, [class*=label], [class$=-name], [scope=row], [role=rowheader]"
_VALUE = re.compile(r"(?!(?:19|20)\d\d$)\W*\d")  # No column has such a name, unless it is a year.


class _Cell(NamedTuple):
    text: str
    is_th: bool
    looks_like_label: bool


class _Row(NamedTuple):
    cells: list[_Cell]  # Each cell once, with those that reach down from the rows above.
    values: list[str]  # The text in each column.
    is_in_head: bool

    @property
    def spans_table(self) -> bool:
        """Whether this is a title or a note: one cell, in a table that has more columns."""
        return len(self.cells) == 1 and len(self.values) > 1

    @property
    def is_header(self) -> bool:
        """Whether this is in `<thead>`, or is all `<th>` apart from an empty corner."""
        has_corner = len(self.cells) > 2 and not self.values[0]
        cells = self.cells[1:] if has_corner else self.cells
        return self.is_in_head or all(cell.is_th for cell in cells)

    @property
    def is_plain_pair(self) -> bool:
        """Whether this is a label and its value, though no markup says so."""
        if len(self.cells) != 2 or self.is_header or not self.values[0]:
            return False
        return ":" in self.values or bool(_VALUE.match(self.values[-1]))


def table_rows(node: Node) -> list[dict[str, str]]:
    """Returns the rows of the first table in a node, keyed by their header or their labels."""
    table = shown_copy(_as_table(node)).select_one("table")
    if table is None:
        return []
    grid = cell_grid(table)
    if grid is None:
        raise CrawlkitError("The table's spans add more than 4,000,000 cells.")
    read = {cell: _read(cell) for cell in table.select(_OWN_CELLS)}
    rows = []
    for element, slots in zip(table.select(ROWS), grid, strict=False):
        values = [read[cell].text if cell else "" for cell in slots]
        if any(value not in ("", ":") for value in values):
            # A colon may have a cell of its own, between a label and its value.
            cells = [read[cell] for cell in dict.fromkeys(slots) if cell and read[cell].text != ":"]
            rows.append(_Row(cells, values, is_in_head=element.matches("thead > tr")))
    return _by_labels(rows) or _by_header(rows)


def cell_grid(table: Element) -> list[list[Element | None]] | None:
    """Returns the cell that covers each column of each row, or None if the spans are too large."""
    cells = table.select(_OWN_CELLS)
    # turbohtml lays out the spans of a copy, whose cells hold their own numbers.
    numbered = copy.copy(table)
    for number, cell in enumerate(numbered.select(_OWN_CELLS)):
        cell.text = str(number)
    try:
        layout = numbered.rows()
    except ValueError:
        return None
    # A column in which no cell begins, as `colspan=100` makes, has no width in a browser.
    columns = list(zip(*layout, strict=True))
    kept = [
        index
        for index, (left, column) in enumerate(pairwise([(), *columns]))
        if set(column).difference(left, [""])
    ]
    by_number = {str(number): cell for number, cell in enumerate(cells)}
    return [[by_number.get(slots[index]) for index in kept] for slots in layout]


def _as_table(node: Node) -> Node:
    """Returns a `<tbody>` as a table of its own, under its table's `<thead>`."""
    if node.parent is None or not node.matches("table > tbody"):
        return node
    sections = [*node.parent.select(":scope > thead"), node]
    return Element("table", children=[copy.copy(section) for section in sections])


def _read(cell: Element) -> _Cell:
    bold = cell.select_one("b, strong, label")
    is_bold = bold is not None and bold.text.split() == cell.text.split()
    text = " ".join((plain_text(cell) if cell.select_one("*") else cell.text).split())
    is_label = is_bold or text.endswith((":", "：")) or cell.matches(_LABEL_CELLS)
    return _Cell(text, cell.tag == "th", is_label)


def _by_labels(rows: list[_Row]) -> list[dict[str, str]]:
    """Reads a table like a product's specifications. Returns [] for any other table."""
    rows = [row for row in rows if not row.spans_table]  # Those are the titles of sections.
    if not rows or all(cell.looks_like_label for cell in rows[0].cells):
        return []  # It has a header of bold cells.
    labelled = [None if row.is_in_head else _pairs(row.cells) for row in rows]
    is_marked = labelled[0] and 2 * labelled.count(None) < len(rows)
    if not is_marked and not rows[0].is_plain_pair:
        return []
    found: list[dict[str, str]] = []
    for row, pairs in zip(rows, labelled, strict=True):
        if not pairs:
            # It is read two cells at a time. With no label, it continues the row above.
            values = [cell.text for cell in row.cells]
            values[0] = values[0] or next(iter(found[-1]))
            pairs = list(zip_longest(values[::2], values[1::2], fillvalue=""))
        names = _unique(name for name, _ in pairs)
        found.append({name: value for name, (_, value) in zip(names, pairs, strict=True)})
    return found


def _pairs(cells: list[_Cell]) -> list[tuple[str, str]] | None:
    """Returns a row's labels with the value beside each, or None if a cell has no partner."""
    pairs = []
    labels: list[str] = []  # A label that spans rows is joined to that of each row.
    for text, is_th, looks_like_label in cells:
        if text and (is_th or (not labels and looks_like_label)):
            labels.append(text)
        elif labels:
            pairs.append((" ".join(labels), text))
            labels = []
        elif text:
            return None
    return None if labels else pairs


def _by_header(rows: list[_Row]) -> list[dict[str, str]]:
    """Reads a table whose first rows name its columns."""
    rows = list(dropwhile(lambda row: row.spans_table, rows))
    header = list(takewhile(lambda row: row.is_header and not row.spans_table, rows))
    if len(header) in (0, len(rows)):
        header = rows[:1]
    header_values = [row.values for row in header]
    names = _column_names(header_values)
    return [
        dict(zip(names, row.values, strict=True))
        for row in rows[len(header) :]
        # Long tables repeat their header.
        if not (row.values in header_values and row.is_header)
    ]


def _column_names(header_rows: list[list[str]]) -> list[str]:
    """Joins each column's headings from top to bottom."""
    return _unique(
        " ".join(dict.fromkeys(filter(None, headings))) or f"column_{number}"
        for number, headings in enumerate(zip(*header_rows, strict=True), 1)
    )


def _unique(headings: Iterable[str]) -> list[str]:
    """Returns a name for each heading. A heading's second use ends in `_2`."""
    names: dict[str, None] = {}
    uses: Counter[str] = Counter()
    for heading in headings:
        name = heading
        while name in names:
            uses[heading] += 1
            name = f"{heading}_{uses[heading] + 1}"
        names[name] = None
    return list(names)
