"""An item as a BSON document."""

import datetime
from decimal import Decimal, DecimalException
from typing import Any

from bson import Decimal128

from crawlkit.extend import free_name


def document_of(identity: str, item: dict[Any, Any]) -> dict[str, Any]:
    fields: dict[str, Any] = _stored(item)
    if "_id" in fields:
        spare = free_name("_id", {name.lower() for name in fields})
        fields[spare] = fields.pop("_id")
    return {"_id": identity, **fields}


def _stored(value: Any) -> Any:
    kind = type(value)
    if kind is dict:
        return {str(key): _stored(part) for key, part in value.items()}
    if kind is list:
        return [_stored(part) for part in value]
    if kind is datetime.date:
        return datetime.datetime.combine(value, datetime.time())
    if kind is Decimal or (kind is int and not -(2**63) <= value < 2**63):
        try:
            return Decimal128(Decimal(value))
        except (DecimalException, ValueError):  # Over 34 digits.
            return str(value)
    return value
