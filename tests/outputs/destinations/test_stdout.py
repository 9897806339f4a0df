import io
import os
import sys

import pytest
import trio

from crawlkit.model.errors import StorageError
from tests.support.logged_job import numbered


@pytest.fixture
def pipe(monkeypatch):
    """Gives a function that makes standard output a pipe, and returns its other end."""
    read_end, write_end = os.pipe()
    with open(read_end, "rb", buffering=0) as reader, open(write_end, "w") as writer:

        def connect():
            monkeypatch.setattr(sys, "stdout", writer)
            monkeypatch.setattr(sys, "__stdout__", writer)
            return reader

        yield connect


async def test_a_resumed_run_goes_on_and_a_new_one_shows_only_its_own(job, capsys):
    await job.start(numbered(1))
    await job.write("-", ending="paused")
    await job.emit(numbered(2))
    await job.write("/dev/stdout", ending="paused")
    await job.emit(numbered(3))
    await job.start(numbered(4))
    await job.write("-")
    assert capsys.readouterr().out == '{"n":1}\n{"n":2}\n{"n":4}\n'


async def test_a_closed_pipe_stops_a_crawl_but_is_no_fault_in_an_export(job, pipe):
    reader = pipe()
    await job.start([{"n": "é"}])
    await job.write("-", ending="paused")
    assert reader.read(100) == '{"n":"é"}\n'.encode()
    reader.close()
    await job.emit(numbered(2))
    with pytest.raises(StorageError, match="has closed it"):
        await job.write("-")
    assert await job.export("-") == []


async def test_a_reader_that_has_stopped_does_not_hold_up_a_stop(job, pipe):
    reader = pipe()
    await job.start([{"n": "x" * 1_000_000}])
    async with job.writing("-", ending=None):
        assert await trio.to_thread.run_sync(reader.read, 1) == b"{"


async def test_a_terminal_gets_no_codes(job, monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stdout", terminal)
    await job.start([{"n": "\x1b\x9b\u202e中"}])
    await job.write("-")
    assert terminal.getvalue() == '{"n":"\\u001b\\u009b\\u202e中"}\n'
