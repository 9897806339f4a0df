"""`.xlsx`: a workbook whose text is only ever text, and which loses nothing to Excel's limits."""

import datetime
import math
import tempfile
from decimal import Decimal
from typing import Any, BinaryIO

from crawlkit.model.errors import StorageError
from crawlkit.outputs.cells import Item, add_fields, to_text
from crawlkit.outputs.file import FileOutput, Source
from crawlkit.outputs.marks import Layout
from crawlkit.outputs.registry import require

require("xlsxwriter", extra="xlsx", purpose="An .xlsx output")

import xlsxwriter  # noqa: E402
from xlsxwriter.exceptions import FileCreateError  # noqa: E402

MAX_ROWS = 1_048_576
MAX_COLUMNS = 16_384
MAX_CELL = 32_767  # In UTF-16 units.

_EXACT_DIGITS = 15
_FIRST_DAY = datetime.date(1900, 3, 1).toordinal()  # Excel's calendar is wrong before it.


class XlsxOutput(FileOutput):
    def write(self, file: BinaryIO, source: Source) -> Layout:
        widths = self._survey(source)
        # Rows wait in files there, so memory stays flat.
        with tempfile.TemporaryDirectory(prefix="crawlkit-") as scratch:
            book = _Book(file, scratch, widths)
            try:
                for items in source():
                    for item in items:
                        book.add(item)
            except BaseException:
                book.abandon()
                raise
            book.close()
        return {"sheets": book.sheets, "split": sum(width > 1 for width in widths.values())}

    def remarks(self, layout: Layout) -> list[str]:
        remarks = []
        if layout["sheets"] > 1:
            remarks.append(f"the items fill {layout['sheets']} sheets.")
        if layout["split"]:
            remarks.append(
                f"text of over {MAX_CELL:,} characters, Excel's limit, goes on in the next column."
            )
        return remarks

    def _survey(self, source: Source) -> dict[Any, int]:
        """How many columns each field needs."""
        widths: dict[Any, Any] = {}
        for items in source():
            add_fields(widths, items, MAX_COLUMNS, self.target)
            for item in items:
                for field, value in item.items():
                    widths[field] = max(widths[field] or 1, len(_pieces(to_text(value))))
        if sum(widths.values()) > MAX_COLUMNS:
            raise StorageError(
                f"The items' text needs over {MAX_COLUMNS:,} columns, the most that"
                f" {self.target} can take. Write to a .jsonl file instead."
            )
        return widths


class _Book:
    def __init__(self, file: BinaryIO, scratch: str, widths: dict[Any, int]) -> None:
        options = {"constant_memory": True, "tmpdir": scratch, "use_zip64": True}
        self._book = xlsxwriter.Workbook(file, options)
        self._bold = self._book.add_format({"bold": True})
        self._day = self._book.add_format({"num_format": "yyyy-mm-dd"})
        self._moment = self._book.add_format({"num_format": "yyyy-mm-dd hh:mm:ss"})
        self._columns: dict[Any, int] = {}
        self._header: list[str] = []
        for field, width in widths.items():
            self._columns[field] = len(self._header)
            self._header += [str(field), *(f"{field} ({n})" for n in range(2, width + 1))]
        self.sheets = 0
        self._begin_sheet()

    def add(self, item: Item) -> None:
        if self._row == MAX_ROWS - 1:
            self._begin_sheet()
        self._row += 1
        for field, value in item.items():
            if value is not None:
                self._put(self._columns[field], value)

    def close(self) -> None:
        try:
            self._book.close()
        except FileCreateError as error:
            raise error.args[0] from None

    def abandon(self) -> None:
        for sheet in self._book.worksheets():
            sheet.row_data_fh.close()

    def _begin_sheet(self) -> None:
        self.sheets += 1
        self._sheet = self._book.add_worksheet(f"items {self.sheets}".removesuffix(" 1"))
        self._sheet.freeze_panes(1, 0)
        self._sheet.set_column(0, max(len(self._header) - 1, 0), 20)
        self._row = 0
        for column, name in enumerate(self._header):
            self._sheet.write_string(self._row, column, name, self._bold)

    def _put(self, column: int, value: object) -> None:
        if isinstance(value, bool):
            self._sheet.write_boolean(self._row, column, value)
        elif _is_exact_number(value):
            self._sheet.write_number(self._row, column, value)
        elif _is_exact_date(value):
            style = self._moment if isinstance(value, datetime.datetime) else self._day
            self._sheet.write_datetime(self._row, column, value, style)
        else:
            for offset, piece in enumerate(_pieces(to_text(value))):
                self._sheet.write_string(self._row, column + offset, piece)


def _is_exact_number(value: object) -> bool:
    """Excel keeps 15 digits, so a longer id must be text."""
    if isinstance(value, int):
        return len(str(abs(value))) <= _EXACT_DIGITS
    if isinstance(value, Decimal):
        digits = len(value.as_tuple().digits)
        return value.is_finite() and digits <= _EXACT_DIGITS and abs(value.adjusted()) < 300
    return isinstance(value, float) and math.isfinite(value)


def _is_exact_date(value: object) -> bool:
    if not isinstance(value, datetime.date) or getattr(value, "tzinfo", None):
        return False
    return value.toordinal() >= _FIRST_DAY


def _pieces(text: str) -> list[str]:
    if len(text) <= MAX_CELL // 2:
        return [text]
    # An emoji counts twice.
    size = MAX_CELL if max(text) <= "\uffff" else MAX_CELL // 2
    return [text[start : start + size] for start in range(0, len(text), size)]
