"""What every file format does about reruns, other people's files and a changing folder."""

import os
import resource
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
import trio

from crawlkit.model.errors import StorageError
from crawlkit.model.events import ItemRetracted
from tests.support.logged_job import LoggedJob, numbered
from tests.support.reading import numbers_in


@pytest.fixture(
    params=[
        "out.jsonl",
        "out.json",
        "out.csv",
        "out.csv.gz",
        "out.jsonl.zst",
        "out.parquet",
        "out.xlsx",
    ]
)
def out(request):
    return request.param


@pytest.fixture(params=["out.jsonl", "out.json", "out.csv", "out.json.gz", "out.csv.zst"])
def growing(request):
    return request.param


def append(path, data):
    with open(path, "ab") as file:
        file.write(data)


@contextmanager
def room_for(size):
    """Writes past this size fail, part-way, as they do on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


async def test_a_run_is_written_once_across_a_kill_and_a_pause(job, out):
    await job.start()
    for ending, numbers in [(None, (1, 2)), ("paused", (2, 3)), ("finished", (4, 5))]:
        async with job.writing(out, ending=ending) as deliver:
            for number in numbers:
                await deliver(numbered(number))
    assert numbers_in(out) == [1, 2, 2, 3, 4, 5]
    assert os.listdir() == [out]


async def test_the_last_runs_items_stay_until_there_is_something_better(job, out):
    await job.start(numbered(1))
    await job.write(out)
    await job.start(clean=False)
    await job.write(out)
    assert numbers_in(out) == [1] and "earlier run" in job.notes[0]
    await job.emit(numbered(2))
    await job.write(out)
    assert numbers_in(out) == [2]
    await job.start()
    await job.write(out, ending="paused")
    assert numbers_in(out) == [2]
    await job.write(out)
    assert numbers_in(out) == []


async def test_an_incremental_file_grows_and_a_new_one_beside_it_has_only_this_run(job, out):
    for number in (1, 2):
        await job.start(numbered(number), incremental=True)
        await job.write(out)
    await job.write(out, f"new/er/{out}")
    assert (numbers_in(out), numbers_in(f"new/er/{out}")) == ([1, 2], [2])


async def test_overwriting_gives_an_incremental_file_only_this_run_and_still_resumes(job, out):
    await job.start(numbered(1), incremental=True)
    await job.write(out)
    await job.start(incremental=True)
    for number in (2, 3):
        await job.emit(numbered(number))
        await job.write(out, overwrite=True)
    assert numbers_in(out) == [2, 3]


async def test_a_foreign_file_is_refused_unless_overwritten(job, out):
    Path(out).write_text("last month's work")
    await job.start(numbered(1))
    with pytest.raises(StorageError, match=f"not written by this job.*-O {out}"):
        await job.write(out)
    assert Path(out).read_text() == "last month's work" and os.listdir() == [out]
    await job.write(out, overwrite=True)
    assert numbers_in(out) == [1]


@pytest.mark.parametrize(
    "edit", [lambda data: data + b"\n", lambda data: data[:-1], lambda data: b"?" + data[1:]]
)
async def test_an_edited_file_is_refused(job, out, edit):
    await job.start(numbered(1, 2))
    await job.write(out)
    edited = edit(Path(out).read_bytes())
    Path(out).unlink()
    Path(out).write_bytes(edited)
    with pytest.raises(StorageError, match="was changed"):
        await job.write(out)
    assert Path(out).read_bytes() == edited


async def test_an_edit_during_the_crawl_is_refused_too(job, out):
    await job.start()
    with pytest.raises(StorageError, match="was changed"):
        async with job.writing(out, overwrite=True) as deliver:
            await deliver(numbered(1))
            append(out, b"mine\n")
            await deliver(numbered(2))
    assert Path(out).read_bytes().endswith(b"mine\n")


async def test_a_torn_tail_is_cut_only_after_a_crash(job, growing):
    await job.start()
    async with job.writing(growing, ending=None) as deliver:
        await deliver(numbered(1))
        await deliver(numbered(2))
    append(growing, b'{"n": 9')
    await job.emit(numbered(3))
    await job.write(growing)
    assert numbers_in(growing) == [1, 2, 3]


@pytest.mark.parametrize("lose", [os.remove, lambda path: os.truncate(path, 0)])
async def test_a_lost_file_is_filled_again(job, out, lose):
    await job.start(numbered(1))
    await job.write(out, ending="paused")
    lose(out)
    async with job.writing(out) as deliver:
        await deliver(numbered(2))
        lose(out)
        await deliver(numbered(3))
    assert numbers_in(out) == [1, 2, 3]


@pytest.mark.parametrize("transfer", [shutil.move, shutil.copytree])
async def test_a_project_folder_can_be_moved_or_copied(job, out, transfer):
    await job.start(numbered(1), incremental=True)
    await job.write(f"here/{out}")
    transfer("here", "there")
    await job.start(numbered(2), incremental=True)
    await job.write(f"there/{out}")
    assert numbers_in(f"there/{out}") == [1, 2]


async def test_a_backup_is_not_taken_for_the_file_itself(job):
    await job.start(numbered(1))
    await job.write("out.jsonl")
    shutil.copy("out.jsonl", "backup.jsonl")
    with pytest.raises(StorageError, match="not written by this job"):
        await job.write("backup.jsonl")


async def test_a_crash_before_any_item_gives_no_right_to_a_namesake(job):
    await job.start()
    async with job.writing("a/out.jsonl", ending=None) as deliver:
        await deliver([])
    Path("out.jsonl").write_text("mine")
    with pytest.raises(StorageError, match="not written by this job"):
        await job.write("out.jsonl")


async def test_a_container_may_have_a_new_host_name_each_night(job, out, monkeypatch):
    for night in (1, 2, 3):
        monkeypatch.setattr("socket.gethostname", lambda night=night: f"host{night}")
        await job.start(numbered(night), incremental=True)
        await job.write(out)
    assert numbers_in(out) == [1, 2, 3]


async def test_an_old_crash_under_another_name_does_not_excuse_an_edit(job):
    await job.start()
    async with job.writing("here/out.jsonl", ending=None) as deliver:
        await deliver(numbered(1))
    shutil.move("here", "there")
    await job.write("there/out.jsonl")
    append("there/out.jsonl", b"mine\n")
    shutil.copytree("there", "further")
    for folder in ("there", "further"):
        with pytest.raises(StorageError, match="left alone"):
            await job.write(f"{folder}/out.jsonl")


async def test_retracted_items_leave_the_file(job, out):
    first, _ = await job.start(numbered(1, 2), incremental=True)
    await job.write(out)
    await job.start(numbered(3), incremental=True)
    await job.write(out)
    await job.retract(first)
    await job.emit(numbered(4))
    await job.write(out)
    assert numbers_in(out) == [2, 3, 4]


async def test_a_file_that_is_the_only_copy_of_items_is_not_rewritten(job, out):
    await job.start(numbered(1, 2), incremental=True)
    await job.write(out)
    job.drop_log()
    never_written, wrong = await job.start(numbered(3, 4), incremental=True)
    await job.retract(never_written)
    if not out.endswith((".parquet", ".xlsx")):
        await job.write(out)
        await job.retract(wrong)
    with pytest.raises(StorageError, match="removed 2 of its items"):
        await job.write(out)
    assert numbers_in(out)[:2] == [1, 2]


async def test_items_that_are_retracted_during_a_rewrite_are_not_taken_for_lost(job, monkeypatch):
    _, *wrong = await job.start(numbered(*range(20)))
    await job.write("out.jsonl")
    await job.retract(wrong.pop())
    read_events = job.store.events

    async def retract_at_each_read(after, kinds=()):
        if ItemRetracted in kinds and len(wrong) > 12:
            await job.retract(wrong.pop())
        return await read_events(after, kinds)

    monkeypatch.setattr(job.store, "events", retract_at_each_read)
    await job.write("out.jsonl")
    monkeypatch.setattr(job.store, "events", read_events)
    await job.write("out.jsonl")
    assert numbers_in("out.jsonl") == list(range(len(wrong) + 1))


async def test_a_link_and_the_files_permissions_survive(job, out):
    Path("real").touch(0o600)
    os.symlink("real", out)
    await job.start(numbered(1))
    await job.write(out)
    assert Path(out).is_symlink() and numbers_in(out) == [1]
    assert Path("real").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("suffix", [".jsonl", ".sqlite"])
@pytest.mark.parametrize(
    ("name", "make", "message"),
    [
        ("out", os.mkdir, "is a folder"),
        ("out", os.mkfifo, "not a regular file"),
        ("out", lambda path: os.symlink(path, path), "Cannot write"),
        ("file/out", lambda _: Path("file").touch(), "Cannot write"),
        ("x" * 300, lambda _: None, "too long"),
    ],
)
async def test_a_path_that_cannot_be_a_file_gets_a_plain_message(job, suffix, name, make, message):
    make(name + suffix)
    await job.start()
    with pytest.raises(StorageError, match=message):
        await job.write(name + suffix)


async def test_a_full_disk_leaves_a_whole_file_and_loses_nothing(job, out):
    await job.start(numbered(0))
    await job.write(out, ending="paused")
    await job.emit([{"n": n, "text": os.urandom(500).hex()} for n in range(1, 100)])
    with room_for(10_000), pytest.raises(StorageError, match="Free some space"):
        await job.write(out)
    assert numbers_in(out) == [0] and os.listdir() == [out]
    await job.write(out)
    assert numbers_in(out) == list(range(100))


async def test_another_job_cannot_write_the_same_file_at_once(job):
    other = LoggedJob("other")
    await job.start()
    await other.start()
    async with job.writing("out.jsonl") as deliver:
        await deliver([])
        for attempt in (other.write, other.export):
            with pytest.raises(StorageError, match="Another crawlkit process"):
                await attempt("./out.jsonl", overwrite=True)


async def test_workers_of_one_job_take_turns_at_a_file(job):
    await job.start()
    async with (
        trio.open_nursery() as nursery,
        job.writing("out.jsonl", ending=None) as deliver,
    ):
        await deliver(numbered(1))
        nursery.start_soon(job.write, "out.jsonl")
        await trio.sleep(0.05)
        await deliver(numbered(2))
    assert numbers_in("out.jsonl") == [1, 2]


@pytest.mark.parametrize("suffix", [".jsonl", ".json", ".csv", ".parquet", ".xlsx", ".sqlite"])
async def test_export_replaces_a_file_with_a_stretch_of_the_log(job, suffix):
    events = await job.start(numbered(1, 2, 3, 4, 5))
    await job.retract(events[2])
    path = Path("out" + suffix)
    path.write_text("old, and not even of this format")
    await job.export(str(path), after=events[0].seq, until=events[3].seq)
    assert numbers_in(path) == [2, 4]
    await job.export(str(path), until=0)
    assert numbers_in(path) == []
    assert not await job.store.cursors() and os.listdir() == [path.name]


async def test_a_retraction_whose_commit_is_still_being_written_is_not_missed(job):
    wrong, _ = await job.start(numbered(1, 2))
    await job.write("out.jsonl", "out.sqlite", ending="paused")
    durable = job.store.head
    await job.retract(wrong)
    job.store.head, written = durable, job.store.head
    await job.write("out.jsonl", "out.sqlite", ending="paused")
    job.store.head = written
    await job.write("out.jsonl", "out.sqlite")
    assert numbers_in("out.jsonl") == numbers_in("out.sqlite") == [2]
