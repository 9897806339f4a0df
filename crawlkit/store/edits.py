"""Describes an encoded event by the ways in which it differs from an earlier one, its base.

An edit is a shape and some values. The shape says which fields differ, and is the same for
thousands of events. So their values can be kept in columns, where they compress well.

Values are compared as the bytes of their msgpack, so an event comes back exactly as it was.
"""

from bisect import bisect
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate, chain, repeat
from operator import itemgetter, sub
from typing import Any

import msgspec
from msgspec import Raw, msgpack

from crawlkit.store.compression import compress_against, decompress_against

# The shape of a single value. All but the first take one of the edit's values.
_SAME = 0
_REPLACED = 1  # Its msgpack.
_NUMBER = 2  # A whole number from 0 up.
_FLOAT = 3  # The bits of a positive float.
_PATCHED = 4  # Bytes, compressed against the old ones.
# The shape of a map is its keys and its values' shapes. That of a list has None for the keys.
Shape = int | tuple[tuple[Any, ...] | None, tuple["Shape", ...]]
Value = int | bytes

# msgpack's first bytes.
_MAPS = frozenset([*range(0x80, 0x90), 0xDE, 0xDF])
_LISTS = frozenset([*range(0x90, 0xA0), 0xDC, 0xDD])
_NUMBERS = frozenset([*range(0x80), 0xCC, 0xCD, 0xCE, 0xCF])
_BYTES = frozenset([0xC4, 0xC5, 0xC6])
_FLOAT_TYPE = 0xCB
_ABSENT = Raw(b"\xc1")  # A byte that begins no value.

# Numbers are below this, so that the difference of any two fits in msgpack.
_NUMBER_LIMIT = 2**63
_SHORTEST_PATCHED = 36

_seq_of = itemgetter(0)
_encode = msgpack.Encoder().encode
_decode = msgpack.Decoder().decode
_split_map = msgpack.Decoder(dict[Any, Raw]).decode
_split_list = msgpack.Decoder(list[Raw]).decode


def find_edit(old: Raw, new: Raw, values: list[Value]) -> Shape:
    """Return the shape of the edit from one value to another, and add its values to the list."""
    new_bytes = bytes(new)
    new_type = new_bytes[0]
    if new_type in _NUMBERS and (number := _decode(new_bytes)) < _NUMBER_LIMIT:
        values.append(number)
        return _NUMBER
    if new_type == _FLOAT_TYPE and (bits := int.from_bytes(new_bytes[1:])) < _NUMBER_LIMIT:
        values.append(bits)
        return _FLOAT
    if new_type in _MAPS and bytes(old)[0] in _MAPS:
        fields = _split_map(new_bytes)
        return tuple(fields), _part_shapes(_old_parts(old, fields), fields.values(), values)
    if new_type in _LISTS and bytes(old)[0] in _LISTS:
        return None, _part_shapes(_old_parts(old, None), _split_list(new_bytes), values)
    if new_type in _BYTES and len(new_bytes) >= _SHORTEST_PATCHED:
        values.append(compress_against(bytes(old), new_bytes, checksum=False))
        return _PATCHED
    values.append(new_bytes)
    return _REPLACED


def _part_shapes(old: Iterable[Raw], new: Iterable[Raw], values: list[Value]) -> tuple[Shape, ...]:
    pairs = zip(old, new, strict=False)
    return tuple([_SAME if was == now else find_edit(was, now, values) for was, now in pairs])


def _old_parts(old: Raw, keys: Iterable[Any] | None) -> Iterator[Raw]:
    """Yield the parts of a map with these keys, or of a list, which is made as long as needed."""
    if keys is None:
        return chain(_split_list(old), repeat(_ABSENT))
    return map(_split_map(old).get, keys, repeat(_ABSENT))


def apply_edit(old: Raw, shape: Shape, values: Iterator[Any]) -> Any:
    """Return the edited value, for msgpack to encode."""
    if not isinstance(shape, int):
        keys, shapes = shape
        pairs = zip(_old_parts(old, keys), shapes, strict=False)
        parts = [was if part == _SAME else apply_edit(was, part, values) for was, part in pairs]
        return parts if keys is None else dict(zip(keys, parts, strict=True))
    value = next(values)
    if shape == _NUMBER:
        return value
    if shape == _FLOAT:
        return Raw(bytes([_FLOAT_TYPE]) + value.to_bytes(8))
    return Raw(decompress_against(bytes(old), value) if shape == _PATCHED else value)


class EditTable(msgspec.Struct, array_like=True, dict=True):
    """The edits of events of one kind, all with one shape.

    A row is an event's sequence number, its base's, and its edit's values. Rows are stored as
    columns, in which each number is the step from the one above it.
    """

    kind: str
    first: int  # The sequence numbers of its first row and its last.
    last: int
    stored_shape: Raw
    columns: list[Raw]

    @classmethod
    def of(cls, kind: str, shape: Shape, rows: Sequence[Sequence[Any]]) -> "EditTable":
        columns = [
            list(map(sub, column, (0, *column))) if type(column[0]) is int else column
            for column in zip(*rows, strict=True)
        ]
        stored = [Raw(_encode(column)) for column in columns]
        return cls(kind, rows[0][0], rows[-1][0], Raw(_encode(shape)), stored)

    @cached_property
    def shape(self) -> Any:
        return _decode(self.stored_shape)

    def rows_between(self, after: int, until: float) -> list[tuple[Any, ...]]:
        """Return the rows of the events in `after < seq <= until`."""
        if self.last <= after or self.first > until:
            return []
        rows = self._rows
        return rows[bisect(rows, after, key=_seq_of) : bisect(rows, until, key=_seq_of)]

    @cached_property
    def _rows(self) -> list[tuple[Any, ...]]:
        return list(zip(*map(_read_column, self.columns), strict=True))


def _read_column(stored: Raw) -> list[Any]:
    column: list[Any] = _decode(stored)
    return list(accumulate(column)) if type(column[0]) is int else column
