"""A file that shows an accepted run is replaced only by another accepted run."""

import os
from pathlib import Path

import pytest

from crawlkit.model.errors import StorageError
from tests.support.logged_job import numbered
from tests.support.reading import numbers_in


@pytest.fixture(params=["out.jsonl", "out.json", "out.csv.gz", "out.parquet"])
async def out(request, job):
    """A file that shows an accepted run, whose item is 1."""
    await job.start(numbered(1))
    await job.accept()
    await job.write(request.param)
    return request.param


async def test_new_rows_wait_beside_it_through_a_kill_a_pause_and_a_hold(job, out):
    os.chmod(out, 0o600)
    await job.start()
    for number, ending in [(2, None), (3, "paused"), (4, "finished")]:
        async with job.writing(out, ending=ending) as deliver:
            await deliver(numbered(number))
        assert numbers_in(out) == [1]
    partial = Path(f"{out}.partial")
    assert numbers_in(partial) == [2, 3, 4] and partial.stat().st_mode & 0o777 == 0o600
    assert f"{partial} has 3 items" in job.notes[0]
    await job.accept()
    for _ in range(2):
        await job.write(out)
    assert numbers_in(out) == [2, 3, 4] and os.listdir() == [out] and not job.notes
    assert Path(out).stat().st_mode & 0o777 == 0o600


async def test_the_next_run_does_not_inherit_a_held_runs_rows(job, out):
    await job.start(numbered(2))
    await job.write(out)
    await job.start()
    async with job.writing(out) as deliver:
        await deliver(numbered(3))
        await job.accept()
    assert numbers_in(out) == [3] and os.listdir() == [out]


async def test_overwriting_does_not_wait(job, out):
    await job.start(numbered(2))
    await job.write(out)
    await job.write(out, overwrite=True)
    assert numbers_in(out) == [2] and os.listdir() == [out]


async def test_a_held_run_is_published_as_a_replay_left_it(job, out):
    wrong, _ = await job.start(numbered(2, 3))
    await job.write(out)
    await job.retract(wrong)
    await job.emit(numbered(4))
    await job.accept()
    await job.write(out)
    assert numbers_in(out) == [3, 4]


async def test_an_item_that_is_retracted_in_mid_run_is_not_published(job, out):
    [wrong] = await job.start(numbered(2))
    async with job.writing(out) as deliver:
        await deliver(numbered(3))
        await job.retract(wrong)
        await job.accept()
    assert numbers_in(out) == [3]


async def test_a_run_that_was_accepted_just_before_a_kill_is_published_by_the_next(job, out):
    await job.start(numbered(2))
    await job.write(out)
    await job.emit(numbered(3))
    await job.accept()
    await job.start(numbered(4))
    await job.write(out)
    assert (numbers_in(out), numbers_in(f"{out}.partial")) == ([2, 3], [4])


@pytest.mark.parametrize("spoil", [os.remove, lambda path: Path(path).write_text("notes")])
async def test_a_lost_or_edited_partial_file_is_written_again(job, out, spoil):
    await job.start()
    async with job.writing(out) as deliver:
        await deliver(numbered(2))
        spoil(f"{out}.partial")
        await deliver(numbered(3))
        await job.accept()
    assert numbers_in(out) == [2, 3]


async def test_an_edit_while_the_next_run_waits_is_not_overwritten(job, out):
    await job.start()
    with pytest.raises(StorageError, match="was changed"):
        async with job.writing(out) as deliver:
            await deliver(numbered(2))
            Path(out).write_text("mine")
            await job.accept()
    assert Path(out).read_text() == "mine"


async def test_a_job_that_becomes_incremental_after_a_held_run_doubles_nothing(job, out):
    await job.start(numbered(1, 2))
    await job.write(out)
    for number in (3, 4):
        await job.start(numbered(number), incremental=True)
        await job.accept()
        await job.write(out)
    assert numbers_in(out) == [1, 2, 3, 4] and os.listdir() == [out]
