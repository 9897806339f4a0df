"""An item's values as JSON and as text, and its fields as columns: the same in every output."""

import base64
import datetime
from collections.abc import Iterable
from typing import Any

import msgspec

from crawlkit.model.errors import StorageError

Item = dict[Any, Any]

_encoder = msgspec.json.Encoder()
# JSON allows these characters unescaped, but many readers take them for the end of a line.
_LINE_SEPARATORS = [(end.encode(), b"\\u%04x" % ord(end)) for end in "\x85\u2028\u2029"]


def to_json(value: object) -> bytes:
    """Encode a value as one line of UTF-8 JSON.

    Dates become ISO text, Decimals text, bytes base64, and NaN null.
    """
    return _escape_line_separators(_encoder.encode(value))


def to_json_lines(items: list[Item]) -> bytes:
    """Encode each item as `to_json` does, with a newline after it."""
    return _escape_line_separators(_encoder.encode_lines(items))


def _escape_line_separators(data: bytes) -> bytes:
    if not data.isascii():
        for raw, escaped in _LINE_SEPARATORS:
            data = data.replace(raw, escaped)
    return data


def to_text(value: object) -> str:
    """Spell a value for a cell that holds only text."""
    if isinstance(value, str):
        return value
    if value is None:
        return ""
    if isinstance(value, (list, dict)):
        return to_json(value).decode()
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, datetime.date):
        return value.isoformat()
    return str(value)


def add_fields(fields: dict[Any, Any], items: Iterable[Item]) -> None:
    """Add the items' new fields as keys of `fields`, in the order of their first appearance."""
    for item in items:
        if not item.keys() <= fields.keys():
            fields.update({field: None for field in item if field not in fields})


def limit_fields(columns: int, limit: int, *, holder: str) -> None:
    """Refuse items that need too many columns. `holder` has the limit, as in "a CSV file"."""
    if columns > limit:
        raise StorageError(
            f"The items' different fields need over {limit:,} columns, the limit of {holder}."
            " Write to a .jsonl file instead, or nest the fields whose names vary under one field."
        )


def unique_name(wanted: str, taken: set[str]) -> str:
    """Return `wanted`, or else `wanted_2` and so on, and add it to the lower-case names `taken`."""
    name, number = wanted, 1
    while name.lower() in taken:
        number += 1
        name = f"{wanted}_{number}"
    taken.add(name.lower())
    return name


def column_name(field: object) -> str:
    """Return a field's name as a column can have it: not empty, and with no NUL."""
    return str(field).replace("\0", "") or "_"
