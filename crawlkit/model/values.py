"""The values that items and `meta` may hold, and how they are stored."""

import dataclasses
import datetime
import enum
import sys
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from decimal import Decimal
from hashlib import blake2b
from typing import Any

import attrs
import msgspec
from msgspec.msgpack import Ext

MAX_DEPTH = 100
MAX_VALUE_SIZE = 256 * 2**20

# The types that msgpack holds as they are. A subclass of one of them is not among them.
_PLAIN_SCALARS: frozenset[type] = frozenset({str, int, float, bool, bytes, type(None)})
_PLAIN_KEYS = frozenset({str, int})
_SCALARS: tuple[type, ...] = (*_PLAIN_SCALARS, bytearray, datetime.date, Decimal, enum.Enum)

# The other types are msgpack extensions, each holding ASCII text. These codes are stored.
_DATE, _DATETIME, _DECIMAL, _BIG_INT = 1, 2, 3, 4
_EXTENSION_READERS: dict[int, Callable[[str], object]] = {
    _DATE: datetime.date.fromisoformat,
    _DATETIME: datetime.datetime.fromisoformat,
    _DECIMAL: Decimal,
    _BIG_INT: int,
}


def _read_extension(code: int, data: memoryview) -> object:
    return _EXTENSION_READERS[code](str(data, "ascii"))


_encoder = msgspec.msgpack.Encoder()
_decoder = msgspec.msgpack.Decoder(ext_hook=_read_extension)
# For hashing: this pair leaves extensions unread, and writes each dict in the order of its keys.
_raw_decoder = msgspec.msgpack.Decoder()
_sorting_encoder = msgspec.msgpack.Encoder(order="sorted")


def pack(value: object, name: str = "value") -> bytes:
    """The value as msgpack.

    Raises TypeError or ValueError, naming the part of `name` that cannot be stored.
    """
    return _within_limit(_encode(value, name), name)


def pack_item(record: object) -> tuple[bytes, Mapping[Any, Any]]:
    """An item as msgpack, and its fields as they were stored.

    For most items, which hold only JSON's types, those are the item itself.
    """
    packed = _encode_if_plain(record)
    if packed is not None and isinstance(record, dict):
        return _within_limit(packed, "item"), record
    packed = _within_limit(_encoder.encode(_storable(record, ("item",))), "item")
    return packed, unpack(packed)


def unpack(packed: bytes) -> Any:
    """The value that `pack` was given. Records come back as dicts, and tuples as lists."""
    return _decoder.decode(packed)


def digest(value: object) -> bytes:
    """A hash that equal values share, whatever the order of their fields."""
    return digest_packed(_encode(value, "value"))


def digest_packed(packed: bytes, without: Collection[str] = ()) -> bytes:
    """The `digest` of a packed value, less the named fields. It is the quicker of the two."""
    value = _raw_decoder.decode(packed)
    for name in without:
        value.pop(name, None)
    try:
        canonical = _sorting_encoder.encode(value)
    except TypeError:  # msgspec sorts only keys that are text.
        canonical = _encoder.encode(_with_sorted_keys(value))
    return blake2b(canonical, digest_size=16).digest()


def short_hash(value: object) -> int:
    """A quick hash of a value that `unpack` could give. Unlike `digest`, it goes by order too."""
    try:
        packed = _encoder.encode(value)
    except OverflowError:  # It has an integer beyond 64 bits.
        packed = _encode(value, "value")
    return int.from_bytes(blake2b(packed, digest_size=7).digest())


def is_record(value: object) -> bool:
    """Whether it can be an item: a mapping, or a dataclass, attrs, msgspec or pydantic instance."""
    kind = type(value)
    return (
        kind is dict
        or isinstance(value, Mapping | msgspec.Struct)
        or dataclasses.is_dataclass(kind)
        or attrs.has(kind)
        or _is_pydantic_model(value)
    )


def fields_of(record: Any) -> dict[Any, Any]:
    """A record's fields, as a new dict."""
    if isinstance(record, Mapping):
        return dict(record)
    if isinstance(record, msgspec.Struct):
        given = msgspec.structs.asdict(record).items()
        return {
            name: _convert_foreign(value, msgspec.to_builtins)
            for name, value in given
            if value is not msgspec.UNSET
        }
    if _is_pydantic_model(record):
        dumped = record.model_dump()
        if not isinstance(dumped, dict):
            raise TypeError(f"The model {type(record).__name__} has no named fields.")
        to_json = sys.modules["pydantic_core"].to_jsonable_python
        return {name: _convert_foreign(value, to_json) for name, value in dumped.items()}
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


def _is_pydantic_model(value: object) -> bool:
    # pydantic is not a dependency. If the spider has not imported it, this is no model.
    module = sys.modules.get("pydantic.main")
    return module is not None and isinstance(value, module.BaseModel)


def _convert_foreign(value: Any, to_json: Callable[[Any], Any], depth: int = 0) -> Any:
    """A model's field, with the types that we do not store (a URL, a UUID, a set) in JSON form."""
    if isinstance(value, _SCALARS) or depth > MAX_DEPTH:
        return value
    if isinstance(value, list | tuple):
        return [_convert_foreign(part, to_json, depth + 1) for part in value]
    if isinstance(value, set | frozenset):
        # In a fixed order, or the item would seem to have changed on every run.
        return sorted((_convert_foreign(part, to_json, depth + 1) for part in value), key=str)
    if isinstance(value, Mapping):
        return {
            _convert_key(key, to_json): _convert_foreign(part, to_json, depth + 1)
            for key, part in value.items()
        }
    if is_record(value):
        return value
    try:
        return to_json(value)
    except (TypeError, ValueError):
        return value  # `pack` refuses it, and names the field.


def _convert_key(key: object, to_json: Callable[[Any], Any]) -> object:
    """A key of a model's dict, such as a date or a UUID, as text."""
    with suppress(TypeError, ValueError):
        if isinstance(converted := to_json(key), str | int):
            return converted
    return key  # `pack` refuses it, and names the field.


def _encode(value: object, name: str) -> bytes:
    return _encode_if_plain(value) or _encoder.encode(_storable(value, (name,)))


def _encode_if_plain(value: object) -> bytes | None:
    if not _is_plain(value, 1):
        return None
    try:
        return _encoder.encode(value)
    except (UnicodeEncodeError, OverflowError):
        return None  # Half a surrogate pair, or an integer beyond 64 bits, needs converting.


def _within_limit(packed: bytes, name: str) -> bytes:
    if len(packed) > MAX_VALUE_SIZE:
        raise ValueError(f"{name} is larger than the limit of {MAX_VALUE_SIZE >> 20} MiB")
    return packed


def _is_plain(value: Any, depth: int) -> bool:
    """Whether it holds only what JSON does, as most items do, and so needs no converting."""
    kind = type(value)
    if kind is dict:
        if not _PLAIN_KEYS.issuperset(map(type, value)):
            return False
        parts = value.values()
    elif kind is list or kind is tuple:
        parts = value
    else:
        return kind in _PLAIN_SCALARS
    if depth > MAX_DEPTH:
        return False
    for part in parts:
        if type(part) not in _PLAIN_SCALARS and not _is_plain(part, depth + 1):
            return False
    return True


def _storable(value: Any, path: tuple[object, ...]) -> object:
    """The value in msgpack's own types. `path` leads to it, for error messages."""
    if type(value) is str:
        return value if value.isascii() else well_formed(value)
    if type(value) is dict:
        return _storable_container(value, path)
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, enum.Enum):
        return _storable(value.value, path)
    if isinstance(value, str):
        return well_formed(str(value))
    if isinstance(value, int):
        return int(value) if -(2**63) <= value < 2**64 else Ext(_BIG_INT, b"%d" % value)
    if isinstance(value, float):
        return float(value)
    if isinstance(value, Decimal):
        return Ext(_DECIMAL, str(value).encode())
    if isinstance(value, datetime.date):
        code = _DATETIME if isinstance(value, datetime.datetime) else _DATE
        return Ext(code, value.isoformat().encode())
    if isinstance(value, bytes | bytearray):
        return bytes(value)
    return _storable_container(value, path)


def _storable_container(value: Any, path: tuple[object, ...]) -> object:
    if len(path) > MAX_DEPTH:
        raise ValueError(f"{path[0]} is nested more than {MAX_DEPTH} deep, or contains itself")
    if isinstance(value, list | tuple):
        return [_storable(part, (*path, index)) for index, part in enumerate(value)]
    if not is_record(value):
        hint = " Call .get() on it." if hasattr(value, "getall") else ""
        raise TypeError(
            f"{_format_path(path)} is a {type(value).__name__}, which cannot be stored. Use text,"
            f" numbers, booleans, None, lists, dicts, bytes, date, datetime or Decimal.{hint}"
        )
    fields = value if type(value) is dict else fields_of(value)
    stored: dict[object, object] = {}
    for key, part in fields.items():
        if type(key) is str and key.isascii():
            stored_key: object = key
        elif isinstance(key, str | int):
            stored_key = _storable(key, path)
        else:
            raise TypeError(
                f"{_format_path(path)} has the key {key!r}. Keys must be text or integers."
            )
        stored[stored_key] = _storable(part, (*path, key))
    return stored


def _with_sorted_keys(value: object) -> object:
    if isinstance(value, list):
        return [_with_sorted_keys(part) for part in value]
    if isinstance(value, dict):
        return {key: _with_sorted_keys(value[key]) for key in sorted(value, key=str)}
    return value


def _format_path(path: tuple[object, ...]) -> str:
    return str(path[0]) + "".join(f"[{step!r}]" for step in path[1:])
