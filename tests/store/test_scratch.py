import gzip
import resource
from pathlib import Path

import pytest

from crawlkit.model.errors import StorageError
from crawlkit.store import scratch
from crawlkit.store.opening import JobLocation, open_reader
from tests.store.format.museum import log_of


def test_a_nearly_full_disk_sends_working_files_to_the_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", "/elsewhere")
    assert scratch.writable_folder(tmp_path) == tmp_path
    monkeypatch.setattr(scratch, "_NEARLY_FULL", 2**60)
    assert scratch.writable_folder(tmp_path) == Path("/elsewhere")


async def test_a_disk_that_fills_while_an_old_job_is_read_gives_advice(tmp_path, monkeypatch):
    (tmp_path / "log.mdb").write_bytes(gzip.decompress(log_of(1).read_bytes()))
    monkeypatch.setattr(scratch, "_PAGE", 2**22)  # So that a few rows make a commit.
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    async with open_reader(JobLocation(str(tmp_path))) as store:
        with pytest.raises(StorageError, match="free some space"):
            resource.setrlimit(resource.RLIMIT_FSIZE, (4 * resource.getpagesize(), limits[1]))
            try:
                await store.read(lambda tables: tables.state)
            finally:
                resource.setrlimit(resource.RLIMIT_FSIZE, limits)
