"""How each file format spells values."""

import csv
import io
import json
import random
import zipfile
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import pyarrow.parquet
import pytest

from crawlkit.model.errors import StorageError
from crawlkit.outputs.destinations import tracked_file
from crawlkit.outputs.export import export_rows
from crawlkit.outputs.file import AppendingOutput, FormattedOutput
from crawlkit.outputs.formats import parquet, xlsx
from crawlkit.outputs.formats.json import JsonFormat
from crawlkit.outputs.registry import output_for
from crawlkit.spider.context import MAX_BATCH_BYTES
from tests.support.logged_job import numbered
from tests.support.reading import numbers_in, rows_in

ITEM = {
    "text": "中文\u2028é",
    "day": date(2026, 1, 2),
    "price": Decimal("1.10"),
    "raw": b"\xff",
    "big": 2**70,
    "none": None,
    "nested": {1: [float("nan")]},
}


async def exported(job, path, items):
    await job.start(items)
    job.notes = await job.export(path)
    return rows_in(path)


@pytest.mark.parametrize("path", ["out.jsonl", "out.json"])
async def test_json_values(job, path):
    assert await exported(job, path, [ITEM]) == [
        {**ITEM, "day": "2026-01-02", "price": "1.10", "raw": "/w==", "nested": {"1": [None]}}
    ]
    assert "中文".encode() in Path(path).read_bytes()


async def test_indented_json(job):
    items = [{"n": n, "tags": ["a"]} for n in range(5000)]
    await job.start(items)
    await job.export(FormattedOutput("out.json", JsonFormat(indent=True), overwrite=True))
    assert Path("out.json").read_text() == json.dumps(items, indent=2) + "\n"


async def test_a_json_file_is_whole_while_the_crawl_runs(job):
    await job.start()
    async with job.writing("out.json") as deliver:
        for n in range(3):
            await deliver(numbered(n))
            assert numbers_in("out.json") == list(range(n + 1))


async def test_csv_values(job):
    [row] = await exported(job, "out.csv", [ITEM])
    assert list(row.values()) == [
        *["中文\u2028é", "2026-01-02", "1.10", "/w==", str(2**70), "", '{"1":[null]}']
    ]
    assert Path("out.csv").read_bytes().startswith(b"\xef\xbb\xbftext,")


async def test_csv_runs_no_formulas_unless_it_is_raw(job):
    risky = ["=1+1", "+1+A1", "-2+3", "@SUM(A1)", "\tx", "\r=1", "  =1", "\n=1", "＝1", "-5 C"]
    plain = ["-5.5", "+7", "-1,200.50", "-1e-07", "-3%", "-", "a=1", -4]
    await job.start([{"=name": cell} for cell in risky + plain])
    await job.write("out.csv")
    expected = ["'" + cell for cell in risky] + list(map(str, plain))
    assert [row["'=name"] for row in rows_in("out.csv")] == expected
    assert f"before {len(risky)} of its cells" in job.notes[0]
    job.set(csv_raw=True)
    await job.write("out.csv")
    assert [row["=name"] for row in rows_in("out.csv")] == list(map(str, risky + plain))
    assert Path("out.csv").read_bytes().startswith(b"=name") and not job.notes


@pytest.mark.parametrize("seed", range(8))
async def test_a_csv_that_grew_equals_one_written_at_once(job, seed, monkeypatch):
    monkeypatch.setattr(tracked_file, "_SMALL_FILE", 0)
    dice = random.Random(seed)
    await job.start()
    for step in range(6):
        ending = "finished" if step == 5 else dice.choice([None, "paused"])
        async with job.writing("grown.csv", ending=ending) as deliver:
            for _ in range(3):
                fields = dice.sample([f'f,"\n{n}' for n in range(2 * step + 2)], dice.randrange(3))
                await deliver(
                    [{f: "".join(dice.choices('a,"\r\n', k=dice.randrange(4))) for f in fields}]
                )
    await job.export("whole.csv")
    assert Path("grown.csv").read_bytes() == Path("whole.csv").read_bytes()


async def test_a_csv_that_keeps_gaining_columns_is_copied_only_as_it_doubles(job, monkeypatch):
    monkeypatch.setattr(tracked_file, "_SMALL_FILE", 0)
    await job.start()
    headers = set()
    async with job.writing("out.csv") as deliver:
        for n in range(64):
            await deliver([{f"f{n}": "x" * 1000}])
            headers.add(Path("out.csv").read_bytes().partition(b"\n")[0])
    assert len(headers) <= 7 and len(rows_in("out.csv")[0]) == 64


@pytest.mark.parametrize("width", [1, 3])
async def test_csv_is_spelt_as_the_standard_library_spells_it(job, width):
    dice = random.Random(width)
    rows = [
        ["".join(dice.choices("aé ,'\"\r\n\t\\", k=dice.randrange(4))) for _ in range(width)]
        for _ in range(500)
    ]
    job.set(csv_raw=True)
    await job.start([dict(enumerate(row)) for row in rows])
    await job.export("out.csv")
    expected = io.StringIO()
    csv.writer(expected).writerows([range(width), *rows])
    assert Path("out.csv").read_bytes() == expected.getvalue().encode()


async def test_a_csv_gains_a_column_without_the_log(job):
    await job.start([{"a": "x" * 200_000}], incremental=True)
    await job.write("out.csv")
    job.drop_log()
    await job.start([{"b": 1}], incremental=True)
    await job.write("out.csv")
    assert Path("out.csv").read_text("utf-8-sig") == f"a,b\n{'x' * 200_000},\n,1\n"


@pytest.mark.parametrize("path", ["out.csv", "out.sqlite", "out.parquet", "out.xlsx"])
async def test_too_many_fields_are_refused(job, path):
    with pytest.raises(StorageError, match=r"different fields.*\.jsonl"):
        await exported(job, path, [dict.fromkeys(range(20_000), 1)])


async def test_parquet_keeps_each_type_that_a_whole_column_shares(job):
    moment = datetime(2026, 1, 2, 3, 4, 5, 6)
    first = {
        "int": 1,
        "number": 1,
        "flag": True,
        "raw": b"\xff",
        "day": moment.date(),
        "local": moment,
        "instant": moment.replace(tzinfo=UTC),
        "price": Decimal("1.1"),
        "tags": ["a", None],
        "grid": [[1], []],
        "none": None,
    }
    second = {"int": 2**62, "number": 1.5, "price": 3, "tags": [], "late": Decimal("0.125")}
    rows = await exported(job, "out.parquet", [first, second])
    assert rows == [{**first, "late": None}, {**dict.fromkeys(first), **second}]


async def test_parquet_makes_text_of_what_no_type_holds_exactly(job):
    columns = {
        "mixed": [1, "a"],
        "huge": [2**70, 1],
        "inexact": [2**60 + 1, 0.5],
        "flag": [True, 2],
        "object": [{"a": 1}, None],
        "list": [[1, "a"], [2]],
        "nan": [Decimal("NaN"), Decimal(1)],
        "wide": [Decimal("1E+30"), Decimal("1E-30")],
    }
    items = [{name: values[n] for name, values in columns.items()} for n in (0, 1)]
    first, second = await exported(job, "out.parquet", items)
    assert list(first.values()) == [
        *["1", str(2**70), str(2**60 + 1), "True", '{"a":1}', '[1,"a"]', "NaN", "1E+30"]
    ]
    assert list(second.values()) == ["a", "1", "0.5", "2", None, "[2]", "1", "1E-30"]


async def test_parquet_is_written_a_group_at_a_time(job, monkeypatch):
    monkeypatch.setattr(parquet, "_GROUP_BYTES", 1)
    await job.start()
    for n in range(200):
        await job.emit(numbered(n))
    await job.export("out.parquet")
    assert pyarrow.parquet.ParquetFile("out.parquet").num_row_groups > 1
    assert numbers_in("out.parquet") == list(range(200))


async def test_xlsx_text_is_only_text(job):
    texts = ["=1+1", "{=A1}", "http://example.com/", "007", " a\nb ", "<r><t>x</t></r>", "<r>&</r>"]
    rows = await exported(job, "out.xlsx", [{"=name": text} for text in [*texts, "\0\x1b"]])
    assert [row["=name"] for row in rows[:-1]] == texts
    sheet = zipfile.ZipFile("out.xlsx").read("xl/worksheets/sheet1.xml")
    assert b"<f" not in sheet and b"hyperlink" not in sheet and b"_x0000__x001B_" in sheet


async def test_xlsx_keeps_as_text_what_excel_would_round(job):
    exact = {"n": 5, "x": 0.5, "flag": False, "at": datetime(2026, 1, 2, 3, 4, 5)}
    inexact = {
        "id": 1234567890123456789,
        "old": date(1850, 1, 2),
        "zoned": datetime(2026, 1, 2, tzinfo=UTC),
        "inf": float("inf"),
    }
    [row] = await exported(job, "out.xlsx", [{**exact, "price": Decimal("1.10"), **inexact}])
    assert list(row.values()) == [
        *exact.values(),
        *[1.1, "1234567890123456789", "1850-01-02", "2026-01-02T00:00:00+00:00", "inf"],
    ]


async def test_xlsx_goes_on_in_the_next_column_and_the_next_sheet(job, monkeypatch):
    monkeypatch.setattr(xlsx, "MAX_ROWS", 3)
    texts = ["x" * 70_000, "😀" * 20_000, "a", "b", "c"]
    rows = await exported(job, "out.xlsx", [{"text": text, "n": 1} for text in texts])
    assert list(rows[0]) == ["text", "text (2)", "text (3)", "n"]
    cells = [[cell for cell in row.values() if isinstance(cell, str)] for row in rows]
    assert ["".join(row) for row in cells] == texts
    assert max(len(cell.encode("utf-16-le")) for row in cells for cell in row) <= 2 * xlsx.MAX_CELL
    assert "3 sheets" in job.notes[0] and "next column" in job.notes[1]


async def test_xlsx_keeps_a_floats_digits(job):
    numbers = [52.520006599999995, 0.1, 1e-07, 1e22, 3.0]
    rows = await exported(job, "out.xlsx", [{"x": number} for number in numbers])
    assert [row["x"] for row in rows] == numbers


@pytest.mark.parametrize("path", ["out.csv.gz", "out.parquet", "-"])
async def test_rows_that_are_not_items_can_be_written(job, path, capsys):
    async def rows():
        for n in range(2500):
            yield {"n": n}

    await job.start()
    await export_rows(job.store, output_for(path, overwrite=True), job.settings, "shop", rows())
    Path("printed.jsonl").write_text(capsys.readouterr().out)
    assert numbers_in("printed.jsonl" if path == "-" else path) == list(range(2500))


async def test_large_items_come_in_short_batches(job):
    lengths = []

    class Measuring(AppendingOutput):
        def encode(self, items, layout, *, first):
            lengths.append(len(items))
            return b"."

    await job.start()
    async with job.writing(Measuring("out.txt")) as deliver:
        for _ in range(2):
            await deliver([{"text": "x" * (MAX_BATCH_BYTES // 2)}] * 5)
    assert sum(lengths) == 10 and max(lengths) <= 2
