"""Finds the URL in each line of a seed list: a plain list, or a table such as a CSV file."""

import csv
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from crawlkit.web.urls import MAX_URL_LENGTH

# In order of preference, where several fit. A comma is the likeliest to be part of a URL.
_SEPARATORS = "\t;,|"
# A quoted cell may span this many lines. Past that, its opening quote is taken for a stray one.
_MAX_RECORD_LINES = 1000
# A table may have this many rows of titles and headers above its first URL.
_MAX_HEADER_ROWS = 20
# The separator is chosen from this many lines.
SAMPLE_LINES = 200

_PADDING = " \t\n\0\x1a\xa0\u3000\u200b\u200e\u200f\u2060\ufeff"
_QUOTE_PAIRS = ('""', "''", "<>", "“”", "‘’")
_URL_START = re.compile(r"https?://", re.IGNORECASE)
_COMMENTED_OUT_URL = re.compile(r"#\s*https?://", re.IGNORECASE)
_TRAILING_COMMENT = re.compile(r"\s#")
# A second URL in the same cell. One in a query, as in ?next=https://…, follows no separator.
_SECOND_URL = re.compile(r"[\s,;|]https?://", re.IGNORECASE)
# What follows the semicolon in /page;jsessionid=1, which is part of the URL.
_PATH_PARAMETER = re.compile(r"\w+=")
# A cell such as "example.com/page" or "ftp://host" is a wrong URL, and never a column's title.
_ADDRESS = re.compile(r"\S*://.*|[\w.-]+\.(?!url|link|href)[a-z]{2,}(?:[:/]\S*)?", re.IGNORECASE)
_URL_TITLE = re.compile(r"(?:\w+[ _.-])?(?:url|link|href)s?", re.IGNORECASE)


class SeedLine(NamedTuple):
    """A line that should hold a URL."""

    number: int
    text: str  # The URL or, if it has none, all of the line's text.


def is_clean_url(text: str) -> bool:
    """Check that a text is one whole web URL, and was decoded without errors."""
    return bool(
        _URL_START.match(text)
        and len(text) <= MAX_URL_LENGTH
        and "\ufffd" not in text
        and not _SECOND_URL.search(text)
    )


class SeedParser:
    """Takes a list's lines in order, and gives those that are not blank, comments or headers.

    The separator is chosen from `first_lines`. `is_csv` says that the file is named as a table.
    """

    def __init__(self, first_lines: Sequence[str], *, is_csv: bool) -> None:
        self.separator = _choose_separator(first_lines[:SAMPLE_LINES], is_csv=is_csv)
        self._is_table = is_csv or bool(self.separator)
        self._line_number = 0
        self._record: list[str] = []  # The lines of a row whose quoted cell is still open.
        self._header_rows_left = _MAX_HEADER_ROWS if self._is_table else 0

    def feed(self, line: str) -> Iterator[SeedLine]:
        self._line_number += 1
        if not self._record and ('"' not in line or not self.separator):
            yield from self._seed_in(_split_line(line, self.separator), self._line_number)
            return
        # A line that continues a quoted cell is read as if it opened that cell itself.
        opening = '"' if self._record else ""
        self._record.append(line)
        is_open = _ends_inside_quotes(opening + line, self.separator)
        if not is_open or len(self._record) == _MAX_RECORD_LINES:
            yield from self.flush()

    def flush(self) -> Iterator[SeedLine]:
        """Read the lines that are held back. Call it at the end of the list."""
        lines, self._record = self._record, []
        first_number = self._line_number - len(lines) + 1
        try:
            record = (f"{line}\n" for line in lines)
            rows = list(
                csv.reader(
                    record, delimiter=self.separator or ",", skipinitialspace=True, strict=True
                )
            )
        except csv.Error:
            # A stray quote must not swallow the rows after it, so read each line alone.
            rows = [_split_line(line, self.separator) for line in lines]
        for number, cells in enumerate(rows, first_number):
            yield from self._seed_in(cells, number)

    def _seed_in(self, raw_cells: list[str], number: int) -> Iterator[SeedLine]:
        """Give a row's first URL. A row with none is given whole, unless it is to be skipped."""
        cells = [cell for cell in map(_unwrap, raw_cells) if cell]
        if not cells or _COMMENTED_OUT_URL.match(cells[0]):
            return
        url = next(filter(_URL_START.match, cells), None)
        # In a table, a row that has a URL may well begin with an order number such as #1001.
        if cells[0].startswith("#") and not (url and self._is_table):
            return
        if url:
            self._header_rows_left = 0
            yield SeedLine(number, url)
        elif self._header_rows_left and _could_be_header(cells):
            self._header_rows_left -= 1
        else:
            yield SeedLine(number, " ".join(cells))


def _could_be_header(cells: list[str]) -> bool:
    """Check that a row has no wrong URL. Beside the title "url", "amazon.de" is a title too."""
    return any(map(_URL_TITLE.fullmatch, cells)) or not any(map(_ADDRESS.fullmatch, cells))


def _split_line(line: str, separator: str) -> list[str]:
    """Split one line into cells. A quote that it does not close is ordinary text."""
    if not separator:
        # A spreadsheet pads rows with separators, and tabs are never part of a URL.
        return line.rstrip(",;" + _PADDING).split("\t")
    if '"' not in line or _ends_inside_quotes(line, separator):
        return line.split(separator)
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True))


def _ends_inside_quotes(line: str, separator: str) -> bool:
    cells = next(csv.reader([f"{line}\n"], delimiter=separator, skipinitialspace=True))
    return bool(cells) and cells[-1].endswith("\n")


def _unwrap(cell: str) -> str:
    """Remove a cell's padding, its enclosing quotes or brackets, and a comment after its URL."""
    text = cell.strip(_PADDING)
    if "#" in text and _URL_START.search(text):
        text = _TRAILING_COMMENT.split(text, 1)[0].strip(_PADDING)
    if len(text) > 1 and text[0] + text[-1] in _QUOTE_PAIRS:
        return text[1:-1].strip(_PADDING)
    return text


def _choose_separator(lines: Sequence[str], *, is_csv: bool) -> str:
    """Find a table's separator from its first lines. It is empty if there is only one column."""
    lines = [line for line in lines if line.strip(_PADDING)]
    url_counts = {separator: _count_urls(lines, separator) for separator in (*_SEPARATORS, "")}
    most = max(url_counts.values())
    # A wrong separator leaves some URLs joined to the cells beside them.
    candidates = [separator for separator, count in url_counts.items() if count == most]
    could_be_plain = "" in candidates
    for separator in filter(None, candidates):
        # Only a header or the file's name tells a table from a list of URLs that hold commas.
        needs_header = could_be_plain and not is_csv and separator != "\t"
        if _fits(lines, separator, needs_header=needs_header):
            return separator
    if is_csv and not could_be_plain:  # A table whose rows differ in length.
        return candidates[0]
    return ""


def _count_urls(lines: Sequence[str], separator: str) -> int:
    """Count the lines in which this separator sets a URL apart from all other text."""
    count = 0
    for line in lines:
        cells = [_unwrap(cell) for cell in _split_line(line, separator)]
        urls = [cell for cell in cells if is_clean_url(cell) and " " not in cell]
        # Two URLs on a line of a plain list are a mistake, and no sign of a table.
        if urls and len(urls) < max(len(cells), 2):
            count += 1
    return count


def _fits(lines: Sequence[str], separator: str, *, needs_header: bool) -> bool:
    """Check that a separator splits the rows into columns, and does not just cut URLs apart."""
    header: list[str] = []
    widths: list[int] = []  # Of the rows that have a URL.
    for line in lines:
        cells = [_unwrap(cell) for cell in _split_line(line, separator)]
        if _URL_START.search(line):
            is_one_url = separator == ";" and all(map(_PATH_PARAMETER.match, cells[1:]))
            widths.append(1 if is_one_url else len(cells))
        elif not widths and any(cells) and not line.startswith("# "):
            header = cells
    if not widths:
        return len(header) > 1
    if header:
        split_rows = [width for width in widths if width > 1]
        return len(header) > 1 and 2 * len(split_rows) >= len(widths)
    return not needs_header and min(widths) == max(widths) > 1
