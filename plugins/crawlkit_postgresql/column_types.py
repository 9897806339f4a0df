"""Which column type holds which values, and how a column is widened. No value is ever changed."""

import datetime
from collections.abc import Collection, Iterable
from decimal import Decimal
from functools import reduce
from typing import Any

from crawlkit.extend.outputs import to_json, to_text

# Spelt as PostgreSQL's `format_type` spells them.
BIGINT, DOUBLE, NUMERIC = "bigint", "double precision", "numeric"
DATE, TIMESTAMP, TIMESTAMPTZ = "date", "timestamp without time zone", "timestamp with time zone"
BOOLEAN, BYTEA, JSONB, TEXT = "boolean", "bytea", "jsonb", "text"

# A double holds every integer up to this size.
EXACT_IN_DOUBLE = 2**53

_BY_PYTHON_TYPE = {
    str: TEXT,
    bool: BOOLEAN,
    float: DOUBLE,
    Decimal: NUMERIC,
    bytes: BYTEA,
    datetime.date: DATE,
    list: JSONB,
    dict: JSONB,
}
_NUMBERS = {BIGINT, DOUBLE, NUMERIC}


def type_for(values: Collection[Any], current: str | None) -> str | None:
    """Return the narrowest type that holds the values and a column of the `current` type.

    None means that there has been no value yet.
    """
    if current == JSONB:
        return JSONB  # It holds any value.
    types = {_type_of(value) for value in values if value is not None}
    if current:
        types.add(current)
    if not types:
        return None
    wanted = reduce(_wider, types)
    if wanted == DOUBLE and BIGINT in types and _has_large_integer(values):
        return NUMERIC
    return wanted


def _type_of(value: Any) -> str:
    kind = type(value)
    if kind is int:
        return BIGINT if -(2**63) <= value < 2**63 else NUMERIC
    if kind is datetime.datetime:
        return TIMESTAMPTZ if value.tzinfo else TIMESTAMP
    return _BY_PYTHON_TYPE[kind]


def _wider(first: str, second: str) -> str:
    pair = {first, second}
    if pair <= _NUMBERS:
        return NUMERIC if NUMERIC in pair else DOUBLE
    if pair <= {DATE, TIMESTAMP}:
        return TIMESTAMP
    return TEXT


def _has_large_integer(values: Iterable[Any]) -> bool:
    return any(type(value) is int and abs(value) > EXACT_IN_DOUBLE for value in values)


def conversion(column: str, old: str, new: str) -> str:
    """Return SQL that converts a column's values to a wider type, as `cell` would spell them."""
    if new == TEXT and old == BYTEA:
        return f"replace(encode({column}, 'base64'), chr(10), '')"
    if new == TEXT and old in (DATE, TIMESTAMP, TIMESTAMPTZ):
        return f"to_json({column}) #>> '{{}}'"  # ISO 8601, whatever the server's DateStyle.
    if old == DOUBLE:
        return f"{column}::text::{new}"  # A direct cast to numeric keeps only 15 digits.
    return f"{column}::{new}"


def cell(value: Any, column_type: str) -> str | None:
    """Spell a value as the text from which PostgreSQL reads it into a column of that type."""
    if value is None:
        return None
    if column_type in (JSONB, "json") or isinstance(value, bool):
        return to_json(value).decode()
    if column_type == BYTEA and isinstance(value, bytes):
        return "\\x" + value.hex()
    return to_text(value)
