"""`.csv`: one header, with every field that any item had."""

import codecs
import re
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO, Self

from crawlkit.model.settings import Settings
from crawlkit.outputs.formats.base import AppendableFormat, ItemBatches, Layout
from crawlkit.outputs.values import Item, add_fields, limit_fields, to_text

MAX_COLUMNS = 16_384

_FORMULA = re.compile(r"[\t\r]|[\s\x00]*+[-=+@－＝＋＠]\s*+\S")
_NUMBER = re.compile(r" *[-+]?(\d[\d,]*+\.?\d*+|\.\d++)([eE][-+]?\d++|%)? *", re.ASCII)
# A row of one empty cell has it in quotes, so that the row is not a blank line.
_LONE_EMPTY_CELL = b'""'


class CsvFormat(AppendableFormat):
    """CSV that Excel reads as UTF-8 and runs no formula from, unless it is `raw`.

    Its layout has the `fields`, how many of them the `header` has, and how many cells were
    `guarded` against being run as formulas.
    """

    def __init__(self, *, raw: bool = False) -> None:
        self._raw = raw

    def with_settings(self, settings: Settings) -> Self:
        return type(self)(raw=self._raw or settings.csv_raw)

    @property
    def style(self) -> str:
        return "raw" if self._raw else ""

    def write_body(self, file: BinaryIO, source: ItemBatches) -> Layout:
        fields: dict[Any, None] = {}
        for items in source():
            _add_fields(fields, items)
        layout: Layout = {"fields": list(fields), "header": len(fields), "guarded": 0}
        for number, items in enumerate(source()):
            if number == 0:
                file.write(self._header(layout["fields"]))
            file.write(self.encode(items, layout, first=False))
        return layout

    def encode(self, items: list[Item], layout: Layout, *, first: bool) -> bytes:
        fields = dict.fromkeys(layout["fields"])
        _add_fields(fields, items)
        layout["fields"] = list(fields)
        # Most values are text already, and a call for each would double the cost of a row.
        rows = [
            [value if type(value) is str else to_text(value) for value in map(item.get, fields)]
            for item in items
        ]
        if not self._raw:
            layout["guarded"] += _guard_formulas(rows)
        return _encode_rows(rows)

    def needs_new_header(self, layout: Layout) -> bool:
        return bool(layout["header"] < len(layout["fields"]))

    def copy_with_new_header(self, old: BinaryIO, new: BinaryIO, layout: Layout) -> Layout:
        fields = layout["fields"]
        rows = _read_rows(old)
        next(rows)  # The old header.
        new.write(self._header(fields))
        for row in rows:
            new.write(_pad_row(row, len(fields)))
        return {**layout, "header": len(fields)}

    def summary_notes(self, layout: Layout) -> list[str]:
        if not layout["guarded"]:
            return []
        return [
            f"a ' was put before {layout['guarded']:,} of its cells, which a spreadsheet would"
            " run as formulas. Set csv_raw = True to leave them as they are."
        ]

    def _header(self, fields: list[Any]) -> bytes:
        rows = [[str(field) for field in fields]]
        if self._raw:
            return _encode_rows(rows)
        _guard_formulas(rows)
        return codecs.BOM_UTF8 + _encode_rows(rows)


def _add_fields(fields: dict[Any, None], items: list[Item]) -> None:
    add_fields(fields, items)
    limit_fields(len(fields), MAX_COLUMNS, holder="a CSV file")


def _guard_formulas(rows: list[list[str]]) -> int:
    """Put a ' before each cell that a spreadsheet would run, and return how many there were."""
    guarded = 0
    for row in rows:
        for column, cell in enumerate(row):
            # The first test is much cheaper than the pattern, and settles most cells.
            if cell[:1].isalnum() or not _FORMULA.match(cell) or _NUMBER.fullmatch(cell):
                continue
            row[column] = "'" + cell
            guarded += 1
    return guarded


def _encode_rows(rows: Iterable[list[str]]) -> bytes:
    """Encode rows as `csv.writer` does, which goes through text ten times more slowly."""
    lines = []
    for row in rows:
        if row == [""]:
            lines.append(_LONE_EMPTY_CELL + b"\r\n")
        else:
            lines.append((",".join(map(_quote, row)) + "\r\n").encode())
    return b"".join(lines)


def _quote(cell: str) -> str:
    if '"' in cell or "," in cell or "\n" in cell or "\r" in cell:
        return '"' + cell.replace('"', '""') + '"'
    return cell


def _read_rows(file: BinaryIO) -> Iterator[bytes]:
    """Yield each row's bytes. `csv.reader` would not do: it limits a cell's size, process-wide."""
    lines, quotes = [], 0
    for line in file:
        lines.append(line)
        quotes += line.count(b'"')
        if quotes % 2 == 0:  # Otherwise the line ends inside a quoted cell.
            yield b"".join(lines)
            lines.clear()


def _pad_row(row: bytes, width: int) -> bytes:
    """Add empty cells to an encoded row until it has `width` of them."""
    cells = row.removesuffix(b"\r\n")
    if cells == _LONE_EMPTY_CELL:
        cells = b""
    outside_quotes = cells.split(b'"')[::2]
    count = 1 + sum(part.count(b",") for part in outside_quotes)
    cells += b"," * (width - count)
    return (cells or _LONE_EMPTY_CELL) + b"\r\n"
