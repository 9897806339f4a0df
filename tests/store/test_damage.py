"""Tables that are cut short or overwritten are rebuilt, and a job on a read-only disk is read."""

import os
import random
import shutil
import subprocess
import sys

import pytest
import trio

from crawlkit import CrawlkitError
from crawlkit.model.events import ItemEmitted
from crawlkit.model.schema import ROBOTS
from crawlkit.store.lmdb.job import DiskReader, DiskWriter
from crawlkit.store.reading import silent
from crawlkit.store.rebuilding import verify
from tests.store.test_contract import logged
from tests.store.test_disk import add_robots, crawl, rebuilt, rows_of

PAGE, PAGES = 4096, 400


@pytest.fixture(scope="module")
def paused_job(tmp_path_factory):
    job = tmp_path_factory.mktemp("paused") / "job"
    trio.run(lambda: crawl(job, PAGES, max_pages=PAGES // 3))
    return job


@pytest.fixture
def job(paused_job, tmp_path):
    return shutil.copytree(paused_job, tmp_path / "job")


def damage(path, harm, rng):
    """Spare the first two pages, without which the file does not even open."""
    pages = path.stat().st_size // PAGE
    with path.open("r+b") as file:
        if harm == "cut":
            file.truncate(rng.randrange(2 * PAGE, pages * PAGE))
            return
        for page in rng.sample(range(2, pages), rng.choice([1, 3, pages // 2])):
            file.seek(page * PAGE)
            file.write(bytes(PAGE) if harm == "zeros" else rng.randbytes(PAGE))


@pytest.mark.parametrize("seed", range(int(os.environ.get("DAMAGE_SEEDS", 3))))
@pytest.mark.parametrize("harm", ["cut", "zeros", "noise"])
async def test_a_job_with_damaged_tables_is_read_and_finished(job, harm, seed):
    damage(job / "tables.mdb", harm, random.Random(seed))
    reader = DiskReader(job)
    assert rows_of(reader) == rows_of(rebuilt(reader))
    await reader.close()

    with trio.fail_after(60):
        assert (await crawl(job, PAGES)).completed
    reader = DiskReader(job)
    titles = [event.item["title"] for event in await logged(reader, ItemEmitted)]
    assert sorted(map(int, titles)) == list(range(PAGES))
    assert not (await verify(reader, silent)).faults
    await reader.close()


async def test_tables_that_are_rebuilt_during_a_commit_keep_its_events(job):
    writer = DiskWriter(job)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(writer.commit, add_robots(1, 10))
        while writer.txn.state.seq == writer.head:
            await trio.lowlevel.checkpoint()
        writer.txn.rows.put("robots", b"http://1", b"\xc1")
        assert await writer.read(lambda tables: tables.get(ROBOTS, b"http://1"))
    await writer.commit(add_robots(2, 10))
    assert rows_of(writer) == rows_of(rebuilt(writer))
    await writer.close()


def test_no_message_advises_deleting_a_damaged_job(job):
    os.truncate(job / "log.mdb", 4 * PAGE)
    for kind in (DiskReader, DiskWriter):
        with pytest.raises(CrawlkitError, match=r"log.mdb is damaged.*backup") as caught:
            kind(job)
        assert "delete" not in str(caught.value).lower()


# Root may write anywhere, so the command first gives up that right.
AS_A_USER = """
import ctypes, os, sys
if os.getuid() == 0:
    drop_from_bounding_set, dac_override = 24, 1
    assert ctypes.CDLL(None).prctl(drop_from_bounding_set, dac_override, 0, 0, 0) == 0
os.execv(sys.executable, [sys.executable, "-m", "crawlkit", *sys.argv[1:]])
"""


@pytest.mark.parametrize("missing", [None, "*-lock", "tables.*"])
def test_a_job_that_cannot_be_written_can_be_read(job, missing):
    def command(*words):
        argv = [sys.executable, "-c", AS_A_USER, *words, "--job", job]
        return subprocess.run(argv, capture_output=True, text=True, cwd=job.parent)

    for path in job.glob(missing or "nothing"):
        path.unlink()
    for path in (*job.iterdir(), job):
        path.chmod(0o500)
    before = sorted(job.iterdir())
    assert len(command("export", "-o", "-").stdout.splitlines()) == PAGES // 3
    assert "tables match" in command("replay", "--verify").stdout
    if missing is None:
        assert "needs permission to write" in command("compact").stderr
    assert sorted(job.iterdir()) == before
    job.chmod(0o700)
