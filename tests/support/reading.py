"""Reads an output file back, with readers that are not crawlkit's."""

import csv
import json
import sqlite3
from contextlib import closing
from pathlib import Path


def rows_in(path, table="shop"):
    path = Path(path)
    match path.suffix:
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
                return [dict(zip(names[1:], row[1:], strict=True)) for row in found]
        case ".parquet":
            import pyarrow.parquet

            return pyarrow.parquet.read_table(path).to_pylist()
        case ".xlsx":
            import openpyxl

            sheets = (list(sheet.values) or [()] for sheet in openpyxl.load_workbook(path))
            return [dict(zip(head, row, strict=True)) for head, *rows in sheets for row in rows]


def numbers_in(path):
    return [int(row["n"]) for row in rows_in(path)]
