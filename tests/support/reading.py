"""Reads an output file back, with readers that are not crawlkit's."""

import csv
import gzip
import json
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import zstandard


def _unzstd(data):
    return zstandard.ZstdDecompressor().stream_reader(data, read_across_frames=True).read()


_UNWRAP = {".partial": bytes, ".gz": gzip.decompress, ".zst": _unzstd}


def without_own_columns(row):
    own = ("_id", "_first_seen", "_changed_at", "_removed_at")
    return {name: value for name, value in row.items() if name not in own}


def rows_in(path, table="shop"):
    path = Path(path)
    match path.suffix:
        case ".partial" | ".gz" | ".zst":
            with tempfile.TemporaryDirectory() as folder:
                inner = Path(folder, path.stem)
                inner.write_bytes(_UNWRAP[path.suffix](path.read_bytes()))
                return rows_in(inner)
        case ".jsonl":
            return [json.loads(line) for line in path.read_text("utf-8").splitlines()]
        case ".json":
            return json.loads(path.read_bytes())
        case ".csv":
            with path.open(encoding="utf-8-sig", newline="") as file:
                header, *rows = list(csv.reader(file)) or [[]]
            return [dict(zip(header, row, strict=True)) for row in rows]
        case ".sqlite":
            with closing(sqlite3.connect(path)) as db:
                found = db.execute(f'SELECT * FROM "{table}"')
                names = [column[0] for column in found.description]
                return [without_own_columns(dict(zip(names, row, strict=True))) for row in found]
        case ".parquet":
            import pyarrow.parquet

            return pyarrow.parquet.read_table(path).to_pylist()
        case ".xlsx":
            import openpyxl

            sheets = (list(sheet.values) or [()] for sheet in openpyxl.load_workbook(path))
            return [dict(zip(head, row, strict=True)) for head, *rows in sheets for row in rows]


def numbers_in(path):
    return [int(row["n"]) for row in rows_in(path)]
