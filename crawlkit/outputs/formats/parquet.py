"""`.parquet`: a typed column for each field. A field of mixed types becomes text."""

from collections import defaultdict
from typing import Any, BinaryIO

from crawlkit.extras import require
from crawlkit.outputs.formats.base import FileFormat, ItemBatches, Layout
from crawlkit.outputs.values import Item, column_name, limit_fields, to_text, unique_name

require("pyarrow", extra="parquet", purpose="A .parquet output")

import pyarrow as pa  # noqa: E402
import pyarrow.parquet as pq  # noqa: E402

MAX_COLUMNS = 16_384

_GROUP_BYTES = 16 * 2**20
_DECIMAL_DIGITS = 38
_INT64_DIGITS = 19
# A value's kind is the name of its Python type, but for those that `_kind_of` adds.
_TYPES = {
    "bool": pa.bool_(),
    "int": pa.int64(),
    "large int": pa.int64(),
    "float": pa.float64(),
    "bytes": pa.binary(),
    "date": pa.date32(),
    "datetime": pa.timestamp("us"),
    "zoned datetime": pa.timestamp("us", tz="UTC"),
}
_INTEGERS = {"int", "large int"}


class ParquetFormat(FileFormat):
    """Parquet. It reads the items twice: to choose the columns' types, and to write them."""

    def write(self, file: BinaryIO, source: ItemBatches) -> Layout:
        types = _column_types(source)
        taken: set[str] = set()
        schema = pa.schema(
            (unique_name(column_name(field), taken), pa.string() if kind is None else kind)
            for field, kind in types.items()
        )
        with pq.ParquetWriter(file, schema, compression="zstd") as writer:
            group, size = [], 0
            for items in source():
                arrays = [_array(items, field, kind) for field, kind in types.items()]
                group.append(pa.Table.from_arrays(arrays, schema=schema))
                size += group[-1].nbytes
                if size >= _GROUP_BYTES:
                    writer.write_table(pa.concat_tables(group))
                    group, size = [], 0
            if group:
                writer.write_table(pa.concat_tables(group))
        return {}


class _TypeFinder:
    """Finds the narrowest Arrow type that holds every value of a column exactly."""

    def __init__(self) -> None:
        self._kinds: set[str] = set()
        # The most digits before and after the point, in case the column is a decimal.
        self._whole_digits = self._scale = 0
        self._elements: _TypeFinder | None = None

    def add(self, value: Any) -> None:
        if value is None:
            return
        kind = _kind_of(value)
        self._kinds.add(kind)
        if kind in _INTEGERS:
            self._whole_digits = max(self._whole_digits, _INT64_DIGITS)
        elif kind == "Decimal":
            self._whole_digits = max(self._whole_digits, value.adjusted() + 1)
            self._scale = max(self._scale, -value.as_tuple().exponent)
        elif kind == "list":
            self._elements = self._elements or _TypeFinder()
            for element in value:
                self._elements.add(element)

    def exact_type(self) -> Any:
        """Return the type, or None if the values must be turned into text."""
        kinds = self._kinds
        if kinds <= {"str"}:
            return pa.string()
        if kinds == {"list"} and self._elements:
            element = self._elements.exact_type()
            return None if element is None else pa.list_(element)
        if kinds == _INTEGERS:
            return pa.int64()
        if kinds == {"int", "float"}:
            return pa.float64()
        if kinds - _INTEGERS == {"Decimal"}:
            fits = self._whole_digits + self._scale <= _DECIMAL_DIGITS
            return pa.decimal128(_DECIMAL_DIGITS, self._scale) if fits else None
        if len(kinds) == 1:
            return _TYPES.get(next(iter(kinds)))
        return None


def _kind_of(value: Any) -> str:
    kind = type(value).__name__
    if kind == "int" and value.bit_length() > 63:
        return "untyped"
    if kind == "int" and value.bit_length() > 53:
        return "large int"  # A float would round it.
    if kind == "datetime" and value.tzinfo:
        return "zoned datetime"
    if kind == "Decimal" and not value.is_finite():
        return "untyped"
    return kind


def _column_types(source: ItemBatches) -> dict[Any, Any]:
    """Return each field's Arrow type, or None for a field that must become text."""
    finders: dict[Any, _TypeFinder] = defaultdict(_TypeFinder)
    for items in source():
        for item in items:
            for field, value in item.items():
                finders[field].add(value)
        limit_fields(len(finders), MAX_COLUMNS, holder="a Parquet file")
    return {field: finder.exact_type() for field, finder in finders.items()}


def _array(items: list[Item], field: object, kind: Any) -> Any:
    values = [item.get(field) for item in items]
    if kind is not None:
        return pa.array(values, kind)
    texts = [None if value is None else to_text(value) for value in values]
    return pa.array(texts, pa.string())
