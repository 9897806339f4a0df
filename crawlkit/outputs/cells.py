"""An item's values as JSON and as text, the same in every output."""

import base64
import datetime
from collections.abc import Iterable
from typing import Any

import msgspec

from crawlkit.model.errors import StorageError

Item = dict[Any, Any]

_encoder = msgspec.json.Encoder()
# JSON allows these raw, but many readers take them for the end of a line.
_LINE_ENDS = [(end.encode(), b"\\u%04x" % ord(end)) for end in "\x85\u2028\u2029"]


def to_json(value: object) -> bytes:
    """One line of UTF-8. Dates are ISO text, Decimals text, bytes base64, and NaN null."""
    data = _encoder.encode(value)
    if not data.isascii():
        for raw, escaped in _LINE_ENDS:
            data = data.replace(raw, escaped)
    return data


def to_text(value: object) -> str:
    """What a cell that holds only text should show."""
    if isinstance(value, str):
        return value
    if value is None:
        return ""
    if isinstance(value, list | dict):
        return to_json(value).decode()
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return value.isoformat() if isinstance(value, datetime.date) else str(value)


def add_fields(fields: dict[Any, Any], items: Iterable[Item], limit: int, target: str) -> None:
    """Add the items' new fields as keys of `fields`, in the order of their first appearance."""
    for item in items:
        if not item.keys() <= fields.keys():
            fields.update({field: None for field in item if field not in fields})
    if len(fields) > limit:
        raise StorageError(
            f"The items have over {limit:,} different fields, the most that {target} can take."
            " Write to a .jsonl file instead, or nest the fields whose names vary under one field."
        )


def free_name(wanted: str, taken: set[str]) -> str:
    """`wanted`, or else `wanted_2` and so on, whatever the letter case. It is added to `taken`."""
    name, number = wanted, 1
    while name.lower() in taken:
        number += 1
        name = f"{wanted}_{number}"
    taken.add(name.lower())
    return name
