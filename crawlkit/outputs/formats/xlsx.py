"""`.xlsx`: a workbook whose text is only ever text, and which loses nothing to Excel's limits."""

import datetime
import math
import tempfile
from decimal import Decimal
from typing import Any, BinaryIO

from crawlkit.extras import require
from crawlkit.outputs.formats.base import FileFormat, ItemBatches, Layout
from crawlkit.outputs.values import Item, limit_fields, to_text

require("xlsxwriter", extra="xlsx", purpose="An .xlsx output")

import xlsxwriter  # noqa: E402
from xlsxwriter.exceptions import FileCreateError  # noqa: E402

MAX_ROWS = 1_048_576
MAX_COLUMNS = 16_384
MAX_CELL = 32_767  # In UTF-16 units.

_EXACT_DIGITS = 15
_FIRST_DAY = datetime.date(1900, 3, 1).toordinal()  # Excel's calendar is wrong before it.


class XlsxFormat(FileFormat):
    """An Excel workbook. Its layout has the number of `sheets`, and of fields that were `split`."""

    def write(self, file: BinaryIO, source: ItemBatches) -> Layout:
        widths = _field_widths(source)
        # XlsxWriter keeps finished rows in files there, so memory stays flat.
        with tempfile.TemporaryDirectory(prefix="crawlkit-") as scratch:
            book = _Workbook(file, scratch, widths)
            try:
                for items in source():
                    for item in items:
                        book.add(item)
            except BaseException:
                book.abandon()
                raise
            book.close()
        split_fields = [field for field, width in widths.items() if width > 1]
        return {"sheets": book.sheets, "split": len(split_fields)}

    def summary_notes(self, layout: Layout) -> list[str]:
        notes = []
        if layout["sheets"] > 1:
            notes.append(f"the items fill {layout['sheets']} sheets.")
        if layout["split"]:
            notes.append(
                f"text of over {MAX_CELL:,} characters, Excel's limit, goes on in the next column."
            )
        return notes


def _field_widths(source: ItemBatches) -> dict[Any, int]:
    """Return how many columns each field needs for its longest value."""
    widths: dict[Any, int] = {}
    for items in source():
        for item in items:
            for field, value in item.items():
                widths[field] = max(widths.get(field, 1), len(_split_text(to_text(value))))
        limit_fields(sum(widths.values()), MAX_COLUMNS, holder="a workbook")
    return widths


class _ExactFloat(float):
    """A float that keeps its digits. XlsxWriter formats numbers to 16, and a float may need 17."""

    def __format__(self, specification: str) -> str:
        return repr(self).removesuffix(".0").upper()


class _Workbook:
    """Writes items as rows, and starts another sheet when one is full."""

    def __init__(self, file: BinaryIO, scratch: str, widths: dict[Any, int]) -> None:
        options = {"constant_memory": True, "tmpdir": scratch, "use_zip64": True}
        self._book = xlsxwriter.Workbook(file, options)
        self._bold = self._book.add_format({"bold": True})
        self._date = self._book.add_format({"num_format": "yyyy-mm-dd"})
        self._date_time = self._book.add_format({"num_format": "yyyy-mm-dd hh:mm:ss"})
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
                self._write_cell(self._columns[field], value)

    def close(self) -> None:
        try:
            self._book.close()
        except FileCreateError as error:
            raise error.args[0] from None  # The OSError inside, such as a full disk.

    def abandon(self) -> None:
        """Close the scratch files of a workbook that will not be finished."""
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

    def _write_cell(self, column: int, value: object) -> None:
        if isinstance(value, bool):
            self._sheet.write_boolean(self._row, column, value)
        elif isinstance(value, float) and math.isfinite(value):
            self._sheet.write_number(self._row, column, _ExactFloat(value))
        elif _is_exact_number(value):
            self._sheet.write_number(self._row, column, value)
        elif _is_exact_date(value):
            style = self._date_time if isinstance(value, datetime.datetime) else self._date
            self._sheet.write_datetime(self._row, column, value, style)
        else:
            for offset, piece in enumerate(_split_text(to_text(value))):
                self._sheet.write_string(self._row, column + offset, piece)


def _is_exact_number(value: object) -> bool:
    """Return whether it is an int or Decimal that Excel, with its 15 digits, would not round."""
    if isinstance(value, int):
        return len(str(abs(value))) <= _EXACT_DIGITS
    if isinstance(value, Decimal):
        digits = len(value.as_tuple().digits)
        return value.is_finite() and digits <= _EXACT_DIGITS and abs(value.adjusted()) < 300
    return False


def _is_exact_date(value: object) -> bool:
    """Return whether it is a date that Excel, which has no time zones, would not change."""
    if not isinstance(value, datetime.date) or getattr(value, "tzinfo", None):
        return False
    return value.toordinal() >= _FIRST_DAY


def _split_text(text: str) -> list[str]:
    """Cut text into pieces that each fit a cell."""
    if len(text) <= MAX_CELL // 2:
        return [text]
    # A character past U+FFFF, such as an emoji, takes two UTF-16 units.
    size = MAX_CELL if max(text) <= "\uffff" else MAX_CELL // 2
    return [text[start : start + size] for start in range(0, len(text), size)]
