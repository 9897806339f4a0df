"""Placeholders, and new files that take the place of an incremental job's earlier ones."""

import os
import random
import shutil
from pathlib import Path

import pytest

from crawlkit.outputs.destinations.paths import OutputPath
from crawlkit.outputs.targets import Placeholders
from tests.support.logged_job import numbered
from tests.support.reading import numbers_in


def test_placeholders_are_of_the_runs_start_in_its_own_time_zone():
    values = Placeholders(spider_name="../my shop", run=7, started_at=86_399, utc_offset=7200)
    assert values.expand("{name}/{run}-{date}-{time}{x}") == "_my_shop/7-1970-01-02-015959{x}"


async def test_a_resumed_run_keeps_its_file(job):
    for number in (1, 2):
        await job.start(numbered(number))
        await job.write("{name}-{run}-{date}T{time}.csv", ending="paused")
        await job.emit(numbered(-number))
        await job.write("{name}-{run}-{date}T{time}.csv")
    assert [numbers_in(name) for name in sorted(os.listdir())] == [[1, -1], [2, -2]]


@pytest.mark.parametrize("suffix", [".jsonl", ".json", ".csv", ".csv.gz", ".parquet"])
@pytest.mark.parametrize("seed", range(4))
async def test_each_item_is_in_one_file_through_kills_and_new_runs(job, suffix, seed, monkeypatch):
    monkeypatch.setattr("crawlkit.outputs.destinations.tracked_file._SMALL_FILE", 0)
    dice, count = random.Random(seed), 0

    def new_items():
        nonlocal count
        count += 2
        return [{"n": count - 2}, {"n": count - 1, f"field {dice.randrange(9)}": 1}]

    for night in range(8):
        if night == 0 or dice.random() < 0.6:
            await job.start(incremental=True)
        names = [f"{series}/{night}{suffix}" for series in ("a", "b")]
        ending = "finished" if night == 7 else dice.choice([None, None, "paused", "finished"])
        async with job.writing(*names, f"all{suffix}", ending=ending) as deliver:
            await deliver(new_items())
            await deliver(new_items())
        if ending is None:
            await job.emit(new_items())
            if suffix != ".parquet":
                with open(dice.choice(names), "ab") as file:
                    file.write(b'{"n": 9')
    for pattern in ("a/*", "b/*", "all*"):
        found = [number for path in sorted(Path().glob(pattern)) for number in numbers_in(path)]
        assert found == list(range(count))


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("tonight", ["tuesday.jsonl", "tuesday.ndjson.gz", "moved/tuesday.jsonl"])
async def test_any_name_of_the_format_can_take_over(job, tonight, overwrite):
    await job.start(numbered(1), incremental=True)
    await job.write("monday.jsonl", ending="paused")
    await job.emit(numbered(2))
    await job.start(numbered(3), incremental=True)
    if "/" in tonight:
        os.renames("monday.jsonl", "moved/monday.jsonl")
    for _ in range(2):
        await job.write(tonight, "other.csv", overwrite=overwrite)
    copy = shutil.copy(tonight, tonight.replace("ndjson", "jsonl").replace("tuesday", "copy"))
    assert numbers_in(copy) == [2, 3] and numbers_in("other.csv") == [3]


async def test_a_file_that_is_moved_away_each_night_misses_nothing(job):
    await job.start(numbered(1), incremental=True)
    await job.write("out.jsonl", ending="paused")
    await job.emit(numbered(2))
    os.remove("out.jsonl")
    await job.start(numbered(3), incremental=True)
    await job.write("out.jsonl")
    assert numbers_in("out.jsonl") == [2, 3]


async def test_a_file_that_is_added_beside_another_does_not_follow_one_given_up_long_ago(job):
    for number, extra in enumerate([["trial.jsonl"], [], ["extra.jsonl"]]):
        await job.start(numbered(number), incremental=True)
        await job.write("all.jsonl", *extra)
    assert numbers_in("extra.jsonl") == [2]


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [("w1.csv", "w2.csv", [1, 2]), ("w1-2026-01-01.csv", "w1-2026-01-02.csv", [2])],
)
async def test_in_a_cluster_only_a_dated_file_takes_over(job, monkeypatch, first, second, expected):
    monkeypatch.setattr(job.store.coordinator, "shared", True)
    await job.start(numbered(1), incremental=True)
    await job.write(first, ending="paused")
    await job.emit(numbered(2))
    await job.write(second)
    assert numbers_in(second) == expected


@pytest.mark.parametrize("template", ["out-{run}.jsonl", "{run}/out.jsonl"])
async def test_the_hidden_files_of_a_killed_run_are_deleted_by_the_next(job, template):
    await job.start(numbered(1))
    await job.write(template)
    killed, busy = OutputPath(template.format(run=1)), OutputPath("busy.jsonl")
    for path in (killed, busy):
        path.lock("a run")
        with path.drafting() as draft:
            draft.write(b"half")
    os.close(killed._lock)
    await job.start(numbered(2))
    await job.write(template)
    assert [path.name[:5] for path in Path().rglob(".*")] == [".busy", ".busy"]
    busy.unlock()
