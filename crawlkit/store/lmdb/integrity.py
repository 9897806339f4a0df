"""Finds out whether a tables file is whole, before LMDB is trusted with it.

LMDB has no checksums, and a page that is missing or overwritten can crash the process that reads
it. So the writer notes the file's size and time after each save. A file that has changed since,
as a restored backup has, is first read from end to end in a child process.

The child runs this file as a script, so it imports nothing of crawlkit's.
"""

import os
import resource
import sys
from contextlib import suppress
from pathlib import Path

import lmdb

# The note is kept in the job's lock file, after the writer's process id.
_NOTE_FILE, _NOTE_OFFSET = "lock", 16


def mark_intact(tables: Path) -> None:
    """Note that the file is whole as it is now. If the note is lost, that only costs a check."""
    with suppress(OSError), tables.with_name(_NOTE_FILE).open("r+b") as file:
        os.pwrite(file.fileno(), _fingerprint(tables), _NOTE_OFFSET)


def is_intact(tables: Path) -> bool:
    """Return whether the file is as its writer left it, or else can be read from end to end."""
    with suppress(OSError):
        if tables.with_name(_NOTE_FILE).read_bytes()[_NOTE_OFFSET:] == _fingerprint(tables):
            return True
    import subprocess

    # Without -P, this package's modules would hide others of the same names.
    command = [sys.executable, "-P", __file__, os.fspath(tables)]
    check = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    return check.returncode == 0


def _fingerprint(tables: Path) -> bytes:
    status = tables.stat()
    return b"%20d %20d" % (status.st_size, status.st_mtime_ns)


def _reads_to_the_end(path: str) -> bool:
    """Read every page that is in use. Damage gives False, an exception or a crash."""
    file = lmdb.open(path, subdir=False, readonly=True, lock=False, lib_version=0)
    with file.begin() as txn:
        count, previous_key = 0, b""
        for key, _ in txn.cursor():
            if key <= previous_key:
                return False
            count, previous_key = count + 1, key
    # A compacting copy also reads the list of free pages, which only a writer would meet.
    with open(os.devnull, "wb") as nowhere:
        file.copyfd(nowhere.fileno(), compact=True)
    return count == file.stat()["entries"]


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A crash is an expected result here.
    sys.exit(0 if _reads_to_the_end(sys.argv[1]) else 1)
