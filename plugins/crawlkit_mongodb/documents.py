"""An item as a BSON document."""

import datetime
from decimal import Decimal, DecimalException
from typing import Any

from bson import Decimal128

from crawlkit import ItemEmitted
from crawlkit.extend.outputs import (
    CHANGED_AT,
    FIRST_SEEN,
    ID,
    OWN_COLUMNS,
    REMOVED_AT,
    times_of,
    unique_name,
)

Document = dict[str, Any]


def document_of(event: ItemEmitted, stored: Document) -> Document:
    """Return the item's document. `stored` has the times of the one that it replaces, if any."""
    fields: Document = _to_bson(event.item)
    for name in OWN_COLUMNS:
        if name in fields:
            spare = unique_name(name, {field.lower() for field in fields})
            fields[spare] = fields.pop(name)
    first_seen, changed_at = times_of(event)
    first_seen = _earliest(first_seen, stored.get(FIRST_SEEN))
    if not event.key:
        changed_at = _earliest(changed_at, stored.get(CHANGED_AT))
    times = {FIRST_SEEN: first_seen, CHANGED_AT: changed_at, REMOVED_AT: None}
    return {ID: event.identity, **fields, **times}


def _earliest(time: datetime.datetime, stored: object) -> datetime.datetime:
    if isinstance(stored, datetime.datetime):
        return min(time, stored.replace(tzinfo=stored.tzinfo or datetime.UTC))
    return time


def _to_bson(value: Any) -> Any:
    """Convert the values that BSON has no type for."""
    kind = type(value)
    if kind is dict:
        return {str(key): _to_bson(part) for key, part in value.items()}
    if kind is list:
        return [_to_bson(part) for part in value]
    if kind is datetime.date:
        return datetime.datetime.combine(value, datetime.time())
    if kind is Decimal or (kind is int and not -(2**63) <= value < 2**63):
        try:
            return Decimal128(Decimal(value))
        except (DecimalException, ValueError):  # Over 34 digits.
            return str(value)
    return value
