"""`.parquet`: a typed column for each field. A field of mixed types becomes text."""

from typing import Any, BinaryIO

from crawlkit.outputs.cells import Item, add_fields, free_name, to_text
from crawlkit.outputs.file import FileOutput, Source
from crawlkit.outputs.marks import Layout
from crawlkit.outputs.registry import require

require("pyarrow", extra="parquet", purpose="A .parquet output")

import pyarrow as pa  # noqa: E402
import pyarrow.parquet as pq  # noqa: E402

MAX_COLUMNS = 16_384

_GROUP_BYTES = 16 * 2**20
_DECIMAL_DIGITS = 38
_TYPES = {
    "bool": pa.bool_(),
    "int": pa.int64(),
    "long": pa.int64(),
    "float": pa.float64(),
    "bytes": pa.binary(),
    "date": pa.date32(),
    "datetime": pa.timestamp("us"),
    "instant": pa.timestamp("us", tz="UTC"),
}


class _Column:
    """Learns the narrowest type that holds every value exactly."""

    def __init__(self) -> None:
        self._kinds: set[str] = set()
        self._whole_digits = self._scale = 0
        self._elements: _Column | None = None

    def meet(self, value: Any) -> None:
        if value is None:
            return
        kind = type(value).__name__
        if kind == "int":
            size = value.bit_length()
            kind = "int" if size <= 53 else "long" if size <= 63 else "unfit"
            self._whole_digits = max(self._whole_digits, 19)
        elif kind == "datetime" and value.tzinfo:
            kind = "instant"
        elif kind == "Decimal" and not value.is_finite():
            kind = "unfit"
        elif kind == "Decimal":
            self._whole_digits = max(self._whole_digits, value.adjusted() + 1)
            self._scale = max(self._scale, -value.as_tuple().exponent)
        elif kind == "list":
            self._elements = self._elements or _Column()
            for element in value:
                self._elements.meet(element)
        self._kinds.add(kind)

    def exact_type(self) -> Any:
        """None if only text can hold the values."""
        kinds = self._kinds
        if kinds <= {"str"}:
            return pa.string()
        if kinds == {"list"} and self._elements:
            element = self._elements.exact_type()
            return None if element is None else pa.list_(element)
        if kinds == {"int", "long"}:
            return pa.int64()
        if kinds == {"int", "float"}:
            return pa.float64()
        if kinds - {"int", "long"} == {"Decimal"}:
            fits = self._whole_digits + self._scale <= _DECIMAL_DIGITS
            return pa.decimal128(_DECIMAL_DIGITS, self._scale) if fits else None
        return _TYPES.get(next(iter(kinds))) if len(kinds) == 1 else None


class ParquetOutput(FileOutput):
    def write(self, file: BinaryIO, source: Source) -> Layout:
        types = {field: column.exact_type() for field, column in self._survey(source).items()}
        taken: set[str] = set()
        schema = pa.schema(
            (
                free_name(str(field).replace("\0", "") or "_", taken),
                pa.string() if kind is None else kind,
            )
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

    def _survey(self, source: Source) -> dict[Any, _Column]:
        columns: dict[Any, Any] = {}
        for items in source():
            add_fields(columns, items, MAX_COLUMNS, self.target)
            for item in items:
                for field, value in item.items():
                    if columns[field] is None:
                        columns[field] = _Column()
                    columns[field].meet(value)
        return columns


def _array(items: list[Item], field: object, kind: Any) -> Any:
    values = [item.get(field) for item in items]
    if kind is None:
        return pa.array(
            [value if value is None else to_text(value) for value in values], pa.string()
        )
    return pa.array(values, kind)
