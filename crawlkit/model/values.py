"""The values that items and `meta` may hold, and how they are stored."""

import dataclasses
import datetime
import enum
from collections.abc import Callable, Mapping
from decimal import Decimal
from hashlib import blake2b
from typing import Any

import attrs
import msgspec
from msgspec.msgpack import Ext

MAX_DEPTH = 100
MAX_VALUE_SIZE = 256 * 2**20

_DATE, _DATETIME, _DECIMAL, _BIG_INT = 1, 2, 3, 4
_READERS: dict[int, Callable[[str], object]] = {
    _DATE: datetime.date.fromisoformat,
    _DATETIME: datetime.datetime.fromisoformat,
    _DECIMAL: Decimal,
    _BIG_INT: int,
}
_encoder = msgspec.msgpack.Encoder()
_decoder = msgspec.msgpack.Decoder(ext_hook=lambda code, data: _READERS[code](str(data, "ascii")))


def is_record(value: object) -> bool:
    """Whether the value is a mapping, or an instance of a dataclass or attrs class."""
    kind = type(value)
    return isinstance(value, Mapping) or dataclasses.is_dataclass(kind) or attrs.has(kind)


def fields_of(record: Any) -> dict[Any, Any]:
    if isinstance(record, Mapping):
        return dict(record)
    kind = type(record)
    fields = attrs.fields(kind) if attrs.has(kind) else dataclasses.fields(kind)
    return {field.name: getattr(record, field.name) for field in fields}


def well_formed(text: str) -> str:
    """Text that UTF-8 can hold: half a surrogate pair, as JSON APIs can send, becomes U+FFFD."""
    try:
        text.encode()
    except UnicodeEncodeError:
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text


def pack(value: object, name: str = "value") -> bytes:
    """Raises TypeError or ValueError, naming the part of `name` that cannot be stored."""
    packed = _encoder.encode(_storable(value, (name,), sort=False))
    if len(packed) > MAX_VALUE_SIZE:
        raise ValueError(f"{name} is larger than the limit of {MAX_VALUE_SIZE >> 20} MiB")
    return packed


def unpack(packed: bytes) -> Any:
    return _decoder.decode(packed)


def digest(value: object) -> bytes:
    """A hash that equal values share, whatever the order of their fields."""
    packed = _encoder.encode(_storable(value, ("value",), sort=True))
    return blake2b(packed, digest_size=16).digest()


def _storable(value: Any, path: tuple[object, ...], *, sort: bool) -> object:
    if type(value) is str:
        return value if value.isascii() else well_formed(value)
    if type(value) is dict:
        return _storable_container(value, path, sort=sort)
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, enum.Enum):
        return _storable(value.value, path, sort=sort)
    if isinstance(value, str):
        return well_formed(str(value))
    if isinstance(value, int):
        return int(value) if -(2**63) <= value < 2**64 else Ext(_BIG_INT, b"%d" % value)
    if isinstance(value, float):
        return float(value)
    if isinstance(value, bytes | bytearray):
        return bytes(value)
    if isinstance(value, datetime.date):
        code = _DATETIME if isinstance(value, datetime.datetime) else _DATE
        return Ext(code, value.isoformat().encode())
    if isinstance(value, Decimal):
        return Ext(_DECIMAL, str(value).encode())
    return _storable_container(value, path, sort=sort)


def _storable_container(value: Any, path: tuple[object, ...], *, sort: bool) -> object:
    if len(path) > MAX_DEPTH:
        raise ValueError(f"{path[0]} is nested more than {MAX_DEPTH} deep, or contains itself")
    if isinstance(value, (list, tuple)):
        return [_storable(part, (*path, n), sort=sort) for n, part in enumerate(value)]
    if type(value) is not dict and not is_record(value):
        hint = " Call .get() on it." if hasattr(value, "getall") else ""
        raise TypeError(
            f"{_spell(path)} is a {type(value).__name__}, which cannot be stored. Use text,"
            f" numbers, booleans, None, lists, dicts, bytes, date, datetime or Decimal.{hint}"
        )
    fields = value if type(value) is dict else fields_of(value)
    stored: dict[object, object] = {}
    for key in sorted(fields, key=str) if sort else fields:
        if not isinstance(key, (str, int)):
            raise TypeError(f"{_spell(path)} has the key {key!r}. Keys must be text or integers.")
        stored[_storable(key, path, sort=sort)] = _storable(fields[key], (*path, key), sort=sort)
    return stored


def _spell(path: tuple[object, ...]) -> str:
    return str(path[0]) + "".join(f"[{step!r}]" for step in path[1:])
