"""`.csv`: one header with every field that any item had."""

import codecs
import csv
import io
import re
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

from msgspec.structs import replace

from crawlkit.outputs.appending import AppendingOutput
from crawlkit.outputs.cells import Item, add_fields, to_text
from crawlkit.outputs.file import Source
from crawlkit.outputs.marks import Layout, Mark

MAX_COLUMNS = 16_384
# A new column means copying the file. Past this size that waits until the file has doubled, or
# the run has ended, so that all the copies together cost no more than twice the file.
_SMALL_FILE = 2**20

_FORMULA = re.compile(r"[\t\r]|[\s\x00]*+[-=+@－＝＋＠]\s*+\S")
_NUMBER = re.compile(r" *[-+]?(\d[\d,]*+\.?\d*+|\.\d++)([eE][-+]?\d++|%)? *", re.ASCII)


class CsvOutput(AppendingOutput):
    """Its layout: the `fields`, how many the `header` has, and the `size` when it was written."""

    @property
    def style(self) -> str:
        return "raw" if self.context.settings.csv_raw else ""

    def write(self, file: BinaryIO, source: Source) -> Layout:
        fields: dict[Any, None] = {}
        for items in source():
            add_fields(fields, items, MAX_COLUMNS, self.target)
        layout: Layout = {"fields": list(fields), "header": len(fields), "guarded": 0}
        for number, items in enumerate(source()):
            if number == 0:
                file.write(self._header(layout["fields"], self.style))
            file.write(self.encode(items, layout, first=False))
        return {**layout, "size": file.tell()}

    def encode(self, items: list[Item], layout: Layout, *, first: bool) -> bytes:
        fields = dict.fromkeys(layout["fields"])
        add_fields(fields, items, MAX_COLUMNS, self.target)
        rows = [[to_text(item.get(field)) for field in fields] for item in items]
        layout["fields"] = list(fields)
        if not self.style:
            layout["guarded"] += sum(map(_guard, rows))
        return _lines(rows)

    async def tidy(self, *, last: bool) -> None:
        mark, layout = self.mark, self.mark.layout
        due = last or mark.length < _SMALL_FILE or mark.length > 2 * layout["size"]
        if due and layout["header"] < len(layout["fields"]):
            await self.swap(await self.on_disk(self._widen, mark))

    def remarks(self, layout: Layout) -> list[str]:
        if not layout["guarded"]:
            return []
        return [
            f"a ' was put before {layout['guarded']:,} of its cells, which a spreadsheet would"
            " run as formulas. Set csv_raw = True to leave them as they are."
        ]

    def _header(self, fields: list[Any], style: str) -> bytes:
        names = [str(field) for field in fields]
        if style:
            return _lines([names])
        _guard(names)
        return codecs.BOM_UTF8 + _lines([names])

    def _widen(self, mark: Mark) -> Mark:
        """Copy the file itself, not the log, which may no longer hold its oldest items."""
        fields = mark.layout["fields"]
        with self.place.path.open("rb") as old, self.place.drafting() as new:
            records = _records(old)
            next(records)
            new.write(self._header(fields, mark.style))
            for record in records:
                commas = sum(part.count(b",") for part in record.split(b'"')[::2])
                # A lone empty cell is written in quotes, so that its row is no blank line.
                cells = b"" if record == b'""\r\n' else record[:-2]
                row = cells + b"," * (len(fields) - 1 - commas)
                new.write((row or b'""') + b"\r\n")
            layout = {**mark.layout, "header": len(fields), "size": new.tell()}
        return self.measured(replace(mark, layout=layout))


def _guard(row: list[str]) -> int:
    """Make text of the cells that a spreadsheet would run, and count them."""
    risky = [
        n for n, cell in enumerate(row) if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell)
    ]
    for n in risky:
        row[n] = "'" + row[n]
    return len(risky)


def _lines(rows: Iterable[list[str]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue().encode()


def _records(file: BinaryIO) -> Iterator[bytes]:
    """Each row's bytes. `csv.reader` has a process-wide limit on the size of a cell."""
    lines, quotes = [], 0
    for line in file:
        lines.append(line)
        quotes += line.count(b'"')
        if quotes % 2 == 0:
            yield b"".join(lines)
            lines.clear()
